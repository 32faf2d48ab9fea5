"""An answer in plain sentences, for the page and the terminal. They claim no more than was tested."""

from collections.abc import Iterator

from ...core.cell import CELL_KEYS, CONDITIONS
from ...core.formatting import counted, listed, percent
from ...tasks.metrics import METRICS
from ..formatting import FEW_SEEDS, after, leaning, points, signed
from ..statistics.estimates import ZERO_SHOTS, Answer, Change, Comparison, Gap, Placing, Tfidf

_NAMED = 3
TFIDF = "TF-IDF with logistic regression"
AMONG_FINISHED = "among those that finished"
_PICKED = "but only because the best was picked from several"
_UNTESTED = "A test needs two seeds or more."


def headline(answer: Answer) -> str:
    """Says what did best. Between outputs that ran the same configurations, it says what their change did."""
    count = len(answer.targets)
    targets = listed(answer.targets) if count <= _NAMED else counted(count, "target")
    where = f"{'on' if count == 1 else 'over'} {targets}"
    if plain := [change for change in answer.changes if change.calibration == "none"]:
        found = "; ".join(f"{_changed_by(change)} {where}{_verdict(change.gap)}" for change in plain)
        return f"{found}; {listed(answer.changed)} changed."
    sentences = [_winner(answer, f"{where} {AMONG_FINISHED}" if answer.unsettled else where)]
    if answer.unsettled:
        closest = answer.unsettled[0]
        ahead = f", and leads by {points(-closest.behind)} points on its {closest.stopped_at:,} queries"
        sentences.append(
            f"The race, which is over all targets, stopped {_name(closest, answer)}, which could be the best "
            f"here{ahead if closest.behind < -1e-12 else ''}."
        )
    if answer.changed:
        sentences.append(f"The outputs differ in {listed(answer.changed)}.")
    also = [key for key in CELL_KEYS if key in answer.credited and key != "method"]
    if also and "method" in answer.credited:
        sentences.append(f"Its rivals differ in {listed(also)} too, so the method alone gets no credit.")
    return " ".join(sentences)


def _winner(answer: Answer, where: str) -> str:
    best = answer.best
    metric = METRICS[answer.metric]
    score = f"{metric.title} {points(best.mean)}%" if metric.of_labels else f"{points(best.mean)}%"
    if is_useless(answer):
        return f"Nothing did better {where} than {without_a_model(answer)} ({points(answer.commonest)}%)."
    name = _name(best, answer)
    did = _did_best(name)
    if name == ZERO_SHOTS:
        name = name.capitalize()
    if not answer.rivals:
        return f"{name} reached {score} {where}."
    if tied := [_name(one, answer) for one in answer.rivals if one.is_level]:
        return f"{listed([name, *tied])} tied for best {where} ({score})."
    lead = "and the lead is clear" if answer.is_clear else "but the lead is not clear"
    return f"{name} {did} {where} ({score}), {lead}."


def _did_best(name: str) -> str:
    return "beat every method" if name == ZERO_SHOTS else "did best"


def _changed_by(change: Change) -> str:
    if abs(change.difference) < 1e-12:
        return f"{change.second} is level with {change.first}"
    side = "better" if change.difference > 0 else "worse"
    return f"{change.second} is {points(abs(change.difference))} points {side} than {change.first}"


def _verdict(gap: Gap | None) -> str:
    if gap is None:
        return ", which is not tested"
    if abs(gap.mean) < 1e-12:
        return ""
    return ", which is clear" if gap.is_clear else ", which is not clear"


def setting(answer: Answer) -> str:
    """Says in full what the best configuration is, and how precise its score."""
    best = answer.best
    shots = "no demonstrations"
    if best.method != ZERO_SHOTS:
        count = counted(best.axes["shots"], "demonstration")
        shots = f"{count} from {best.axes['source']}, picked by {best.method}"
    calibration = "no" if best.calibration == "none" else best.calibration
    fixed = " (fixed by the job)" if answer.fixed_calibration == best.calibration else ""
    parts = ", ".join(
        [best.axes["model"], shots, *_conditions(best, answer), f"{calibration} calibration{fixed}"]
    )
    notes = [f"95% interval {points(best.low)} to {points(best.high)}"]
    if best.few_seeds:
        notes = [f"{FEW_SEEDS} for an interval"]
    elif answer.seeds == 1:
        notes.append("for its one seed")
    mean = ", each target weighing the same" if len(answer.targets) > 1 else ""
    return (
        f"The best: {parts}. Its {METRICS[answer.metric].title} on {counted(answer.examples, 'example')} "
        f"is {points(best.mean)}% ({', '.join(notes)}){mean}."
    )


