"""The tables of accuracies and comparisons."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from ...core.cell import Cell, key_of
from ...core.formatting import counted, percent
from ..formatting import (
    FEW_SEEDS,
    NONE,
    SIGNIFICANT,
    describe_key,
    interval,
    leaning,
    p_value,
    points,
    signed,
    spread,
)
from ..markup import Entry, Table
from ..paper_results import PaperResults
from ..statistics.estimates import (
    ALPHA,
    CONDITION_KEYS,
    PANEL_KEYS,
    SUMMARY_KEYS,
    Numbers,
    Summary,
    grouped,
)

_CALIBRATION_NOTES = {
    "none": "",
    "batch": " Batch calibration subtracts each label's mean log-probability over the cell, so it uses "
    "unlabelled target data.",
    "contextual": " Contextual calibration divides by the label probabilities of content-free queries.",
    "domain": " Domain calibration divides by the label probabilities of random target words, so it uses "
    "unlabelled target data.",
    "length": " Length calibration divides each option's log-probability by its length in characters.",
}
_DIAGNOSTIC_NOTES = {
    "ties": "Ties are counted.",
    "auroc": "AUROC ignores label bias.",
    "accuracy_length": "By length: with each option's log-probability divided by its characters.",
    "ece": "ECE, the expected calibration error, is the mean gap between the model's confidence and its "
    "accuracy: lower is better.",
    "label_mass": "Label mass is the probability that the model puts on all label words together.",
    "f1": "Token F1 is the overlap of a reply's words with those of the closest right answer.",
}
_BIAS_NOTE = " Where a label is given far too often, its share of the predictions stands below."
_OVERFLOW_NOTE = " Where prompts overflow, their share and the mean shots used stand below."
_PAPER_NOTE = (
    " paper: Table 6 of the paper, on the whole test set. It states no overflow policy, and its CD row, "
    "shown beside a rationale bank, comes from other counterfactuals."
)


def accuracy_tables(
    cells: Sequence[Cell], numbers: Numbers, calibration: str, paper: PaperResults
) -> list[Table]:
    """A table for each condition (overflow policy, pool and so on), laid out as the paper's Table 6."""
    found = {summary.key(): summary for summary in numbers.under(calibration)}
    finished = {summary.key() for summary in numbers.under("none")}
    paper_accuracies = {key: paper.accuracy(one) for key, one in found.items() if calibration == "none"}
    return [
        _accuracy_table(condition, calibration, found, finished, paper_accuracies, numbers.baseline)
        for condition in grouped(cells, lambda cell: key_of(cell, CONDITION_KEYS)).values()
        if any(key_of(cell, SUMMARY_KEYS) in found for cell in condition)
    ]


def _accuracy_table(
    cells: Sequence[Cell],
    calibration: str,
    found: Mapping[tuple[Any, ...], Summary],
    finished: set[tuple[Any, ...]],
    paper_accuracies: Mapping[tuple[Any, ...], float | None],
    baseline: str,
) -> Table:
    routes = grouped(cells, lambda cell: (cell.source, cell.target))
    shots = {route: sorted({cell.shots for cell in same}) for route, same in routes.items()}
    columns = [(*route, count) for route, counts in shots.items() for count in counts]
    keys = {(c.model, c.method, c.source, c.target, c.shots): key_of(c, SUMMARY_KEYS) for c in cells}

    shown = [found[key] for key in keys.values() if key in found]
    rivals = grouped(shown, lambda summary: summary.key(("model", "source", "target")))
    best = {key for same in rivals.values() for key in _best(same)}

    def entry(key: tuple[Any, ...] | None) -> Entry:
        if key is None or key not in found:
            return Entry(NONE if key is None or key in finished else "missing")
        return _accuracy_entry(found[key], paper_accuracies.get(key), key in best)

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
    name = "Accuracy" if calibration == "none" else f"Accuracy after {calibration} calibration"
    return Table(
        title=f"{name}, {describe_key(CONDITION_KEYS, key_of(cells[0], CONDITION_KEYS))}",
        caption="Percent: mean ± standard deviation over seeds, for methods that depend on the seed. "
        f"Bold: the model's best on that data. {SIGNIFICANT} Differs from {baseline} at the same "
        f"number of shots (Holm-corrected p < {ALPHA})."
        + (_BIAS_NOTE if any(map(leaning, shown)) else "")
        + (_OVERFLOW_NOTE if any(map(_overflows, shown)) else "")
        + _CALIBRATION_NOTES[calibration]
        + (_PAPER_NOTE if any(paper_accuracies.get(key) for key in keys.values()) else ""),
        columns=["Model", "Method", *(counted(count, "shot") for *_, count in columns)],
        blocks=blocks,
        names=2,
        spans=[(f"{source} → {target}", len(counts)) for (source, target), counts in shots.items()],
    )


def _best(rivals: Iterable[Summary]) -> set[tuple[Any, ...]]:
    """The keys of the summaries with the highest accuracy. None is best if all are equal."""
    by_accuracy = grouped(rivals, lambda summary: round(summary.accuracy, 12))
    return {summary.key() for summary in by_accuracy[max(by_accuracy)]} if len(by_accuracy) > 1 else set()


