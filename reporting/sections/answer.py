"""The tables of the answer: the ranking, and the best on each target."""

from collections.abc import Sequence
from dataclasses import replace

from ..answer_text import details
from ..flags import MEANINGS
from ..formatting import FEW_SEEDS, NONE, SIGNIFICANT, interval, leaning, p_value, points, signed
from ..markup import Entry, Table
from ..statistics.estimates import ALPHA, Answer, Placing, grouped

_ROWS = 40


def shortlist(answer: Answer, most: int) -> list[Placing]:
    """The placings to show, best first, each configuration under its best calibration.

    If there are too many, each method is shown at its best for each model, or else just at its best.
    """
    found = []
    for key in (
        lambda one: tuple(one.axes.items()),
        lambda one: (one.axes["model"], one.method),
        lambda one: one.method,
    ):
        found = [same[0] for same in grouped(answer.placings, key).values()]
        if len(found) <= most:
            break
    return found[:most]


def ranking_tables(answers: Sequence[Answer]) -> list[Table]:
    return [
        Table(
            f"Ranking on {', '.join(answer.targets)}",
            "Percent, each configuration under its best calibration. Bold: the best. Differences from it are "
            f"paired by example and seed. {SIGNIFICANT} p < {ALPHA}, Holm-corrected over all "
            f"{len(answer.placings):,} configurations and calibrations. The best's interval allows for "
            "its being picked, and the others are not corrected. Cut prompts are left out."
            + " To keep the table short, it shows only each method's best settings."
            * (len({tuple(one.axes.items()) for one in answer.placings}) > _ROWS),
            [
                "Method",
                "Setting",
                "Calibration",
                "Accuracy",
                "95% interval",
                "Difference",
                "Its interval",
                "p",
                "Uncalibrated",
            ],
            [[_ranking_row(placing, answer) for placing in shortlist(answer, _ROWS)]],
            names=3,
        )
        for answer in answers
    ]


def target_tables(answers: Sequence[Answer]) -> list[Table]:
    """A row for each target, if there are several."""
    single = [answer for answer in answers if len(answer.targets) == 1]
    # Targets of different outputs need not share a model or a source, so settings are told apart over all.
    placings = [placing for answer in single for placing in answer.placings]
    rows = [
        [
            Entry(answer.targets[0]),
            Entry(answer.best.method),
            Entry(details(answer.best, replace(answer, placings=placings))),
            Entry(answer.best.calibration),
            Entry(points(answer.best.accuracy), warnings=_warnings(answer.best)),
            Entry(("clear" if answer.is_clear else "not clear") if answer.rivals else NONE),
            Entry(points(answer.zero_shots.accuracy if answer.zero_shots else None)),
            Entry(points(answer.commonest)),
        ]
        for answer in single
    ]
    columns = [
        "Target",
        "Method",
        "Setting",
        "Calibration",
        "Accuracy",
        "Lead",
        "Zero shots",
        "Guessing" if any(answer.by_guessing for answer in single) else "Commonest label",
    ]
    table = Table(
        "The best on each target",
        "Percent. Zero shots are those of the same model.",
        columns,
        [rows],
        names=4,
    )
    return [table] if len(single) > 1 else []


def _ranking_row(placing: Placing, answer: Answer) -> list[Entry]:
    gap = placing.gap
    return [
        Entry(placing.method),
        Entry(details(placing, answer)),
        Entry(placing.calibration),
        Entry(
            points(placing.accuracy),
            warnings=_warnings(placing),
            strong=answer.best.accuracy - placing.accuracy < 1e-12,
        ),
        Entry(FEW_SEEDS if placing.few_seeds else interval(placing.low, placing.high)),
        Entry(
            NONE
            if placing is answer.best
            else signed(-gap.mean if gap else placing.accuracy - answer.best.accuracy),
            significant=placing.is_behind,
        ),
        Entry(interval(-gap.high, -gap.low, signed) if gap else NONE),
        Entry(p_value(gap and gap.p)),
        Entry(points(placing.uncalibrated), tuple(filter(None, [leaning(placing)]))),
    ]


def _warnings(placing: Placing) -> dict[str, str]:
    return {flag: MEANINGS[flag] for flag in placing.flags}
