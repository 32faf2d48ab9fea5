"""The style that all figures share, and saving them."""

import io
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib.figure import Figure

# Okabe and Ito's colour-blind-safe palette, less its yellow, which is faint on white; then three of Tol's,
# and grey. With one marker fewer than colours, no look repeats in 110 series.
_COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
    *("#882255", "#999933", "#332288", "#888888"),
)
_MARKERS = "osD^vPX<>*"
DPI = 200
LINE = 0.135
"""The height of a line of text, in inches."""
_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "text.parse_math": False,  # A `$` in a name is a dollar sign.
    "text.usetex": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}


@contextmanager
def house_style() -> Iterator[None]:
    """Applies the style to figures built and saved inside it, leaving a notebook's own settings alone."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # pyright: ignore
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def look(series: int) -> dict[str, str]:
    """A colour and a marker, so that series also differ in grey."""
    return {"color": _COLOURS[series % len(_COLOURS)], "marker": _MARKERS[series % len(_MARKERS)]}


def wrapped(text: str, width: int) -> str:
    """Wraps a label to at most four lines of printable text."""
    plain = "".join(character if character.isprintable() else " " for character in text)
    return "\n".join(textwrap.wrap(plain, width, max_lines=4, placeholder="…"))


def lines_in(texts: Iterable[str]) -> int:
    """The most that any has."""
    return max(text.count("\n") + 1 for text in texts)


def panel_title(title: str, model: str, width: int) -> str:
    """The model has a line of its own."""
    rest = title.removeprefix(model).removeprefix(", ")
    return "\n".join(wrapped(line, width) for line in (model, rest) if line)


def figure_files(figure: Figure) -> dict[str, bytes]:
    """Saves a figure as PNG and PDF, by suffix. The same figure gives the same bytes."""
    files = {}
    for suffix, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
        sink = io.BytesIO()
        figure.savefig(sink, format=suffix, dpi=DPI, metadata=metadata)
        files[suffix] = sink.getvalue()
        figure.set_layout_engine("none")  # Laying out takes as long as drawing, and once is enough.
    return files
