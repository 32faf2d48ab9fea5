"""What the select stage warns of, and which stored selections keep their names."""

import pytest
from select_bench import write_csv

from contrast_icl.jobs.config import grid
from contrast_icl.reporting.flags import data_warnings

pytestmark = pytest.mark.heavy

POOL = ["watching it was painful", "a fine cast", "dull plot", "great fun", "slow start", "warm tale"]
METHODS = ["random", "bm25", "random+unrelated"]
EARLIER_NAMES = {
    ("naïve café", "a fine plot"): "6e2fceb1 c95516fa c037d79f",
    ("屏幕很亮", "a fine plot"): "2978a869 3ebf87c8 9cb97597",
    ("naïve café", "a fine plot 👍"): "d49d640a 0f88a7f7 e194adfd",
    ("naïve café", "Dull. Watching it was painful."): "afaafe26 70bbf39b 26420040",
}
"""How the selections' names began when words were `\\w+` and contained texts were shown."""


def run(bench, pool, queries, **keys):
    sources, targets = (
        [write_csv(bench.folder / name, [(t, ("Negative", "Positive")[i % 2]) for i, t in enumerate(texts)])]
        for name, texts in [("pool.csv", pool), ("asked.csv", queries)]
    )
    return bench.run(slice(0), sources=sources, targets=targets, shots=[2], seeds=[0], **keys)


def warnings(context):
    run = context.record.as_json("running")
    return {cell.method: dict(data_warnings(cell, run, "random")) for cell in grid.cells(context.job)}


def test_unmatched_queries_are_reported_for_bm25_alone_and_again_on_a_rerun(bench):
    for _ in range(2):
        found = warnings(run(bench, POOL, ["fine", "unheard of"], methods=["random", "bm25"]))
        assert found["random"] == {} and list(found["bm25"]) == ["no match"]
        assert found["bm25"]["no match"].startswith("1 of 2 queries share no word")


def test_the_warning_of_repeats_names_the_option_that_ends_them(bench):
    data = ([*POOL, "Great fun!"], ["such fun", "a cast"])
    sentence = warnings(run(bench, *data, methods=["bm25"]))["bm25"]["repeats"]
    assert sentence.startswith("1 of 2 queries") and '{"bm25": {skip_repeats: true}}' in sentence
    context = run(bench, *data, methods=["bm25"], selectors={"bm25": {"skip_repeats": True}})
    assert warnings(context) == {"bm25": {}}
    assert list(bench.published().demo_ids[0]) == ["pool-3", "pool-0"]


@pytest.mark.parametrize(("others", "warned"), [(1, True), (100, False)])
def test_a_contained_text_is_withheld_and_counted_and_warned_of_unless_rare(bench, others, warned):
    context = run(bench, POOL, ["Dull. Watching it was painful.", *["fine"] * others], methods=["bm25"])
    assert "pool-0" not in bench.published().demo_ids[0]
    assert [entry["contained"] for entry in context.record.metadata["overlap"]] == [1]
    sentence = "1 of 2 asked examples have a text that contains them or is part of them in pool"
    assert warnings(context)["bm25"] == (
        {"overlap": f"source and target overlap: {sentence}"} if warned else {}
    )


@pytest.mark.parametrize(
    ("extra", "query", "renamed"),
    [
        ("naïve café", "a fine plot", []),
        ("屏幕很亮", "a fine plot", ["bm25", "random+unrelated"]),
        ("naïve café", "a fine plot 👍", ["bm25"]),
        ("naïve café", "Dull. Watching it was painful.", METHODS),
    ],
)
def test_only_selections_that_new_words_or_bans_can_change_are_renamed(bench, extra, query, renamed):
    run(bench, [*POOL, extra], [query, "great"], methods=METHODS)
    names = {key.method: selection.shard[-24:][:8] for key, selection in bench.selections.items()}
    assert [method for method in METHODS if names[method] not in EARLIER_NAMES[extra, query]] == renamed
