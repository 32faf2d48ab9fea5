"""The two promises. What is in released/ never changes to make a test pass: it may only be added to."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from interface import interface
from typer.testing import CliRunner

import contrast_icl
from contrast_icl.cli.main import app

RELEASED = Path(__file__).parent / "released"


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(RELEASED / "format-1", tmp_path / "out"))


def test_every_released_name_flag_and_key_is_still_there():
    assert set((RELEASED / "interface.txt").read_text().splitlines()) - interface() == set()


def test_an_output_of_format_1_opens_whole_and_gives_the_same_results(stored):
    output = contrast_icl.load(stored)
    assert (output.run["format"], len(output.finished_cells)) == (1, 8)
    assert (len(output.predictions), len(output.selections), len(output.counterfactuals("cd"))) == (64, 64, 4)
    prompts = [row["prompt"] for cell in output.cells for row in output.prompts(cell)]
    assert len(prompts) == 64 and all(prompt.endswith("\nSentiment:") for prompt in prompts)
    before = output.results
    for command in ("report", "export", "status"):
        assert CliRunner().invoke(app, [command, str(stored)]).exit_code == 0
    assert (stored / "report.html").exists()
    pd.testing.assert_frame_equal(output.results[before.columns], before)


@pytest.mark.heavy
def test_an_output_of_format_1_resumes_and_computes_only_what_it_lacks(stored):
    released = contrast_icl.load(stored)
    before = released.predictions
    prompts = {cell: list(released.prompts(cell)) for cell in released.cells}
    output = contrast_icl.run(RELEASED / "format-1.yaml", stored, overrides="seeds=[0,1,2]", local=True)
    computed = {stage: counts["rows_computed"] for stage, counts in output.run["stages"].items()}
    assert computed == {"generate": 0, "select": 16, "evaluate": 32}  # With their calibration.
    assert {cell: list(output.prompts(cell)) for cell in prompts} == prompts
    assert (
        sum(len(row["demos"]) for cell in output.cells if cell.seed == 2 for row in output.prompts(cell))
        == 32
    )
    order = ["method", "shots", "seed", "example_id"]
    after = output.predictions.query("seed < 2")[before.columns]
    pd.testing.assert_frame_equal(*(frame.sort_values(order, ignore_index=True) for frame in (after, before)))


def test_an_output_of_format_2_gives_the_prompts_that_were_scored():
    output = contrast_icl.load(RELEASED / "format-2")
    prompts = [row["prompt"] for cell in output.cells for row in output.prompts(cell)]
    assert len(prompts) == 18
    assert sorted(set(prompts)) == json.loads((RELEASED / "format-2-prompts.json").read_text())
