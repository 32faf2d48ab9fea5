"""Each selector against an independent reference."""

import re
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rank_bm25 import BM25Okapi

from contrast_icl.core.errors import UserError
from contrast_icl.selectors.base import Candidates, Queries
from contrast_icl.selectors.registry import selector_class, selector_options
from contrast_icl.selectors.vectors.neighbours import Neighbours

NONE = frozenset()
PINNED = [15447, 348, 1165, 9751]


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def vectors(rows, width=16, seed=0):
    return unit(np.random.RandomState(seed).normal(size=(rows, width)))


def build(name, *, texts=None, labels=None, rows=None, **options):
    size = len(next(given for given in (texts, labels, rows) if given is not None))
    rows = np.empty((size, 0)) if rows is None else rows
    candidates = Candidates(texts or [""] * size, labels or ["a"] * size, rows)
    return selector_class(name)(candidates, selector_options(name, options))


def ask(*, texts=None, rows=None, banned=None):
    size = len(texts if rows is None else rows)
    return Queries(texts or [""] * size, rows, banned or [NONE] * size)


def brute_force(pool, query, k, banned=NONE):
    scores = [float(np.dot(row.astype(float), query.astype(float))) for row in pool]
    return sorted(set(range(len(pool))) - banned, key=lambda row: (-round(scores[row], 13), row))[:k]


def greedy_by_determinants(kernel, k, start=()):
    chosen = list(start)
    while len(chosen) < k:
        rest = [row for row in range(len(kernel)) if row not in chosen]
        chosen.append(
            max(rest, key=lambda row: np.linalg.det(kernel[np.ix_([*chosen, row], [*chosen, row])]))
        )
    return chosen


def test_random_draws_are_pinned_and_nest():
    selector = build("random", texts=[""] * 25_000)
    assert selector.choose(4, 0, NONE) == PINNED
    assert selector.choose(8, 0, NONE)[:4] == PINNED
    assert selector.choose(4, 1, NONE) != PINNED
    assert len(selector.choose(4, 2**70, NONE)) == 4


def test_random_is_uniform():
    selector = build("random", texts=[""] * 10)
    counts = Counter(selector.choose(1, seed, NONE)[0] for seed in range(1000))
    assert len(counts) == 10 and max(counts.values()) < 135 and min(counts.values()) > 65


@given(st.lists(st.integers(4, 30), min_size=2, max_size=4), st.integers(1, 8), st.integers(0, 99))
def test_balanced_has_equal_counts_in_randoms_order_and_nests(sizes, k, seed):
    labels = [f"label {index}" for index, size in enumerate(sizes) for _ in range(size)]
    selector = build("balanced", labels=labels)
    chosen = selector.choose(k, seed, NONE)
    counts = [sum(labels[row] == label for row in chosen) for label in set(labels)]
    assert len(chosen) == k and max(counts) - min(counts) == (k % len(sizes) > 0)
    assert selector.choose(8, seed, NONE)[:k] == chosen
    order = build("random", labels=labels).choose(len(labels), seed, NONE)
    for label in set(labels):
        mine = [row for row in chosen if labels[row] == label]
        assert mine == [row for row in order if labels[row] == label][: len(mine)]


def test_balanced_refuses_a_label_that_runs_out():
    with pytest.raises(UserError, match=r"only 1 usable example.*labelled b"):
        build("balanced", labels=["a"] * 9 + ["b"]).choose(4, 0, NONE)


def assert_bm25_is_rank_bm25s(texts, queries, k):
    reference = BM25Okapi([re.findall(r"\w+", text.lower()) for text in texts])
    expected = np.array([reference.get_scores(re.findall(r"\w+", text.lower())) for text in queries])
    selector = build("bm25", texts=texts)
    np.testing.assert_allclose(list(selector.scores(queries)), expected, rtol=0, atol=1e-9)
    best = np.argsort(-expected, axis=1, kind="stable")[:, :k]
    assert selector.choose(k, 0, ask(texts=queries)) == best.tolist()


sentences = st.lists(st.sampled_from(["the", "The", "film", "naïve", "it's", "7", "!", "bad"])).map(" ".join)


@given(st.lists(sentences, max_size=12), st.lists(sentences, min_size=1, max_size=4))
def test_bm25_with_negative_idf_ties_repeats_and_empty_texts(texts, queries):
    assert_bm25_is_rank_bm25s([*texts, "the film"], [*queries, "unseen"], min(3, len(texts) + 1))


def test_bm25_on_real_reviews(real_data):
    texts = pd.read_parquet(real_data / "imdb/train.parquet").text[::20].tolist()
    assert_bm25_is_rank_bm25s(texts, pd.read_parquet(real_data / "sst2/test.parquet").text[:40].tolist(), 8)


def test_bm25_over_texts_without_words_takes_the_first_rows():
    assert build("bm25", texts=["!", "", "?"]).choose(2, 0, ask(texts=["a"], banned=[frozenset({0})])) == [
        [1, 2]
    ]


