"""Turns a stored prediction's text back into the tokens that were scored."""

from os.path import commonprefix
from typing import Any

from ...core.engine import TokenIds
from ...evaluation.fitting import Fitter
from ...tokenization.block_encoder import split_at_labels

Row = dict[str, Any]


def requests_of(row: Row, fitter: Fitter) -> list[TokenIds]:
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
    options = [text.removeprefix(" ") for text in row["continuations"]]
    example = fitter.write(demos=(), query=fitter.kind.placeholder("a", options))
    assert example.ids
    if not cut:  # A label's first token may absorb the end of the template.
        absorbed = len(tokenizer.encode(example.prompt, specials=True)) - len(example.ids.prompt)
        tokens = tokens[: len(tokens) - absorbed]
    room = fitter.window - len(tokens) if fitter.window else None
    labels = tuple(label[:room] for label in example.ids.continuations)
    return TokenIds(tokens, labels) if len(tokens) == row["prompt_tokens"] else None
