import numpy as np
import pytest
from scipy import stats

from contrast_icl.reporting.statistics.candidates import Candidate, paired_gap
from contrast_icl.reporting.statistics.ranking import rank
from contrast_icl.reporting.statistics.sample import Sample


def fixed(name, correct):
    return Candidate({"method": name}, {0: np.asarray(correct, bool)}, Sample.of(np.arange(len(correct))))


def seeded(name, rows):
    return Candidate({"method": name}, rows, Sample.of(np.arange(100)), deterministic=False)


def simulated(rng, skills, n):
    """Fixed configurations that find the same queries hard. A skill of 0 is right half the time."""
    ease = rng.normal(size=n)
    return [fixed(i, skill + ease + rng.normal(size=n) > 0) for i, skill in enumerate(skills)]


def test_gaps_are_paired_t_tests_under_holms_correction():
    candidates = simulated(np.random.default_rng(0), [0, 0.9, 0.4], 300)
    ranking = rank(candidates)
    assert [placing.method for placing in ranking.placings] == [1, 2, 0]
    rows = [candidate.matrix()[0] for candidate in candidates]
    near, far = (stats.ttest_rel(rows[1], rows[other]) for other in (2, 0))
    assert [one.gap.p for one in ranking.placings[1:]] == pytest.approx([near.pvalue, 2 * far.pvalue])
    assert ranking.placings[1].gap.low == pytest.approx(near.confidence_interval().low)
    assert ranking.is_clear
    assert ranking.optimism < 0.002


def test_a_tie_goes_to_the_first_and_neither_it_nor_a_lone_candidate_is_clear():
    right = np.arange(100) < 80
    ranking = rank([fixed("poor", ~right), fixed("first", right), fixed("second", right[::-1])])
    assert ranking.best.method == "first"
    assert [placing.method for placing in ranking.contenders] == ["second"]
    assert not ranking.is_clear
    assert not rank([fixed("alone", right)]).is_clear


def test_one_seed_of_a_seeded_method_is_not_tested():
    right = np.arange(100) < 90
    ranking = rank([seeded("lucky", {0: right}), fixed("other", ~right)])
    assert ranking.placings[1].gap is None
    assert not ranking.is_clear
    assert rank([seeded("twice", {0: right, 1: right}), fixed("other", ~right)]).is_clear


def test_methods_that_ran_under_different_seeds_are_still_tested():
    first, second = np.random.default_rng(0).random((2, 3, 100)) < [[[0.9]], [[0.5]]]
    apart = paired_gap(seeded("a", dict(enumerate(first))), seeded("b", dict(enumerate(second, 3))))
    assert apart == paired_gap(seeded("a", dict(enumerate(first))), seeded("b", dict(enumerate(second))))
    assert apart.is_clear_lead


def test_a_winner_that_is_clear_keeps_the_ordinary_interval():
    winner = rank(simulated(np.random.default_rng(0), [0] * 7 + [1.5], 300)).best
    wilson = stats.binomtest(round(300 * winner.mean), 300).proportion_ci(method="wilson")
    assert (winner.low, winner.high) == pytest.approx(tuple(wilson))


@pytest.mark.heavy
@pytest.mark.parametrize("count", [2, 12])
def test_the_best_of_equals_is_rarely_called_clear_and_its_optimism_is_found(count):
    rng = np.random.default_rng(count)
    rankings = [rank(simulated(rng, [0] * count, 100)) for _ in range(200)]
    clear = np.mean([ranking.is_clear for ranking in rankings])
    first_ruled_out = np.mean([any(s.is_behind for s in one.placings if s.method == 0) for one in rankings])
    seen = np.mean([ranking.best.mean for ranking in rankings])
    corrected = seen - np.mean([ranking.optimism for ranking in rankings])
    print(f"{count}: clear {clear}, ruled out {first_ruled_out}, seen {seen:.3f}, corrected {corrected:.3f}")
    assert max(clear, first_ruled_out) <= 0.075
    assert seen > 0.515
    assert np.mean([one.best.low <= 0.5 <= one.best.high for one in rankings]) >= 0.93
    assert corrected == pytest.approx(0.5, abs=0.012)
