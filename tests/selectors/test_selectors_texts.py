"""Words and duplicates in every script, contained texts, and repeated ones."""

import random
import re
import unicodedata
from itertools import product

import pytest
from data_files import load
from scripted_selectors import needs

from contrast_icl.core.errors import UserError
from contrast_icl.core.records import Example, Pair
from contrast_icl.core.text import duplicate_key, letters_key, word_count, words
from contrast_icl.selectors.bm25 import count_unmatched
from contrast_icl.selectors.choosing.choose import choose_demonstrations
from contrast_icl.selectors.choosing.leakage import Leakage
from contrast_icl.selectors.registry import SELECTORS

SENTENCE = "watching it was painful"  # 20 letters.


def examples(*texts):
    return [
        Example(str(row), (text,) if isinstance(text, str) else text, ("Negative", "Positive")[row % 2])
        for row, text in enumerate(texts)
    ]


def picks(pool, query, method, shots, **keys):
    return [demo.id for demo in choose_demonstrations(pool, [query], method, shots, **keys)[0].demos]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("屏幕亮", "屏 幕 亮 屏幕 幕亮"),
        ("USB线, 2个", "usb 线 2 个"),
        ("コーヒー", "コー ーヒ ヒー"),
        ("ดีมาก", "ดีม มา าก"),
        ("खाना ठंडा", "खाना ठंडा"),
        ("Nice👍🇫🇷❤\ufe0f", "nice 👍 🇫🇷 ❤"),
        ("Cafe\u0301", "café"),
    ],
)
def test_words_in_any_script(text, expected):
    assert words(text) == expected.split()


def test_english_words_are_runs_of_word_characters():
    text = "It's a naïve café™ — 8½ out_of 10 ★ ©2001 #1"
    assert words(text) == re.findall(r"\w+", text.lower()) == words(text + "👍")[:-1]
    assert (word_count(text), word_count("屏幕很亮 ok")) == (11, 5)


@pytest.mark.parametrize(
    "texts",
    [
        ("送货很快", "屏幕太暗了", "这块屏幕很暗"),
        ("とてもおいしい", "ねだんがたかい", "ちょっとたかいです"),
        ("อาหารอร่อย", "ห้องสกปรกมาก", "โรงแรมสกปรก"),
        ("मिल", "माल", "माल आया"),
        ("so 😀", "so 😡", "😡😡"),
    ],
)
@pytest.mark.heavy
def test_bm25_finds_the_related_text_in_any_script(texts):
    assert picks(examples(texts[0], "x", "y", texts[1]), texts[2], "bm25", 1) == ["3"]


def test_marks_and_emoji_tell_texts_apart():
    texts = ["माल", "मिल", "मल", "ไม่", "ไม้", "ok 😀", "ok 😡", "ok", "ok ★", "ok ★★", "?", "!"]
    assert len(set(map(duplicate_key, texts))) == len(texts)
    for one, other in [
        ("Café!", unicodedata.normalize("NFD", "café")),
        ("ok ❤\ufe0f", "OK❤"),
        ("İyi", "iyi"),
        ("“Fine”™ \ufffd", "fine"),
    ]:
        assert duplicate_key(one) == duplicate_key(other)


def test_the_signs_of_a_formula_tell_texts_apart():
    brackets = [" ".join(some) for n in (1, 2, 3) for some in product("([{<", repeat=n)]
    sums = [
        "2 + 3",
        "2 - 3",
        "2-3*4",
        "2*3",
        "2/3",
        "2.3",
        "23",
        "-23",
        "(2+3)*4",
        "2+3*4",
        "x<3",
        "x>3",
        "x≤3",
    ]
    texts = [f"Go on from here: {formula}" for formula in (*brackets, *sums, "C", "C++")]
    assert len(set(map(duplicate_key, texts))) == len(texts)
    for one, other in [
        ("2/3 of $1 . 8 million", "2\\/3 of $ 1.8 million"),
        ("What is 2 + 3?", "what is 2+3"),
        (
            "[A] fine film (1997) - mid-1990s, and/or so.",
            "-lrb- a -rrb- fine film 1997 mid 1990s and\\/or so",
        ),
        ("Good (8/10).<br />", "good -lrb- 8/10 -rrb-"),
    ]:
        assert duplicate_key(one) == duplicate_key(other)


