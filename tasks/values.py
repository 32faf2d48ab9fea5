"""Reduces a free-form answer to what it says: markup, case and spacing go, and numbers and signs stay.

Words are treated as by SQuAD's script (Rajpurkar et al., 2016), which would take -5 for 5 and `C#` for `C++`.
"""

import re
from collections.abc import Iterator, Sequence
from decimal import MAX_PREC, Context, Decimal
from typing import Literal, NamedTuple

import regex

from ..core.text import split_words, without_typography

_ARTICLES = ("a", "an", "the")
_EXACT = Context(prec=MAX_PREC)
_SYNONYMS = str.maketrans({"\u00d7": "*", "\u00f7": "/", "\u2264": "<=", "\u2265": ">=", "\u2260": "!="})
_MARKUP = [
    (regex.compile(pattern), replacement)
    for pattern, replacement in (
        (r"</?(?:em|strong|code|answer)>|`|~~|\\[()\[\]]|\\(?:left|right)\b|^#+ |^> (?=\pL)", ""),
        (r"<([biup])>(.*?)</\1>", r"\2"),
        (r"\\[dt]?frac\{(-?\w+)\}\{(\w+)\}", r"\1/\2"),
        (r"\\(?:boxed|text\w*|math\w+)\s*\{((?:[^{}]|\{(?1)\})*)\}", r"\1"),
        (r"(?<![\w*)])(\*{1,3}|_{1,3})(?=\S)(.+?)(?<=\S)\1(?![\w*])", r"\2"),
        (r"^\s*(\$\$?)([^$]+)\1(?=\W*$)|^\s*<(\pL[\w ]+)>", r"\2\3"),
        (r"^\s*([\"'])(.+)\1(?=\W*$)", r"\2"),
        (r"^\s*[(\[]([^,()\[\]]+)[)\]](?=\W*$)", r"\1"),
    )
]
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
_NUMBER = rf"(?:{_DIGITS})(?:[eE][-+]\d{{1,3}}(?!\d))?"
_WHOLE_VALUE = regex.compile(
    r"(?:(?<![\w)])[-\u2212]\p{Sc}?)?"
    rf"(?:\\[dt]?frac\{{-?\w+\}}\{{\w+\}}|{_NUMBER}(?: \d+(?=/\d))?(?:[/:^eE]-?\d+)*)"
)
_TOKEN = regex.compile(
    r"(?V1)(?P<word>\d+(?:(?:\.\d+){2,}|(?:st|nd|rd|th|s)\b)|[\p{L}\p{Nl}][\p{L}\p{M}\p{N}]*+(?<=\d)"
    r"(?<!\b\pL\d+(?=\.\d))|(?!\pL-\pL\b)\pL[\p{L}\p{M}]*(?:['.&_-]\pL[\p{L}\p{M}]*)*|\pL|\p{No})"
    rf"|(?P<number>{_NUMBER})"
    r"|(?P<unit>[\p{Sc}%\u2030\u00b0]|(?<=\d)['\"])"
    r"|(?P<sign>[\p{Sm}^[\p{So}--[\x00-\u218f]]]|(?<=\pL)(?:#|'+(?=\())|!(?==)"
    r"|(?<=\w)-(?![\w(-]|\s*\.?[\d(]))"
    r"|(?P<between>[-/:]|\*+)"
    r"|(?P<bracket>[()\[\]])"
    r"|(?P<comma>[,;])"
)


class _Token(NamedTuple):
    kind: Literal["word", "number", "unit", "sign", "between", "bracket", "comma"]
    """`between` is a sign between two operands, and else punctuation."""
    text: str

    @property
    def is_operand(self) -> bool:
        return self.kind == "number" or (self.kind == "word" and len(self.text) == 1 and self.text < "\u0500")