def comparisons(answer: Answer) -> Iterator[Comparison]:
    """Outputs against each other; and the best against the runner-up, zero shots and simpler ways."""
    best = answer.best
    yield from map(_change, answer.changes)
    # Between outputs, a mean over like configurations is the test. Their bests would give a second verdict.
    if answer.rivals and not (answer.changes and "variant" in answer.credited):
        yield _lead(answer)
    if (zero := answer.zero_shots) is None:
        yield Comparison(
            "Zero shots", "not run", "Add 0 to the job's shots to see whether demonstrations help at all."
        )
    elif zero is best:
        yield Comparison("Zero shots", f"{points(zero.mean)}%", "No other configuration did better.")
    else:
        calibrated = "" if zero.calibration == "none" else f"With {zero.calibration} calibration. "
        detail = calibrated + _against(zero.behind, zero.gap)
        yield Comparison("Zero shots", f"{points(zero.mean)}%", detail)
    if answer.commonest is not None:
        title = without_a_model(answer)
        detail = _against_constant(answer, answer.commonest)
        yield Comparison(title[0].upper() + title[1:], f"{points(answer.commonest)}%", detail)
    if answer.tfidf:
        yield tfidf_comparison(answer.tfidf, is_one_seed=answer.seeds == 1)


def tfidf_comparison(tfidf: Tfidf, is_one_seed: bool = False) -> Comparison:
    gap = tfidf.gap
    left_out = f", without {tfidf.left_out:,} that would give answers away" if tfidf.left_out else ""
    seeds = ", for its one seed" if is_one_seed else ""
    return Comparison(
        TFIDF,
        f"{points(tfidf.score)}%",
        f"Trained on {counted(tfidf.rows, 'row')} of {tfidf.source}{left_out}. "
        f"{_against(gap.mean, gap)} 95% interval {signed(gap.low)} to {signed(gap.high)}{seeds}.",
    )


def bias_note(answer: Answer) -> str:
    """Says what label bias did to the best, or else where it did most; and what leads without calibration."""
    best = answer.best
    sentences = []
    biased = best if leaning(best) else max(answer.placings, key=lambda one: one.label_bias or 0)
    if leaning(biased) and biased.favoured_share is not None:
        rest = details(biased, answer)
        name = "the best" if biased is best else f"{biased.method} ({rest})" if rest else biased.method
        said = biased.favoured_label or "one label"
        true = percent(biased.favoured_share - (biased.label_bias or 0))
        sentences.append(
            f"Label bias: without calibration, {name} answers {said} for "
            f"{percent(biased.favoured_share)} of the examples, where {true} would be right, and scores "
            f"{points(biased.uncalibrated)}%."
        )
    plain = [one for one in answer.placings if one.calibration == "none" and not one.stopped_at]
    if not answer.fixed_calibration and (name := _name(plain[0], answer)) != _name(best, answer):
        is_alone = all(_name(one, answer) == name for one in plain if _is_level(plain[0], one))
        did = _did_best(name) if is_alone else "did best"
        if _varies("model", answer) and "model" not in answer.credited:
            name = f"{plain[0].axes['model']} with {name}"
        among = f" {AMONG_FINISHED}" if any(one.stopped_at for one in answer.placings) else ""
        sentences.append(f"Without calibration, {name} {did}{among} ({points(plain[0].mean)}%).")
    return " ".join(sentences)


def race_note(answer: Answer) -> str:
    """Says how many configurations a race stopped, if any."""
    if not (stopped := {one.configuration: one.stopped_at for one in answer.placings if one.stopped_at}):
        return ""
    summed = " over all targets" if len(answer.targets) > 1 else ""
    fewest, most = min(stopped.values()), max(stopped.values())
    return (
        f"The race stopped {len(stopped):,} of {len({one.configuration for one in answer.placings}):,} "
        f"configurations, after {fewest:,}{f' to {most:,}' if most > fewest else ''} queries{summed}. "
        "Each is compared on the queries that it has, and its interval and tests allow for the stopping."
    )


def caveat(answer: Answer) -> str:
    """Says by how much picking the best of many flatters it, where that shows in the figures."""
    if not (expected := expectation(answer.best.mean, answer.optimism)):
        return ""
    luck = "examples and seeds" if (answer.seeds or 0) > 1 else "examples"
    return (
        f"The best was picked from {len(answer.placings):,} candidates on these same {luck}, so luck "
        f"helped it: {expected}."
    )


def is_useless(answer: Answer) -> bool:
    return answer.commonest is not None and answer.best.mean <= answer.commonest + 1e-12


def expectation(score: float, optimism: float) -> str:
    """Says what a winner should score on new examples. Empty if that is within a point of its score.

    The report and `choose` start from different scores, so only the results can be compared.
    """
    if (lost := round(100 * optimism)) < 1:
        return ""
    return f"expect about {max(100 * score - lost, 0):.0f}% on new ones, {counted(lost, 'point')} less"


