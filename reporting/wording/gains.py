"""What pairs gain, in plain sentences and as a table. They claim no more than was tested."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...core.cell import NO_SHORTCUT, WHOLE_POOL
from ...core.formatting import counted, listed
from ...core.grouping import grouped
from ...tasks.metrics import METRICS
from ..flags import MEANINGS
from ..formatting import NONE, SIGNIFICANT, after, gap_interval, points, signed
from ..markup import Entry, Table, flagged
from ..statistics.estimates import ALPHA, Comparison, Control, Gain, Numbers
from .advice import settling

_CAUSES: dict[Control, str] = {
    "originals": "the bank's choice of texts",
    "balanced": "equal label counts",
    "unrelated": "opposite labels side by side",
    "edits": "edited texts as such",
}
"""What a control shares with the pairs, and plain demonstrations lack."""
_COLUMNS = ("Gain", "95% interval", "With", "Without")


@dataclass(frozen=True)
class PairsAnswer:
    headline: list[str]
    """A sentence for each side of the distribution."""
    setting: str
    sides: list[Comparison]
    notes: list[str]
    table: Table


def pairs_answer(numbers: Numbers) -> PairsAnswer | None:
    """None unless the job ran a selector both with pairs and without."""
    shown = [one for one in numbers.gains if one.calibration == numbers.calibration]
    if not (main := [one for one in shown if one.is_main]):
        return None
    planted = [one for one in shown if _shortcut(one) and not _shortcut(main[0])]
    controls = [one for one in shown if one.control != "plain" and one not in planted]
    is_fixed = any(answer.fixed_calibration for answer in numbers.answers)
    beside = [one for one in numbers.gains if one.is_main and one not in main and not is_fixed]
    notes = [_controls(one, controls) for one in main] if controls else [_no_controls(main)]
    notes += map(
        _under_shortcut, grouped((one for one in planted if one.control == "plain"), _shortcut).values()
    )
    if flags := [flag for flag in MEANINGS if any(flag in one.flags for one in main)]:
        notes.append(f"Some of these cells have warnings: {', '.join(flags)}.")
    return PairsAnswer(
        [_sentence(one, "they" if at else "pairs") for at, one in enumerate(main)],
        _setting(main, METRICS[numbers.metric].title, is_fixed),
        list(_sides(main, beside)),
        list(filter(None, notes)),
        _overview(shown, METRICS[numbers.metric].heading),
    )


def _side(is_inside: bool) -> str:
    return "In distribution" if is_inside else "Out of distribution"


def _shortcut(gain: Gain) -> str:
    """Such as ` under the shortcut device`. Empty without one."""
    names = gain.axes["shortcut"]
    return f" under the shortcut {names[0]}" if len(names) == 1 and names[0] != NO_SHORTCUT else ""


def _under_shortcut(gains: Sequence[Gain]) -> str:
    has_several = len({one.axes["method"][0] for one in gains}) > 1
    parts = (
        f"{signed(one.difference)} {_side(one.in_distribution).lower()}"
        f"{' for ' + one.axes['method'][0] if has_several else ''}, which {_verdict(one)}"
        for one in gains
    )
    return f"The gain{_shortcut(gains[0])} is {'; '.join(parts)}."


def _sentence(gain: Gain, subject: str) -> str:
    start = f"{_side(gain.in_distribution)}, {subject}"
    if (size := points(abs(gain.difference))) == "0.0" and not gain.is_clear:
        return f"{start} make no difference."
    return f"{start} {'gain' if gain.difference > 0 else 'lose'} {size} points, which {_verdict(gain)}."


def _verdict(gain: Gain) -> str:
    return (
        "is not tested" if gain.gap is None else "is more than chance" if gain.is_clear else "could be chance"
    )


def _setting(main: Sequence[Gain], metric: str, is_fixed: bool) -> str:
    values = {name: {value for one in main for value in one.axes[name]} for name in main[0].axes}
    methods = listed(method for one in main for method in one.axes["method"])
    rivals = {method for one in main for method in one.against}
    against = "the same selectors alone" if len(rivals) > 1 else listed(rivals)
    nouns = {"shots": "shot count", "overflow": "overflow setting"}
    means = [
        counted(len(own), nouns.get(name, name))
        for name, own in values.items()
        if len(own) > 1 and name not in ("method", "target", "pool")
    ]
    calibration = after(main[0].calibration, "") or "before calibration"
    pools = sorted(values["pool"] - {WHOLE_POOL})
    return (
        f"That is the {metric} of {methods} against {against}{_shortcut(main[0])}"
        + (f", both from the originals of {listed(pools)}" if pools else "")
        + (f", as a mean over {listed(means, len(means))}" if means else "")
        + f", {calibration}{', as the job fixed' if is_fixed else ''}."
    )


def _sides(main: Sequence[Gain], beside: Sequence[Gain]) -> Iterator[Comparison]:
    for gain in main:
        sentences = [f"From {points(gain.without)}% to {points(gain.with_pairs)}%."]
        if "stopped" in gain.flags:
            sentences.append(
                f"That is on the {gain.examples:,} queries that the race gave all of these cells."
            )
        if gain.gap:
            sentences.append(f"95% interval {signed(gain.gap.low)} to {signed(gain.gap.high)}.")
        sentences += [
            f"{after(other.calibration, '').capitalize()} it is {signed(other.difference)}, which "
            f"{_verdict(other)}."
            for other in beside
            if other.in_distribution == gain.in_distribution
        ]
        if not gain.is_clear:
            size = (gain.to_settle, gain.seeds, gain.examples)
            sentences.append(settling("difference", *size, bool(gain.gap), "stopped" in gain.flags))
        title = f"{_side(gain.in_distribution)} ({listed(gain.axes['target'])})"
        yield Comparison(title, f"{signed(gain.difference)} points", " ".join(sentences))
    if len(main) == 1:
        is_inside = not main[0].in_distribution
        wanted = (
            "a holdout, or a target of the source's domain" if is_inside else "a target of another domain"
        )
        yield Comparison(_side(is_inside), "no target", f"To measure it, give the job {wanted}.")


def _controls(main: Gain, controls: Sequence[Gain]) -> str:
    own = [one for one in controls if one.in_distribution == main.in_distribution]
    has_several = len(main.axes["method"]) > 1

    def outcome(gain: Gain) -> str:
        if gain.is_clear:
            return "clearly beat" if gain.difference > 0 else "are clearly below"
        return "do not clearly differ from" if gain.gap else "are not tested against"

    def name(gain: Gain) -> str:
        is_named = not has_several or gain.control == "edits"
        return f"{rival(gain)} ({'' if is_named else gain.axes['method'][0] + ': '}{signed(gain.difference)})"

    parts = [f"{verb} {listed(map(name, same), 4)}" for verb, same in grouped(own, outcome).items()]
    if not parts:
        return ""
    found = f"Controls, {_side(main.in_distribution).lower()}: pairs {'; they '.join(parts)}."
    if not (main.is_clear and main.difference > 0):
        return found
    if causes := [_CAUSES[one.control] for one in own if outcome(one) != "clearly beat"]:
        return f"{found} So the gain may come from {' or '.join(dict.fromkeys(causes))}."
    return f"{found} So no control accounts for all of the gain."


def _no_controls(main: Sequence[Gain]) -> str:
    if not (gains := [one for one in main if one.is_clear and one.difference > 0]):
        return ""
    method = gains[0].axes["method"][0]
    return (
        f"No control ran. To learn whether the gain needs minimal edits, add the method {method}+unrelated."
    )


def rival(gain: Gain) -> str:
    """Names what the pairs are compared with."""
    if len(gain.against) > 1:
        return "their selectors alone"
    return f"{gain.against[0]} from the pairs' originals" if gain.control == "originals" else gain.against[0]


def _overview(gains: Sequence[Gain], metric: str) -> Table:
    def names(gain: Gain) -> tuple[str, ...]:
        method = "all with pairs" if len(gain.axes["method"]) > 1 else gain.axes["method"][0]
        return method + _shortcut(gain), rival(gain)

    return gains_table(
        f"What pairs gain{after(gains[0].calibration)}",
        f"{metric} in percent, with pairs and without, as a mean over models, data and shots. "
        f"{SIGNIFICANT} p < {ALPHA}, Holm-corrected within the first row, and over all other rows.",
        ("Pairs", "Against"),
        [(names(gain), gain) for gain in gains],
    )


def gains_table(
    title: str, caption: str, headings: Sequence[str], gains: Sequence[tuple[tuple[str, ...], Gain]]
) -> Table:
    """A row for each tuple of names, with the two sides of the distribution next to each other."""
    sides = sorted({gain.in_distribution for _, gain in gains})
    rows = []
    for names, same in grouped(gains, lambda pair: pair[0]).items():
        own = {gain.in_distribution: gain for _, gain in same}
        rows.append([*map(Entry, names), *(entry for side in sides for entry in _entries(own.get(side)))])
    is_flagged = any(gain.flags for _, gain in gains)
    marks = " A letter marks a warning of any of the cells compared." if is_flagged else ""
    return Table(
        title,
        f"{caption} Intervals are paired by example and seed, and are not corrected.{marks}",
        [*headings, *_COLUMNS * len(sides)],
        list(grouped(rows, lambda row: row[0].text).values()),
        names=len(headings),
        is_headed=headings[0] == "Model",
        spans=[(_side(side), len(_COLUMNS)) for side in sides],
    )


def _entries(gain: Gain | None) -> list[Entry]:
    if gain is None:
        return [Entry(NONE)] * len(_COLUMNS)
    return [
        flagged(signed(gain.difference), gain.flags, significant=gain.is_clear),
        Entry(gap_interval(gain.gap)),
        Entry(points(gain.with_pairs)),
        Entry(points(gain.without)),
    ]
