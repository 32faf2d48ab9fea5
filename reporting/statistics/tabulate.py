"""Computes an output's statistics from its predictions, holding one cell's table at a time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from ...core.cell import Cell, key_of
from ...core.errors import UserError
from ...core.storage.output import Output
from .. import flags
from ..combined import stored_in
from .aggregate import Aggregator
from .answer import ScoredCell, answers
from .estimates import CALIBRATIONS, SETTING_KEYS, SUMMARY_KEYS, Numbers, Summary, grouped
from .intervals import accuracy_interval, holm, mean_difference
from .metrics import COLUMNS, CellMetrics, label_bias, score_cell
from .ranking import Candidate, paired_differences, shared_seeds
from .sensitivity import sensitivities, spreads
from .task_metrics import score_choices, score_replies

Seeds = Mapping[int, CellMetrics]


def tabulate(output: Output) -> Numbers:
    """Computes the rows of results.csv and summary.csv, and each method's overall difference."""
    job = output.run["job"]
    baseline = job.get("baseline") or job["methods"][0]
    seeds_asked = Counter(key_of(cell, SUMMARY_KEYS) for cell in output.cells)
    rows: dict[Cell, dict[str, Any]] = {}
    summaries: list[Summary] = []
    ranked: list[ScoredCell] = []
    aggregator = Aggregator()
    for setting in grouped(output.finished_cells, lambda cell: key_of(cell, SETTING_KEYS)).values():
        scored = {cell: score_stored(output, cell) for cell in setting}
        rows |= {cell: _row(output, cell, scored[cell], baseline) for cell in setting}
        methods = grouped(setting, lambda cell: cell.method)
        seeds = {name: {cell.seed: scored[cell] for cell in cells} for name, cells in methods.items()}
        uncalibrated = {
            name: _summarise(
                [rows[cell] for cell in cells], seeds[name], seeds_asked[key_of(cells[0], SUMMARY_KEYS)]
            )
            for name, cells in methods.items()
        }
        for cell in setting:
            if missing_seeds := uncalibrated[cell.method].warnings.get("missing"):
                rows[cell]["warnings"]["missing"] = missing_seeds
            flagged = list(uncalibrated[cell.method].warnings)
            ranked.append(ScoredCell(cell, scored[cell], rows[cell]["deterministic"], flagged))
        for calibration in CALIBRATIONS:
            summaries += _calibrated_summaries(calibration, uncalibrated, seeds, baseline, aggregator)
    for family in grouped(summaries, lambda summary: summary.calibration).values():
        _apply_holm(family, "p_holm_job")
    order = {key: place for place, key in enumerate(seeds_asked)}
    summaries.sort(key=lambda summary: (CALIBRATIONS.index(summary.calibration), order[summary.key()]))
    missing = [cell for cell in output.cells if cell not in rows]
    finished = [rows[cell] for cell in output.finished_cells]
    return Numbers(
        baseline,
        finished,
        summaries,
        aggregator.estimates(),
        missing,
        answers(ranked),
        spreads(ranked),
        sensitivities(ranked),
    )


def score_stored(output: Output, cell: Cell) -> CellMetrics:
    """Reads and scores one finished cell."""
    table = output.cell_table(cell, COLUMNS)
    entry = output.cells[cell]
    if len(table) != entry["n"] or "label" not in table.column_names:
        raise UserError(
            f"{output.folder.path(entry['file'])} does not hold the {entry['n']} predictions that run.json "
            "lists. Run the job again."
        )
    if output.task.type == "classification":
        return score_cell(table, output.task.labels)
    own, stored = stored_in(output, cell)
    score = score_replies if output.task.type == "free-form" else score_choices
    return score(table, own.presentation(stored).task)


def _row(output: Output, cell: Cell, scored: CellMetrics, baseline: str) -> dict[str, Any]:
    own, stored = stored_in(output, cell)
    return {
        **cell.as_dict(),
        **scored.metrics,
        "deterministic": bool(output.cells[cell]["deterministic"]) or not cell.shots,
        "warnings": dict(flags.prediction_warnings(cell, scored.metrics, scored.label_shares))
        | flags.tie_warnings(scored.metrics, own.run.get("models", {}).get(cell.model, {}))
        | dict(flags.data_warnings(stored, own.run, baseline)),
    }


