"""`votek` against the algorithm written out plainly, in exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from sklearn.preprocessing import normalize

from contrast_icl.jobs.config import grid
from contrast_icl.jobs.stages import select
from contrast_icl.selectors.base import Candidates
from contrast_icl.selectors.vectors.neighbours import Neighbours
from contrast_icl.selectors.votek import VoteK, VoteKOptions


def votek(vectors, neighbours):
    texts = [""] * len(vectors)
    return VoteK(Candidates(texts, texts, vectors), VoteKOptions(neighbours=neighbours))


def unit_vectors(size, seed):
    vectors = np.random.RandomState(seed).normal(1, size=(size, 8)).astype(np.float32)
    vectors[size // 2 :: 7] = vectors[0]  # Duplicates tie as neighbours, and with the voter itself.
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def plain_votek(vectors, neighbours, k):
    rows = range(len(vectors))
    voters = {row: [] for row in rows}
    centred = normalize(vectors.astype(np.float64) - vectors.mean(axis=0))
    for voter in rows:
        cosines = (centred * centred[voter]).sum(axis=1)
        for row in sorted(set(rows) - {voter}, key=lambda row: (-cosines[row], row))[:neighbours]:
            voters[row].append(voter)
    chosen = []
    backed = [0] * len(vectors)
    for _ in range(k):
        votes = {
            row: sum(Fraction(1, 10 ** backed[voter]) for voter in voters[row] if voter not in chosen)
            for row in rows
            if row not in chosen
        }
        chosen.append(max(votes, key=votes.get))
        for voter in voters[chosen[-1]]:
            backed[voter] += 1
    return chosen


@pytest.mark.parametrize(
    ("size", "neighbours", "k"), [(200, 150, 4), (80, 6, 30), (12, 3, 12), (9, 150, 4), (1, 5, 1)]
)
def test_it_picks_what_the_plain_algorithm_picks(size, neighbours, k):
    vectors = unit_vectors(size, seed=size)
    assert votek(vectors, neighbours).choose(k, 0, frozenset()) == plain_votek(vectors, neighbours, k)


@pytest.mark.parametrize(("size", "neighbours"), [(1, 0), (40, 20), (320, 150)])
def test_by_default_each_votes_for_at_most_half_of_the_pool(size, neighbours):
    vectors = unit_vectors(size, seed=1)
    selector = VoteK(Candidates([""] * size, [""] * size, vectors), VoteKOptions())
    assert selector.choose(min(size, 3), 0, frozenset()) == plain_votek(vectors, neighbours, min(size, 3))


def test_a_small_pools_stored_picks_under_150_neighbours_are_not_reused(bench):
    shards = set()
    for options in ({}, {"neighbours": 150}):
        context = bench.context(methods="votek", selectors={"votek": options})
        shards |= {one.shard for one in select.select(context, grid.selection_keys(context.job), {}).values()}
    assert len(shards) == 2


def test_a_pool_too_small_for_a_vote_gets_a_warning(bench):
    for neighbours, warned in ((31, True), (30, False)):
        context = bench.context(methods="votek", selectors={"votek": {"neighbours": neighbours}})
        said = []
        context.progress.say = said.append
        select.select(context, grid.selection_keys(context.job), {})
        assert any("picks the first rows" in line for line in said) == warned


def test_faiss_gets_many_queries_a_call_however_large_the_pool(monkeypatch):
    vectors = unit_vectors(100_000, seed=0)
    search = Neighbours(vectors)
    calls = []
    shortlists = search._shortlists
    monkeypatch.setattr(
        search, "_shortlists", lambda *asked: calls.append(len(asked[0])) or shortlists(*asked)
    )
    search.nearest(-vectors[1:1001], 150, [frozenset()] * 1000)
    assert calls[0] == 1000
