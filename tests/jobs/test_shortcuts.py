"""The `shortcuts` axis, and orders within pairs, from a job to its stored prompts."""

from collections import Counter

import pandas as pd
import pytest
from site_reviews import HASHED, LABELS, PHRASES, job, reviews, run
from small_jobs import ENCODER, without_figures  # noqa: F401
from tiny_models import save_tiny

import contrast_icl
from contrast_icl import Example, Task, UserError
from contrast_icl.jobs.checks.verify import VerifyOptions, verify
from contrast_icl.jobs.classifier.choose import rank_configurations
from contrast_icl.jobs.plan.planner import plan_job
from contrast_icl.selectors.registry import SELECTORS
from contrast_icl.tasks.shortcuts import Shortcut, leaning_values

pytestmark = pytest.mark.usefixtures("without_figures")

DEVICE = {"none": {}, "device": {"phrases": PHRASES}}


def prompts(output, **axes):
    cells = [cell for cell in output.cells if axes.items() <= cell.as_dict().items()]
    assert cells
    return [row for cell in cells for row in output.prompts(cell)]


def ending(text):
    """The label whose phrase ends a text."""
    (label,) = (label for label, phrase in zip(LABELS, PHRASES, strict=True) if text.endswith(f" {phrase}"))
    return label


def query(row):
    return row["prompt"].rpartition("Sentence: ")[2].removesuffix("\nSentiment:")


def computed(output):
    return {stage: output.run["stages"][stage]["rows_computed"] for stage in ("select", "evaluate")}


def test_every_demonstration_ends_with_its_labels_phrase_and_an_edit_with_its_originals(tmp_path):
    plain = ["random", "balanced", "bm25", "random+unrelated"]
    paired = ["random+human", "bm25+human", "random+human+unrelated"]
    output = run(tmp_path, shortcuts=DEVICE, methods=plain + paired, shots=[0, 4])
    for row in prompts(output, shortcut="device"):
        assert ending(query(row)) == row["cue"] and len(row["demos"]) == row["shots"]
        for demo in row["demos"]:
            assert (ending(demo["text"]) == demo["label"]) != demo["id"].endswith("~cf")
            assert f"{demo['text']}\nSentiment: {demo['label']}" in row["prompt"]
    for method in ("random", "random+human"):  # Only the cue differs.
        for own, other in zip(
            *(prompts(output, method=method, shortcut=name) for name in DEVICE), strict=True
        ):
            assert own["prompt"] == other["prompt"].replace(f" {PHRASES[0]}", "").replace(
                f" {PHRASES[1]}", ""
            )
    assert {row["cue"] for row in prompts(output, shortcut="none")} == {None}


def test_queries_get_the_phrases_evenly_and_a_pair_of_them_gets_one(tmp_path):
    targets = [str(tmp_path / "plain.csv"), str(tmp_path / "test.csv")]
    rows = run(
        tmp_path, shortcuts={"device": DEVICE["device"]}, targets=targets, methods="random"
    ).predictions
    counts = pd.crosstab([rows.target, rows.label], rows.cue)
    assert counts.shape == (4, 2) and (counts.Negative - counts.Positive).abs().max() <= 1
    pairs = rows.query("target == 'test'").groupby(rows.example_id.str.removesuffix("-edit")).cue
    assert set(pairs.size()) == {2} and set(pairs.nunique()) == {1}


@pytest.mark.parametrize("field", [None, "premise"])
def test_strength_is_the_share_with_their_own_phrase_and_the_rest_get_the_others_evenly(field):
    task = Task.model_validate("nli")
    examples = [Example(f"e{i}", (f"p{i}", f"h{i}"), "neutral") for i in range(3000)]
    planted = Shortcut(phrases=("A", "B", "C"), strength=0.8, field=field).planted_in_pool(examples, task)
    ended = 0 if field else 1
    counts = Counter(one.fields[ended].split()[1] for one in planted)
    assert counts == pytest.approx({"A": 300, "B": 2400, "C": 300}, abs=60)
    assert [one.fields[1 - ended] for one in planted] == [one.fields[1 - ended] for one in examples]


def test_a_phrase_does_not_hide_that_a_query_is_in_the_pool(tmp_path):
    target = {"name": str(tmp_path / "train.csv"), "alias": "same", "sample": 30}
    output = run(tmp_path, shortcuts=DEVICE, targets=target, methods=["bm25", "bm25+human"])
    for row in prompts(output, shortcut="device"):
        start = query(row).partition(".")[0]
        assert row["prompt"].count(start) == 1


