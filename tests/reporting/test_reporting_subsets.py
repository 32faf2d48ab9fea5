"""Pair accuracy, the worst group and the two sides of a shortcut, each against plain pandas."""

import html
import shutil

import pandas as pd
import pytest
from site_reviews import PHRASES, job, run, with_rows
from small_jobs import without_figures  # noqa: F401

import contrast_icl
from contrast_icl import UserError
from contrast_icl.core.cell import CELL_KEYS
from contrast_icl.reporting.combined import Combined
from contrast_icl.reporting.formatting import NONE
from contrast_icl.reporting.page.report import write_report
from contrast_icl.reporting.results import analyse, load_numbers
from contrast_icl.reporting.statistics.gains import matches, overall_gains

pytestmark = pytest.mark.usefixtures("without_figures")

KEYS = list(CELL_KEYS)
SHORTCUTS = {"none": {}, "device": {"phrases": PHRASES}, "site": {"column": "site", "strength": 0.9}}
SUFFIXES = pytest.mark.parametrize("suffix", ["", "_batch"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("subsets")


@pytest.fixture(scope="module")
def output(folder):
    targets = [
        {"name": str(folder / "plain.csv"), "groups": "site"},
        {"name": str(folder / "test.csv"), "groups": "site", "sample": 33},
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("contrast_icl.reporting.page.report._figures", lambda charts, files: ([], 0))
        return run(folder, targets=targets, shortcuts=SHORTCUTS, shots=[0, 4], seeds=[0, 1, 2])


def graded(output, folder, suffix=""):
    rows = with_rows(output.predictions, folder)
    return rows.assign(right=rows[f"prediction{suffix}"] == rows.label)


def assert_column(output, column, expected):
    """The cells that `expected` lacks must be empty."""
    found = output.results.set_index(KEYS)[column].dropna().to_dict()
    assert found and found == pytest.approx(expected.to_dict())


def table_row(output, anchor, name, *title):
    """The last row of a table, which is that of `random+human`."""
    (table,) = (
        one for one in analyse(output)[1][anchor].tables()[name] if all(part in one.title for part in title)
    )
    return dict(zip(table.columns, table.blocks[-1][-1], strict=True))


def shown(entry):
    return pytest.approx(float(entry.text) / 100, abs=0.00051)


@SUFFIXES
def test_pair_accuracy_is_the_share_of_whole_pairs_with_both_halves_right(output, folder, suffix):
    pairs = graded(output, folder, suffix).query("target == 'test'").groupby([*KEYS, "row"]).right
    assert set(pairs.size()) == {2} and pairs.ngroups == 16 * (len(output.cells) // 2)
    assert_column(output, f"pair_accuracy{suffix}", pairs.all().groupby(KEYS).mean())


@SUFFIXES
def test_the_worst_group_is_a_value_with_a_label(output, folder, suffix):
    groups = graded(output, folder, suffix).groupby([*KEYS, "site", "label"]).right.agg(["mean", "size"])
    worst = (
        groups.sort_values(["mean", "size"], ascending=[True, False], kind="stable")
        .reset_index()
        .groupby(KEYS)
        .first()
    )
    assert_column(output, f"worst_group_accuracy{suffix}", worst["mean"])
    assert_column(output, f"worst_group_n{suffix}", worst["size"])
    assert_column(output, f"worst_group{suffix}", worst.site + " / " + worst.label)


@SUFFIXES
def test_queries_that_agree_and_that_conflict_with_the_cue_are_apart(output, folder, suffix):
    rows = graded(output, folder, suffix).query("shortcut != 'none'").set_index([*KEYS, "example_id"])
    rows["says_positive"] = rows.site == "blog"
    for cell in (cell for cell in output.cells if cell.shortcut == "device"):
        for row in output.prompts(cell):
            at = (*cell.as_dict().values(), row["example_id"])
            rows.loc[at, "says_positive"] = row["prompt"].endswith(f"{PHRASES[1]}\nSentiment:")
    agrees = rows.says_positive == (rows.label == "Positive")
    for side, own in (("agree", rows[agrees]), ("conflict", rows[~agrees])):
        recalls = own.groupby([*KEYS, "label"]).right.mean()
        assert_column(output, f"{side}_accuracy{suffix}", recalls.groupby(KEYS).mean())
        assert_column(output, f"{side}_n", own.groupby(KEYS).size())


def test_the_first_screen_has_the_drop_pair_accuracy_and_worst_group_of_the_best(tmp_path):
    source = {"name": str(tmp_path / "train.csv"), "domain": "reviews"}
    targets = [
        {"name": str(tmp_path / "test.csv"), "groups": "site"},
        {"name": str(tmp_path / "plain.csv"), "domain": "reviews"},
    ]
    output = run(tmp_path, sources=source, targets=targets, seeds=[0, 1])
    write_report(output)
    numbers = load_numbers(output)
    best = numbers.answers[0].best
    rows = graded(output, tmp_path, "" if best.calibration == "none" else "_batch")
    rows = rows[rows.method == best.method]
    means, paired = rows.groupby("target").right.mean(), rows.query("target == 'test'")
    groups = paired.groupby(["seed", "site", "label"]).right.mean()
    expected = [
        f"Its drop out of distribution: {100 * (means['plain'] - means['test']):.1f} points",
        f"Its pair accuracy: {paired.groupby(['seed', 'row']).right.all().mean():.1%}",
        f"Its worst group: {groups.groupby('seed').min().mean():.1%}",
    ]
    assert [f"{one.title}: {one.value}" for one in numbers.weak_spots] == expected
    page = html.unescape((tmp_path / "out/report.html").read_text()).partition('<figure class="ranking">')[0]
    answer = (tmp_path / "out/report/answer.md").read_text()
    assert all(one.detail in page and one.title in answer for one in numbers.weak_spots)


def with_sites(tmp_path, sites, labels):
    """Runs a job whose target has these sites and labels, and whose model gives them all one answer."""
    keys = job(tmp_path, methods="random", shortcuts={"site": {"column": "site"}})
    texts = [f"Review number {row:02} of many." for row in range(len(sites))]
    pd.DataFrame({"text": texts, "label": labels, "site": sites}).to_csv(keys["targets"], index=False)
    keys["targets"] = {"name": keys["targets"], "groups": "site"}
    keys["models"] = {"name": "biased", "engine": "length_engine:LengthEngine"}
    return contrast_icl.run(keys, tmp_path / "out", local=True, quiet=True)


def test_label_bias_is_no_drop_where_the_sides_differ_in_their_labels(tmp_path):
    output = with_sites(tmp_path, ["shop"] * 36 + ["blog"] * 4, ["Negative", "Positive"] * 20)
    assert output.predictions.prediction.nunique() == 1
    assert output.results[["agree_accuracy", "conflict_accuracy"]].to_numpy().tolist() == [[0.5, 0.5]]
    low, high = map(float, table_row(output, "shortcuts", "shortcuts")["95% interval"].text[1:-1].split(", "))
    assert low < 0 < high
    assert "points after batch calibration" in " ".join(analyse(output)[0].remarks)


def test_sides_without_a_label_in_common_have_no_drop(tmp_path):
    output = with_sites(tmp_path, ["shop"] * 20, ["Negative", "Positive"] * 10)
    assert table_row(output, "shortcuts", "shortcuts")["Drop"].text == NONE
    assert output.results[["agree_n", "conflict_n"]].to_numpy().tolist() == [[10, 10]]


def test_spellings_of_a_value_are_one_group_and_one_cue(tmp_path):
    sites = ["SHOP", "Shop ", "Blog", "blog", "7", "7.0", "07", "1.1", "1.10"]
    rows = with_sites(tmp_path, sites * 2, ["Negative"] * 9 + ["Positive"] * 9).predictions[:9]
    assert list(rows.group) == ["SHOP", "SHOP", "Blog", "Blog", "7", "7", "7", "1.1", "1.10"]
    assert list(rows.cue.fillna("")) == ["Negative"] * 2 + ["Positive"] * 2 + [""] * 5


def test_groups_do_not_take_the_place_of_the_labels(tmp_path):
    keys = job(tmp_path, methods="random")
    rows = pd.read_csv(keys["targets"])
    rows.assign(site=["yes"] * 9 + ["no"] * 22).to_csv(keys["targets"], index=False)
    target = {"name": keys["targets"], "groups": "label"}
    with pytest.raises(UserError, match="seems to hold the labels"):
        contrast_icl.run(keys | {"targets": target}, tmp_path / "out", local=True, quiet=True)
    output = contrast_icl.run(keys | {"targets": target | {"label": "label"}}, tmp_path / "out", local=True)
    assert list(output.predictions.label) == list(rows.label)


def test_an_edit_that_changes_nothing_is_pointed_out(tmp_path):
    keys = job(tmp_path, methods="random")
    rows = pd.read_csv(tmp_path / "test.csv")
    rows.loc[0, "counterfactual"] = rows.text[0]
    rows.to_csv(keys["targets"], index=False)
    output = contrast_icl.run(keys, tmp_path / "out", local=True, quiet=True)
    assert "In 1 pair the edit changes nothing" in " ".join(output.run["data"]["targets"]["plain"]["notes"])


def test_a_drop_between_targets_with_other_labels_is_flagged_whatever_the_domains_capitals(tmp_path):
    keys = job(tmp_path, methods="random")
    pd.read_csv(keys["targets"]).query("label == 'Positive'").to_csv(tmp_path / "praise.csv", index=False)
    keys["sources"] = {"name": keys["sources"], "domain": "Films"}
    keys["targets"] = [{"name": keys["targets"], "domain": "films"}, str(tmp_path / "praise.csv")]
    contrast_icl.run(keys, tmp_path / "out", local=True, quiet=True)
    rows = pd.read_csv(tmp_path / "out/robustness.csv")
    assert set(rows.id_targets) == {"plain"} and rows.warnings.str.contains("other labels").all()


def test_the_tables_give_the_means_over_seeds_and_the_difference_from_the_baseline(output):
    cells = output.results.query("shots == 4 and target == 'test' and shortcut == 'device'")
    means = cells.groupby("method").mean(numeric_only=True)
    own, gain = means.loc["random+human"], means.loc["random+human"] - means.loc["random"]
    row = table_row(output, "shortcuts", "shortcuts", "test", "device")
    assert (own.agree_accuracy, own.conflict_accuracy) == (shown(row["Agree"]), shown(row["Conflict"]))
    assert own.agree_accuracy - own.conflict_accuracy == shown(row["Drop"])
    low, high = map(float, row["95% interval"].text.strip("[]").split(", "))
    assert low < float(row["Drop"].text) < high
    assert gain.conflict_accuracy == shown(row["Conflict, against baseline"])
    row = table_row(output, "pair-accuracy", "pair-accuracy", "test", "device")
    assert (own.pair_accuracy, gain.pair_accuracy) == (
        shown(row["Pair accuracy"]),
        shown(row["Against baseline"]),
    )
    assert own.worst_group_accuracy == shown(
        table_row(output, "worst-group", "worst-group", "test", "device")["Worst group"]
    )


def test_the_page_has_the_sections_and_a_prompt_with_the_cue_and_ranks_no_shortcut(output, folder):
    page = (folder / "out/report.html").read_text()
    assert all(f'id="{anchor}"' in page for anchor in ("shortcuts", "pair-accuracy", "worst-group"))
    assert f"{PHRASES[0]}\nSentiment:" in page and "Under the shortcut site" in page
    assert {one.axes["shortcut"] for answer in analyse(output)[0].answers for one in answer.placings} == {
        "none"
    }


def test_the_overall_gain_from_pairs_is_that_without_a_shortcut(output):
    means = output.results.query("shots == 4 and shortcut == 'none'").groupby("method").accuracy.mean()
    gains = overall_gains(matches(analyse(output)[1]["shortcuts"].cells), "none")
    (gain,) = (one for one in gains if one.is_main)
    assert gain.gap.mean == pytest.approx(means["random+human"] - means["random"])


def test_outputs_that_are_compared_keep_these_figures(output, folder, tmp_path):
    other = shutil.copytree(folder / "out", tmp_path / "other")
    rows = pd.DataFrame(analyse(Combined([str(folder / "out"), str(other)], str(tmp_path / "both")))[0].rows)
    for column in ("pair_accuracy", "worst_group_accuracy", "conflict_accuracy"):
        assert_column(output, column, rows.set_index(KEYS)[column].dropna())


def test_naming_groups_computes_nothing_and_a_row_without_a_value_is_in_none(tmp_path):
    keys = job(tmp_path, methods="random")
    contrast_icl.run(keys, tmp_path / "out", local=True, quiet=True)
    rows = pd.read_csv(tmp_path / "plain.csv")
    rows.assign(brand=["=acme"] + [""] * 30, empty="").to_csv(tmp_path / "plain.csv", index=False)

    def grouped_by(column):
        target = {"name": keys["targets"], "groups": column}
        return contrast_icl.run(keys | {"targets": target}, tmp_path / "out", local=True, quiet=True)

    output = grouped_by("brand")
    assert output.run["stages"]["evaluate"]["rows_computed"] == 0
    assert output.results[["worst_group", "worst_group_n"]].to_numpy().tolist() == [["=acme / Positive", 1]]
    for column, message in (("brands", "has no column 'brands'"), ("empty", "which is empty")):
        with pytest.raises(UserError, match=message):
            grouped_by(column)


def test_where_rows_share_no_labels_a_group_is_a_value(tmp_path):
    rows = [
        {
            "question": f"What is {i} and one?",
            "A": i + 1,
            "B": "none",
            "answer": "AB"[i % 2],
            "topic": "xyz"[i % 3],
        }
        for i in range(18)
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "quiz.csv", index=False)
    task = {
        "type": "multiple-choice",
        "fields": ["question"],
        "template": "{question} {label}",
        "choices": ["A", "B"],
    }
    data = {"name": str(tmp_path / "quiz.csv"), "groups": "topic"}
    output = run(tmp_path, task=task, sources=data, targets=data, methods="random", counterfactuals={})
    right = output.predictions.eval("prediction == label").groupby([row["topic"] for row in rows]).mean()
    assert output.results[["worst_group", "worst_group_n"]].to_numpy().tolist() == [[right.idxmin(), 6]]
    assert output.results.worst_group_accuracy[0] == pytest.approx(right.min())
