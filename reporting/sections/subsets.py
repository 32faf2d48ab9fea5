"""What a mean over a target hides: shortcuts, pairs with only one half right, and a group that fails."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any, ClassVar

from ...core.cell import Cell, key_of
from ...core.formatting import counted, listed
from ...core.grouping import grouped
from ...tasks.calibrations import CALIBRATIONS
from ...tasks.metrics import column_of
from ..combined import stored_in
from ..formatting import NONE, after, describe_key, gap_interval, interval, points, signed
from ..markup import Entry, Row, Table, by_shots, flagged
from ..section import Finding, Section
from ..statistics.candidates import (
    Candidate,
    ScoredCell,
    configuration_of,
    flags_of,
    on_shared_queries,
    paired_gap,
)
from ..statistics.estimates import PANEL_KEYS, SUMMARY_KEYS, ZERO_SHOTS, Comparison, Placing
from ..statistics.robustness import drop_interval
from ..statistics.subsets import (
    Subset,
    Subsets,
    WorstGroup,
    accuracy_on,
    balanced_on,
    candidate_on,
    worst_group,
)

Seeds = Sequence[ScoredCell]
_AGAINST = "A difference from the baseline comes with its 95% interval, uncorrected for multiple tests."


class _OfSubsets(Section):
    """Has a table for each panel that it `applies` to, with a row for each method and shot count."""

    file: ClassVar[str]
    against: ClassVar[str] = ""
    """The heading of the difference from the baseline, on the subset that is `compared`."""

    def applies(self, cell: Cell) -> bool:
        raise NotImplementedError

    def measures(self, cell: ScoredCell, calibration: str) -> dict[str, Any]:
        """The cell's columns of results.csv under one calibration."""
        raise NotImplementedError

    def caption(self, cell: Cell) -> str:
        raise NotImplementedError

    def row(self, seeds: Seeds, calibration: str) -> Row:
        raise NotImplementedError

    def compared(self, cell: Cell) -> Subset:
        raise NotImplementedError

    def candidate(self, seeds: Seeds, calibration: str, subset: Subset) -> Candidate:
        return candidate_on(seeds, calibration, subset)

    @cached_property
    def subsets(self) -> Subsets:
        return Subsets(self.output)

    @cached_property
    def runs(self) -> dict[tuple[Any, ...], list[ScoredCell]]:
        return grouped((one for one in self.cells if self.applies(one.cell)), lambda one: one.setting)

    def columns(self, cell: ScoredCell) -> dict[str, Any]:
        if not self.applies(cell.cell):
            return {}
        return {
            column_of(column, calibration): value
            for calibration in cell.metrics.correct
            for column, value in self.measures(cell, calibration).items()
        }

    def tables(self) -> dict[str, list[Table]]:
        return self.by_calibration(self.file, self._tables)

    def under(self, calibration: str) -> list[Seeds]:
        return [own for own in self.runs.values() if all(calibration in one.metrics.correct for one in own)]

    def runs_of(self, best: Placing) -> list[Seeds]:
        """Its seeds on each target to which the section applies."""
        runs = self.under(best.calibration)
        return [seeds for seeds in runs if configuration_of(seeds[0].cell) == best.configuration]

    def _tables(self, calibration: str) -> Iterator[Table]:
        panels = grouped(self.under(calibration), lambda seeds: key_of(seeds[0].cell, PANEL_KEYS))
        for key, runs in panels.items():
            compares = bool(self.against) and len({seeds[0].cell.method for seeds in runs}) > 1
            by_count = by_shots(runs, lambda seeds: seeds[0].cell.shots)
            blocks = [list(self._rows(same, calibration, compares)) for same in by_count]
            title = f"{self.title}{after(calibration)}: {describe_key(PANEL_KEYS, key)}"
            notes = (
                self.caption(max(runs, key=lambda seeds: seeds[0].n)[0].cell),
                _AGAINST if compares else "",
                CALIBRATIONS[calibration].note,
            )
            yield from Table.of(title, " ".join(filter(None, notes)), blocks, names=2)

    def _rows(self, runs: Sequence[Seeds], calibration: str, compares: bool) -> Iterator[Row]:
        baseline = next((own for own in runs if own[0].cell.method == self.numbers.baseline), ())
        for seeds in runs:
            cell = seeds[0].cell
            method = flagged(cell.method if cell.shots else ZERO_SHOTS, flags_of(seeds, calibration))
            row = {"Shots": str(cell.shots), "Method": method, **self.row(seeds, calibration)}
            if compares:
                fewest = min((*seeds, *baseline), key=lambda one: one.n)
                row[self.against] = self._against(seeds, baseline, calibration, self.compared(fewest.cell))
            yield row

    def _against(self, seeds: Seeds, baseline: Seeds, calibration: str, subset: Subset) -> Entry:
        if seeds is baseline or not (baseline and len(subset)):
            return Entry(NONE)
        cells = on_shared_queries([*seeds, *baseline])
        own, other = (
            self.candidate(run, calibration, subset) for run in (cells[: len(seeds)], cells[len(seeds) :])
        )
        if gap := paired_gap(own, other):
            return Entry(signed(gap.mean), gap_interval(gap))
        return Entry(signed(own.mean - other.mean), "one seed")


