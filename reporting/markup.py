"""A table, and how it is written in Markdown and LaTeX."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from string import ascii_lowercase
from typing import Literal, Self

from ..core.grouping import T, grouped
from .flags import MEANINGS
from .formatting import SIGNIFICANT, leaning, points, printable, spread
from .statistics.estimates import BIASED, Placing, Summary

_BIAS = "label bias"
_MARKED = MEANINGS | {
    _BIAS: f"The model gave one label far too often: at least {100 * BIASED:.0f} points above its true share."
}
SOME_SEEDS = "A mark in brackets holds for only some of the seeds."
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]|#$~!@:]")
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # Braces keep these from being read as an argument of `\\`, or as part of a ligature.
    **{character: f"{{{character}}}" for character in "[]*`"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "→": r"$\rightarrow$",
    "\N{EN DASH}": r"\textendash{}", "ß": r"\ss{}", "ø": r"\o{}", "æ": r"\ae{}", '"': r"\texttt{\char34}",
}  # fmt: skip
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0308\u030a\u030c\u0327", "`'^~=\"rvc", strict=True))
_FLOATS_PER_PAGE = 12


@dataclass(frozen=True)
class Entry:
    """The content of one table cell."""

    text: str
    note: str = ""
    """A smaller line under the text."""
    warnings: Mapping[str, str] = field(default_factory=dict)
    """A sentence for each flag. The table shows a letter, which its legend explains."""
    strong: bool = False
    """Set in bold, which means the best."""
    significant: bool = False
    partly: Mapping[str, str] = field(default_factory=dict)
    """For the warnings that only some seeds have, how many."""
    spread: str = ""
    """Such as `±1.2`. It follows in smaller type."""


Row = Mapping[str, Entry | str]


@dataclass(frozen=True)
class Legend:
    """The letters that stand for warnings beside some entries."""

    letters: Mapping[str, str]
    """By flag."""
    has_brackets: bool

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> Self:
        used = {(flag, flag in entry.partly) for entry in entries for flag in entry.warnings}
        flags = [flag for flag in _MARKED if {(flag, True), (flag, False)} & used]
        return cls(dict(zip(flags, ascii_lowercase, strict=False)), any(partly for _, partly in used))

    @property
    def lines(self) -> list[tuple[str, str, str]]:
        """Each letter, with its flag and what that means."""
        return [(letter, flag, _MARKED[flag]) for flag, letter in self.letters.items()]

    def marks(self, entry: Entry) -> str:
        """Such as `a(c)`."""
        own = ((flag, letter) for flag, letter in self.letters.items() if flag in entry.warnings)
        return "".join(f"({letter})" if flag in entry.partly else letter for flag, letter in own)


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    columns: Sequence[str]
    blocks: Sequence[Sequence[Sequence[Entry]]]
    """Groups of rows, with a rule between them."""
    names: int = 1
    """Leading columns that hold names and not numbers."""
    spans: Sequence[tuple[str, int]] = ()
    """Headings above the other columns, each with how many it covers."""
    fold: Literal["no", "open", "closed"] = "no"
    """Whether the page folds it under its title."""
    is_headed: bool = False
    """Whether its first column names each block. The page and LaTeX give that name a row, to save width."""

    @classmethod
    def of(cls, title: str, caption: str, blocks: Sequence[Sequence[Row]], names: int = 1) -> list[Self]:
        """A table whose rows name their columns, or none if there are no rows."""
        entries = [
            [[Entry(one) if isinstance(one, str) else one for one in row.values()] for row in block]
            for block in blocks
            if block
        ]
        return [cls(title, caption, list(next(filter(None, blocks))[0]), entries, names)] if entries else []

    def under_headings(self) -> tuple[Self, list[str]]:
        """The table without the column that heads its blocks, and each block's heading."""
        if not self.is_headed:
            return self, [""] * len(self.blocks)
        blocks = [[row[1:] for row in block] for block in self.blocks]
        rest = replace(self, columns=self.columns[1:], blocks=blocks, names=self.names - 1, is_headed=False)
        return rest, [block[0][0].text for block in self.blocks]

    @property
    def rows(self) -> list[Sequence[Entry]]:
        return [row for block in self.blocks for row in block]

    @cached_property
    def legend(self) -> Legend:
        return Legend.of(entry for row in self.rows for entry in row)

    @property
    def mark_lengths(self) -> list[int]:
        """The most characters that hang beside a number in each column, so that the digits stay in line."""

        def length(entry: Entry) -> int:
            return len(f"{entry.spread} ".lstrip()) + entry.significant + len(self.legend.marks(entry))

        return [max((length(row[at]) for row in self.rows), default=0) for at in range(len(self.columns))]


