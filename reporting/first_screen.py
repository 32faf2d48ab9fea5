"""The first screen as lines of text, for the terminal and for report/answer.md."""

from collections.abc import Iterator
from typing import Literal

from ..outputs.output import Output
from .markup import markdown_text, to_markdown
from .statistics.estimates import Numbers
from .wording.advice import cautions, choose_command, next_step
from .wording.answer import bias_note, caveat, comparisons, headline, race_note, setting
from .wording.gains import PairsAnswer, pairs_answer

Line = tuple[Literal["headline", "detail", "warning", "other", "command"], str]


def pairs_lines(answer: PairsAnswer) -> Iterator[Line]:
    yield "headline", " ".join(answer.headline)
    sides = (f"{one.title}: {one.value}. {one.detail}" for one in answer.sides)
    for text in (answer.setting, *sides, *answer.notes):
        yield "detail", text


def best_lines(output: Output, numbers: Numbers, folder: str) -> Iterator[Line]:
    """The main answer in full, the headline of each other one, and what to do next."""
    if not numbers.answers:
        return
    main, *others = numbers.answers
    yield "headline", headline(main)
    compared = (
        f"{one.title}: {one.value}. {one.detail}" for one in (*numbers.weak_spots, *comparisons(main))
    )
    for text in filter(None, (setting(main), *compared, race_note(main), bias_note(main), caveat(main))):
        yield "detail", text
    if main.best.flags:
        yield "warning", f"The best has warnings: {', '.join(main.best.flags)}."
    for text in cautions(main):
        yield "warning", text
    for other in others:
        yield "other", headline(other)
        if other.targets[0] not in main.targets:
            for text in cautions(other):
                yield "warning", text
    if step := next_step(numbers):
        yield "other", f"Next: {step}"
    if command := choose_command(output, numbers, folder):
        yield "command", command


def first_screen_markdown(output: Output, numbers: Numbers) -> str:
    def written(lines: Iterator[Line]) -> Iterator[str]:
        for kind, text in lines:
            if kind == "command":
                yield f"\nTo save the best as a classifier, run this in the output's folder:\n\n    {text}\n"
            else:
                form = {"headline": "## {}\n\n", "other": "\n{}\n"}.get(kind, "- {}\n")
                yield form.format(markdown_text(text))

    parts = []
    if pairs := pairs_answer(numbers):
        parts += [*written(pairs_lines(pairs)), "\n", to_markdown([pairs.table]), "\n"]
    return "".join([*parts, *written(best_lines(output, numbers, "."))])
