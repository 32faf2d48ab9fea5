"""The scores of all methods, laid out as the paper's Table 6."""

from collections.abc import Iterable, Sequence
from typing import Any

from ...core.cell import Cell, key_of
from ...core.formatting import counted, percent
from ...tasks.calibrations import CALIBRATIONS
from ..formatting import (
    NONE,
    SIGNIFICANT,
    after,
    describe_key,
    file_name,
    leaning,
    points,
    spread,
)
from ..markup import Entry, Table
from ..paper_results import PaperResults
from ..section import Section
from ..statistics.estimates import (
    ALPHA,
    CONDITION_KEYS,
    SUMMARY_KEYS,
    Summary,
    grouped,
)

_BIAS_NOTE = "Where a label is given far too often, its share of the predictions stands below."
_OVERFLOW_NOTE = "Where prompts overflow, their share and the mean shots used stand below."
_PAPER_NOTE = (
    "paper: Table 6 of the paper, on the whole test set. It states no overflow policy, and its CD row, "
    "shown beside a rationale bank, comes from other counterfactuals."
)


class Accuracy(Section):
    def tables(self) -> dict[str, list[Table]]:
        """Under each calibration, a table for each condition (overflow policy, pool and so on)."""
        conditions = grouped(self.output.cells, lambda cell: key_of(cell, CONDITION_KEYS))
        found = {(one.calibration, one.key(CONDITION_KEYS)) for one in self.numbers.summaries}
        return {
            file_name("accuracy", name): [
                self._table(cells, name) for key, cells in conditions.items() if (name, key) in found
            ]
            for name in CALIBRATIONS
        }

    def _table(self, cells: Sequence[Cell], calibration: str) -> Table:
        found = {summary.key(): summary for summary in self.numbers.under(calibration)}
        finished = {summary.key() for summary in self.numbers.under("none")}
        routes = grouped(cells, lambda cell: (cell.source, cell.target))
        shots = {route: sorted({cell.shots for cell in same}) for route, same in routes.items()}
        columns = [(*route, count) for route, counts in shots.items() for count in counts]
        keys = {(c.model, c.method, c.source, c.target, c.shots): key_of(c, SUMMARY_KEYS) for c in cells}

        shown = [found[key] for key in keys.values() if key in found]
        is_as_paper = (calibration, self.numbers.metric) == ("none", "accuracy")
        published = PaperResults(self.output.run["job"])
        paper = {summary.key(): published.accuracy(summary) for summary in shown if is_as_paper}
        rivals = grouped(shown, lambda summary: summary.key(("model", "source", "target")))
        best = {key for same in rivals.values() for key in best_of(same)}

        def entry(key: tuple[Any, ...] | None) -> Entry:
            if key is None or key not in found:
                return Entry(NONE if key is None or key in finished else "missing")
            return _accuracy_entry(found[key], paper.get(key), key in best)

        blocks = [
            [
                [
                    Entry("" if row else model),
                    Entry(method),
                    *(entry(keys.get((model, method, *c))) for c in columns),
                ]
                for row, method in enumerate(dict.fromkeys(cell.method for cell in same))
            ]
            for model, same in grouped(cells, lambda cell: cell.model).items()
        ]
        notes = [
            "Percent: mean ± standard deviation over seeds, for methods that depend on the seed. "
            f"Bold: the model's best on that data. {SIGNIFICANT} Differs from {self.numbers.baseline} at the "
            f"same number of shots (Holm-corrected p < {ALPHA}).",
            _BIAS_NOTE if any(map(leaning, shown)) else "",
            _OVERFLOW_NOTE if any(map(_overflows, shown)) else "",
            CALIBRATIONS[calibration].note,
            _PAPER_NOTE if any(paper.values()) else "",
        ]
        condition = describe_key(CONDITION_KEYS, key_of(cells[0], CONDITION_KEYS))
        return Table(
            title=f"{self.metric.heading}{after(calibration)}, {condition}",
            caption=" ".join(filter(None, notes)),
            columns=["Model", "Method", *(counted(count, "shot") for *_, count in columns)],
            blocks=blocks,
            names=2,
            fold="no" if calibration == "none" else "closed",
            spans=[(f"{source} → {target}", len(counts)) for (source, target), counts in shots.items()],
        )


def best_of(rivals: Iterable[Summary]) -> set[tuple[Any, ...]]:
    """The keys of the summaries with the highest score. None is best if all are equal."""
    by_score = grouped(rivals, lambda summary: round(summary.score, 12))
    return {summary.key() for summary in by_score[max(by_score)]} if len(by_score) > 1 else set()


def _overflows(summary: Summary) -> bool:
    return bool(summary.overflow_share) or summary.shots_used < summary.shots


def _accuracy_entry(summary: Summary, paper: float | None, is_best: bool) -> Entry:
    notes = [] if paper is None else [f"paper {paper:.2f}"]
    if bias := leaning(summary):
        notes.append(bias)
    if _overflows(summary):
        notes += [f"{percent(summary.overflow_share)} over", f"{summary.shots_used:.1f} shots"]
    text = f"{points(summary.score, 2)} {spread(summary)}".strip()
    return Entry(text, tuple(notes), summary.warnings, is_best, summary.is_significant, summary.partly)