class Shortcuts(_OfSubsets):
    title = "Shortcuts"
    file = "shortcuts"
    against = "Conflict, against baseline"
    is_printed = True

    def applies(self, cell: Cell) -> bool:
        return any(map(len, self.subsets.sides(cell).values()))

    def measures(self, cell: ScoredCell, calibration: str) -> dict[str, Any]:
        sides = self.subsets.sides(cell.cell).items()
        sizes = {f"{side}_n": len(own) for side, own in sides if calibration == "none"}
        return {
            f"{side}_accuracy": self.candidate([cell], calibration, own).mean if len(own) else None
            for side, own in sides
        } | sizes

    def candidate(self, seeds: Seeds, calibration: str, subset: Subset) -> Candidate:
        return balanced_on(seeds, calibration, subset)

    def findings(self) -> Iterator[Finding]:
        calibration, calibrated = self.calibration_of_drops
        runs = [own for own in self.under(calibration) if own[0].cell.shots and "cut" not in own[0].flags]
        for name, same in grouped(runs, lambda seeds: seeds[0].cell.shortcut).items():
            if not (gaps := [(gap, seeds) for seeds in same if (gap := self._gap(seeds, calibration))]):
                continue
            (least, *_), _ = min(gaps, key=lambda found: found[0])
            (most, low, high), seeds = max(gaps, key=lambda found: found[0])
            ends = points(least), points(most)
            size = ends[0] if ends[0] == ends[1] else f"between {ends[0]} and {ends[1]}"
            above_zero = sum(gap[1] > 0 for gap, _ in gaps)
            yield (
                f"Under the shortcut {name}, the drop in accuracy from agreeing to conflicting queries is "
                f"{size} points{calibrated}. Its 95% interval is above zero in "
                f"{above_zero} of {counted(len(gaps), 'setting')}.",
                f"The largest drop has the interval {interval(low, high, signed)}: "
                f"{describe_key(SUMMARY_KEYS, seeds[0].setting)}. Compare it with zero shots, where the cue "
                "acts by itself.",
            )

    def caption(self, cell: Cell) -> str:
        own = stored_in(self.output, cell)[0]
        cues = listed(
            [f'"{cue}" with {label}' for cue, label in own.run["shortcuts"][cell.shortcut].items()], 6
        )
        strength = own.run["job"]["shortcuts"][cell.shortcut]["strength"]
        sides = self.subsets.sides(cell)
        return (
            f"Accuracy in percent on the {len(sides['agree']):,} queries whose cue agrees with their label, "
            f"and the {len(sides['conflict']):,} whose cue conflicts with it. Each label weighs the same. "
            f"The pool has {cues}, at strength {strength:g}. The drop's interval covers the examples "
            "and the seeds."
        )

    def compared(self, cell: Cell) -> Subset:
        return self.subsets.sides(cell)["conflict"]

    def row(self, seeds: Seeds, calibration: str) -> Row:
        sides = self.subsets.sides(seeds[0].cell)
        drop, low, high = self._gap(seeds, calibration) or (None, None, None)
        means = {
            side.capitalize(): points(self.candidate(seeds, calibration, own).mean) if len(own) else NONE
            for side, own in sides.items()
        }
        return means | {"Drop": signed(drop), "95% interval": interval(low, high, signed)}

    def _gap(self, seeds: Seeds, calibration: str) -> tuple[float, float, float] | None:
        sides = self.subsets.sides(seeds[0].cell).values()
        if not all(map(len, sides)):
            return None
        agree, conflict = (self.candidate(seeds, calibration, own) for own in sides)
        if set(agree.sample.labels) != set(conflict.sample.labels):
            return None
        return agree.mean - conflict.mean, *drop_interval(agree, conflict)


