"""A section of the report, and the list of them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from ..outputs.output import Output
from ..tasks.calibrations import CALIBRATIONS
from ..tasks.metrics import METRICS, Metric
from .figures.charts import Chart
from .flags import is_constant
from .formatting import after, file_name
from .markup import Table, folded
from .statistics.estimates import Comparison, Numbers, Placing

if TYPE_CHECKING:  # It imports scipy, which printing stored results does not need.
    from .statistics.candidates import ScoredCell

Finding = tuple[str, str]
"""A headline, and the detail that supports it."""

SECTIONS = {
    "answer": "answer:FirstScreen",
    "findings": "findings:Findings",
    "gains": "gains:Gains",
    "robustness": "robustness:OutOfDistribution",
    "shortcuts": "subsets:Shortcuts",
    "pair-accuracy": "subsets:PairAccuracy",
    "worst-group": "subsets:WorstGroups",
    "sensitivity": "sensitivity:PromptSensitivity",
    "accuracy": "accuracy:Accuracy",
    "figures": "figures:Figures",
    "comparisons": "comparisons:Comparisons",
    "confusion": "confusion:Confusion",
    "predictions": "predictions:Predictions",
    "warnings": "warnings:Warnings",
    "banks": "banks:Banks",
    "prompts": "prompts:Prompts",
    "provenance": "provenance:Provenance",
}
"""In the page's order: each one's anchor, and its class under sections/."""


@dataclass
class Section:
    """Overrides whichever parts it has. The page leaves out a section that shows nothing."""

    output: Output
    numbers: Numbers
    cells: Sequence["ScoredCell"]

    title: ClassVar[str] = ""
    """By default the metric's."""
    template: ClassVar[str] = "{{ tables }}{{ figures }}"
    """Jinja. It can also read `section`, all sections' `findings`, and the bytes of `room` that are left."""
    is_printed: ClassVar[bool] = False
    """Whether the terminal prints its findings' headlines."""
    fills_page: ClassVar[bool] = False
    """Whether it is written last, to take the room that the others leave."""

    @property
    def metric(self) -> Metric:
        return METRICS[self.numbers.metric]

    @property
    def calibration_of_drops(self) -> tuple[str, str]:
        """The calibration to quote a drop under, and words that say so. Constant answers have no drop."""
        first, *others = self.numbers.calibrations
        if first != "none" or not others:
            return first, after(first)
        has_constant = any(one.cell.shots and is_constant(one.flags) for one in self.cells)
        if has_constant and self.output.run["job"].get("fixed_calibration") is None:
            return others[0], after(others[0])
        return first, " before calibration"

    def by_calibration(
        self, name: str, tables: Callable[[str], Iterable[Table]], order: Iterable[str] = CALIBRATIONS
    ) -> dict[str, list[Table]]:
        """A file of folded tables for each calibration. The one shown first leads, with two open."""
        first = self.numbers.calibration
        order = sorted(order, key=lambda one: one != first)
        return {file_name(name, one): folded([*tables(one)], 2 if one == first else 0) for one in order}

    def columns(self, cell: "ScoredCell") -> dict[str, Any]:
        """Its part of the cell's row in results.csv."""
        return {}

    def sheets(self) -> dict[str, list[dict[str, Any]]]:
        """Rows, by the name of their CSV file in the output."""
        return {}

    def findings(self) -> Iterable[Finding]:
        return ()

    def weak_spot(self, best: Placing) -> Comparison | None:
        """For the first screen: a figure that the best configuration's mean score hides."""
        return None

    def tables(self) -> dict[str, list[Table]]:
        """By the name of their file under report/tables/."""
        return {}

    def files(self) -> dict[str, str]:
        """Further texts, by their path in the output."""
        return {}

    def charts(self) -> list[Chart]:
        return []


def sections_of(output: Output, numbers: Numbers, cells: Sequence["ScoredCell"]) -> dict[str, Section]:
    sections = {}
    for anchor, place in SECTIONS.items():
        module, name = place.split(":")
        kind = getattr(import_module(f".sections.{module}", __package__), name)
        sections[anchor] = kind(output, numbers, cells)
    return sections
