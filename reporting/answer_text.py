"""An answer in plain sentences, for the page and the terminal. They claim no more than was tested."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..core.cell import CONDITIONS
from ..core.formatting import counted, percent
from ..core.task import Task
from .formatting import leaning, points
from .statistics.estimates import ZERO_SHOTS, Answer, Gap, Placing

_NAMED = 3
_UNTESTED = "A test needs two seeds or more."


@dataclass(frozen=True)
class Comparison:
    """The best configuration against one thing that it should beat."""

    title: str
    value: str
    detail: str


def headline(answer: Answer) -> str:
    best = answer.best
    where = f"on {answer.targets[0]}" if len(answer.targets) == 1 else f"over {_targets(answer)}"
    score = f"{points(best.accuracy)}%"
    if answer.commonest is not None and best.accuracy <= answer.commonest + 1e-12:
        return f"Nothing did better {where} than {without_a_model(answer)} ({points(answer.commonest)}%)."
    others = [one for one in answer.rivals if one.method != best.method]
    name = "Zero shots" if best.method == ZERO_SHOTS else best.method
    if not others:
        return f"{name} reached {score} {where}."
    if tied := [one.method for one in others if _is_level(best, one)]:
        return f"{_listed([name, *tied])} tied for best {where} ({score})."
    did = "beat every method" if best.method == ZERO_SHOTS else "did best"
    lead = "and the lead is clear" if answer.is_clear else "but the lead is not clear"
    return f"{name} {did} {where} ({score}), {lead}."


def setting(answer: Answer) -> str:
    """Says in full what the best configuration is, and how precise its accuracy."""
    best = answer.best
    shots = "no demonstrations"
    if best.method != ZERO_SHOTS:
        count = counted(best.axes["shots"], "demonstration")
        shots = f"{count} from {best.axes['source']}, picked by {best.method}"
    calibration = "no" if best.calibration == "none" else best.calibration
    parts = ", ".join([best.axes["model"], shots, *_conditions(best, answer), f"{calibration} calibration"])
    mean = ", each target weighing the same" * (len(answer.targets) > 1)
    return (
        f"The best: {parts}. Its accuracy on {counted(answer.examples, 'example')} is "
        f"{points(best.accuracy)}% (95% interval {points(best.low)} to {points(best.high)}){mean}."
    )


def comparisons(answer: Answer) -> Iterator[Comparison]:
    """The best against the runner-up, against zero shots, and against the commonest label."""
    best = answer.best
    if answer.rivals:
        yield _lead(answer)
    if (zero := answer.zero_shots) is None:
        yield Comparison(
            "Zero shots", "not run", "Add 0 to the job's shots to see whether demonstrations help at all."
        )
    elif zero is best:
        yield Comparison(
            "Zero shots", f"{points(zero.accuracy)}%", "No method's demonstrations improved on it."
        )
    else:
        calibrated = "" if zero.calibration == "none" else f"With {zero.calibration} calibration. "
        detail = calibrated + against(best.accuracy - zero.accuracy, zero.gap)
        yield Comparison("Zero shots", f"{points(zero.accuracy)}%", detail)
    if answer.commonest is not None:
        title = without_a_model(answer)
        detail = against(best.accuracy - answer.commonest, answer.over_commonest)
        yield Comparison(title[0].upper() + title[1:], f"{points(answer.commonest)}%", detail)


def bias_note(answer: Answer) -> str:
    """Says what label bias did to the best, or else where it did most; and what leads without calibration."""
    best = answer.best
    sentences = []
    biased = best if leaning(best) else max(answer.placings, key=lambda one: one.label_bias or 0)
    if leaning(biased) and biased.favoured_share is not None:
        name = "the best" if biased is best else _full_name(biased, answer)
        said = biased.favoured_label or "one label"
        true = percent(biased.favoured_share - (biased.label_bias or 0))
        sentences.append(
            f"Label bias: without calibration, {name} answers {said} for "
            f"{percent(biased.favoured_share)} of the examples, where {true} would be right, and scores "
            f"{points(biased.uncalibrated)}%."
        )
    plain = [one for one in answer.placings if one.calibration == "none"]
    if plain[0].method != best.method:
        is_alone = not any(_is_level(plain[0], one) for one in plain if one.method != plain[0].method)
        did = "beat every method" if plain[0].method == ZERO_SHOTS and is_alone else "did best"
        sentences.append(f"Without calibration, {plain[0].method} {did} ({points(plain[0].accuracy)}%).")
    return " ".join(sentences)


def metric_note(task: Task) -> str:
    """Says what accuracy is for a task without fixed labels."""
    if task.type == "free-form":
        kinds = {
            "exact-match": "exact match: the share of replies that equal a right answer",
            "f1": "token F1: how far a reply's words overlap with those of a right answer",
        }
        return f"Accuracy here is {kinds[task.metric]}."
    if task.type == "multiple-choice":
        return "Where options' texts are scored, length calibration divides each score by the text's length."
    return ""


def caveat(answer: Answer) -> str:
    """Says by how much picking the best of many flatters it, where that shows in the figures."""
    if not (expected := expectation(answer.best.accuracy, answer.optimism)):
        return ""
    return (
        f"The best was picked from {len(answer.placings):,} candidates on these same examples, so luck "
        f"helped it: {expected}."
    )


def expectation(accuracy: float, optimism: float) -> str:
    """Says what a winner should score on new examples. Empty if that is within a point of its accuracy.

    The report and `choose` start from different accuracies, so only the results can be compared.
    """
    if (lost := round(100 * optimism)) < 1:
        return ""
    return f"expect about {max(100 * accuracy - lost, 0):.0f}% on new ones, {counted(lost, 'point')} less"


def details(placing: Placing, answer: Answer) -> str:
    """What sets a configuration apart from the answer's others, besides its method and calibration."""
    parts = [placing.axes["model"]] if _varies("model", answer) else []
    if placing.method != ZERO_SHOTS:
        parts.append(counted(placing.axes["shots"], "shot"))
        if _varies("source", answer):
            parts.append(f"from {placing.axes['source']}")
    return ", ".join([*parts, *_conditions(placing, answer)])


