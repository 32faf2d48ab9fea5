"""The findings under the first screen: sentences that claim no more than was tested."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from ...core.formatting import counted
from ..formatting import describe, interval, points, signed
from ..statistics.estimates import ALPHA, Numbers, Summary, grouped
from .sensitivity import sensitivity_findings

Finding = tuple[str, str]
"""A headline, and the detail that supports it."""


def findings(numbers: Numbers) -> Iterator[Finding]:
    # Cut prompts measure the cutting, not the method, so they take no part in the other findings.
    uncut = [summary for summary in numbers.under("none") if "cut" not in summary.warnings]
    if uncut:
        yield from _comparisons(uncut, numbers.baseline)
        yield from sensitivity_findings(numbers)
        yield from _calibration(uncut, numbers.under("batch"))
        yield from _seeds(uncut)
    yield from _warning_findings(numbers)


def _comparisons(summaries: Sequence[Summary], baseline: str) -> Iterator[Finding]:
    compared = [summary for summary in summaries if summary.difference is not None]
    if not compared:
        return
    largest = max(compared, key=lambda summary: abs(summary.difference or 0))
    verdict = "not tested" if largest.p is None else "clear" if largest.is_significant else "not clear"
    if largest.p is not None:
        verdict += f", interval {interval(largest.difference_low, largest.difference_high, signed)}"
    example = (
        f"The largest difference from {baseline} before calibration is {signed(largest.difference)} points "
        f"({verdict}): {_describe_summary(largest)}."
    )
    tested = [summary for summary in compared if summary.p is not None]
    clear = [summary for summary in tested if summary.is_significant]
    if not tested:
        yield f"No method was tested against {baseline}.", f"A test needs two seeds or more. {example}"
    elif not clear:
        yield (
            f"Before calibration, no method clearly differs from {baseline}.",
            f"That does not show them to be equal. {example}",
        )
    else:
        robust = sum(summary.p_holm_job is not None and summary.p_holm_job < ALPHA for summary in clear)
        yield (
            f"Before calibration, {'; '.join(_wins_and_losses(tested, baseline))}.",
            f"That is at p < {ALPHA}, corrected within each setting. Corrected over the whole job, "
            f"{robust} of {counted(len(clear), 'such difference')} would stand. {example}",
        )


def _wins_and_losses(tested: Sequence[Summary], baseline: str) -> Iterator[str]:
    """Such as `kate and bm25 clearly beat random in 2 of 3 settings`."""
    outcomes: dict[str, list[str]] = {}
    for method, settings in grouped(tested, lambda summary: summary.method).items():
        is_higher = [(one.difference or 0) > 0 for one in settings if one.is_significant]
        for verb, count in (("beat", is_higher.count(True)), ("lost to", is_higher.count(False))):
            if count:
                where = f" in {count} of {len(settings)} settings" if len(settings) > 1 else ""
                outcomes.setdefault(f"clearly {verb} {baseline}{where}", []).append(method)
    return (f"{' and '.join(methods)} {outcome}" for outcome, methods in outcomes.items())


def _calibration(summaries: Sequence[Summary], batch: Sequence[Summary]) -> Iterator[Finding]:
    calibrated = {summary.key(): summary for summary in batch}
    pairs = [(one, calibrated[one.key()]) for one in summaries if one.shots and one.key() in calibrated]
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
    yield f"Batch calibration moves the methods' accuracy by {signed(gain)} points on average.", detail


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
