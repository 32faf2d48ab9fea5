from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from made_up_output import findings, grid, predictions, sections, simulated, write_output
from rich.console import Console
from scipy import stats

from contrast_icl.core.hashing import derived_seed
from contrast_icl.reporting.page.report import write_report
from contrast_icl.reporting.results import load_numbers, write_results
from contrast_icl.reporting.terminal import print_summary

JOB = {"variants": {"a": {}, "b": {}}}


def swept(orders=("ranked",), **axes):
    return [
        replace(cell, variant=name, order=order) for name in "ab" for order in orders for cell in grid(**axes)
    ]


def with_accuracies(accuracies):
    """Each cell is right on random queries, at exactly the rate given for its variant and method."""

    def table(cell, n):
        truth = np.arange(n) % 2
        rng = np.random.default_rng(derived_seed(cell.as_dict()))
        said = np.where(rng.permutation(n) < n * accuracies[cell.variant, cell.method], truth, 1 - truth)
        return predictions(truth, np.log(np.where(np.eye(2)[said], 0.9, 0.1)), cell.shots)

    return table


def tabulate(output):
    return sections(output)["sensitivity"]


def found(items, axis):
    (one,) = (one for one in items if (one.axis, one.calibration) == (axis, "none"))
    return one


def test_spreads_and_means_are_those_of_pandas(tmp_path):
    cells = swept(("ranked", "reversed", "shuffled-1"), targets=("sst2", "mr"), shots=(0, 4), seeds=range(2))
    section = tabulate(write_output(tmp_path, cells, n=40, job=JOB))
    rows = pd.DataFrame(section.numbers.rows).query("shots > 0")
    axes = {"target", "method", "seed", "variant", "order"}
    for axis in ("variant", "order", "seed"):
        groups = rows.groupby(sorted(axes - {axis})).accuracy.agg(["std", "min", "max"]).dropna()
        spread = found(section.spreads, axis)
        ranges = groups["max"] - groups["min"]
        setting = sorted(axes - {axis, "seed"})
        means = (one.groupby(setting).mean().mean() for one in (groups["std"] ** 2, ranges))
        expected = (*means, ranges.max())
        assert (spread.sd**2, spread.mean_range, spread.high - spread.low) == pytest.approx(expected)
    for axis, settings in (("variant", 6), ("order", 4)):
        means = rows.groupby([axis, "method"]).accuracy.mean()
        sensitivity = found(section.sensitivities, axis)
        assert sensitivity.settings == settings
        for value in sensitivity.values:
            assert value.scores == pytest.approx(means[value.name].to_dict())


@pytest.mark.parametrize("seeds", [1, 5])
def test_a_method_without_seeds_weighs_as_much_as_one_with_many(tmp_path, seeds):
    rates = {("a", "random"): 0.6, ("b", "random"): 0.6, ("a", "kate"): 0.9, ("b", "kate"): 0.5}
    cells = swept(methods=("random", "kate"), seeds=range(seeds))
    output = write_output(tmp_path, cells, n=20, table=with_accuracies(rates), job=JOB)
    assert found(tabulate(output).spreads, "variant").mean_range == pytest.approx(0.2)


def test_order_and_seed_are_headlined_by_one_measure(tmp_path):
    def table(cell, n):
        share = 0.7 + 0.1 * ((cell.order == "reversed") + cell.seed)
        return with_accuracies({("default", "random"): share})(cell, n)

    orders = ("ranked", "reversed")
    cells = [
        replace(cell, order=order) for order in orders for cell in grid(methods=["random"], seeds=[0, 1])
    ]
    headlines = [headline for headline, _ in findings(write_output(tmp_path, cells, table=table))]
    for axis in ("seed", "order"):
        assert (
            f"The {axis} alone moves accuracy by 7.1 points (standard deviation over 2 {axis}s)." in headlines
        )


def test_the_difference_between_variants_is_a_paired_t_test(tmp_path):
    cells = swept(methods=("kate",))
    output = write_output(tmp_path, cells, job=JOB)
    tables = [simulated(cell, 200).to_pandas() for cell in cells]
    first, second = ((table.label == table.prediction).astype(float) for table in tables)
    expected = stats.ttest_rel(second, first)
    gap = found(tabulate(output).sensitivities, "variant").values[1].gap
    assert (gap.low, gap.high, gap.p) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue), abs=1e-5
    )


@pytest.mark.parametrize(
    ("under_b", "verdict", "leaders"),
    [
        ((0.5, 0.7), "is the same under every variant", "1 of 1 setting"),
        ((0.9, 0.6), "does not survive a change of variant", "0 of 1 setting"),
        (
            (0.72, 0.7),
            "changes with the variant, though no two methods clearly swap places",
            "0 of 1 setting",
        ),
    ],
)
def test_whether_the_ranking_survives(tmp_path, under_b, verdict, leaders):
    methods = ("random", "kate")
    rates = {("a", "random"): 0.6, ("a", "kate"): 0.9} | {
        ("b", m): rate for m, rate in zip(methods, under_b, strict=True)
    }
    output = write_output(tmp_path, swept(methods=methods), table=with_accuracies(rates), job=JOB)
    _, (headline, detail) = tabulate(output).findings()
    assert headline == f"The ranking of methods {verdict}."
    assert leaders in detail


def test_unfinished_cells_leave_every_value_with_the_same_settings_and_seeds(tmp_path):
    cells = swept(methods=("random", "kate"), targets=("sst2", "mr"), seeds=range(3))
    lacking = [
        c for c in cells if c.variant == "b" and (c.seed == 2 or (c.target, c.method) == ("mr", "kate"))
    ]
    section = tabulate(write_output(tmp_path, cells, n=40, unfinished=lacking, job=JOB))
    rows = pd.DataFrame(section.numbers.rows).query("target == 'sst2' and seed < 2 and variant == 'a'")
    first = found(section.sensitivities, "variant").values[0]
    assert first.scores == pytest.approx(rows.groupby("method").accuracy.mean().to_dict())


def test_a_seed_that_matters_only_after_calibration_is_not_said_never_to(tmp_path):
    def always_the_first_label(cell, n):
        truth = np.arange(n) % 2
        second = np.where(truth == cell.seed, 0.1, 0.3)
        return predictions(truth, np.log(np.c_[1 - second, second]), cell.shots)

    output = write_output(tmp_path, grid(seeds=range(2)), n=20, table=always_the_first_label)
    detail = dict(findings(output))["The seed never changes accuracy before calibration."]
    assert f"After batch calibration the standard deviation is {100 * np.std([1, 0], ddof=1):.1f}." in detail


def test_a_job_with_one_variant_and_order_has_none_of_it(tmp_path):
    section = tabulate(write_output(tmp_path, grid(seeds=range(2)), n=20))
    assert not list(section.findings()) and not any(section.tables().values())


def test_it_is_stored_and_reaches_the_page_and_the_terminal(tmp_path, monkeypatch):
    monkeypatch.setattr("contrast_icl.reporting.sections.figures.charts", lambda *summaries: [])
    output = write_output(tmp_path, swept(("ranked", "reversed"), seeds=range(2)), n=20, job=JOB)
    write_results(output)
    write_report(output)
    console = Console(record=True, width=200)
    print_summary(output, console)
    printed = console.export_text()
    page = (tmp_path / "report.html").read_text()
    headlines = [headline for headline, _ in tabulate(output).findings()]
    assert load_numbers(output).remarks == headlines
    assert len(headlines) == 4 and all(headline in page and headline in printed for headline in headlines)
    assert "Accuracy under each order" in (tmp_path / "report/tables/sensitivity.md").read_text()