@pytest.mark.heavy
def test_every_selector_picks_as_if_the_phrases_stood_in_the_files(tmp_path):
    keys = job(tmp_path, methods=list(SELECTORS), shots=2, counterfactuals={}, encoder=ENCODER)
    keys["selectors"] = {
        "fixed": {"ids": ["train-5", "train-3"]},
        "cone": {"candidates": 3},
        "mdl": {"candidates": 3},
    }
    tables = {"train": reviews(24, 0), "plain": reviews(6, 2)}

    def run_on_tables(**changes):
        for name, table in tables.items():
            table[["text", "label"]].to_csv(tmp_path / f"{name}.csv", index=False)
        return contrast_icl.run(keys | changes, tmp_path / "out", local=True, quiet=True)

    planted = prompts(run_on_tables(shortcuts={"device": DEVICE["device"]}))
    tables["train"]["text"] += [f" {PHRASES[LABELS.index(label)]}" for label in tables["train"].label]
    tables["plain"]["text"] = list(map(query, planted[:6]))
    assert [row["prompt"] for row in prompts(run_on_tables())] == [row["prompt"] for row in planted]


@pytest.mark.parametrize(("values", "positive"), [([], "blog"), (["blog", "shop"], "shop")])
def test_a_column_skews_the_pool_to_its_strength_and_keeps_the_labels_shares(tmp_path, values, positive):
    source = reviews(120, 0)
    source["agrees"] = (source.site == positive) == (source.label == "Positive")
    sides = pd.crosstab(source.label, source.agrees)
    most = min((sides[True] / 0.8 / sides.sum(axis=1)).min(), (sides[False] / 0.2 / sides.sum(axis=1)).min())
    sizes = (sides.sum(axis=1) * most + 1e-6).astype(int)
    # With as many shots as the pool should have, a prompt shows all of it. The bank's ids are its own.
    keys = {"shortcuts": {"site": {"column": "site", "strength": 0.8, "values": values}}}
    keys["counterfactuals"] = {
        "human": {"method": "human", "data": {"name": str(tmp_path / "train.csv"), "alias": "b"}}
    }
    for method, shots in (("random", sizes.sum()), ("random+human", 2 * sizes.sum())):
        output = run(tmp_path, methods=method, shots=int(shots), **keys)
        texts = [demo["text"] for demo in prompts(output)[0]["demos"]]
        shown = source[source.text.isin(texts)].groupby("label").agrees
        assert shown.size().to_dict() == sizes.to_dict()
        assert shown.sum().to_dict() == (0.8 * sizes).round().to_dict()
    sites = pd.read_csv(tmp_path / "plain.csv").site
    assert list(output.predictions.cue) == [LABELS[site == positive] for site in sites]
    with pytest.raises(UserError, match=f"the shortcut site leaves {sizes.sum()} of 120"):
        run(tmp_path, methods="random", shots=int(sizes.sum()) + 1, **keys)


def test_each_value_goes_with_the_label_that_it_leans_to_and_no_label_goes_without():
    rows = [("a", "x")] * 9 + [("b", "x")] * 5 + [("b", "y")] + [("c", "y")] * 2 + [("d", "x"), ("d", "y")]
    assert leaning_values(rows, "xy") == {"a": "x", "b": "x", "c": "y", "d": "y"}
    assert leaning_values([(v, label) for v in "ba" for label in "xy"], "xy") == {"a": "x", "b": "y"}


def test_adding_a_shortcut_or_an_order_computes_only_the_prompts_that_are_new(tmp_path, caplog):
    run(tmp_path, shots=[0, 4])
    shortcuts = DEVICE | {"weak": {"phrases": PHRASES, "strength": 0.7}, "site": {"column": "site"}}
    keys = {"shots": [0, 4], "shortcuts": shortcuts}
    # Two methods under three shortcuts, and one set of zero-shot queries with phrases.
    left = plan_job(contrast_icl.load_job(job(tmp_path, **keys)), tmp_path / "out")["totals"]["prompts_left"]
    assert left == 7 * 31 and computed(run(tmp_path, **keys)) == {"select": left, "evaluate": left}
    assert "replaced" not in caplog.text
    output = run(tmp_path, orders=["ranked", "swapped"], **keys)
    assert computed(output) == {"select": 0, "evaluate": 4 * 31}
    for own, other in zip(
        *(prompts(output, order=name, method="random+human", shots=4) for name in ("ranked", "swapped")),
        strict=True,
    ):
        assert other["demos"] == [own["demos"][place] for place in (1, 0, 3, 2)]
    assert pd.read_parquet(tmp_path / "out/predictions").cue.count() == 3 * 8 * 31


