"""results.csv, summary.csv and the printed table."""

import io
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from made_up_output import grid, predictions, sections, simulated, write_output
from rich.console import Console
from scipy import stats

from contrast_icl.core.errors import UserError
from contrast_icl.outputs.output import Output
from contrast_icl.reporting.formatting import NONE, interval, signed
from contrast_icl.reporting.page.report import write_report
from contrast_icl.reporting.results import is_current, load_numbers, write_results
from contrast_icl.reporting.statistics.intervals import holm, mean_difference
from contrast_icl.reporting.statistics.sample import join_targets
from contrast_icl.reporting.terminal import print_summary
from contrast_icl.storage.store import Store


def tabulated(path, cells, **keys):
    output = write_output(path, cells, **keys)
    write_results(output)
    results, summary = (
        pd.read_csv(path / name, dtype={"warnings": str}).fillna({"warnings": ""})
        for name in ("results.csv", "summary.csv")
    )
    return results, summary[summary.calibration == "none"].set_index("method"), printed(output)


def printed(output, width=140):
    console = Console(file=io.StringIO(), width=width)
    print_summary(output, console)
    return console.file.getvalue()


def test_a_row_per_cell_and_a_summary_per_method(tmp_path):
    cells = grid()
    results, summary, text = tabulated(tmp_path, cells)
    assert list(results.columns[:13]) == [*cells[0].as_dict(), "n", "accuracy"]
    assert results.columns[-1] == "warnings" and not results.warnings.any()
    tables = [simulated(cell, 200).to_pandas() for cell in cells]
    assert list(results.accuracy) == [(table.label == table.prediction).mean() for table in tables]

    by_method = results.groupby("method").accuracy
    assert summary.accuracy.to_dict() == pytest.approx(by_method.mean().to_dict())
    assert summary.sd.dropna().to_dict() == pytest.approx(by_method.std().dropna().to_dict())
    assert summary.difference["random+cd"] == pytest.approx(
        by_method.mean()["random+cd"] - by_method.mean()["random"]
    )
    assert list(summary.p_holm.dropna()) == pytest.approx(holm(list(summary.p.dropna())))
    assert summary.p_holm["random+cd"] < 0.05 < summary.p_holm["kate"]
    assert f"{100 * summary.accuracy['random']:.2f}" in text


def test_holm_corrects_within_a_setting_and_over_the_job(tmp_path):
    _, summary, _ = tabulated(tmp_path, grid(shots=(2, 4), methods=("random", "dpp")))
    tested = summary.loc["dpp"]
    assert list(tested.p_holm) == list(tested.p)
    assert list(tested.p_holm_job) == pytest.approx(holm(list(tested.p)))


def test_the_overall_difference_counts_an_example_once_however_many_settings_meet_it(tmp_path):
    cells = grid(methods=["kate", "bm25"], shots=[2, 4, 8])
    output = write_output(tmp_path, cells)
    tables = {cell: output.cell_table(cell).to_pandas() for cell in cells}
    kate, bm25 = (
        np.mean([t.label == t.prediction for cell, t in tables.items() if cell.method == method], 0)
        for method in ("kate", "bm25")
    )
    section = sections(output)["findings"]
    found = section.overall([one for one in section.numbers.under("none") if one.method == "bm25"])
    assert (found.low, found.high) == pytest.approx(stats.ttest_rel(bm25, kate).confidence_interval())
    (table,) = section.tables()["methods"]
    shown = [entry.text for entry in table.blocks[0][0]]
    assert shown[1:5] == ["bm25", "none", signed(found.mean), interval(found.low, found.high, signed)]


def test_targets_weigh_the_same_overall_and_their_gap_is_no_variance():
    rng = np.random.default_rng(0)
    parts = {"large": rng.normal(0.4, 0.1, (1, 4000)), "small": rng.normal(0, 0.1, (1, 1000))}
    found = mean_difference(join_targets(list(parts.values()), 2))
    assert found.mean == pytest.approx(np.mean([part.mean() for part in parts.values()]))
    error = np.hypot(*(stats.sem(part[0]) for part in parts.values())) / 2
    assert found.high - found.mean == pytest.approx(1.96 * error, rel=0.01)


def test_no_overall_interval_is_given_while_settings_differ_in_their_seeds(tmp_path):
    cells = grid(shots=[2, 4, 8])
    late = [cell for cell in cells if (cell.method, cell.shots, cell.seed) == ("random+cd", 4, 3)]
    (table,) = sections(write_output(tmp_path, cells, unfinished=late))["findings"].tables()["methods"]
    has_interval = [(row[1].text, row[4].text != NONE) for row in table.blocks[0]]
    assert has_interval == [("kate", True), ("", True), ("random+cd", False), ("", False)]


