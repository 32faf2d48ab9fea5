"""Checks an output by scoring a sample of its prompts again with a plain forward pass."""

import math
import random
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, islice
from typing import Any

from ...core.cell import CELL_KEYS, Cell
from ...core.engine import GenerateRequest, Reply, TokenIds
from ...core.errors import UserError, did_you_mean
from ...core.grouping import grouped
from ...core.model import Model, ModelSpec
from ...engines import load_reference
from ...engines.registry import capabilities_of, on_transformers
from ...evaluation.fitting import Fitter
from ...evaluation.per_model import fitter_for
from ...outputs.output import Output
from ...replies.reader import cut_at_stop
from ...replies.reasoning import open_reasoning, room_for_reasoning
from ...tokenization.block_encoder import Ids
from ...workers.work import Hardware
from ..config.models import resolve_model
from .stored_tokens import Row, requests_of
from .tolerance import measured_tolerance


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
    cells = grouped(output.finished_cells, lambda cell: cell.model)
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
    result = Verification(spec.label, recorded["engine"], _dtype_of(output, spec.label), options.tolerance)
    rows = list(_sample(output, cells, options))
    if capabilities.served and spec.api == "chat":
        return replace(result, skipped={"a chat server writes the final prompt itself": len(rows)})
    if not has_weights and not options.weights:
        return replace(result, skipped={"its weights are unknown: name them with --weights": len(rows)})

    model = _reference_model(spec, recorded, options)
    skipped = Counter[str]()
    scored: list[tuple[TokenIds, list[float]]] = []
    with closing(load_reference(model, options.device)) as reference:
        for row in rows:
            fitter = fitter_for(output.presentation(Cell.from_dict(row)).task, model)
            writes = fitter.kind.asks == "generate"
            if writes and row["finish"] not in ("stop", "length"):
                skipped["the server gave no reply"] += 1
            elif not writes and all(value is None for value in row["logprobs"]):
                skipped["no label has a log-probability"] += 1
            elif not (requests := requests_of(row, fitter)):
                skipped["the text does not give back the tokens that were scored"] += 1
            elif writes:
                _compare_reply(result, row, partial(reference.greedy, requests[0].prompt), fitter)
                scored.append(_first_token(row, requests[0].prompt, reference, fitter))
            else:
                scored += [(ids, reference.score(ids)) for ids in requests]
                plain = [score for _, own in scored[-len(requests) :] for score in own]
                _compare(result, row, plain, fitter.kind.labels(plain))
    if result.tolerance is None and scored:
        result.tolerance = measured_tolerance(model, options.device, result.dtype, scored)
    return replace(result, skipped=dict(skipped))


def _dtype_of(output: Output, label: str) -> str:
    """Returns the precision that a model ran in. Where that is unknown, it takes the coarsest."""
    recorded = output.run["models"][label]
    ran = [one.get("dtype") for one in output.run.get("replicas", ()) if one["pool"] == label]
    named = recorded["options"].get("dtype", recorded["dtype"])
    known = [*ran, named] if capabilities_of(recorded["engine"]).loads_weights else ran
    return next((dtype for dtype in ("bfloat16", "float16", "float32") if dtype in known), "bfloat16")


def _first_token(row: Row, prompt: Ids, reference: Any, fitter: Fitter) -> tuple[TokenIds, list[float]]:
    """Scores the start of a reply, which keeps no scores, to have something to measure rounding by."""
    assert fitter.tokenizer, "a model with weights has a tokenizer"
    ids = TokenIds(prompt, (fitter.tokenizer.encode(row["reply"] or " ")[:1],))
    return ids, reference.score(ids)


def _reference_model(spec: ModelSpec, recorded: Mapping[str, Any], options: VerifyOptions) -> Model:
    plain = {"dtype": options.dtype, "gpus": 0, "replicas": None, "options": {}}
    revisions = {key: recorded.get(key) for key in ("revision", "base_revision")}
    if options.weights:
        plain |= {"name": options.weights} | dict.fromkeys(revisions)
        plain["base"] = spec.base if options.weights == spec.name else None
    else:
        plain |= revisions | {"base": recorded.get("base")}
    model = resolve_model(on_transformers(spec).model_copy(update=plain), "language", Hardware(cpus=1))
    if not options.weights and any(model.identity.get(key) != was for key, was in revisions.items()):
        raise UserError(
            f"The files of {spec.name}{' or its base' if model.base else ''} have changed since the job ran. "
            f"Run it again, or compare with them as they are: --weights {spec.name}"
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
    """Adds one reply, and the plain pass's, to the result.

    A reply keeps no scores. If the two differ, their scores did by at least the narrowest lead of a token.
    """
    assert fitter.tokenizer, "a model with weights has a tokenizer"
    plain = Reply("", "length")
    request = GenerateRequest(row["prompt"], fitter.kind.reply_tokens, stop=fitter.kind.stops)
    narrowest = math.inf
    room = room_for_reasoning(fitter.window, row["prompt_tokens"]) if row["reasoning"] else 0
    for ids, lead in greedy(request.max_tokens + room, fitter.tokenizer.pretrained.eos_token_id):
        narrowest = min(narrowest, lead)
        plain = Reply(fitter.tokenizer.decode(ids), "length")
        plain = cut_at_stop(plain, request, open_reasoning(row["prompt"]))
        if plain.finish == "stop":
            break
    stored = fitter.kind.written(row)
    shown = {key: row[key] for key in (*CELL_KEYS, "example_id")}
    shown |= {"prediction": stored, "plain_prediction": plain.text}
    result.add(shown, 0.0 if stored == plain.text else narrowest)
