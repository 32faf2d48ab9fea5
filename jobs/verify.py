"""Checks an output by scoring a sample of its prompts again with a plain forward pass."""

import math
import random
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, islice
from os.path import commonprefix
from typing import Any

from ..core.cell import CELL_KEYS, Cell
from ..core.engine import Reply, TokenIds
from ..core.errors import UserError, did_you_mean
from ..core.model import Model, ModelSpec
from ..core.records import option_letter
from ..core.replies.reader import cut_at_stop
from ..core.replies.reasoning import open_reasoning
from ..core.work import Hardware
from ..engines import load_reference
from ..engines.registry import capabilities_of, on_transformers
from ..evaluation.answering import room_for_reasoning
from ..evaluation.fitting import Fitter
from ..evaluation.per_model import fitter_for
from ..outputs.output import Output
from ..tokenization.block_encoder import Ids, split_at_labels
from .config.models import resolve_model

FLOAT32_TOLERANCE = 1e-3
Row = dict[str, Any]


@dataclass(frozen=True)
class VerifyOptions:
    sample: int = 32
    seed: int = 0
    dtype: str = "float32"
    device: str | None = None
    tolerance: float | None = None
    weights: str | None = None


@dataclass
class Verification:
    """How one model's stored scores compare with those of the plain forward pass."""

    model: str
    engine: str
    dtype: str
    tolerance: float | None = None
    rows: int = 0
    largest_difference: float | None = None
    largest_at: Row | None = None
    changed: list[Row] = field(default_factory=list)
    skipped: dict[str, int] = field(default_factory=dict)
    """Counts the rows that could not be scored again, by reason."""

    @property
    def passed(self) -> bool:
        return self.tolerance is None or (self.largest_difference or 0) <= self.tolerance

    def add(self, row: Row, difference: float) -> None:
        self.rows += 1
        if self.largest_difference is None or difference > self.largest_difference:
            self.largest_difference = difference
            self.largest_at = row
        if row["plain_prediction"] != row["prediction"]:
            self.changed.append(row)


def verify(output: Output, labels: Sequence[str], options: VerifyOptions) -> Iterator[Verification]:
    cells = defaultdict[str, list[Cell]](list)
    for cell in output.finished_cells:
        cells[cell.model].append(cell)
    if not cells:
        raise UserError(f"{output.folder.location} has no predictions yet. Run its job first.")
    for label in labels:
        if label not in cells:
            raise UserError(f"No model '{label}' among {', '.join(cells)}.{did_you_mean(label, cells)}")
    if options.weights and len(labels or cells) > 1:
        raise UserError("--weights stands for one model. Name it with --model.")
    specs = {spec.label: spec for spec in map(ModelSpec.model_validate, output.run["job"]["models"])}
    for label in labels or cells:
        yield _verify_model(output, specs[label], cells[label], options)


def _verify_model(
    output: Output, spec: ModelSpec, cells: Sequence[Cell], options: VerifyOptions
) -> Verification:
    recorded = output.run["models"][spec.label]
    capabilities = capabilities_of(recorded["engine"])
    has_weights = capabilities.loads_weights
    result = Verification(spec.label, recorded["engine"], recorded["dtype"], options.tolerance)
    if options.tolerance is None and has_weights and recorded["dtype"] == options.dtype == "float32":
        result.tolerance = FLOAT32_TOLERANCE
    rows = list(_sample(output, cells, options))
    if capabilities.served and spec.api == "chat":
        return replace(result, skipped={"a chat server writes the final prompt itself": len(rows)})
    if not has_weights and not options.weights:
        return replace(result, skipped={"its weights are unknown: name them with --weights": len(rows)})

    model = _reference_model(spec, recorded["revision"], options)
    skipped = Counter[str]()
    with closing(load_reference(model, options.device)) as reference:
        for row in rows:
            fitter = fitter_for(output.presentation(Cell.from_dict(row)).task, model)
            if "reply" in row and row["finish"] not in ("stop", "length"):
                skipped["the server gave no reply"] += 1
            elif "logprobs" in row and all(value is None for value in row["logprobs"]):
                skipped["no label has a log-probability"] += 1
            elif not (requests := _requests_of(row, fitter)):
                skipped["the text does not give back the tokens that were scored"] += 1
            elif "reply" in row:
                _compare_reply(result, row, partial(reference.greedy, requests[0].prompt), fitter)
            else:
                plain = [score for ids in requests for score in reference.score(ids)]
                _compare(
                    result, row, plain, output.task.labels or list(map(option_letter, range(len(plain))))
                )
    return replace(result, skipped=dict(skipped))


def _reference_model(spec: ModelSpec, revision: str | None, options: VerifyOptions) -> Model:
    plain = {"dtype": options.dtype, "gpus": 0, "replicas": None, "options": {}}
    if options.weights:
        plain |= {"name": options.weights, "revision": None}
    else:
        plain["revision"] = revision
    model = resolve_model(on_transformers(spec).model_copy(update=plain), "language", Hardware(cpus=1))
    if not options.weights and model.revision != revision:
        raise UserError(
            f"The files of {spec.name} have changed since the job ran. Run it again, or compare with them "
            f"as they are: --weights {spec.name}"
        )
    return model