def details(placing: Placing, answer: Answer) -> str:
    """What sets a configuration apart from the answer's others, besides its method and calibration."""
    parts = [placing.axes["model"]] if _varies("model", answer) else []
    if placing.method != ZERO_SHOTS:
        parts.append(counted(placing.axes["shots"], "shot"))
        if _varies("source", answer):
            parts.append(f"from {placing.axes['source']}")
    return ", ".join([*parts, *_conditions(placing, answer)])


def _change(change: Change) -> Comparison:
    gap = change.gap
    verdict = "not tested" if gap is None else "clear" if gap.is_clear else "not clear"
    margin = f"95% interval {signed(gap.low)} to {signed(gap.high)}." if gap else _UNTESTED
    shared = ", on the queries that the race gave them all" if change.is_raced else ""
    return Comparison(
        f"{change.second} against {change.first}{after(change.calibration, ', ')}",
        f"{signed(change.difference)} points, {verdict}",
        f"From {points(change.before)}% to {points(change.after)}%, over "
        f"{counted(change.configurations, 'configuration')} that both ran{shared}. {margin}",
    )


def _lead(answer: Answer) -> Comparison:
    best = answer.best
    close = answer.contenders
    second = answer.rivals[0]
    of_methods = answer.credited == {"method"}
    # Other settings of the best method may stand between the two in the ranking.
    is_next = all(one.axes == best.axes for one in answer.placings if one.behind < second.behind - 1e-12)
    title = f"Lead over the next {'best' if is_next else 'method' if of_methods else 'rival'}"
    size = f"{points(second.behind)} points" + (
        f" on {second.stopped_at:,} queries" if second.stopped_at else ""
    )
    following = f"{'The next method' if of_methods else 'Next'} is {_name(second, answer)}."
    if not close:
        return Comparison(title, f"{size}, clear", f"{following} Chance alone is unlikely to give this.")
    if any(one.gap for one in close):
        names = listed(_name(one, answer) for one in close)
        why = f", {_PICKED}" if all(one.gap and one.gap.low > 0 for one in close) else ""
        return Comparison(title, f"{size}, not clear", f"Could be as good: {names}{why}.")
    return Comparison(title, f"{size}, not tested", f"{following} {_UNTESTED}")


def _against(difference: float, gap: Gap | None) -> str:
    """Says how far the best is above something else, and whether that is clear."""
    if gap is None:
        return _higher(difference, None)
    return _higher(difference, gap.is_clear, gap.low > 0)


def _against_constant(answer: Answer, score: float) -> str:
    """A constant has no luck of its own, so the best's interval is the test."""
    best = answer.best
    is_clear = None if answer.seeds == 1 else not best.low <= score <= best.high
    return _higher(best.mean - score, is_clear, answer.unpicked_low > score)


def _higher(difference: float, is_clear: bool | None, is_clear_unpicked: bool = False) -> str:
    """`is_clear` is None where there is no test."""
    if abs(difference) < 1e-12:
        return "The best is no higher."
    found = f"The best is {points(abs(difference))} points {'higher' if difference > 0 else 'lower'}"
    if is_clear is None:
        return f"{found}. {_UNTESTED}"
    if is_clear:
        return f"{found}, which is clear."
    if is_clear_unpicked:
        return f"{found}, which is not clear, {_PICKED}."
    return f"{found}, which is within noise."


def _name(placing: Placing, answer: Answer) -> str:
    """Names a configuration by what the answer gives the credit to, such as `bm25` or `gpt2 with bm25`."""
    axes = placing.axes | {"method": placing.method}
    words = {"model": "{}", "method": "{}", "source": "source {}", "shots": "{} shots"}
    words |= {axis.name: f"{axis.name} {{}}" for axis in CONDITIONS}
    if placing.method == ZERO_SHOTS or axes["shots"] == 1:
        words["shots"] = "" if placing.method == ZERO_SHOTS else "1 shot"
    parts = [words[key].format(axes[key]) for key in words if key in answer.credited and key in axes]
    first, *rest = [part for part in parts if part] or [placing.method]
    return f"{first} with {listed(rest)}" if rest else first


def without_a_model(answer: Answer) -> str:
    """Names the way of answering whose score is `answer.commonest`."""
    if answer.by_guessing:
        return "guessing at random"
    return f"always answering {answer.commonest_label or 'the commonest label'}"


def _conditions(placing: Placing, answer: Answer) -> list[str]:
    names = [axis.name for axis in CONDITIONS if axis.name in placing.axes and _varies(axis.name, answer)]
    return [f"{name} {placing.axes[name]}" for name in names]


def _varies(axis: str, answer: Answer) -> bool:
    return len({one.axes[axis] for one in answer.placings if axis in one.axes}) > 1


def _is_level(first: Placing, second: Placing) -> bool:
    return abs(first.mean - second.mean) < 1e-12