def bias_mark(found: Summary | Placing) -> dict[str, str]:
    """Goes with an entry's warnings, where label bias is large enough to explain its score."""
    return {_BIAS: f"answers: {bias}"} if (bias := leaning(found)) else {}


def score_entry(summary: Summary, is_best: bool = False) -> Entry:
    """A constant answer is the extreme of label bias, and needs no second mark."""
    is_constant = any("constant" in flag and flag not in summary.partly for flag in summary.warnings)
    warnings = summary.warnings | ({} if is_constant else bias_mark(summary))
    text = points(summary.score, 2)
    return Entry(text, "", warnings, is_best, summary.is_significant, summary.partly, spread(summary))


def flagged(text: str, flags: Iterable[str], strong: bool = False, significant: bool = False) -> Entry:
    """An entry over several cells, whose warnings can only say what their flags mean."""
    return Entry(text, "", {flag: MEANINGS[flag] for flag in flags}, strong, significant)


def by_shots(rows: Iterable[T], shots: Callable[[T], int]) -> list[list[T]]:
    """A block for each number of shots. Zero shots, the same for every method, get one row."""
    return [same if count else same[:1] for count, same in sorted(grouped(rows, shots).items())]


def folded(tables: Sequence[Table], opened: int = 0) -> list[Table]:
    return [replace(table, fold="open" if at < opened else "closed") for at, table in enumerate(tables)]


def table_files(name: str, tables: Sequence[Table]) -> dict[str, str]:
    """Their texts, by their path in the output."""
    return {
        f"report/tables/{name}.md": to_markdown(tables),
        f"report/tables/{name}.tex": to_latex(tables, name),
    }


def to_markdown(tables: Sequence[Table]) -> str:
    return "\n".join(map(_markdown_table, tables))


def to_latex(tables: Sequence[Table], name: str) -> str:
    """The first table has the label `tab:NAME`, the second `tab:NAME-2`, and so on."""
    parts = ["% Needs \\usepackage{booktabs,graphicx}\n"]
    for number, table in enumerate(tables, 1):
        label = f"tab:{name}" if number == 1 else f"tab:{name}-{number}"
        # LaTeX gives up when too many floats wait for a place.
        parts.append(_latex_table(table, label) + ("" if number % _FLOATS_PER_PAGE else "\\clearpage\n"))
    return "\n".join(parts)


def markdown_text(text: str) -> str:
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # A colon matters only where it would start a link or an emoji.
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", text).replace("\\: ", ": ")


def latex_text(text: str) -> str:
    """Escapes text to ASCII, which compiles under any engine. A letter with no command shows its code."""
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_character, printable(text))))


def _latex_character(character: str) -> str:
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    base, *marks = unicodedata.normalize("NFD", character)
    if base.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return f"(U+{ord(character):04X})"