def _overflows(summary: Summary) -> bool:
    return bool(summary.overflow_share) or summary.shots_used < summary.shots


def _accuracy_entry(summary: Summary, paper: float | None, is_best: bool) -> Entry:
    notes = [] if paper is None else [f"paper {paper:.2f}"]
    if bias := leaning(summary):
        notes.append(bias)
    if _overflows(summary):
        notes += [f"{percent(summary.overflow_share)} over", f"{summary.shots_used:.1f} shots"]
    text = f"{points(summary.accuracy, 2)} {spread(summary)}".strip()
    return Entry(text, tuple(notes), summary.warnings, is_best, summary.is_significant, summary.partly)


def comparison_tables(numbers: Numbers, calibration: str) -> list[Table]:
    """A table for each panel, with every method's interval and its test against the baseline."""
    panels = grouped(numbers.under(calibration), lambda summary: summary.key(PANEL_KEYS))
    best = {key for panel in panels.values() for key in _best(panel)}
    return _by_panel(
        numbers.under(calibration),
        "Comparisons" if calibration == "none" else f"Comparisons after {calibration} calibration",
        f"Percent. Intervals cover examples and seeds. Differences from {numbers.baseline} are paired by "
        "example and seed; p is Holm-corrected over the methods with the same number of shots. "
        f"Bold: the best. {SIGNIFICANT} p < {ALPHA}. A method that ignores the seed is scored once."
        + _CALIBRATION_NOTES[calibration],
        {
            summary.key(): {
                "Seeds": Entry(NONE if summary.deterministic else str(summary.seeds)),
                "Accuracy": _flagged_accuracy(summary, summary.key() in best),
                "95% interval": Entry(
                    FEW_SEEDS if summary.few_seeds else interval(summary.ci_low, summary.ci_high)
                ),
                "Range": Entry(
                    NONE if summary.sd is None else f"{points(summary.min)}{NONE}{points(summary.max)}"
                ),
                "Difference": Entry(signed(summary.difference), significant=summary.is_significant),
                "Its interval": Entry(interval(summary.difference_low, summary.difference_high, signed)),
                "p": Entry(p_value(summary.p_holm)),
                **_fit_columns(summary),
            }
            for summary in numbers.under(calibration)
        },
    )


def diagnostic_tables(numbers: Numbers, labels: Sequence[str]) -> list[Table]:
    """A table for each panel, with the metrics other than accuracy."""
    seeds = grouped(numbers.rows, lambda row: tuple(row[key] for key in SUMMARY_KEYS))

    def mean(summary: Summary, column: str) -> float | None:
        values: list[Any] = [row.get(column) for row in seeds[summary.key()]]
        return None if None in values else fmean(values)

    shares = {"Macro-F1": "macro_f1", "AUROC": "auroc", "Batch-calibrated": "accuracy_batch"}
    shares |= {"By length": "accuracy_length", "Guessing": "chance"}
    shares |= {"Exact match": "exact_match", "Token F1": "f1"}
    shares |= {"ECE": "ece", "ECE after batch": "ece_batch"}
    shares |= {f"Said {label}": f"share_{label}" for label in labels} | {"Label mass": "label_mass"}
    present = {column for row in numbers.rows for column in row}
    shares = {name: column for name, column in shares.items() if column in present}
    counts = {"Ties": "ties"} if "ties" in present else {}
    notes = (note for column, note in _DIAGNOSTIC_NOTES.items() if column in present)
    return _by_panel(
        numbers.under("none"),
        "Diagnostics",
        " ".join(["Percent, as means over seeds.", *notes]),
        {
            summary.key(): {
                "Accuracy": _flagged_accuracy(summary),
                **{name: Entry(points(mean(summary, column))) for name, column in shares.items()},
                **{
                    name: Entry(f"{round(mean(summary, column) or 0, 1):g}")
                    for name, column in counts.items()
                },
                **_fit_columns(summary),
            }
            for summary in numbers.under("none")
        },
    )


def _flagged_accuracy(summary: Summary, is_best: bool = False) -> Entry:
    return Entry(points(summary.accuracy), warnings=summary.warnings, strong=is_best, partly=summary.partly)


def _fit_columns(summary: Summary) -> dict[str, Entry]:
    """The columns that say how well the prompts fitted the window."""
    return {
        "Overflow": Entry(percent(summary.overflow_share)),
        "Shots used": Entry(f"{summary.shots_used:.1f}"),
    }


def _by_panel(
    summaries: Sequence[Summary], name: str, caption: str, entries: Mapping[tuple[Any, ...], dict[str, Entry]]
) -> list[Table]:
    """Makes a table for each panel, from every summary's entries by column."""
    tables = []
    for key, panel in grouped(summaries, lambda summary: summary.key(PANEL_KEYS)).items():
        blocks = [
            [[Entry(str(shots)), Entry(one.method), *entries[one.key()].values()] for one in block]
            for shots, block in sorted(grouped(panel, lambda summary: summary.shots).items())
        ]
        title = f"{name}: {describe_key(PANEL_KEYS, key)} ({counted(panel[0].n, 'example')})"
        tables.append(Table(title, caption, ["Shots", "Method", *entries[panel[0].key()]], blocks, names=2))
    return tables