def _lead(answer: Answer) -> Comparison:
    best = answer.best
    close = [one for one in answer.rivals if not one.is_behind]

    def name(one: Placing) -> str:
        return one.method if one.method != best.method else _full_name(one, answer)

    second = answer.rivals[0]
    # Other settings of the best method may stand between the two in the ranking.
    is_next = all(one.axes == best.axes for one in answer.placings if one.accuracy > second.accuracy + 1e-12)
    title = f"Lead over the next {'best' if is_next else 'method'}"
    size = f"{points(best.accuracy - second.accuracy)} points"
    following = f"{'Next' if second.method == best.method else 'The next method'} is {name(second)}."
    if not close:
        return Comparison(title, f"{size}, clear", f"{following} Chance alone is unlikely to give this.")
    if any(one.gap for one in close):
        return Comparison(title, f"{size}, not clear", f"Could be as good: {_listed(map(name, close))}.")
    return Comparison(title, f"{size}, not tested", f"{following} {_UNTESTED}")


def against(difference: float, gap: Gap | None) -> str:
    """Says how far the best is above something else, and whether that is clear."""
    if abs(difference) < 1e-12:
        return "The best is no higher."
    found = f"The best is {points(abs(difference))} points {'higher' if difference > 0 else 'lower'}"
    if gap is None:
        return f"{found}. {_UNTESTED}"
    if gap.is_clear:
        return f"{found}, which is clear."
    if gap.low > 0:  # Only the correction for picking the best stands in the way.
        return f"{found}. It takes more seeds or examples to make that clear."
    return f"{found}, which is within noise."


def _full_name(placing: Placing, answer: Answer) -> str:
    rest = details(placing, answer)
    return f"{placing.method} ({rest})" if rest else placing.method


def without_a_model(answer: Answer) -> str:
    """Names the way of answering whose accuracy is `answer.commonest`."""
    if answer.by_guessing:
        return "guessing at random"
    return f"always answering {answer.commonest_label or 'the commonest label'}"


def _conditions(placing: Placing, answer: Answer) -> list[str]:
    names = [axis.name for axis in CONDITIONS if axis.name in placing.axes and _varies(axis.name, answer)]
    return [f"{name} {placing.axes[name]}" for name in names]


def _varies(axis: str, answer: Answer) -> bool:
    return len({one.axes[axis] for one in answer.placings if axis in one.axes}) > 1


def _is_level(first: Placing, second: Placing) -> bool:
    return abs(first.accuracy - second.accuracy) < 1e-12


def _targets(answer: Answer) -> str:
    return (
        _listed(answer.targets) if len(answer.targets) <= _NAMED else counted(len(answer.targets), "target")
    )


def _listed(names: Iterable[str]) -> str:
    """Such as `a, b and c`, or `a, b, c and 4 more`."""
    distinct = list(dict.fromkeys(names))
    if len(distinct) > _NAMED + 1:
        distinct[_NAMED:] = [f"{len(distinct) - _NAMED} more"]
    *first, last = distinct
    return f"{', '.join(first)} and {last}" if first else last
