"""Finds the label that a written answer gives. Naming one is not enough: it may be weighed and rejected.

The cues are English. In another language, an answer counts if it is a label alone, or names only one.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from ..core.text import without_typography

_MARK = "\ue000"
"""Stands for a label, so that the patterns below suit any labels."""
_LETTER = r"[^\W_\u2e80-\ud7ff]"  # East Asian scripts put no space around a word.
_MARKUP = re.compile(r"</?(?:em|strong|code)>|</answer>|\\(?:text|math)\w*|[*_`\"'#$<>\[\]{}\\\u00ab\u00bb]")
_QUOTATION = re.compile(r'(?<=\w )"[^"\n]*\w [^"\n]*"')
"""Words quoted in a sentence are the text's, and say nothing of the model's own view."""
_RULED_OUT = re.compile(r"\[ \] .*|~~.+?~~|\[x\](?= \w)", re.IGNORECASE)
"""An unticked box with its line, struck text, and a tick."""
_NEXT_FIELD = re.compile(r', ?(?="\w+": ?)')
_ANSWER_MARKUP = re.compile(r"\\boxed|<answer>", re.IGNORECASE)
_SENTENCE = re.compile(r".+?(?:[.!?]+(?= |$)|[\u3002\u0964]|$)", re.MULTILINE)
_CLAUSE_BREAK = re.compile(r"[,;:()]| - |\b(?:but|and|so|because)\b")
_ORDINARY_WORD = re.compile(
    r"(?i)a[*_]*:|[ai][*_]* +[*_\"']*(?!(?:is|or|and|as|because|since)\b)\w"
    r"|no[*_]* +[*_\"']*(?!(?:is|or|and|as|because|since|it|this|that|the|they)\b)\w"
)
"""Where the labels `A`, `I` and `No` are words of a sentence."""

_NOUN = r"(?:answer|label|sentiment|class|classification|category|choice|option|verdict|prediction|relation)"
_IS = r"(?:is|be|seems|as)(?: \w+ly| a| an| option| choice| letter)*"
_THEREFORE = r"(?:so|therefore|thus|hence|overall|actually|in (?:conclusion|summary|short))"
_INTRODUCES = re.compile(rf"\b(?:{_NOUN}|review|text|sentence)(?: \w+){{0,5}}(?: {_IS}:?| ?[:=]) ?\(?$")
_CONCLUDES = re.compile(
    rf"\b(?:answer|(?:final|correct|overall) {_NOUN})(?: \w+){{0,4}}(?: {_IS}:?| ?[:=]) ?\(?$"
    rf"|^\W*{_THEREFORE}\W*(?:(?:it|this|the {_NOUN}|the review)(?: \w+)? {_IS} |its )?\(?$"
)
_IS_RIGHT = re.compile(r"\)? is (?:the )?(?:correct|right|best|answer)\b")
_ENDS_CLAUSE = re.compile(r" ?(?:$|[.,;!()\u3002\u0964]|- |(?:because|since|as|overall)\b)")
_ATTRIBUTES = re.compile(
    r"(?:^\W*|:|\b(?:is|are|was|its|be|has|as|but|about|under|to|with|say|choose|pick"
    r"|(?:seem|sound|appear|feel|read|lean|express|convey|show|indicate|suggest|reflect|describe)\w*))"
    r"(?: (?:\w+ly|very|quite|more|most|rather|somewhat|overall|an?|the))* ?\(?$"
)
_THING_LABELLED = re.compile(
    rf" (?:{_NOUN}|review|text|sentence|tone|one|opinion|view|attitude|emotion|feeling|experience|statement"
    r"|message|email|comment|tweet|article|news|question|topic|intent|in|due|based|given|towards?)s?\b"
)
_ENGLISH = re.compile(r"\b(?:the|this|that|it|its|is|to|and|of|be|lets|im|you)\b")
_POINTS_AT_LETTER = re.compile(
    r"(?:^\W*|[:(] ?|\b(?:is|its|be|option|choice|choose|pick|select|say|with) (?:an? )?)$"
)
_DENIES = re.compile(
    r"\b(?:not|non|neither|nor|never|cannot|than|instead of|hardly|far from"
    r"|unlikely|less|no|nothing|without|lack(?:s|ing)?"
    r"|(?:is|are|was|do|does|would|ca|could)nt)\b"
)
_IS_WRONG = re.compile(
    r"\)? (?:is|would be) (?:not|wrong|incorrect)\b|\)? isnt\b| ?[:=] ?(?:no|false|0)(?:$|[,;]|\.(?!\d))"
)
_DOUBTS = re.compile(
    r"\b(?:might|may|maybe|could|perhaps|possibly|although|while|despite|if|whether|either)\b"
)
_FIRST_IMPRESSION = re.compile(r"\b(?:at first|initially|on the surface)\b(?!.*\bbut\b)")
_TURNS = re.compile(r"\b(?:but|however|yet|though|wait|actually|on reflection)\b")
_NO_LABEL = re.compile(r"\b(?:neutral|mixed|unclear|ambiguous)\b")
"""Answers that models give in place of a label."""
_LIST = re.compile(rf"{_MARK}(?:\)? ?(?:[,/|]|,? ?or|,? ?and) ?\(?{_MARK})+")
_FURTHER_EXAMPLE = re.compile(rf"^[\w ]{{1,24}}: [^{_MARK}\n]", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class _Mention:
    """A label where the answer names it, with the rest of its sentence."""

    label: int
    place: int
    before: str
    after: str
    is_letter: bool
    is_item: bool
    """It is a letter with text after it, as in `B. pear`."""

    @property
    def is_asserted(self) -> bool:
        """Whether it is neither denied, doubted nor asked about, and no letter that a sentence just has."""
        clause = _CLAUSE_BREAK.split(self.before)[-1]
        if _DENIES.search(clause) or _IS_WRONG.match(self.after) or self.after.endswith("?"):
            return False
        if _DOUBTS.search(clause) or _FIRST_IMPRESSION.search(self.before):
            return False
        if self.before.endswith("anything but "):
            return False
        return not self.is_letter or self.is_conclusion or bool(_POINTS_AT_LETTER.search(self.before))

    @property
    def is_conclusion(self) -> bool:
        return bool(_IS_RIGHT.match(self.after) or (self._ends_clause and _CONCLUDES.search(self.before)))

    @property
    def is_statement(self) -> bool:
        """Whether it is given as the answer: alone, or after words such as `The label is`."""
        stands_first = not re.search(rf"[\w{_MARK}]", self.before)
        return self.is_conclusion or (
            self._ends_clause and bool(stands_first or _INTRODUCES.search(self.before))
        )

    @property
    def describes_the_text(self) -> bool:
        """As in `It is a positive review`, and not `a positive integer` or `keep things positive`."""
        follows = self._ends_clause or _THING_LABELLED.match(self.after)
        return self.is_letter or bool(follows and _ATTRIBUTES.search(self.before))

    @property
    def _ends_clause(self) -> bool:
        return bool(_ENDS_CLAUSE.match(self.after))


def find_label(answer: str, labels: Sequence[str], is_cut: bool = False) -> int | None:
    """Returns the index of the label that the answer gives. None if it gives none, or is unclear."""
    labels = tuple(label.strip() for label in labels)
    answer = answer.strip()
    if is_cut and sum(label.casefold().startswith(answer.casefold()) for label in labels) > 1:
        return None
    if answer in labels:
        return labels.index(answer)
    text, named = _marked(answer, labels)
    mentions = [one for one in _mentions(text, named, labels) if one.is_asserted]
    chosen = _chosen(mentions, text)
    if chosen and is_cut and not _comes_first(chosen, mentions, text):
        return None
    return chosen.label if chosen else None


def _chosen(mentions: Sequence[_Mention], text: str) -> _Mention | None:
    """Picks the mention that is the answer. Statements count before other mentions, and must agree."""
    is_walk_through = sum(one.is_item for one in mentions) > 1
    stated = [one for one in mentions if one.is_statement and not (one.is_item and is_walk_through)]
    if mentions and mentions[-1].before.rstrip().endswith(":") and text.rstrip(" .").endswith(_MARK):
        stated.append(mentions[-1])  # The last line fills in the template, whatever its field is called.
    if not stated:
        agree = len({one.label for one in mentions}) == 1 and not _NO_LABEL.search(text)
        is_meant = any(one.describes_the_text for one in mentions) or not _ENGLISH.search(text)
        return mentions[-1] if agree and is_meant and not _TURNS.search(text, mentions[-1].place) else None
    first, last = stated[0], stated[-1]
    if rivals := [one for one in stated if one.label != first.label]:
        if _FURTHER_EXAMPLE.search(text, first.place, rivals[0].place) and not first.is_item:
            if text.partition("\n")[0].strip(" .") == _MARK:
                return first  # The model answered, and went on to make up examples.
            if any(one.before == first.before for one in rivals):
                return None
        if not last.is_conclusion:
            return None
    turn = _TURNS.search(text, last.place)
    retracts = turn and any(one.place > turn.start() and one.label != last.label for one in mentions)
    return None if retracts else last


def _comes_first(chosen: _Mention, mentions: Sequence[_Mention], text: str) -> bool:
    """Whether a reply that was cut had opened with its answer, so that the rest could only explain it."""
    first = mentions[0]
    if first.label != chosen.label or first.place != len(first.before) or first.is_item:
        return False
    is_whole = first.after or not first.before or "\n" in text
    return first.is_statement and bool(is_whole) and not _TURNS.search(text)


def _marked(answer: str, labels: tuple[str, ...]) -> tuple[str, list[int]]:
    """Returns the answer in plain lower case with a mark for each label in it, and those labels."""
    named = []

    def mark(found: re.Match[str]) -> str:
        is_option = answer[: found.start()].rstrip(" *_").casefold().endswith(("option", "choice"))
        if _ORDINARY_WORD.match(answer, found.start()) and len(found[0]) <= 2 and not is_option:
            return found[0]
        named.append(int(str(found.lastgroup).removeprefix("label")))
        return _MARK

    answer = without_typography(answer.replace(_MARK, "").replace("\u2014", " - "))
    answer = _NEXT_FIELD.sub("\n", _RULED_OUT.sub("", answer))
    answer = re.sub(r"[^\S\n]+", " ", re.sub(r"</?(?:b|i|u|p)>", "", answer, flags=re.IGNORECASE))
    pattern = _label_pattern(labels)
    answer = _QUOTATION.sub(lambda found: found[0] if pattern.fullmatch(found[0].strip('".')) else "", answer)
    text = pattern.sub(mark, answer).lower()
    text = _MARKUP.sub("", _ANSWER_MARKUP.sub(" answer: ", text))
    lines = filter(None, (" ".join(line.split()) for line in text.splitlines()))
    return "\n".join(lines).replace(f":\n{_MARK}", f": {_MARK}"), named


def _mentions(text: str, named: Sequence[int], labels: Sequence[str]) -> Iterator[_Mention]:
    """Yields each label in the marked text, but for those in a list such as `A or B`."""
    label_at = dict(zip((found.start() for found in re.finditer(_MARK, text)), named, strict=True))
    for listed in _LIST.finditer(text):
        for place in range(*listed.span()):
            label_at.pop(place, None)
    for sentence in _SENTENCE.finditer(text):
        for place in filter(label_at.__contains__, range(*sentence.span())):
            label = labels[label_at[place]]
            before, after = text[sentence.start() : place], text[place + 1 : sentence.end()]
            opens_line = not text[:place].rpartition("\n")[2].strip("(- ")
            is_item = (
                len(label) == 1 and opens_line and bool(re.match(r"[.):] \S", text[place + 1 : place + 4]))
            )
            is_letter = len(label) == 1 and label.isascii() and label.isalpha()
            yield _Mention(label_at[place], place, before, after, is_letter, is_item)


@lru_cache(maxsize=64)
def _label_pattern(labels: tuple[str, ...]) -> re.Pattern[str]:
    longest_first = sorted(range(len(labels)), key=lambda index: -len(labels[index]))
    groups = (f"(?P<label{index}>{_word(without_typography(labels[index]))})" for index in longest_first)
    return re.compile("|".join(groups), re.IGNORECASE)


def _word(label: str) -> str:
    """Returns a pattern for the label as a whole word, however its own words are joined."""
    before = f"(?<!{_LETTER})" if re.match(_LETTER, label[:1]) else ""
    after = f"(?!{_LETTER})" if re.match(_LETTER, label[-1:]) else ""
    if len(label) == 1 and after:  # Not a part of `e.g.`, `I'd`, `X-ray` or `4.5`.
        before += f"(?<!{_LETTER}[.'-])"
        after += f"(?![.'-]{_LETTER})"
    return before + "[ _*-]+".join(map(re.escape, re.split(r"(?<=\w)[ _-](?=\w)", label))) + after
