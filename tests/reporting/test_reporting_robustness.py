"""Domains, robustness.csv, the heat map and the paper's Figure 1, against pandas, scipy and simulation."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data_files import as_csv, save
from made_up_output import TASK, grid, sections, simulated, write_output
from scipy import stats
from sklearn.metrics import f1_score
from sweeps import HASHED, ROWS

import contrast_icl
from contrast_icl.core.errors import UserError
from contrast_icl.core.settings import key_values
from contrast_icl.data.spec import DataSpec
from contrast_icl.reporting.domains import is_in_distribution
from contrast_icl.reporting.figures.charts import charts
from contrast_icl.reporting.figures.draw import draw
from contrast_icl.reporting.markup import to_markdown
from contrast_icl.reporting.results import load_numbers, write_results
from contrast_icl.reporting.statistics.candidates import Candidate
from contrast_icl.reporting.statistics.robustness import drop_interval
from contrast_icl.reporting.statistics.sample import Sample

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/intervals.py"))
FILMS = ("imdb", "sst2", "mr")
TARGETS = ["sst2", "mr", "tweets", "fpb"]
JOB = {
    "sources": [{"name": "imdb", "domain": "films"}, "tweets"],
    "targets": [{"name": name, "domain": "films"} if name in FILMS else name for name in TARGETS],
}
CELLS = grid(sources=["imdb", "tweets"], targets=TARGETS, shots=[0, 4], seeds=range(3))


def of_own_size(cell, n):
    return simulated(cell, 40 + 20 * TARGETS.index(cell.target))


def written(path, cells=CELLS, job=JOB, **keys):
    """Its targets differ in size, so that a mean over examples is not the mean over targets."""
    output = write_output(path, cells, 100, of_own_size, job=job, **keys)
    for entry in output.run["cells"]:
        entry["n"] = 40 + 20 * TARGETS.index(entry["target"])
    output.folder.write_json("run.json", output.run)
    output = contrast_icl.load(path)
    write_results(output)
    return output


def by_target(output, column="prediction", metric=lambda truth, said: (truth == said).mean()):
    """Each score as a mean over seeds, from the predictions alone."""
    rows = [
        cell.as_dict() | {"score": metric(table.label, table[column])}
        for cell in output.finished_cells
        for table in [output.cell_table(cell).to_pandas()]
    ]
    found = pd.DataFrame(rows).groupby(["source", "method", "shots", "target"]).score.mean().reset_index()
    is_film = found.source.isin(FILMS) & found.target.isin(FILMS)
    return found.assign(inside=is_film | (found.source == found.target))


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return written(tmp_path_factory.mktemp("domains"))


@pytest.mark.parametrize(
    ("sources", "targets", "inside"),
    [
        (["a.csv"], ["b.csv", {"name": "./a.csv", "alias": "c"}], ["c", "a-holdout"]),
        ([{"name": "a.csv", "domain": "x"}], [{"name": "b.csv", "domain": "x"}, "c.csv"], ["b", "a-holdout"]),
        (
            [{"name": "a", "domain": "x"}, {"name": "b", "domain": "x"}],
            ["b"],
            ["b", "a-holdout", "b-holdout"],
        ),
        ([{"name": "a", "domain": "x"}], [{"name": "a", "split": "dev", "domain": "y"}], ["a-holdout"]),
        (["a.csv"], [{"name": "b.csv", "domain": "a"}], ["b", "a-holdout"]),
        ([{"name": "a.csv", "domain": "b"}], ["b.csv"], ["b", "a-holdout"]),
        ([{"name": "x.xlsx", "sheet": "1", "alias": "a"}], [{"name": "x.xlsx", "sheet": "2"}], ["a-holdout"]),
    ],
)
def test_which_targets_are_in_distribution(sources, targets, inside):
    keys = {"sources": sources, "targets": targets, "holdout": 0.2, "models": "m"}
    job = contrast_icl.load_job(keys)
    stored = job.model_dump(mode="json")
    assert [name for name in job.target_names if is_in_distribution(stored, "a", name)] == inside


def test_a_domain_on_a_data_sets_target_alone_is_refused():
    with pytest.raises(UserError, match="mr has no `domain`, and the same data set has `films`"):
        contrast_icl.load_job({"sources": "mr", "targets": {"name": "mr", "domain": "films"}, "models": "m"})


@pytest.mark.parametrize(("calibration", "column"), [("none", "prediction"), ("batch", "prediction_batch")])
def test_the_file_holds_what_pandas_gives(output, calibration, column):
    found = output.robustness.query("calibration == @calibration").set_index(["source", "method", "shots"])
    expected = by_target(output, column).groupby(["source", "method", "shots"])
    assert len(found) == len(expected) == 12
    for key, own in expected:
        row = found.loc[key]
        inside, outside = own[own.inside].score.mean(), own[~own.inside].score.mean()
        assert [row.id_accuracy, row.ood_accuracy, row["drop"], row.worst_accuracy] == pytest.approx(
            [inside, outside, inside - outside, own.score.min()]
        )
        assert own.set_index("target").score[row.worst_target] == pytest.approx(own.score.min())
        assert row.drop_low < row["drop"] < row.drop_high
        assert set(row.id_targets.split("; ")) == set(own[own.inside].target)


def test_under_another_metric_the_drop_is_by_it_and_accuracy_stays_accuracy(tmp_path):
    job = JOB | {"task": TASK.model_dump(mode="json") | {"metric": "macro-f1"}}
    output = written(tmp_path, grid(targets=TARGETS, methods=["random"], seeds=range(2)), job)
    row = output.robustness.iloc[0]
    f1 = (
        by_target(output, metric=lambda *pair: f1_score(*pair, average="macro"))
        .groupby("inside")
        .score.mean()
    )
    assert [row.id_score, row["drop"]] == pytest.approx([f1[True], f1[True] - f1[False]])
    assert row.id_accuracy == pytest.approx(by_target(output).query("inside").score.mean())


def test_an_unfinished_job_has_no_mean_over_only_some_targets_or_over_unlike_seeds(tmp_path):
    cells = grid(targets=TARGETS, methods=["random", "kate"], seeds=range(3))
    late = [one for one in cells if one.target == "fpb" and (one.method == "kate" or one.seed == 2)]
    output = written(tmp_path / "part", cells, unfinished=late)
    two_seeds = written(tmp_path / "two", grid(targets=TARGETS, methods=["random"], seeds=range(2)))
    assert output.robustness.drop(columns="warnings").equals(two_seeds.robustness.drop(columns="warnings"))


def test_without_a_target_in_distribution_there_is_a_worst_target_and_no_drop(tmp_path):
    output = written(tmp_path, grid(targets=["tweets", "fpb"], methods=["kate"]))
    row = output.robustness.iloc[0]
    assert row[["id_accuracy", "drop", "drop_low"]].isna().all() and row.worst_accuracy <= row.ood_accuracy
    (table,) = sections(output)["robustness"].tables()["robustness"]
    assert "Drop" not in table.columns and "In distribution: no target." in table.caption


def test_the_table_shows_the_files_figures_and_zero_shots_once(output):
    table = sections(output)["robustness"].tables()["robustness"][0]
    rows = [[entry.text for entry in row] for block in table.blocks for row in block]
    assert [row[1] for row in rows] == ["zero shots", "random", "kate", "random+cd"]
    own = output.robustness.query("source == 'imdb' and method == 'kate' and shots == 4").iloc[0]
    shares = [own.id_accuracy, own.ood_accuracy, own["drop"], own.worst_accuracy]
    assert [float(rows[2][at]) / 100 for at in (2, 3, 4, 7)] == pytest.approx(shares, abs=6e-4)
    assert "In distribution: sst2 and mr. Out of it: tweets and fpb." in to_markdown([table])


def test_the_heat_map_holds_each_source_by_target_and_frames_those_in_distribution(output):
    (chart,) = sections(output)["robustness"].charts()
    axes = draw(chart).axes[0]
    rows, columns = ([one.get_text() for one in axis.get_ticklabels()] for axis in (axes.yaxis, axes.xaxis))
    values = axes.collections[0].get_array().reshape(len(rows), len(columns))
    framed = {(int(frame.get_y()), int(frame.get_x())) for frame in axes.patches}
    written = {tuple(map(int, one.get_position()))[::-1]: float(one.get_text()) for one in axes.texts}
    assert len(rows) == 7 and columns == TARGETS
    for one in by_target(output).itertuples():
        at = (
            rows.index(f"{one.method}, from {one.source}" if one.shots else "zero shots"),
            columns.index(one.target),
        )
        assert [values[at], written[at]] == pytest.approx([100 * one.score] * 2, abs=0.051)
        assert (at in framed) == (one.inside and one.shots > 0)


def test_figure_1_gives_in_distribution_one_colour_whichever_source_that_is(output):
    (chart,) = (one for one in charts(load_numbers(output).shown) if one.name == "sources")
    expected = by_target(output).query("shots > 0").set_index(["target", "source", "method"]).sort_index()
    colours = {True: set(), False: set()}
    for axes, target in zip(draw(chart).axes, TARGETS, strict=True):
        assert target in axes.get_title()
        for marks, source in zip(axes.collections[1::2], ["imdb", "tweets"], strict=True):
            own = expected.loc[target, source].loc[["random", "kate", "random+cd"]]
            assert marks.get_offsets()[:, 0].tolist() == pytest.approx(list(100 * own.score))
            colours[own.inside.all()].add(tuple(marks.get_edgecolor()[0]))
    assert len(colours[True]) == len(colours[False]) == 1 and colours[True] != colours[False]


def single_run(right, count, first=0):
    return Candidate({}, {0: np.arange(count) < right}, Sample.of(first + np.arange(count)))


@pytest.mark.parametrize(
    ("inside", "outside", "expected"),
    [((10, 10), (0, 20), (0.6791, 1)), ((0, 10), (0, 20), (-0.1611, 0.2775))],
)
def test_targets_that_show_no_variance_get_newcombes_interval(inside, outside, expected):
    """Two examples of Newcombe (1998), for his method 10."""
    found = drop_interval(single_run(*inside), single_run(*outside, first=100))
    assert found == pytest.approx(expected, abs=1e-4)


def test_for_one_run_on_many_examples_the_interval_is_welchs():
    inside, outside = single_run(1600, 2000), single_run(3000, 5000, first=2000)
    welch = stats.ttest_ind(inside.matrix()[0], outside.matrix()[0], equal_var=False).confidence_interval()
    assert drop_interval(inside, outside) == pytest.approx(welch, abs=1e-3)


@pytest.mark.parametrize("place", [0, 2, 5, 9, 11, 14])
def test_in_simulated_jobs_the_interval_covers_the_drop(place):
    shift = SIMULATION["SHIFTS"][place]
    covered, width = SIMULATION["measure_drop"](shift, 400)
    seeds = shift.inside.seeds
    unknown_variance = stats.t.ppf(0.975, seeds - 1) / 1.96 if seeds > 1 else 1
    assert covered >= 0.93 and width < 1.7 * unknown_variance


def test_changing_a_domain_computes_nothing(tmp_path):
    source, near, far = (
        str(save(tmp_path, f"{name}.csv", as_csv(ROWS[at::3]))) for at, name in enumerate("abc")
    )
    job = {"sources": source, "targets": [near, far], "models": HASHED, "methods": ["random", "bm25"]}

    def run(**changes):
        output = contrast_icl.run(job | changes, tmp_path / "out", until="evaluate", local=True, quiet=True)
        files = (tmp_path / "out/store").rglob("*.parquet")
        return output.robustness, {file: file.stat().st_mtime_ns for file in files}

    before, stored = run()
    after, kept = run(sources={"name": source, "domain": "x"}, targets=[{"name": near, "domain": "x"}, far])
    assert len(stored) > 8 and kept == stored
    assert before["drop"].isna().all() and after["drop"].notna().all()
    assert key_values(DataSpec(name="a", domain="x")) == key_values(DataSpec(name="a"))
