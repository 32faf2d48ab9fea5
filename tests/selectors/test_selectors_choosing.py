"""Methods, pairing and leakage, through the function that needs no job."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted_selectors import embed, needs

from contrast_icl.core.errors import UserError
from contrast_icl.core.records import Example, Pair
from contrast_icl.selectors.base import QuerySelector, TaskSelector
from contrast_icl.selectors.choosing.choose import choose_demonstrations
from contrast_icl.selectors.choosing.leakage import Leakage
from contrast_icl.selectors.registry import SELECTORS, is_deterministic, parse_method, selector_options
from contrast_icl.tasks.task import Task

LABELS = ("Negative", "Positive")
HERE = __name__


def example(row, text, label=None):
    return Example(f"row-{row}", (text,), label or LABELS[row % 2])


POOL = [example(row, " ".join(f"w{row}x{word}" for word in range(3 + row // 4))) for row in range(24)]
PAIRS = [Pair(one, one.edited([f"not {one.text}"], LABELS[one.label == "Negative"])) for one in POOL]


def ids(choice):
    return [demo.id for demo in choice.demos]


class FirstRowsForEach(QuerySelector):
    def choose(self, k, seed, queries):
        return np.tile(np.arange(k), (len(queries), 1))


class Repeats(TaskSelector):
    def choose(self, k, seed, banned):
        return [0] * k


class TooFewQueries(QuerySelector):
    def choose(self, k, seed, queries):
        return []


class Unfinished(TaskSelector):
    pass


ALL = [*SELECTORS, "scripted_selectors:FirstRows", f"{HERE}:FirstRowsForEach"]
IDS = {seed: [one.id for one in POOL[seed::2]] for seed in range(4)}


@pytest.mark.parametrize("name", ALL)
def test_a_pair_is_the_selectors_pick_followed_by_its_counterfactual(name):
    queries = ["w3x0 w9x1", "w20x2"]
    plain = choose_demonstrations(PAIRS, queries, name, 3, 1, **needs(name, IDS))
    paired = choose_demonstrations(PAIRS, queries, f"{name}+bank", 6, 1, **needs(name, IDS))
    for one, both in zip(plain, paired, strict=True):
        assert ids(both) == [row + suffix for row in ids(one) for suffix in ("", "~cf")]
        assert (one.ranks, both.ranks) == ((0, 1, 2), (0, 0, 1, 1, 2, 2))


@pytest.mark.parametrize("name", ALL)
def test_an_unrelated_partner_has_the_other_label_and_the_nearest_length(name):
    (plain,) = choose_demonstrations(POOL, ["w3x0 w9x1"], name, 2, **needs(name, IDS))
    (choice,) = choose_demonstrations(POOL, ["w3x0 w9x1"], f"{name}+unrelated", 4, **needs(name, IDS))
    assert ids(choice)[::2] == ids(plain) and len(set(ids(choice))) == 4 and choice.ranks == (0, 0, 1, 1)
    for original, partner in zip(choice.demos[::2], choice.demos[1::2], strict=True):
        assert original.label != partner.label
        assert len(original.text.split()) == len(partner.text.split())


@pytest.mark.parametrize("name", ALL)
def test_an_unrelated_edit_has_the_label_and_length_of_the_one_that_it_replaces(name):
    options = needs(name, IDS)
    (choice,) = choose_demonstrations(PAIRS, ["w3x0 w9x1"], f"{name}+bank+unrelated", 2, **options)
    original, edit = choice.demos
    own = PAIRS[POOL.index(original)].counterfactual
    assert edit in [pair.counterfactual for pair in PAIRS] and edit != own and choice.ranks == (0, 0)
    assert (edit.label, len(edit.text.split())) == (own.label, len(own.text.split()))


@pytest.mark.parametrize("seed", range(5))
def test_unrelated_edits_keep_the_pairs_originals_and_complete_no_pair(seed):
    paired, unpaired = (
        choose_demonstrations(PAIRS, ["q"], method, 8, seed)[0]
        for method in ("random+bank", "random+bank+unrelated")
    )
    assert ids(unpaired)[::2] == ids(paired)[::2]
    assert [demo.label for demo in unpaired.demos] == [demo.label for demo in paired.demos]
    assert len({name.removesuffix("~cf") for name in ids(unpaired)}) == 8


def test_an_unrelated_partner_is_not_the_originals_own_edit():
    texts = [
        "the cast is fine and the plot is good",
        "the cast is fine and the plot is bad",
        "x",
        "dull stuff",
    ]
    pool = [example(row, text) for row, text in enumerate(texts)]
    assert ids(choose_demonstrations(pool, ["q"], "scripted_selectors:FirstRows+unrelated", 2)[0]) == [
        "row-0",
        "row-3",
    ]


def test_reverse_turns_the_order_of_pairs_and_not_their_halves():
    (choice,) = choose_demonstrations(
        PAIRS, ["q"], "scripted_selectors:FirstRows+b", 4, options={"reverse": True}
    )
    assert (ids(choice), choice.ranks) == (["row-1", "row-1~cf", "row-0", "row-0~cf"], (1, 1, 0, 0))


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("partner", ["", "+bank", "+unrelated", "+bank+unrelated"])
def test_no_query_sees_itself_its_duplicate_or_its_twin(name, partner):
    copies = [f"-LRB- {one.text.upper()} -RRB-<br />!" for one in POOL]
    queries = [*(one.text for one in POOL), *copies, *(pair.counterfactual.text for pair in PAIRS)]
    for row, choice in enumerate(
        choose_demonstrations(PAIRS, queries, name + partner, 8, **needs(name, IDS))
    ):
        assert len(set(ids(choice))) == 8
        assert not {f"row-{row % 24}", f"row-{row % 24}~cf"} & set(ids(choice))


@pytest.mark.parametrize("name", ["random", "balanced", "cluster", "dpp", "fixed", "votek"])
def test_a_shared_demonstration_is_replaced_only_for_the_query_that_it_duplicates(name):
    (shared,) = choose_demonstrations(POOL, ["new"], name, 4, **needs(name, IDS))
    hit, other = choose_demonstrations(POOL, [shared.demos[1].text, "new"], name, 4, **needs(name, IDS))
    assert other == shared
    assert set(shared.demos) - set(hit.demos) == {shared.demos[1]}


def test_a_twin_known_from_another_bank_is_banned_in_both_directions():
    edits = [pair.counterfactual for pair in PAIRS]
    assert Leakage(POOL).find_all([edits[5]])[0].banned == set()
    assert Leakage(POOL, PAIRS).find_all([edits[5]])[0].banned == {5}
    assert Leakage(edits, PAIRS).find_all([POOL[5]])[0].banned == {5}


def test_texts_without_letters_are_duplicates_only_when_they_match():
    pool = [example(row, text) for row, text in enumerate(["👍", "👎", "", "fine"])]
    thumb, empty = choose_demonstrations(pool, ["👍 ", " "], "scripted_selectors:FirstRows", 3)
    assert (ids(thumb), ids(empty)) == (["row-1", "row-2", "row-3"], ["row-0", "row-1", "row-3"])


def test_every_field_must_match_for_a_duplicate():
    fields = [("a b", "c"), ("a", "b c"), ("a b", "d")]
    pool = [Example(f"row-{row}", texts, "neutral") for row, texts in enumerate(fields)]
    (choice,) = choose_demonstrations(
        pool, pool[:1], "scripted_selectors:FirstRows", 2, task=Task.model_validate("nli")
    )
    assert ids(choice) == ["row-1", "row-2"]


@pytest.mark.parametrize(("keep", "expected"), [(False, "row-0"), (True, "row-1")])
def test_selectors_see_text_as_prompts_show_it(keep, expected):
    pool = [example(row, text) for row, text in enumerate(["a", "b<br />c", "d"])]
    task = Task.model_validate({"base": "sentiment", "keep_break_tags": keep})
    assert ids(choose_demonstrations(pool, ["br"], "bm25", 1, task=task)[0]) == [expected]


def test_zero_shots_and_no_queries_need_no_pool():
    assert choose_demonstrations([], ["q"], "kate+bank", 0)[0].demos == ()
    assert choose_demonstrations([], [], "kate", 4) == []


def test_which_methods_ignore_the_seed():
    for name in ALL[:-1]:
        for method in (name, f"{name}+bank", f"{name}+unrelated"):
            draws = {
                choose_demonstrations(PAIRS, ["w1x1"], method, 8, seed, **needs(name, IDS))[0]
                for seed in range(4)
            }
            assert is_deterministic(method) == (len(draws) == 1), method


@pytest.mark.parametrize(
    ("pool", "method", "shots", "more", "message"),
    [
        (PAIRS, "random+bank", 3, {}, "even number"),
        (POOL, "random", -1, {}, "0 or more"),
        ([], "random", 2, {}, "empty pool"),
        (POOL, "random+bank", 2, {}, "needs a pool of pairs"),
        (POOL, "random", 25, {}, "needs 25 candidates, and the pool has 24. Lower `shots`"),
        (POOL, "bm25", 24, {}, "of which 1 duplicate, overlap or mirror the query 'w0x0"),
        (POOL[::2], "random+unrelated", 2, {}, "too few of another label"),
        (PAIRS[1:3], "random+bank+unrelated", 2, {}, "too few other edits"),
        (PAIRS, "random+unrelated+unrelated", 2, {}, "Cannot read"),
        (PAIRS, "random+unrelated+bank", 2, {}, "Cannot read"),
        (POOL, "kate", 2, {}, "Pass `embed`"),
        (POOL, "kate", 2, {"embed": lambda texts: [[1.0]]}, "one row of finite numbers"),
        (POOL, "kate", 2, {"embed": lambda texts: [[np.nan]] * len(texts)}, "one row of finite numbers"),
        (POOL, "dpp-query", 4, {"embed": embed, "options": {"candidates": 3}}, "among 3 neighbours"),
        (POOL, "KATE", 2, {}, "Did you mean 'kate'"),
        (POOL, "random + bank", 2, {}, "without spaces"),
        (POOL, "nowhere:Thing", 2, {}, "Cannot import"),
        (POOL, "json:loads", 2, {}, "subclass of TaskSelector"),
        (POOL, f"{HERE}:Unfinished", 2, {}, r"lacks choose\(\)"),
        (POOL, f"{HERE}:Repeats", 2, {}, "2 different whole numbers from 0 to 23"),
        (POOL, f"{HERE}:TooFewQueries", 2, {}, "0 choices for 1 queries"),
    ],
)
def test_mistakes_say_what_to_do(pool, method, shots, more, message):
    with pytest.raises(UserError, match=message):
        choose_demonstrations(pool, POOL[:1], method, shots, **more)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [("kate", {"reversed": True}, "Did you mean 'reverse'"), ("dpp-query", {"scale": 0}, "dpp-query.scale")],
)
def test_bad_options_are_named(name, options, message):
    with pytest.raises(UserError, match=message):
        selector_options(name, options)


@given(st.lists(st.sampled_from([*SELECTORS, "+", " ", ":", "cd", "\n", "é"]), max_size=5).map("".join))
def test_a_method_is_refused_or_parsed_without_loss(method):
    try:
        name, partner = parse_method(method)
    except UserError:
        assert method not in SELECTORS and method.removesuffix("+cd") not in SELECTORS
    else:
        assert method == (f"{name}+{partner}" if partner else name)
        assert name in SELECTORS or ":" in name