def test_the_baseline_can_be_chosen(tmp_path):
    _, summary, _ = tabulated(tmp_path, grid(), job={"baseline": "kate"})
    assert summary.baseline.dropna().to_dict() == {"random": "kate", "random+cd": "kate"}


def test_deterministic_methods_and_zero_shots_have_no_spread(tmp_path):
    _, summary, text = tabulated(tmp_path, grid(shots=(0, 4)))
    once = summary[summary.deterministic]
    assert len(once) == 4 and once.sd.isna().all() and not once.warnings.any()
    assert summary[summary.shots == 0].difference.isna().all()
    assert text.count(" det. ") == 2 and text.count("\nzero shots ") == 1 and "±0.0" not in text


def test_one_seed_is_not_tested(tmp_path):
    _, summary, _ = tabulated(tmp_path, grid(seeds=[0]))
    assert summary.p.isna().all() and summary.difference["random+cd"] > 0
    assert "one seed" in summary.warnings["random"] and not summary.warnings["kate"]


def test_missing_cells_are_named_and_the_rest_are_paired_by_seed(tmp_path):
    cells = grid(methods=("random", "dpp"))

    def same_for_both(cell, n):
        return simulated(replace(cell, method="random"), n)

    results, summary, text = tabulated(tmp_path, cells, table=same_for_both, unfinished=[cells[0], cells[9]])
    assert len(results) == 8
    assert (summary.difference["dpp"], summary.p["dpp"]) == (0, 1)
    assert "4 of 5 seeds" in summary.warnings["dpp"]
    assert set(results.warnings) == {"missing cells: 4 of 5 seeds have finished"}
    assert "2 of 10 cells" in text and "dpp, 4 shots, overflow: drop, seed 4" in text


def test_cut_off_labels_give_a_flagged_constant_predictor(tmp_path):
    def cut(cell, n):
        flags = {"tie": [True] * n, "overflowed": [True] * n, "scored_by": ["cut-off"] * n}
        return predictions([0] * 912 + [1] * 909, [[None, None]] * n, shots=3, **flags)

    cells = grid(methods=["random"], shots=[8], overflow=["cut-right"])
    results, _, text = tabulated(tmp_path, cells, n=1821, table=cut)
    row = results.iloc[0]
    assert (row.auroc, row.ties, row.overflow_share, row.shots_used) == (0.5, 1821, 1, 3)
    assert row.warnings == (
        "constant predictor: always Negative; cut-right: 100% of prompts were cut, labels cut off in 1821 of "
        "1821; fewer shots than asked for: 3.00 of 8 on average"
    )
    assert "50.08" in text and "3.0/8" in text and "constant, cut, fewer shots" in text


@pytest.mark.parametrize(
    ("true", "said", "warned"), [(50, 90, True), (50, 89, False), (94, 95, False), (100, 100, False)]
)
def test_near_constant_is_judged_against_the_targets_own_balance(tmp_path, true, said, warned):
    def table(cell, n):
        return predictions(
            (np.arange(n) < true) * 1, np.where(np.arange(n)[:, None] < said, [-2.0, -1], [-1, -2])
        )

    results, _, _ = tabulated(tmp_path, grid(methods=["kate"]), n=100, table=table)
    assert results.warnings[0] == ("near-constant predictor: 90% Positive" if warned else "")


def test_warnings_about_the_data_reach_only_the_cells_they_concern(tmp_path):
    lengths = {"random": 234, "kate": 230, "random+cd": 163}
    results, _, _ = tabulated(
        tmp_path,
        grid(targets=("sst2", "mr"), shots=(0, 4), seeds=[0]),
        overlap=[
            {"source": "imdb", "target": "mr", "pool": "all", "count": 7, "twins": 1, "rows": 200},
            {"source": "imdb", "target": "sst2", "pool": "all", "count": 0, "twins": 0, "rows": 200},
        ],
        pools=[{"source": "imdb", "method": m, "pool": "all", "mean_words": w} for m, w in lengths.items()],
        banks={"cd": {"judge_trained_on": ["sst2"]}},
        data={"targets": {"mr": {"skipped": {"empty text": 2, "no label": 1}}, "sst2": {"skipped": {}}}},
    )
    for words, concerned in {
        "8 of 200 mr examples": "target == 'mr' and shots > 0",
        "163 words a text, 234 for random": "method == 'random+cd' and shots > 0",
        "trained on sst2": "method == 'random+cd' and shots > 0 and target == 'sst2'",
        "skipped on reading: 3 in mr": "target == 'mr'",
    }.items():
        assert list(results.warnings.str.contains(words)) == list(results.eval(concerned)), words


