"""The report's findings: sentences that claim no more than was tested."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from ...core.formatting import counted
from ..formatting import describe, interval, points, signed
from ..statistics.estimates import ALPHA, Numbers, Summary

Finding = tuple[str, str]
"""A headline, and the detail that supports it."""


def findings(numbers: Numbers) -> Iterator[Finding]:
    if numbers.missing:
        total = len(numbers.missing) + len(numbers.rows)
        yield "The job is unfinished.", f"{len(numbers.missing)} of {total} cells are missing."
    # Cut prompts measure the cutting, not the method, so they take no part in the other findings.
    uncut = [summary for summary in numbers.under("none") if "cut" not in summary.warnings]
    if uncut:
        yield _comparisons(uncut, numbers.baseline)
        yield from _calibration(uncut, numbers.under("batch"))
        yield from _seeds(uncut)
    yield from _warning_findings(numbers)


def _comparisons(summaries: Sequence[Summary], baseline: str) -> Finding:
    tested = [summary for summary in summaries if summary.p is not None]
    if not tested:
        best = max(summaries, key=lambda summary: summary.accuracy)
        return (
            "No difference was tested.",
            "A test needs the baseline and another method, each deterministic or with two seeds or more. "
            f"The highest accuracy is {points(best.accuracy)}% {interval(best.ci_low, best.ci_high)}: "
            f"{_describe_summary(best)}.",
        )
    clear = [summary for summary in tested if summary.is_significant]
    largest = max(clear or tested, key=lambda summary: abs(summary.difference or 0))
    example = (
        f"The largest difference is {signed(largest.difference)} points "
        f"{interval(largest.difference_low, largest.difference_high, signed)}: {_describe_summary(largest)}."
    )
    if not clear:
        return (
            f"No method can be told apart from {baseline}.",
            f"In {counted(len(tested), 'comparison')}, no Holm-corrected p is below {ALPHA}; that does not "
            f"show the methods to be equal. {example}",
        )
    higher = sum((summary.difference or 0) > 0 for summary in clear)
    robust = sum(summary.p_holm_job is not None and summary.p_holm_job < ALPHA for summary in clear)
    return (
        f"Of {counted(len(tested), 'comparison')} with {baseline}, the other method is higher in {higher} "
        f"and lower in {len(clear) - higher}.",
        f"That is at Holm-corrected p < {ALPHA} within each setting; corrected over the whole job, {robust} "
        f"of the {len(clear)} hold. {example}",
    )


def _calibration(summaries: Sequence[Summary], batch: Sequence[Summary]) -> Iterator[Finding]:
    calibrated = {summary.key(): summary for summary in batch}
    pairs = [(one, calibrated[one.key()]) for one in summaries if one.key() in calibrated]
    if not pairs:
        return
    gain = fmean(after.accuracy - before.accuracy for before, after in pairs)
    detail = "It removes a model's bias toward one label, using unlabelled target data."
    if compared := [(before, after) for before, after in pairs if before.difference is not None]:
        gaps = [fmean(abs(pair[side].difference or 0) for pair in compared) for side in (0, 1)]
        detail += (
            f" Methods are {points(gaps[0])} points from the baseline on average before it, and "
            f"{points(gaps[1])} after."
        )
    yield f"Batch calibration moves accuracy by {signed(gain)} points on average.", detail


def _seeds(summaries: Sequence[Summary]) -> Iterator[Finding]:
    widest = max(summaries, key=lambda summary: summary.max - summary.min)
    if widest.max > widest.min:
        yield (
            f"The seed alone moves accuracy by up to {points(widest.max - widest.min)} points.",
            f"From {points(widest.min)}% to {points(widest.max)}%: {_describe_summary(widest)}.",
        )


def _warning_findings(numbers: Numbers) -> Iterator[Finding]:
    for flags, what, meaning in (
        ({"constant", "near-constant"}, "gave nearly every example one label", "That shows bias, not skill."),
        ({"cut"}, "ran under a policy that cuts prompts", "They are left out of the findings above."),
        ({"judge"}, "used a bank whose judge was trained on the target", "They may be flattered."),
    ):
        if count := sum(bool(flags & row["warnings"].keys()) for row in numbers.rows):
            yield f"{count} of {counted(len(numbers.rows), 'cell')} {what}.", meaning
    if short := [row for row in numbers.rows if "fewer shots" in row["warnings"]]:
        worst = min(short, key=lambda row: row["shots_used"] / row["shots"])
        yield (
            f"{len(short)} of {counted(len(numbers.rows), 'cell')} used fewer shots than asked for.",
            f"The fewest is {worst['shots_used']:.1f} on average: {describe(worst)}.",
        )


def _describe_summary(summary: Summary) -> str:
    return describe(summary.axes)
