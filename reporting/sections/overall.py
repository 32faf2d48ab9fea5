"""The table of each method's difference from the baseline over all its settings."""

from collections.abc import Sequence
from statistics import fmean

from ..formatting import NONE, describe_key, interval, signed
from ..markup import Entry, Table
from ..statistics.estimates import ALPHA, CONDITION_KEYS, OVERALL_KEYS, Numbers, Overall, Summary, grouped

_COLUMNS = ("Difference", "95% interval", "Higher", "Lower", "Unclear")


def overall_tables(numbers: Numbers) -> list[Table]:
    batch = {summary.key(): summary for summary in numbers.under("batch")}
    overall = {(*one.key(OVERALL_KEYS), one.calibration): one for one in numbers.overall}
    compared = [summary for summary in numbers.under("none") if summary.difference is not None]
    blocks = []
    for condition, same in grouped(compared, lambda summary: summary.key(CONDITION_KEYS)).items():
        name = describe_key(CONDITION_KEYS, condition)
        rows = []
        for method, settings in grouped(same, lambda summary: summary.method).items():
            calibrated = [batch[one.key()] for one in settings if one.key() in batch]
            cut = {"cut": name} if "cut" in settings[0].warnings else {}
            plain = _overall_entries(settings, overall.get((*condition, method, "none")))
            rows.append([Entry("" if rows else name), Entry(method, warnings=cut), Entry("none"), *plain])
            if calibrated:
                after = _overall_entries(calibrated, overall.get((*condition, method, "batch")))
                rows.append([Entry(""), Entry(""), Entry("batch"), *after])
        blocks.append(rows)
    table = Table(
        f"Each method against {numbers.baseline}",
        "The mean difference in points over models, data and shots, with its uncorrected interval over "
        "examples and seeds; and in how many of those settings the method is higher or lower at "
        f"Holm-corrected p < {ALPHA}.",
        ["Setting", "Method", "Calibration", *_COLUMNS],
        blocks,
        names=3,
    )
    return [table] if blocks else []


def _overall_entries(settings: Sequence[Summary], overall: Overall | None) -> list[Entry]:
    """The mean difference, its interval, and how many settings are higher, lower and unclear."""
    differences = [(one.difference, one.is_significant) for one in settings if one.difference is not None]
    if not differences:
        return [Entry(NONE)] * len(_COLUMNS)
    clear = [difference > 0 for difference, significant in differences if significant]
    counts = (sum(clear), len(clear) - sum(clear), len(differences) - len(clear))
    return [
        Entry(signed(fmean(difference for difference, _ in differences))),
        Entry(interval(overall.low, overall.high, signed) if overall else NONE),
        *(Entry(str(count)) for count in counts),
    ]
