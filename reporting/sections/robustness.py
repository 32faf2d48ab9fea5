"""How far each method's score drops from its source's domain to the others."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...core.formatting import listed
from ...core.grouping import grouped
from ...tasks.calibrations import CALIBRATIONS
from ..figures.charts import Chart, heat_maps
from ..formatting import after, describe, describe_key, interval, points, signed
from ..markup import Row, Table, by_shots, flagged
from ..section import Finding, Section
from ..statistics.estimates import CONDITION_KEYS, ZERO_SHOTS, Comparison, Placing, Robustness

_PANEL_KEYS = ("model", "source", *CONDITION_KEYS)


class OutOfDistribution(Section):
    title = "In and out of distribution"

    def sheets(self) -> dict[str, list[dict[str, Any]]]:
        def row(one: Robustness) -> dict[str, Any]:
            lists = {name: "; ".join(own) for name, own in vars(one).items() if isinstance(own, list)}
            return one.axes | {name: own for name, own in vars(one).items() if name != "axes"} | lists

        return {"robustness.csv": list(map(row, self.numbers.robustness))}

    def findings(self) -> Iterator[Finding]:
        calibration, calibrated = self.calibration_of_drops
        found = [
            one for one in self._with_drop(calibration) if one.axes["shots"] and "cut" not in one.warnings
        ]
        if not found:
            return
        least, most = (pick(found, key=lambda one: one.drop or 0) for pick in (min, max))
        size = f"between {points(least.drop)} and {points(most.drop)}"
        yield (
            f"The drop in {self.metric.title} out of distribution is "
            f"{points(most.drop) if most is least else size} points"
            f"{calibrated}.",
            f"The largest drop has the interval {interval(most.drop_low, most.drop_high, signed)}: "
            f"{describe(most.axes)}. A drop also reflects how hard the targets are, so compare it between "
            "methods, and with zero shots.",
        )

    def weak_spot(self, best: Placing) -> Comparison | None:
        # Zero shots have a drop for each source's domain.
        own = [one for one in self._with_drop(best.calibration) if best.axes.items() <= one.axes.items()]
        if not own:
            return None
        found = max(own, key=lambda one: one.drop or 0)
        warnings = [flag for flag in found.warnings if flag not in best.flags]
        return Comparison(
            "Its drop out of distribution",
            f"{points(found.drop)} points",
            f"From {points(found.id_score)}% on {listed(found.id_targets)} to {points(found.ood_score)}% on "
            f"{listed(found.ood_targets)}. "
            f"95% interval {points(found.drop_low)} to {points(found.drop_high)}."
            + (f" Warnings: {', '.join(warnings)}." if warnings else ""),
        )

    def tables(self) -> dict[str, list[Table]]:
        return self.by_calibration("robustness", self._tables)

    def charts(self) -> list[Chart]:
        return heat_maps(self.numbers.shown)

    def _with_drop(self, calibration: str) -> list[Robustness]:
        return [
            one for one in self.numbers.robustness if one.calibration == calibration and one.drop is not None
        ]

    def _tables(self, calibration: str) -> list[Table]:
        """One for each model, source and condition. Where a source has only one side, none has a drop."""
        has_drops = bool(self._with_drop(calibration))
        found = [
            one
            for one in self.numbers.robustness
            if one.calibration == calibration and (has_drops or len(one.ood_targets) > 1)
        ]
        tables = []
        for (key, inside, outside), same in grouped(found, _panel).items():
            blocks = [list(map(self._row, own)) for own in by_shots(same, lambda one: one.axes["shots"])]
            title = f"In and out of distribution{after(calibration)}: {describe_key(_PANEL_KEYS, key)}"
            caption = f"{self.metric.heading} in percent. {_sides(inside, outside)}"
            tables += Table.of(title, f"{caption} {CALIBRATIONS[calibration].note}".strip(), blocks, names=2)
        return tables

    def _row(self, one: Robustness) -> Row:
        shots = one.axes["shots"]
        method = flagged(one.axes["method"] if shots else ZERO_SHOTS, one.warnings)
        row = {"Shots": str(shots), "Method": method}
        if one.id_targets:
            row["In"] = points(one.id_score)
        if one.ood_targets:
            row["Out"] = points(one.ood_score)
        if one.drop is not None:
            row |= {"Drop": signed(one.drop), "95% interval": interval(one.drop_low, one.drop_high, signed)}
        return row | {"Worst target": one.worst_target, "On it": points(one.worst_score)}


def _panel(one: Robustness) -> tuple[tuple[Any, ...], tuple[str, ...], tuple[str, ...]]:
    return tuple(one.axes[name] for name in _PANEL_KEYS), tuple(one.id_targets), tuple(one.ood_targets)


def _sides(inside: Sequence[str], outside: Sequence[str]) -> str:
    within, beyond = (listed(side, len(side)) if side else "no target" for side in (inside, outside))
    sides = f"In distribution: {within}. Out of it: {beyond}. Each target weighs the same."
    drop = " The drop is In minus Out, and its interval covers the examples of both and the seeds."
    return sides + drop if inside and outside else sides