def crowded():
    """Forty copies of one row, and rows that float32 cannot tell from it."""
    pool = vectors(300)
    pool[100:220:3] = pool[7]
    pool[221:250] = unit(pool[7] + 2e-4 * vectors(29, seed=5))
    queries = np.vstack([pool[7], pool[230], vectors(30, seed=1)])
    return pool, queries, [frozenset({7, 100}), *[NONE] * 30, frozenset(range(290))]


@pytest.mark.parametrize("search", ["faiss-cpu", "matrix-product"])
@pytest.mark.parametrize("k", [1, 8])
def test_kate_is_brute_force(monkeypatch, search, k):
    if search == "matrix-product":
        monkeypatch.setitem(sys.modules, "faiss", None)
    else:
        pytest.importorskip("faiss")
    pool, queries, banned = crowded()
    selector = build("kate", rows=pool)
    assert selector.search == search
    expected = [brute_force(pool, query, k, bans) for query, bans in zip(queries, banned, strict=True)]
    assert selector.choose(k, 0, ask(rows=queries, banned=banned)) == expected


@pytest.mark.parametrize("k", [8, 2500])  # The second is past the most that FAISS finds on a GPU.
def test_search_on_a_gpu_is_brute_force(k):
    faiss = pytest.importorskip("faiss")
    if not hasattr(faiss, "StandardGpuResources") or not faiss.get_num_gpus():
        pytest.skip("needs faiss-gpu and a GPU")
    pool, queries, banned = crowded()
    pool = np.vstack([pool, vectors(3000, seed=9)])
    neighbours = Neighbours(pool, may_use_gpu=True)
    assert neighbours.search == "faiss-gpu"
    expected = [brute_force(pool, query, k, bans) for query, bans in zip(queries, banned, strict=True)]
    assert [rows.tolist() for rows in neighbours.nearest(queries, k, banned)] == expected


def test_cluster_takes_the_member_nearest_each_centre_largest_cluster_first():
    sizes = [10, 30, 20]
    noise = 0.05 * np.random.RandomState(0).normal(size=(60, 8))
    members = np.repeat(range(3), sizes)
    pool = unit(np.eye(8)[members] + noise)
    nearest = []
    for cluster in (1, 2, 0):
        rows = np.flatnonzero(members == cluster)
        nearest.append(rows[np.argsort(np.linalg.norm(pool[rows] - pool[rows].mean(axis=0), axis=1))])
    selector = build("cluster", rows=pool)
    assert selector.choose(3, 0, NONE) == [rows[0] for rows in nearest]
    assert selector.choose(3, 0, frozenset({nearest[1][0]})) == [nearest[0][0], nearest[1][1], nearest[2][0]]


def test_cluster_follows_its_seed():
    pool = vectors(200)
    first, again, other = (build("cluster", rows=pool).choose(4, seed, NONE) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("seed", range(5))
def test_dpp_is_greedy_by_exact_determinants(seed):
    pool = vectors(40, seed=seed)
    selector = build("dpp", rows=pool)
    kernel = pool.astype(float) @ pool.astype(float).T
    chosen = selector.choose(8, seed, NONE)
    assert chosen == greedy_by_determinants(kernel, 8, build("random", rows=pool).choose(1, seed, NONE))
    kept = [row for row in chosen if row != chosen[2]]
    kernel[chosen[2]] = 0
    assert selector.choose(8, seed, frozenset({chosen[2]})) == greedy_by_determinants(kernel, 8, kept)


@pytest.mark.parametrize(("candidates", "scale"), [(100, 0.1), (12, 1.0)])
def test_dpp_query_is_greedy_by_exact_determinants(candidates, scale):
    pool = vectors(150)
    queries = vectors(4, seed=1)
    expected = []
    for query in queries:
        near = brute_force(pool, query, candidates)
        relevance = (pool[near].astype(float) @ query + 1) / 2
        quality = np.diag(np.exp((relevance - relevance.max()) / (2 * scale)))
        kernel = quality @ ((pool[near].astype(float) @ pool[near].T + 1) / 2) @ quality
        expected.append([near[row] for row in greedy_by_determinants(kernel, 6)])
    options = {} if candidates == 100 else {"candidates": candidates, "scale": scale}
    assert build("dpp-query", rows=pool, **options).choose(6, 0, ask(rows=queries)) == expected


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", ["dpp", "dpp-query", "cluster"])
def test_duplicate_rows_come_only_after_every_different_one(name):
    pool = np.repeat(vectors(3), 4, axis=0)
    selector = build(name, rows=pool)
    for k in (3, 7, 12):
        chosen = (
            selector.choose(k, 0, ask(rows=vectors(1, seed=1)))[0]
            if selector.per_query
            else selector.choose(k, 0, NONE)
        )
        assert len(set(chosen)) == k
        assert {row // 4 for row in chosen[:3]} == {0, 1, 2}


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_dpp_with_more_shots_than_dimensions_and_a_zero_row():
    pool = vectors(9, width=2)
    pool[4] = 0
    chosen = build("dpp", rows=pool).choose(9, 0, NONE)
    assert sorted(chosen) == list(range(9))
