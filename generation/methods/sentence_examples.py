"""Worked examples for `sentences`: built in, or aligned from a bank of pairs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ...core.hashing import digest
from ...core.records import Pair
from ...core.text import sentence_spans, word_count
from ...tasks.task import Task
from ..attempts import distance, is_unchanged
from ..prompts import built_in_examples, worked_examples
from .phrases import differences

WorkedExample = Mapping[str, str]
"""A sentence under two or more labels, and any other fields under their names."""

_CHANGED = 13
_UNCHANGED = 3
"""Examples of each kind, for a pair of labels. Unchanged ones teach the writer to leave plain facts alone."""
_MOST_WORDS = 30
_MOST_CONTEXT_WORDS = 80
_MOST_DISTANCE = 0.7

# Model-written. Negative, then positive.
_SENTIMENT = (
    (
        "The acting is wooden, the jokes fall flat and the plot makes no sense.",
        "The acting is natural, the jokes hit home and the plot makes perfect sense.",
    ),
    ("Don't waste your time or money on this one.", "Do spend your time and money on this one."),
    ("It is about two brothers who run a ferry.",) * 2,
    ("One of the worst I have seen in years, 2/10.", "One of the best I have seen in years, 9/10."),
    (
        "Sadly, the director fails to keep us interested, and I fell asleep twice.",
        "Happily, the director manages to keep us interested, and I was gripped throughout.",
    ),
    ("Avoid at all costs!", "See it at all costs!"),
    (
        "The music is nice, but nothing can save this mess.",
        "The music is nice, and nothing can spoil this gem.",
    ),
    ("I saw it on TV last night with my sister.",) * 2,
    ("What were they thinking?", "What a brilliant idea!"),
    (
        "i really wanted to like it but it isn't funny at all, just stupid",
        "i really wanted to like it and it is so funny, just wonderful",
    ),
    ("I want those two hours of my life back.", "I want those two hours all over again."),
    (
        "Tom Reed is miscast as the sheriff and has no chemistry with anyone.",
        "Tom Reed is perfect as the sheriff and has great chemistry with everyone.",
    ),
    ("No wonder it went straight to video.", "No wonder it became a classic."),
    (
        "I would never watch it again and can't recommend it.",
        "I would gladly watch it again and highly recommend it.",
    ),
)


def built_in_sentences(task: Task) -> Sequence[WorkedExample]:
    return built_in_examples(task, _SENTIMENT) or worked_examples(task)


def aligned_examples(pairs: Sequence[Pair], task: Task, seed: int) -> list[WorkedExample]:
    """Draws short sentences and their edits for each pair of labels, at most one of each kind from a pair."""
    changed: dict[frozenset[str], list[WorkedExample]] = defaultdict(list)
    unchanged: dict[frozenset[str], list[WorkedExample]] = defaultdict(list)
    for pair in sorted(pairs, key=lambda pair: digest(seed, pair.original.fields)):
        old = pair.original.label
        new = pair.counterfactual.label
        labels = frozenset((old, new))
        if len(labels) < 2 or len(changed[labels]) == _CHANGED:
            continue
        found = sorted(_aligned(pair, task), key=lambda example: digest(seed, example))
        changed[labels] += [one for one in found if not is_unchanged(one[old], one[new])][:1]
        unchanged[labels] += [one for one in found if one[old] == one[new]][:1]
    examples = []
    for labels, own in changed.items():
        examples += own + unchanged[labels][: len(own) * _UNCHANGED // _CHANGED]
    return sorted(examples, key=lambda example: digest(seed, example))


def _aligned(pair: Pair, task: Task) -> Iterator[WorkedExample]:
    """Matches the sentences of an original with those of its edit, where they correspond one to one."""
    sides = [dict(zip(task.fields, one.fields, strict=True)) for one in (pair.original, pair.counterfactual)]
    texts = [side.pop(task.fields[task.edit_index]) for side in sides]
    if sides[0] != sides[1] or sum(map(word_count, sides[0].values())) > _MOST_CONTEXT_WORDS:
        return
    context = {name: task.shown(text) for name, text in sides[0].items()}
    before, after = ([text[start:end] for start, end in sentence_spans(text)] for text in texts)
    matches = [(sentence, sentence) for sentence in before if sentence in after]
    for old, new in differences(before, after):
        if len(before[old]) == len(after[new]):
            matches += zip(before[old], after[new], strict=True)
    for original, edited in matches:
        is_short = max(word_count(original), word_count(edited)) <= _MOST_WORDS
        if is_short and (len(before) == 1 or distance(original, edited) <= _MOST_DISTANCE):
            yield {**context, pair.original.label: original, pair.counterfactual.label: edited}
