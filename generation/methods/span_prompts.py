"""Asking a model for the few words that replace those in brackets, and reading its answer."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from os.path import commonprefix

from ...core.engine import GenerateRequest, Reply
from ..attempts import Assignment, is_unchanged
from ..bank import ResolvedBank
from ..prompts import fill, template, worked_examples
from ..replies import Unusable, answer
from .phrases import Marked
from .rewriting import asked

_NO_BRACKETS = str.maketrans("[]", "()")
_SPARE_WORDS = 4


def replacement_request(
    recipe: ResolvedBank, row: Assignment, phrase: Marked, number: int, *seed: object
) -> GenerateRequest:
    """Worked examples, then the phrase, then its rewrite up to the opening bracket."""
    task, old, new = recipe.task, row.example.label, row.target
    given = dict(zip(task.fields, map(task.shown, row.example.fields), strict=True))
    del given[task.fields[task.edit_index]]

    def block(fields: Mapping[str, str], original: Marked, rewrite: str) -> str:
        context = "".join(f"{name.capitalize()}: {fields[name]}\n" for name in given)
        return f"{context}{old}: {_bracketed(original)}\n{new}: {rewrite}"

    blocks = [fill(template(recipe.spec, "spans"), task, row)]
    for example in worked_examples(recipe.spec, task):
        if old in example and new in example:
            original, rewrite = _differing(example[old], example[new])
            blocks.append(block(example, original, _bracketed(rewrite)))
    prompt = "\n\n".join([*blocks, block(given, phrase, phrase.before.translate(_NO_BRACKETS) + "[")])
    only_chats = recipe.model.is_served_chat
    if only_chats or len(blocks) == 1:  # A model that cannot continue a pattern has to be told.
        prompt = asked(recipe, prompt, "Reply only with the words that replace those in brackets.")
    request = recipe.request(prompt, phrase.words, number, row.key, *seed, spare=8)
    # A model that is given room of its own may reason over several lines before it answers.
    return request if recipe.spec.decoding.max_tokens else replace(request, stop=("]", "\n"))


def replacement(reply: Reply, phrase: Marked) -> Marked:
    """The phrase with the reply in the place of its marked words. A chat model may repeat the whole line."""
    line = answer(reply, phrase.words).partition("\n")[0]
    words = line.partition("]")[0].rpartition("[")[2].strip()
    if '"' not in phrase.words:
        words = words.strip('"')
    words = _without_overlap(words, phrase.after)
    if phrase.after[:1] in tuple(".!?,;:"):
        words = words.rstrip(".!?,;:")
    if not words:
        raise Unusable("empty")
    if is_unchanged(phrase.words, words):
        raise Unusable("unchanged")
    before, after = len(phrase.words.split()), len(words.split())
    if not (before + 1) // 2 <= after <= before + _SPARE_WORDS or _echoes(words, phrase):
        raise Unusable("too_distant")
    return phrase.replaced(words)


def _without_overlap(words: str, after: str) -> str:
    """A model often runs on into the words that follow the bracket."""
    written, following = words.split(), after.lstrip(".!?,;:").split()
    bare = [[word.strip(".!?,;:").casefold() for word in side] for side in (written, following)]
    for count in range(min(len(written) - 1, len(following)), 0, -1):
        if bare[0][-count:] == bare[1][:count]:
            return " ".join(written[:-count])
    return words


def _echoes(words: str, phrase: Marked) -> bool:
    """Whether it takes two words in a row from the rest of the phrase, which would then stand twice."""
    new, old, rest = (
        set(pairwise(re.findall(r"\w+", text.casefold()))) for text in (words, phrase.words, phrase.after)
    )
    return bool(new & rest - old)


def _bracketed(phrase: Marked) -> str:
    return "{}[{}]{}".format(*(part.translate(_NO_BRACKETS) for part in phrase))


def _differing(left: str, right: str) -> tuple[Marked, Marked]:
    """Each with the words marked from the first difference to the last, and never none."""
    sides = left.split(), right.split()
    spare = max(min(map(len, sides)) - 1, 0)
    head = min(len(commonprefix(sides)), spare)
    tail = min(len(commonprefix([side[::-1] for side in sides])), spare - head)
    return Marked.of(left, head, len(sides[0]) - tail), Marked.of(right, head, len(sides[1]) - tail)