def test_one_prompt_that_lost_something_is_not_rounded_away(tmp_path):
    def table(cell, n):
        first = [True] + [False] * (n - 1)
        shots = [3] + [4] * (n - 1)
        return predictions(np.arange(n) % 2, simulated(cell, n)["logprobs"].to_pylist(), shots_used=shots,
                           overflowed=first, query_shortened=first)  # fmt: skip

    results, _, _ = tabulated(tmp_path, grid(methods=["kate"], overflow=["shorten"]), n=2000, table=table)
    assert all(
        part in results.warnings[0] for part in ("3.99 of 4", "in <1% of prompts", "1 of 2000 queries")
    )


def test_names_steer_neither_a_spreadsheet_nor_a_terminal(tmp_path):
    cells = grid(models=["=1+1 \x1b[2J[/red]:smile:"], methods=["kate", "kate+[bold]x"])
    results, summary, text = tabulated(tmp_path, cells, job={"description": "[/b] tiny\x07"})
    assert results.model[0].startswith("'=1+1") and summary.model["kate"].startswith("'=1+1")
    assert "\x1b" not in text and "\x07" not in text
    assert all(part in text for part in ("[/red]:smile:", "kate+[bold]x", "[/b] tiny"))


def test_no_number_is_cut_in_a_terminal_of_80_columns(tmp_path):
    output = write_output(tmp_path, grid(methods=["random", "random+unrelated"], overflow=["cut-right"]))
    assert "…" not in printed(output, 80)


@pytest.mark.parametrize(("width", "tables"), [(80, 1), (50, 2)])
def test_two_sources_by_five_targets_are_one_matrix(tmp_path, width, tables):
    targets = ["sst2", "mr", "tweets", "fpb", "yelp"]
    cells = grid(sources=["imdb", "amazon"], targets=targets, shots=[0, 4], seeds=range(2))
    results, _, _ = tabulated(tmp_path, cells, n=40)
    text = printed(Output(tmp_path), width).partition("in percent")[0]
    assert text.count("method") == text.count("zero shots") == tables and "…" not in text
    assert len(text.splitlines()) <= 15 * tables and max(map(len, text.splitlines())) <= width
    for (source, method), own in results.query("shots > 0").groupby(["source", "method"]):
        lines = re.findall(rf"(?m)^{source} +{re.escape(method)} .*", text)
        means = own.groupby("target").accuracy.mean()[targets]
        expected = 100 * np.array([*means, means.mean(), own.accuracy_batch.mean()])
        assert list(map(float, re.findall(r"\d+\.\d", " ".join(lines)))) == pytest.approx(expected, abs=0.051)


def test_an_output_with_nothing_finished_still_has_results_and_a_report(tmp_path):
    output = write_output(tmp_path, grid(), unfinished=grid())
    write_results(output)
    write_report(output)
    assert output.results.empty and "accuracy" in output.results
    assert "11 of 11 cells" in printed(output) and "11 of 11 cells" in (tmp_path / "report.html").read_text()


def test_results_are_current_until_the_job_or_its_cells_change(tmp_path, monkeypatch):
    monkeypatch.setattr("contrast_icl.reporting.sections.figures.charts", lambda *summaries: [])
    cells = grid()
    output = write_output(tmp_path, cells, unfinished=cells[:1])
    write_results(output)
    write_report(output)
    assert is_current(Output(tmp_path))
    changed = write_output(tmp_path, cells, unfinished=cells[:1], job={"baseline": "kate"})
    assert not is_current(changed) and "points above kate" in printed(changed)
    finished = write_output(tmp_path, cells)
    write_results(finished)
    assert not is_current(finished)  # The report is still the old one.
    write_report(finished)
    assert is_current(finished)
    (tmp_path / "store/results.json").write_text("[")
    assert not is_current(finished) and "random+cd" in printed(finished)


def test_another_pairing_of_the_same_texts_reuses_no_stored_figure(tmp_path):
    def width(output):
        summary = load_numbers(output).summaries[0]
        return summary.ci_high - summary.ci_low

    table = predictions([0, 1] * 20, np.eye(2)[[0, 1] * 15 + [1, 0] * 5] - 2)
    alone = write_output(tmp_path, grid(methods=["kate"]), 40, lambda cell, n: table)
    write_results(alone)
    before = width(alone)
    originals, edits = np.arange(40).astype(str).reshape(-1, 2).T
    Store(alone.folder).write("pairs/adjacent", pa.table({"original": originals, "edit": edits}))
    alone.run["data"]["targets"]["sst2"]["pairs_hash"] = "adjacent"
    alone.folder.write_json("run.json", alone.run)
    assert width(Output(tmp_path)) > 1.3 * before