class Value(NamedTuple):
    terms: tuple[str, ...]
    """Its words, numbers and formulas, with no articles unless there is nothing else."""
    units: frozenset[str]
    """Its signs of a currency, per cent, degrees, feet or inches."""

    @property
    def spelling(self) -> str:
        """The terms without the spaces between them, except where two numbers would become one."""
        return regex.sub(r"(?<!\d) | (?![\d-])", "", " ".join(self.terms))


def value_of(text: str) -> Value:
    plain = without_typography(text).casefold().translate(_SYNONYMS).strip()
    for pattern, replacement in _MARKUP * 2:  # One kind of markup may stand inside another.
        plain = pattern.sub(replacement, plain).strip()
    tokens = [_token(found) for found in _TOKEN.finditer(plain)]
    units = frozenset(token.text for token in tokens if token.kind == "unit")
    terms = list(_terms([token for token in tokens if token.kind != "unit"]))
    content = [term for term in terms if term not in _ARTICLES]
    if terms[-1:] == ["a"]:  # No article ends a phrase: this is `vitamin A`, or `2a`.
        content.append("a")
    return Value(tuple(content or terms or ["".join((plain or text).split())]), units)


def matched_value(pattern: str, text: str) -> str:
    """Returns the first match's first group with text in it, or else nothing. With no groups, the match.

    A match that starts or ends inside a number, such as `-5`, `1,200` or `1/2`, takes the rest of it too.
    """
    found = re.search(pattern, text)
    if not found:
        return ""
    groups = range(1, found.re.groups + 1) or [0]
    start, end = next((found.span(group) for group in groups if found[group]), (0, 0))
    for number in _WHOLE_VALUE.finditer(text):
        if number.start() < start == found.start() < number.end():
            start = number.start()
        if number.start() < end == found.end() < number.end():
            end = number.end()
    return text[start:end]


def _token(found: regex.Match[str]) -> _Token:
    kind, text = found.lastgroup, found[0]
    if kind == "number":
        text = f"{Decimal(text.replace(',', '')).normalize(_EXACT):f}"
    elif kind == "word" and not text[0].isdigit():
        text = regex.sub(r"['.&_-]", "", text)
    return _Token(kind, text)  # pyright: ignore[reportArgumentType]


def _terms(tokens: Sequence[_Token]) -> Iterator[str]:
    """Joins each sign with its operands, so that `x < 3` is one term however it is spaced."""
    term = ""
    last = None
    for token in _without_punctuation(tokens):
        kinds = {token.kind, last and last.kind}
        is_joined = last and "sign" in kinds and all(t.kind == "sign" or t.is_operand for t in (last, token))
        if not is_joined:
            yield from split_words(term)
            term = ""
        term += token.text
        last = token
    yield from split_words(term)


def _without_punctuation(tokens: Sequence[_Token]) -> Iterator[_Token]:
    """Keeps the marks that are signs where they stand, such as the brackets of a formula."""
    has_signs = any(token.kind == "sign" for token in tokens)
    no_words = all(token.kind != "word" or token.is_operand for token in tokens)
    is_formula = has_signs or (no_words and sum(token.is_operand for token in tokens) > 1)
    edge = _Token("comma", "")
    for before, token, after in zip([edge, *tokens], tokens, [*tokens[1:], edge], strict=False):
        follows = before.is_operand or (is_formula and before.text in (")", "]"))
        precedes = after.is_operand or (is_formula and after.text == "(") or after.text == "-"
        if token.kind in ("word", "number", "sign"):
            if not (token.text == "+" and before is edge and after.kind == "number"):
                yield token
        elif token.kind == "bracket":
            if is_formula:
                yield _Token("sign", token.text)
        elif token.kind == "between":
            is_dash = token.text == "-" and after.kind != "number" and not (has_signs or no_words)
            is_minus = token.text == "-" and (after.kind == "number" or (before.kind != "word" and precedes))
            if (is_minus or (follows and precedes)) and not is_dash:
                yield _Token("sign", token.text)
