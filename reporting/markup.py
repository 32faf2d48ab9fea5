"""A table, and how it is written in Markdown and LaTeX."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from string import ascii_lowercase
from typing import Literal, Self

from .flags import MEANINGS
from .formatting import SIGNIFICANT, flag_name, printable

_LETTERS = dict(zip(MEANINGS, ascii_lowercase, strict=False))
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
    notes: tuple[str, ...] = ()
    """Smaller lines under the text."""
    warnings: Mapping[str, str] = field(default_factory=dict)
    strong: bool = False
    """Set in bold, which means the best."""
    significant: bool = False
    partly: Mapping[str, str] = field(default_factory=dict)
    """For the warnings that only some seeds have, how many."""


Row = Mapping[str, Entry | str]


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

    @classmethod
    def of(cls, title: str, caption: str, blocks: Sequence[Sequence[Row]], names: int = 1) -> list[Self]:
        """A table whose rows name their columns, or none if there are no rows."""
        entries = [
            [[Entry(one) if isinstance(one, str) else one for one in row.values()] for row in block]
            for block in blocks
            if block
        ]
        return [cls(title, caption, list(next(filter(None, blocks))[0]), entries, names)] if entries else []

    @property
    def flags(self) -> list[str]:
        """The warning flags that occur in it, for its legend."""
        used = {flag for block in self.blocks for row in block for entry in row for flag in entry.warnings}
        return [flag for flag in MEANINGS if flag in used]


def folded(tables: Sequence[Table], opened: int = 0) -> list[Table]:
    return [replace(table, fold="open" if at < opened else "closed") for at, table in enumerate(tables)]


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
    rows = [[_markdown_entry(entry) for entry in row] for block in table.blocks for row in block]
    lines = [f"### {markdown_text(table.title)}", ""]
    lines += [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    lines += ["", markdown_text(table.caption), ""]
    lines += [f"- *{flag}*: {markdown_text(MEANINGS[flag])}" for flag in table.flags]
    return "\n".join(lines).rstrip() + "\n"


def _markdown_entry(entry: Entry) -> str:
    text = f"**{markdown_text(entry.text)}**" if entry.strong else markdown_text(entry.text)
    if entry.significant:
        text += markdown_text(SIGNIFICANT)
    flags = (f"*{flag_name(flag, entry.partly)}*" for flag in entry.warnings)
    asides = [*map(markdown_text, entry.notes), *flags]
    return f"{text} ({'; '.join(asides)})" if asides else text


def _latex_table(table: Table, label: str) -> str:
    lines = [r"\toprule"]
    if table.spans:
        titles = [rf"\multicolumn{{{width}}}{{c}}{{{latex_text(title)}}}" for title, width in table.spans]
        lines.append(" & ".join([""] * table.names + titles) + r" \\")
        start = table.names + 1
        for _, width in table.spans:
            lines.append(rf"\cmidrule(lr){{{start}-{start + width - 1}}}")
            start += width
    lines.append(" & ".join(map(latex_text, table.columns)) + r" \\")
    for block in table.blocks:
        lines += [r"\midrule", *(" & ".join(map(_latex_entry, row)) + r" \\" for row in block)]
    legend = [rf"$^{{{_LETTERS[flag]}}}${latex_text(f'{flag}: {MEANINGS[flag]}')}" for flag in table.flags]
    alignment = "l" * table.names + "r" * (len(table.columns) - table.names)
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


def _latex_entry(entry: Entry) -> str:
    text = re.sub(r"(?<![\w}])-(?=\d)", "$-$", latex_text(entry.text))
    if entry.strong:
        text = rf"\textbf{{{text}}}"
    marks = [SIGNIFICANT] if entry.significant else []
    marks += [_LETTERS[flag] for flag in entry.warnings if flag not in entry.partly]
    if marks:
        text += f"$^{{{','.join(marks)}}}$"
    lines = [latex_text(note) for note in entry.notes]
    lines += [
        f"${_LETTERS[flag]}$ in {entry.partly[flag]}" for flag in entry.warnings if flag in entry.partly
    ]
    if not lines:
        return text
    notes = "".join(rf"\\[-2pt]{{\scriptsize {line}}}" for line in lines)
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{text}{notes}\end{{tabular}}"