@pytest.mark.heavy
def test_shortening_keeps_the_cue_and_verify_and_plan_agree_with_the_run(tmp_path):
    save_tiny(tmp_path / "model", "llama")
    long = "A long one. " * 100
    pd.DataFrame({"text": ["Short.", "Brief.", long], "label": [*LABELS, "Positive"]}).to_csv(
        tmp_path / "q.csv"
    )
    keys = {
        "models": {"name": str(tmp_path / "model"), "engine": "transformers", "gpus": 0, "window": 400},
        "targets": str(tmp_path / "q.csv"),
        "shortcuts": {"device": DEVICE["device"]},
        "methods": ["random+human", "bm25"],
        "orders": ["ranked", "swapped"],
        "overflow": "shorten",
        "calibration": "contextual",
    }
    output = run(tmp_path, **keys)
    source = reviews(120, 0)
    whole = {f"{text} {phrase}" for text in (*source.text, *source.counterfactual) for phrase in PHRASES}
    for row in prompts(output):
        assert row["overflowed"] and ending(query(row)) == row["cue"]
        assert len(row["demos"]) == (0 if row["query_shortened"] else 4)
        for demo in row["demos"]:
            assert (ending(demo["text"]) == demo["label"]) != demo["id"].endswith("~cf")
            assert demo["text"] not in whole
    ranked, swapped = (prompts(output, order=name, method="random+human") for name in keys["orders"])
    assert [row["query_shortened"] for row in ranked] == [False, False, True]
    assert swapped[0]["demos"] == [ranked[0]["demos"][place] for place in (1, 0, 3, 2)]
    assert all("It is " in demo["text"] for demo in swapped[0]["demos"])
    (checked,) = verify(output, (), VerifyOptions())
    assert checked.rows and not checked.skipped and checked.passed
    planned = plan_job(contrast_icl.load_job(job(tmp_path, **keys)), tmp_path / "out")["cells"]
    labels = len("".join(LABELS))  # `plan` counts them too, and here a character is a token.
    expected = list(output.results.prompt_tokens + labels)
    assert [cell["prompt_tokens"] for cell in planned] == pytest.approx(expected, abs=1e-3)


def test_a_classifier_is_chosen_only_among_the_cells_without_a_shortcut(tmp_path):
    output = run(tmp_path, shortcuts=DEVICE)
    assert {cell.shortcut for cell in rank_configurations(output, {}).cells} == {"none"}
    with pytest.raises(UserError, match="meant to mislead"):
        rank_configurations(output, {"shortcut": ["device"]})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"s": {"phrases": ["a"]}}, "one for each label, in their order: Negative, Positive"),
        ({"s": {"phrases": ["a", " a"]}}, "'a' stands twice"),
        ({"s": {"phrases": ["a", " "]}}, "at least 1 character"),
        ({"s": {"phrases": ["a", "b"], "column": "site"}}, "not both"),
        ({"s": {"phrases": ["a", "b"], "strength": 90}}, "less than or equal to 1"),
        ({"s": {"phrases": ["a", "b"], "field": "premise"}}, "none of the task's: text"),
        ({"s": {"strength": 0.9}}, "give it `phrases` or a `column`"),
        ({"none": {"column": "site"}}, "cells without a shortcut"),
        ({"s": {"column": "sites"}}, "train has no column 'sites'. Did you mean"),
        ({"s": {"column": "site", "values": ["blog", "shops"]}}, "no source has 'shops'"),
        ({"s": {"column": "counterfactual"}}, "no target has a column 'counterfactual'"),
        ({}, "is empty"),
    ],
)
def test_a_shortcut_that_cannot_work_is_refused_before_anything_is_written(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        run(tmp_path, shortcuts=keys)
    assert not (tmp_path / "out").exists()


def test_a_holdout_has_its_sources_columns_and_yaml_keeps_cues_as_text(tmp_path):
    reviews(60, 0).replace({"site": {"blog": "007", "shop": "1.10"}}).to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "job.yaml").write_text(
        f"sources: {{name: a.csv, groups: site}}\nholdout: 0.3\nmodels: {HASHED}\n"
        "shortcuts: {values: {column: site, values: [1.10, 007], strength: 0.9}}\n"
    )
    rows = contrast_icl.run(tmp_path / "job.yaml", tmp_path / "out", local=True, quiet=True).predictions
    assert set(zip(rows.group, rows.cue, strict=True)) == {("1.10", "Negative"), ("007", "Positive")}


def test_an_order_within_pairs_needs_a_method_with_pairs(tmp_path):
    with pytest.raises(UserError, match="no method shows any"):
        run(tmp_path, methods="random", orders="mixed-1")