def test_no_sentence_that_mr_shares_with_sst2_is_lost_to_its_signs(real_data):
    mr, sst2 = ([example.text for example in load(name).examples] for name in ("mr", "sst2"))
    by_letters, by_signs = set(map(letters_key, sst2)), set(map(duplicate_key, sst2))
    shared = [text for text in mr if letters_key(text) in by_letters]
    assert len(shared) > 4000 and all(duplicate_key(text) in by_signs for text in shared)


def test_contained_texts_are_those_of_comparing_every_pair():
    rng = random.Random(0)
    base = "".join(rng.choices("abé", k=300))
    texts = [base[start : start + rng.randint(15, 45)] for start in rng.choices(range(280), k=300)]
    pool, queries = texts[:150], texts[150:]
    expected = [
        {
            row
            for row, text in enumerate(pool)
            if text != query and (text in query or query in text) and min(len(text), len(query)) >= 20
        }
        for query in queries
    ]
    found = Leakage(examples(*pool)).find_all(examples(*queries))
    assert [leak.contained for leak in found] == expected and sum(map(len, expected)) > 100


@pytest.mark.parametrize(
    ("part", "whole", "banned"),
    [
        (SENTENCE, f"Awful. {SENTENCE.upper()}!", True),
        (SENTENCE[1:], f"Awful. {SENTENCE}!", False),
        ("这块屏幕太暗了", "我觉得这块屏幕太暗了", True),
        ("块屏幕太暗了", "我觉得这块屏幕太暗了", False),
        ((SENTENCE, "bad"), (f"{SENTENCE} too", "so bad"), True),
        ((SENTENCE, "bad"), (SENTENCE, "good"), False),
    ],
)
def test_a_text_is_withheld_from_the_stated_length_in_both_directions(part, whole, banned):
    for demo, query in [(part, whole), (whole, part)]:
        assert bool(Leakage(examples(demo)).find_all(examples(query))[0].banned) == banned


@pytest.mark.parametrize("half", ["the plot kept me wide awake", SENTENCE])
def test_a_pair_is_withheld_when_either_half_is_contained(half):
    originals = examples("the plot kept me wide awake", "fine", "dull")
    edits = [SENTENCE, "poor", "fun"]
    pairs = [Pair(one, one.edited([edit], "other")) for one, edit in zip(originals, edits, strict=True)]
    assert picks(pairs, f"Well, {half}.", "bm25+bank", 4) == ["1", "1~cf", "2", "2~cf"]


def test_a_query_is_unmatched_if_only_banned_candidates_share_its_words():
    banned = [frozenset(rows) for rows in ([], [], [0], [0], [])]
    assert count_unmatched(["red fox", "red hen"], ["hen", "owl", "fox", "red fox", "!"], banned) == 3


@pytest.mark.parametrize("name", SELECTORS)
@pytest.mark.parametrize("partner", ["", "+bank", "+unrelated"])
def test_skip_repeats_picks_as_from_a_pool_without_the_copies(name, partner):
    rows = examples("red fox", "Red fox!", "red fox", "RED FOX", *(f"hen {row}" for row in range(9)))
    pool = [Pair(one, one.edited([f"not {one.text}"], "other")) for one in rows]
    ids = [one.id for one in (rows[0], *rows[4:])]
    for query in ("a red fox", "hen 0"):
        found = picks(pool, query, name + partner, 4, **needs(name, ids, skip_repeats=True))
        assert found == picks(pool[:1] + pool[4:], query, name + partner, 4, **needs(name, ids))


def test_too_few_different_texts_are_refused():
    with pytest.raises(UserError, match="the pool has 1 different texts"):
        picks(examples("a", "A"), "b", "random", 2, options={"skip_repeats": True})
