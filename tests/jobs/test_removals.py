"""A run says so when it takes cells out of an output's results, and only then."""

import pytest
from small_jobs import run, without_figures  # noqa: F401

pytestmark = pytest.mark.usefixtures("without_figures")

OTHER_TASK = {"base": "sentiment", "template": "Review: {text}\nOpinion: {label}"}


@pytest.fixture
def rerun(tmp_path, caplog):
    """Runs a job of four cells, and gives what a changed job then warns of in the same output."""
    run(tmp_path)

    def printed(**changes):
        caplog.clear()
        run(tmp_path, **changes)
        return caplog.text

    return printed


def test_dropped_cells_are_counted_and_named_and_come_back_for_nothing(rerun, tmp_path):
    said = rerun(shots=4)
    assert "took 2 of the 4 cells" in said and "the job no longer has shots 2." in said
    assert run(tmp_path).run["stages"]["evaluate"]["rows_computed"] == 0


@pytest.mark.parametrize("calibration", [[], ["contextual"]])
def test_another_template_replaces_cells_and_points_to_variants(rerun, calibration):
    said = rerun(task=OTHER_TASK, calibration=calibration)
    assert "replaced 4 of the 4 cells" in said and "`variants`" in said


def test_other_selector_options_are_noticed_beside_another_calibration(rerun):
    said = rerun(selectors={"random": {"reverse": True}}, calibration="contextual")
    assert "replaced 4 of the 4 cells" in said and "`variants`" not in said


def test_another_job_that_stops_early_takes_out_every_cell(rerun):
    assert "took 4 of the 4 cells" in rerun(until="select", seeds=7)


def test_nothing_is_said_where_nothing_is_lost(rerun):
    more = {"orders": ["ranked", "reversed"]}
    for changes in ({}, {"until": "select"}, more, more | {"calibration": "contextual"}):
        assert "This run" not in rerun(**changes)
