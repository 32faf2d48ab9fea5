from collections import Counter
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contrast_icl import Example, Task
from contrast_icl.tasks.presentation import Presentation

NLI = Task.model_validate("nli")


def demos(count, start=0):
    return [Example(f"d{i}", (f"p{i}", f"h{i}"), NLI.labels[i % 3]) for i in range(start, start + count)]


def order_of(order, ranks):
    arranged, new_ranks = Presentation(NLI, order).arrange(demos(len(ranks)), ranks)
    places = [int(demo.id[1:]) for demo in arranged]
    assert list(new_ranks) == [ranks[place] for place in places]
    return places


def test_ranked_keeps_the_selection_and_reversed_keeps_each_original_first():
    assert order_of("ranked", [1, 1, 0, 0]) == [0, 1, 2, 3]
    assert order_of("reversed", [0, 1, 2]) == [2, 1, 0]
    assert order_of("reversed", [0, 0, 1, 1, 2, 2]) == [4, 5, 2, 3, 0, 1]


def test_shuffles_are_all_different_and_the_named_orders_come_last():
    found = [tuple(order_of(f"shuffled-{number}", range(4))) for number in range(1, 26)]
    assert sorted(found[:24]) == sorted(permutations(range(4)))
    assert found[22:] == [(3, 2, 1, 0), (0, 1, 2, 3), found[0]]
    assert order_of("shuffled-7", [0]) == [0] and order_of("shuffled-7", []) == []


def test_a_shuffle_is_the_same_in_every_release():
    assert order_of("shuffled-1", range(6)) == [1, 5, 2, 4, 3, 0]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 12), st.integers(1, 50))
def test_a_shuffle_keeps_every_pair_together(pairs, number):
    places = order_of(f"shuffled-{number}", [rank for rank in range(pairs) for _ in "ab"])
    assert sorted(places) == list(range(2 * pairs))
    assert all(
        first % 2 == 0 and second == first + 1
        for first, second in zip(places[::2], places[1::2], strict=True)
    )


def test_swapped_and_mixed_turn_pairs_round_where_they_stand():
    assert order_of("swapped", [1, 1, 0, 0]) == [1, 0, 3, 2]
    assert order_of("swapped", [0, 1, 2]) == order_of("mixed-1", [0, 1, 2]) == [0, 1, 2]
    ranks = [rank for rank in range(400) for _ in "ab"]
    first, second = (order_of(order, ranks) for order in ("mixed-1", "mixed-2"))
    assert [place // 2 for place in first] == ranks
    assert sum(place % 2 for place in first[::2]) == pytest.approx(200, abs=30)
    assert sum(a == b for a, b in zip(first[::2], second[::2], strict=True)) == pytest.approx(200, abs=30)
    assert order_of("mixed-1", ranks[:16]) == first[:16]


def wrong(selected, noise, seed=0, order="ranked"):
    shown, _ = Presentation(NLI, order, noise, seed).arrange(selected, range(len(selected)))
    right = {demo.id: demo.label for demo in selected}
    return {demo.id: demo.label for demo in shown if demo.label != right[demo.id]}


def test_label_noise_is_its_share_follows_the_seed_and_not_the_order():
    selected = demos(8)
    assert [len(wrong(selected, share)) for share in (0, 0.25, 0.5, 1)] == [0, 2, 4, 8]
    assert wrong(selected, 0.25).items() < wrong(selected, 0.5).items() < wrong(selected, 1).items()
    assert wrong(selected, 0.5) == wrong(selected, 0.5, order="shuffled-1") != wrong(selected, 0.5, seed=1)


def test_a_share_that_is_no_whole_number_is_right_on_average():
    counts = Counter(len(wrong(demos(4, start), 0.1)) for start in range(1000))
    assert counts.keys() == {0, 1} and counts[1] == pytest.approx(400, abs=50)