@pytest.mark.heavy
def test_a_file_that_is_cut_off_changed_or_missing_is_not_current(tmp_path):
    output = write_output(tmp_path, grid(methods=["random", "kate"], shots=[2, 4]), 20)
    write_results(output)
    write_report(output)
    names = ["results.csv", "summary.csv", "report.html", "store/results.json"]
    names += [output.folder.files(f"report/{kind}")[0] for kind in ("tables", "figures")]
    for path in (tmp_path / name for name in names):
        whole = path.read_bytes()
        for damaged in (whole[:-20], whole.replace(b"0", b"1", 1), b""):
            path.write_bytes(damaged)
            assert not is_current(output), path
        path.unlink()
        assert not is_current(output), path
        path.write_bytes(whole)
        assert is_current(output)


def test_a_file_of_the_wrong_length_is_refused(tmp_path):
    output = write_output(tmp_path, grid(), table=lambda cell, n: simulated(cell, n - 1))
    with pytest.raises(UserError, match="does not hold the 200 predictions"):
        write_results(output)


def test_printing_imports_nothing_heavy(tmp_path):
    write_results(write_output(tmp_path, grid()))
    script = (
        "import sys; from rich.console import Console; from contrast_icl.outputs.output import Output\n"
        "from contrast_icl.reporting.terminal import print_summary\n"
        "print_summary(Output(sys.argv[1]), Console())\n"
        "sys.exit(' '.join({'scipy', 'matplotlib', 'sklearn', 'pandas', 'torch'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0 and "random+cd" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("ties", "cut_off", "model", "hint"),
    [
        (4, 0, {"engine": "vllm", "dtype": "auto"}, "half precision: set `dtype: float32`"),
        (4, 50, {"engine": "transformers", "dtype": "bfloat16"}, "half precision: set `dtype: float32`"),
        (4, 0, {"engine": "openai", "api": "chat", "dtype": "float32"}, "on the server"),
        (4, 0, {"engine": "vllm", "dtype": "float32"}, "although in float32"),
        (3, 0, {"engine": "vllm", "dtype": "auto"}, None),
        (0, 50, {"engine": "vllm", "dtype": "auto"}, None),
    ],
)
def test_many_ties_are_flagged_with_their_likely_cause(tmp_path, monkeypatch, ties, cut_off, model, hint):
    def tied(cell, n):
        scored_by = ["cut-off"] * cut_off + ["logprobs"] * (n - cut_off)
        logprobs = [[None, None]] * cut_off + [[-1, -1]] * ties + [[-2, -1], [-1, -2]] * n
        tie = np.arange(n) < cut_off + ties
        return predictions(np.arange(n) % 2, logprobs[:n], tie=tie, scored_by=scored_by)

    monkeypatch.setattr("contrast_icl.reporting.sections.figures.charts", lambda *summaries: [])
    results, summary, text = tabulated(tmp_path, grid(methods=["kate"]), table=tied, models={"gpt2": model})
    write_report(Output(tmp_path))
    for shown in (results.warnings[0], summary.warnings["kate"], (tmp_path / "report.html").read_text()):
        assert ("labels tied in 4 of 200" in shown and hint in shown) if hint else "tied" not in shown
    assert ("ties: " in text) == bool(hint)


def test_the_report_gives_throughput_where_a_run_measured_it(tmp_path, monkeypatch):
    def reported(**metadata):
        output = write_output(tmp_path, grid(methods=["kate"]), **metadata)
        assert not is_current(output)
        write_results(output)
        write_report(output)
        return " ".join(re.sub(r"<[^>]*>", " ", (tmp_path / "report.html").read_text()).split())

    monkeypatch.setattr("contrast_icl.reporting.sections.figures.charts", lambda *summaries: [])
    assert "Throughput" not in reported()
    keys = ("stage", "model", "replicas", "tokens", "seconds", "tokens_per_second", "busy_share")
    rows = [
        ("evaluate", "gpt2", 2, 3_000_000, 20.0, 150_000.0, 0.934),
        ("select", "encoder", 1, 0, 2.5, None, 0.5),
    ]
    page = reported(throughput=[dict(zip(keys, row, strict=True)) for row in rows])
    assert f"gpt2 evaluate 2 3,000,000 20.0 150,000 93% encoder select 1 {NONE} 2.5 {NONE} 50%" in page


def test_zero_shots_of_a_model_that_samples_vary_with_the_seed(tmp_path, monkeypatch):
    monkeypatch.setattr("made_up_output.is_deterministic", lambda cell: False)
    cells = grid(methods=["random", "kate"], shots=[0, 4], seeds=range(3))
    numbers = load_numbers(
        write_output(tmp_path, cells, table=lambda c, n: simulated(replace(c, shots=4), n))
    )
    assert {(one.deterministic, one.seeds) for one in numbers.summaries} == {(False, 3)}
    assert numbers.answers[0].seeds == 3
