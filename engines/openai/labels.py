"""Scores labels from one reply: by the tokens that the server listed, else by what the model wrote."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from ...core.engine import Score
from .completion import Completion, TokenStep

_REASONING = re.compile(r"(?s).*</think(?:ing)?>|<think(?:ing)?>.*")
_NEGATION = re.compile(r"(?i)(?:\b(?:not|non|neither|nor|never|than)|n['’]t)[\W_]+(?:(?:an?|very)\W+)?$")  # noqa: RUF001
_LETTER = r"[^\W_\u2e80-\ud7ff]"  # East Asian scripts put no space around a word.


class _LabelEstimate(NamedTuple):
    logprob: float | None
    ceiling: float
    """The most that a missing label may have."""


def read_score(completion: Completion, continuations: Sequence[str], chat: bool) -> Score:
    if completion.finish == "error":
        return Score((None,) * len(continuations), "failed")
    text = _REASONING.sub("", completion.text) if "think" in completion.text else completion.text
    # The first tokens of a model that reasons are those of its reasoning.
    if not completion.reasoned and text == completion.text:
        # A continued text must be spelt as local engines score it. A chat reply may begin any way it likes.
        for exact in (False,) if chat else (True, False):
            estimates = [_estimate(completion.steps, label, continuations, exact) for label in continuations]
            known = [found.logprob for found in estimates if found.logprob is not None]
            if not known:
                continue
            if all(found.logprob is not None or found.ceiling <= max(known) for found in estimates):
                return Score(tuple(found.logprob for found in estimates), "top-logprobs")
            break  # A missing label may be the likeliest, so the figures that there are decide nothing.
    if not chat:  # After its answer, a base model goes on to make up further examples.
        text = text.strip().partition("\n")[0]
    answer = None if completion.finish == "refusal" else parse_answer(text, continuations)
    return Score((None,) * len(continuations), "answer", answer)


def has_label(score: Score) -> bool:
    return score.answer is not None or any(logprob is not None for logprob in score.logprobs)


def _estimate(steps: Sequence[TokenStep], label: str, labels: Sequence[str], exact: bool) -> _LabelEstimate:
    """Adds up a label's log-probability from the listed tokens, or bounds it if they lack the label.

    It follows the written tokens while they spell the label's beginning, since only there are lists given.
    """

    def plain(text: str) -> str:
        return text if exact else text.lstrip().casefold()

    goal = plain(label)
    longer = [other for other in map(plain, labels) if other != goal and other.startswith(goal)]
    written = ""
    so_far = 0.0
    whole: list[tuple[str, float]] = []
    begun = unlisted = -math.inf
    for place, step in enumerate(steps, 1):
        followed = step.token if place < len(steps) else None
        for token, logprob in step.top:
            spelt = plain(written + token)
            if spelt == goal:
                after = steps[place].top if token == followed else ()
                whole.append((written + token, so_far + logprob + _ends_here(goal, after, longer, exact)))
            elif token != followed and spelt.strip() and goal.startswith(spelt):
                begun = max(begun, so_far + logprob)
        unlisted = max(unlisted, so_far + min((logprob for _, logprob in step.top), default=0.0))
        written += step.token
        if step.logprob is None or plain(written) == goal or not goal.startswith(plain(written)):
            break
        so_far += step.logprob
    if not whole:
        return _LabelEstimate(None, max(begun, unlisted))
    best = max(logprob for _, logprob in whole)
    if exact:
        return _LabelEstimate(best, best)
    total = min(0.0, best + math.log(sum(math.exp(logprob - best) for _, logprob in whole)))
    # A rare `negative` is no figure for the label while a likely `Neg` is unaccounted for.
    if begun > total and all(spelling != label.strip() for spelling, _ in whole):
        return _LabelEstimate(None, begun)
    return _LabelEstimate(total, total)


def _ends_here(
    label: str, next_tokens: Sequence[tuple[str, float]], longer: Sequence[str], exact: bool
) -> float:
    """Returns the log-probability that a label just written does not go on to be a longer one."""
    goes_on = sum(
        math.exp(logprob)
        for token, logprob in next_tokens
        if token and any(other.startswith(label + (token if exact else token.casefold())) for other in longer)
    )
    return math.log(max(1 - goes_on, 1e-9))


def parse_answer(text: str, continuations: Sequence[str]) -> int | None:
    """Returns the index of the label in the first line that names any.

    None if the text names no label, denies it, or offers several.
    """
    labels = [label.strip() for label in continuations]
    longest_first = sorted(range(len(labels)), key=lambda index: -len(labels[index]))
    pattern = re.compile("|".join(f"(?P<label{index}>{_word(labels[index])})" for index in longest_first))
    for line in text.splitlines():
        named = [found for found in pattern.finditer(line) if not _NEGATION.search(line, 0, found.start())]
        if not named:
            continue
        first, *others = named
        rival = next((other for other in others if other.lastgroup != first.lastgroup), None)
        # "Positive. The negative remarks are ironic" has answered; "Positive, negative" has not.
        leads = re.fullmatch(r"(?:[\w *]{1,24}:)?[\W_]*", line[: first.start()])
        if rival and not (
            leads and re.match(r"[*_\"']*\s*[.:;!(\u2014-]\W*\w", line[first.end() : rival.start()])
        ):
            return None
        return int(str(first.lastgroup).removeprefix("label"))
    return None


def _word(label: str) -> str:
    before = f"(?<!{_LETTER})" if re.match(_LETTER, label[:1]) else ""
    after = f"(?!{_LETTER})" if re.match(_LETTER, label[-1:]) else ""
    # The label `A` is not the article.
    return before + (f"(?i:{re.escape(label)})" if len(label) > 1 else re.escape(label)) + after
