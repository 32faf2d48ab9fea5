"""What a report over several outputs adds: how they were paired, each one's best, and like against like."""

from collections.abc import Iterator, Sequence

from ...core.cell import Cell
from ...core.formatting import counted
from ..answer_text import against, details
from ..combined import Combined
from ..formatting import NONE, SIGNIFICANT, describe, interval, p_value, points, signed
from ..statistics.answer import ScoredCell, as_candidate, configuration_of
from ..statistics.estimates import ALPHA, CALIBRATIONS, Answer, grouped
from ..statistics.intervals import holm
from ..statistics.ranking import Candidate, paired_gap
from ..statistics.tabulate import score_stored
from .markup import Entry, Table


def output_notes(combined: Combined, answers: Sequence[Answer]) -> list[str]:
    """Sentences on each output's best configuration, and then on what was compared."""
    is_joint = bool(answers) and len(answers[0].targets) > 1
    bests = [line for answer in (answers[:1] if is_joint else answers) for line in _bests(combined, answer)]
    return [*bests, *_pairing(combined)]


def output_tables(combined: Combined) -> list[Table]:
    """For each calibration, every configuration that several outputs ran, against the first that did."""
    settings = grouped(combined.finished_cells, lambda cell: _setting(combined, cell))
    runs = {
        setting: {name: _scored(combined, own) for name, own in by_output.items()}
        for setting, cells in settings.items()
        if len(by_output := grouped(cells, lambda cell: combined.origins[cell][0].name)) > 1
    }
    tables = []
    for calibration in CALIBRATIONS:
        pairs = []
        for setting, by_output in runs.items():
            first, *others = (as_candidate({"": own}, calibration, name) for name, own in by_output.items())
            pairs += [(describe(dict(setting)), first, other) for other in others if first and other]
        if pairs:
            tables.append(_table(pairs, calibration))
    return tables


def _bests(combined: Combined, answer: Answer) -> Iterator[str]:
    outputs = {
        configuration: {origin.name for cell in cells for origin in combined.origins[cell]}
        for configuration, cells in grouped(
            (cell for cell in combined.finished_cells if cell.target in answer.targets), configuration_of
        ).items()
    }
    bests = {}
    for placing in answer.placings:
        for name in sorted(outputs[tuple(placing.axes.items())]):
            bests.setdefault(name, placing)
    for name, placing in bests.items():
        calibration = "" if placing.calibration == "none" else f"{placing.calibration} calibration"
        what = ", ".join(filter(None, [placing.method, details(placing, answer), calibration]))
        line = f"{name} reaches {points(placing.accuracy)}% on {', '.join(answer.targets)} ({what})."
        behind = answer.best.accuracy - placing.accuracy
        yield line if placing is answer.best else f"{line} {against(behind, placing.gap)}"


def _pairing(combined: Combined) -> Iterator[str]:
    for target in combined.targets:
        sizes = {rows.output: len(rows.ids) for rows in target.members}
        count = len(target.shared)
        if len(sizes) == 1 < len(combined.parts):
            yield f"{target.name} is not paired: no other output shares half of its examples."
        elif set(sizes.values()) != {count}:
            own = ", ".join(f"{size:,} in {name}" for name, size in sizes.items())
            yield (
                f"{target.name} is paired on the {counted(count, 'example')} that the outputs share, of "
                f"{own}. Every figure here, and batch calibration, uses only those."
            )
        elif len(sizes) > 1:
            yield f"{target.name} is paired: {', '.join(sizes)} have the same {counted(count, 'example')}."
    if combined.is_by_variant:
        yield "The outputs differ in more than their cells show, so each is listed as a variant."
    for name, part in combined.parts.items():
        if missing := len(part.cells) - len(part.finished_cells):
            yield f"{name} is unfinished: {missing} of its {len(part.cells)} cells are missing."


def _setting(combined: Combined, cell: Cell) -> tuple[tuple[str, object], ...]:
    """A cell's configuration as its own output names it, and its target."""
    return (*configuration_of(combined.origins[cell][0].cell), ("target", cell.target))


def _scored(combined: Combined, cells: Sequence[Cell]) -> dict[int, ScoredCell]:
    return {
        seed: ScoredCell(cell, score_stored(combined, cell), combined.cells[cell]["deterministic"])
        for seed, (cell, *_) in grouped(cells, lambda cell: cell.seed).items()
    }


def _table(pairs: Sequence[tuple[str, Candidate[str], Candidate[str]]], calibration: str) -> Table:
    gaps = [paired_gap(other, first) for _, first, other in pairs]
    corrected = iter(holm([gap.p or 0.0 for gap in gaps if gap]))
    rows = []
    for (setting, first, other), gap in zip(pairs, gaps, strict=True):
        before, after = (float(side.matrix().mean()) for side in (first, other))
        p = next(corrected) if gap else None
        rows.append(
            [
                *map(Entry, (setting, first.key, other.key)),
                Entry(points(before), strong=before > after + 1e-12),
                Entry(points(after), strong=after > before + 1e-12),
                Entry(signed(gap.mean if gap else after - before), significant=p is not None and p < ALPHA),
                Entry(interval(gap.low, gap.high, signed) if gap else NONE),
                Entry(p_value(p)),
            ]
        )
    return Table(
        "The same configuration in two outputs"
        + (f", after {calibration} calibration" * (calibration != "none")),
        "Percent. The difference is the second less the first, paired by example and seed. Bold: the better. "
        f"{SIGNIFICANT} p < {ALPHA}, Holm-corrected over this table.",
        [
            "Configuration",
            "First",
            "Second",
            "Accuracy of first",
            "of second",
            "Difference",
            "95% interval",
            "p",
        ],
        [rows],
        names=3,
    )