def _markdown_table(table: Table) -> str:
    above = [""] * table.names + [f"{title}, " for title, width in table.spans for _ in range(width)]
    header = [markdown_text((above[i] if table.spans else "") + name) for i, name in enumerate(table.columns)]
    rule = [":--" if i < table.names else "--:" for i in range(len(header))]
    rows = [[_markdown_entry(entry, table.legend) for entry in row] for row in table.rows]
    lines = [f"### {markdown_text(table.title)}", ""]
    lines += [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    lines += ["", markdown_text(table.caption), ""]
    lines += [
        f"- <sup>{mark}</sup> *{flag}*: {markdown_text(text)}" for mark, flag, text in table.legend.lines
    ]
    if table.legend.has_brackets:
        lines.append(f"- {SOME_SEEDS}")
    return "\n".join(lines).rstrip() + "\n"


def _markdown_entry(entry: Entry, legend: Legend) -> str:
    text = markdown_text(f"{entry.text} {entry.spread}" if entry.spread else entry.text)
    if entry.strong:
        text = f"**{text}**"
    if entry.significant:
        text += markdown_text(SIGNIFICANT)
    if marks := legend.marks(entry):
        text += f"<sup>{marks}</sup>"
    return f"{text} ({markdown_text(entry.note)})" if entry.note else text


def _latex_table(table: Table, label: str) -> str:
    table, headings = table.under_headings()
    lines = [r"\toprule"]
    if table.spans:
        titles = [rf"\multicolumn{{{width}}}{{c}}{{{latex_text(title)}}}" for title, width in table.spans]
        lines.append(" & ".join([""] * table.names + titles) + r" \\")
        start = table.names + 1
        for _, width in table.spans:
            lines.append(rf"\cmidrule(lr){{{start}-{start + width - 1}}}")
            start += width
    lines.append(" & ".join(map(latex_text, table.columns)) + r" \\")
    for heading, block in zip(headings, table.blocks, strict=True):
        lines.append(r"\midrule")
        if heading:
            lines.append(rf"\multicolumn{{{len(table.columns)}}}{{l}}{{\emph{{{latex_text(heading)}}}}} \\")
        for row in block:
            entries = (_latex_entry(entry, table.legend, at < table.names) for at, entry in enumerate(row))
            lines.append(" & ".join(entries) + r" \\")
    legend = [f"$^{{{mark}}}${latex_text(f'{flag}: {text}')}" for mark, flag, text in table.legend.lines]
    if table.legend.has_brackets:
        legend.append(SOME_SEEDS)
    # Marks hang to the right of their number, in room of their own.
    room = (
        rf"r@{{\hspace{{{10 + 4 * count}pt}}}}" if count else "r"
        for count in table.mark_lengths[table.names :]
    )
    alignment = "l" * table.names + "".join(room)
    return "\n".join(
        [
            r"\begin{table*}[tp]",
            r"\centering\small",
            r"\sbox0{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            *lines,
            r"\bottomrule",
            r"\end{tabular}}",
            "% Shrink to the page only where it is too wide or too tall.",
            r"\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi",
            r"\ifdim\dimexpr\ht0+\dp0>.7\textheight\sbox0{\resizebox*{!}{.7\textheight}{\usebox0}}\fi",
            r"\usebox0",
            rf"\caption{{{' '.join([latex_text(f'{table.title}. {table.caption}'), *legend])}}}",
            rf"\label{{{label}}}",
            "\\end{table*}\n",
        ]
    )


def _latex_entry(entry: Entry, legend: Legend, is_name: bool) -> str:
    text = re.sub(r"(?:(?<![\w}])|(?<=\[\}))-(?=\d)", "$-$", latex_text(entry.text))
    if entry.strong:
        text = rf"\textbf{{{text}}}"
    tail = rf"\,{{\scriptsize {latex_text(entry.spread)}}}" if entry.spread else ""
    if marks := (SIGNIFICANT if entry.significant else "") + legend.marks(entry):
        tail += f"$^{{{marks}}}$"
    text += rf"\rlap{{{tail}}}" if tail and not is_name else tail
    note = rf"\\[-2pt]{{\scriptsize {latex_text(entry.note)}}}"
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{text}{note}\end{{tabular}}" if entry.note else text