class PairAccuracy(_OfSubsets):
    title = "Both halves right"
    file = "pair-accuracy"
    against = "Against baseline"

    def applies(self, cell: Cell) -> bool:
        return len(self.subsets.pairs(cell)) > 0

    def measures(self, cell: ScoredCell, calibration: str) -> dict[str, Any]:
        return {"pair_accuracy": accuracy_on(cell, calibration, self.subsets.pairs(cell.cell))}

    def caption(self, cell: Cell) -> str:
        pairs = counted(len(self.subsets.pairs(cell)), "pair")
        return (
            f"Pair accuracy is the percentage of the target's {pairs} with both halves right. Its interval "
            "covers the pairs, and the seeds if there are several."
        )

    def compared(self, cell: Cell) -> Subset:
        return self.subsets.pairs(cell)

    def row(self, seeds: Seeds, calibration: str) -> Row:
        pairs = self.subsets.pairs(seeds[0].cell)
        both = candidate_on(seeds, calibration, pairs).interval()
        return {
            "Originals": points(candidate_on(seeds, calibration, pairs[:, :1]).mean),
            "Edits": points(candidate_on(seeds, calibration, pairs[:, 1:]).mean),
            "Pair accuracy": points(both.mean),
            "95% interval": interval(both.low, both.high),
        }

    def weak_spot(self, best: Placing) -> Comparison | None:
        found = [
            (
                candidate_on(seeds, best.calibration, self.subsets.pairs(seeds[0].cell)).interval(),
                seeds[0].cell,
            )
            for seeds in self.runs_of(best)
        ]
        if not found:
            return None
        both, cell = min(found, key=lambda one: one[0].mean)
        return Comparison(
            f"Its {'lowest ' if len({cell.target for _, cell in found}) > 1 else ''}pair accuracy",
            f"{points(both.mean)}%",
            f"That share of the {counted(len(self.subsets.pairs(cell)), 'pair')} in {cell.target} has both "
            f"halves right. 95% interval {points(both.low)} to {points(both.high)}.",
        )


class WorstGroups(_OfSubsets):
    title = "Worst group"
    file = "worst-group"

    def applies(self, cell: Cell) -> bool:
        return bool(self.subsets.groups(cell))

    def measures(self, cell: ScoredCell, calibration: str) -> dict[str, Any]:
        worst = worst_group(cell, calibration, self.subsets.groups(cell.cell))
        return {
            "worst_group_accuracy": worst.accuracy,
            "worst_group": worst.name,
            "worst_group_n": worst.size,
        }

    def caption(self, cell: Cell) -> str:
        sizes = list(map(len, self.subsets.groups(cell).values()))
        return (
            f"Accuracy in percent, on all rows and on each seed's worst of {counted(len(sizes), 'group')}, "
            f"as a mean over the seeds. The smallest group has {counted(min(sizes), 'row')}, and the worst "
            "of many small groups is partly luck."
        )

    def row(self, seeds: Seeds, calibration: str) -> Row:
        worst, times = self._worst(seeds, calibration)
        return {
            "All rows": points(fmean(one.metrics.correct[calibration].mean() for one in seeds)),
            "Worst group": points(worst.accuracy),
            "Which": Entry(worst.name, f"in {times} of {len(seeds)} seeds" if times < len(seeds) else ""),
            "Its rows": f"{worst.size:,}",
        }

    def weak_spot(self, best: Placing) -> Comparison | None:
        found = [(*self._worst(seeds, best.calibration), seeds) for seeds in self.runs_of(best)]
        if not found:
            return None
        worst, times, seeds = min(found, key=lambda one: one[0].accuracy)
        group = f"{worst.name} ({counted(worst.size, 'row')} of {seeds[0].cell.target})"
        if times < len(seeds):
            group = f"each seed's worst group, which is {group} in {times} of {len(seeds)} seeds"
        return Comparison(
            "Its worst group",
            f"{points(worst.accuracy)}%",
            f"That is the accuracy on {group}. The worst of many small groups is partly luck.",
        )

    def _worst(self, seeds: Seeds, calibration: str) -> tuple[WorstGroup, int]:
        """The group that is worst under the most seeds, and how many. The accuracy is of each seed's own."""
        groups = self.subsets.groups(seeds[0].cell)
        worst = [worst_group(one, calibration, groups) for one in seeds]
        name, times = Counter(group.name for group in worst).most_common(1)[0]
        return WorstGroup(name, len(groups[name]), fmean(group.accuracy for group in worst)), times