def _summarise(rows: Sequence[Mapping[str, Any]], seeds: Seeds, seeds_asked: int) -> Summary:
    """Summarises one method's cells in one setting, before calibration."""
    first = rows[0]
    found = _merged_warnings(rows)
    if len(rows) < seeds_asked:
        found["missing"] = f"missing cells: {len(rows)} of {seeds_asked} seeds have finished"
    if len(rows) == 1 and not first["deterministic"]:
        found["one seed"] = "one seed: the interval covers examples only"
    return Summary(
        axes={key: first[key] for key in SUMMARY_KEYS},
        deterministic=first["deterministic"],
        n=first["n"],
        **_accuracy(seeds, "none"),
        seeds=len(rows),
        overflow_share=fmean(row["overflow_share"] for row in rows),
        shots_used=fmean(row["shots_used"] for row in rows),
        warnings=found,
        seeds_warned=dict(Counter(flag for row in rows for flag in row["warnings"])),
    )


def _merged_warnings(rows: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Merges the seeds' warnings, naming the seeds where not all have one."""
    merged = {}
    for flag in flags.MEANINGS:
        seeds = grouped((row for row in rows if flag in row["warnings"]), lambda row: row["warnings"][flag])  # noqa: B023
        parts = [
            text if len(same) == len(rows) else f"{text} (seed {', '.join(str(row['seed']) for row in same)})"
            for text, same in seeds.items()
        ]
        if parts:
            merged[flag] = "; ".join(parts)
    return merged


def _accuracy(seeds: Seeds, calibration: str) -> dict[str, Any]:
    correct = np.array([scored.correct[calibration] for scored in seeds.values()])
    estimate = accuracy_interval(correct)
    by_seed = correct.mean(1)
    errors = [
        one.metrics.get("ece" if calibration == "none" else f"ece_{calibration}") for one in seeds.values()
    ]
    return {
        "calibration": calibration,
        "accuracy": estimate.mean,
        "sd": float(by_seed.std(ddof=1)) if len(by_seed) > 1 else None,
        "min": float(by_seed.min()),
        "max": float(by_seed.max()),
        "ci_low": estimate.low,
        "ci_high": estimate.high,
        "ece": None if None in errors else float(np.mean(np.array(errors))),
        **label_bias(list(seeds.values()), calibration),
    }


def _calibrated_summaries(
    calibration: str,
    uncalibrated: Mapping[str, Summary],
    seeds: Mapping[str, Seeds],
    baseline: str,
    aggregator: Aggregator,
) -> list[Summary]:
    """Summarises one setting's methods under one calibration, and compares each with the baseline."""
    summaries = {
        name: replace(summary, **_accuracy(seeds[name], calibration))
        for name, summary in uncalibrated.items()
        if all(calibration in scored.correct for scored in seeds[name].values())
    }
    for name, summary in summaries.items():
        if calibration != "none":  # These describe the predictions before calibration.
            summary.warnings = {
                flag: text for flag, text in summary.warnings.items() if "constant" not in flag
            }
        if name != baseline and baseline in summaries and summary.shots:
            _compare(summary, summaries[baseline], seeds, aggregator)
    _apply_holm(list(summaries.values()), "p_holm")
    return list(summaries.values())


def _compare(summary: Summary, baseline: Summary, seeds: Mapping[str, Seeds], aggregator: Aggregator) -> None:
    """Fills in the summary's difference from the baseline, paired by seed and example."""
    summary.baseline = baseline.method
    summary.difference = summary.accuracy - baseline.accuracy

    def candidate(side: Summary) -> Candidate[str]:
        correct = {seed: scored.correct[side.calibration] for seed, scored in seeds[side.method].items()}
        return Candidate(side.method, correct, side.deterministic)

    pair = candidate(summary), candidate(baseline)
    differences = paired_differences(*pair)
    aggregator.add(summary, shared_seeds(*pair), differences)
    if differences is None:
        return
    estimate = mean_difference(differences)
    summary.difference = estimate.mean
    summary.p = estimate.p
    summary.difference_low, summary.difference_high = estimate.low, estimate.high


def _apply_holm(family: Sequence[Summary], column: str) -> None:
    """Stores the family's Holm-corrected p-values in the named column."""
    tested = [(summary, summary.p) for summary in family if summary.p is not None]
    for (summary, _), adjusted in zip(tested, holm([p for _, p in tested]), strict=True):
        setattr(summary, column, adjusted)