def _sample(output: Output, cells: Sequence[Cell], options: VerifyOptions) -> Iterator[Row]:
    """Draws stored predictions uniformly from these cells, with their prompts."""
    starts = [0, *accumulate(output.cells[cell]["n"] for cell in cells)]
    wanted = defaultdict[int, set[int]](set)
    for index in random.Random(options.seed).sample(range(starts[-1]), min(options.sample, starts[-1])):
        number = bisect_right(starts, index) - 1
        wanted[number].add(index - starts[number])
    for number, places in sorted(wanted.items()):
        rows = islice(output.prompts(cells[number]), max(places) + 1)
        yield from (row for place, row in enumerate(rows) if place in places)


def _requests_of(row: Row, fitter: Fitter) -> list[TokenIds]:
    """Tokenises a stored row again: one prompt, or under channel scoring one for each label."""
    if "contexts" not in row:
        return [ids] if (ids := _ids_of(row, fitter)) else []
    tokenizer = fitter.tokenizer
    assert tokenizer, "a model with weights has a tokenizer"
    chat = bool(fitter.task.chat)
    start = () if chat else tokenizer.bos
    requests = []
    for context, text in zip(row["contexts"], row["continuations"], strict=True):
        given = row["prompt"] + context
        whole = start + tokenizer.encode(given + text, specials=chat)
        requests.append(split_at_labels(start + tokenizer.encode(given, specials=chat), [whole]))
    shared = len(commonprefix([ids.prompt for ids in requests]))  # pyright: ignore
    fits = not fitter.window or all(ids.length <= fitter.window for ids in requests)
    return requests if fits and row["prompt_tokens"] in (shared, None) else []


def _ids_of(row: Row, fitter: Fitter) -> TokenIds | None:
    """Tokenises a stored prompt again, or returns None if its text cannot give back the scored tokens.

    The text is tokenised whole, so the job's way of tokenising is checked too.
    """
    tokenizer = fitter.tokenizer
    prompt = row["prompt"]
    assert tokenizer, "a model with weights has a tokenizer"
    cut = row["overflowed"] and row["overflow"].startswith("cut")
    if not cut and not fitter.task.chat:
        ids = tokenizer.scoring_ids([prompt], row["continuations"])
        return ids if not fitter.window or ids.length <= fitter.window else None
    # These texts spell out their special tokens, and may begin or end inside a word.
    tokens = tokenizer.encode(prompt, specials=True)
    if row["overflow"] == "cut-right" and not fitter.task.chat:
        tokens = tokenizer.bos + tokens
    elif cut and row["overflow"] == "cut-left":
        after_break = tokenizer.encode("\n" + prompt, specials=True)
        if prompt.startswith("\ufffd") or (prompt[:1].strip() and after_break[-len(tokens) :] != tokens):
            return None  # Half a character, or a tokenizer that puts a space before every text.
    options = tuple(text.removeprefix(" ") for text in row["continuations"]) * (not fitter.task.labels)
    example = fitter.write((), ("a",) * len(fitter.task.fields) + options)
    assert example.ids
    if not cut:  # A label's first token may absorb the end of the template.
        absorbed = len(tokenizer.encode(example.prompt, specials=True)) - len(example.ids.prompt)
        tokens = tokens[: len(tokens) - absorbed]
    room = fitter.window - len(tokens) if fitter.window else None
    labels = tuple(label[:room] for label in example.ids.continuations)
    return TokenIds(tokens, labels) if len(tokens) == row["prompt_tokens"] else None


def _compare(result: Verification, row: Row, plain: Sequence[float], labels: Sequence[str]) -> None:
    """Adds one prediction and its plain scores to the result."""
    shown = {key: row[key] for key in (*CELL_KEYS, "example_id", "prediction", "logprobs")}
    shown |= {"plain_prediction": labels[plain.index(max(plain))], "plain_logprobs": plain}
    gaps = [abs(ours - new) for ours, new in zip(row["logprobs"], plain, strict=True) if ours is not None]
    if any(map(math.isnan, gaps)):
        raise UserError(f"The plain pass of {result.model} gave NaN. Use --dtype float32.")
    result.add(shown, max(gaps))


def _compare_reply(
    result: Verification, row: Row, greedy: Callable[..., Iterator[tuple[Ids, float]]], fitter: Fitter
) -> None:
    """Adds one free-form reply, and the plain pass's, to the result.

    A reply keeps no scores. If the two differ, their scores did by at least the narrowest lead of a token.
    """
    assert fitter.tokenizer, "a model with weights has a tokenizer"
    plain = Reply("", "length")
    narrowest = math.inf
    room = room_for_reasoning(fitter, row["prompt_tokens"]) if row["reasoning"] else 0
    for ids, lead in greedy(fitter.task.max_tokens + room, fitter.tokenizer.pretrained.eos_token_id):
        narrowest = min(narrowest, lead)
        plain = Reply(fitter.tokenizer.decode(ids), "length")
        plain = cut_at_stop(plain, fitter.task.stops, open_reasoning(row["prompt"]))
        if plain.finish == "stop":
            break
    stored = (row["reasoning"] or "") + row["reply"]
    shown = {key: row[key] for key in (*CELL_KEYS, "example_id")}
    shown |= {"prediction": stored, "plain_prediction": plain.text}
    result.add(shown, 0.0 if stored == plain.text else narrowest)
