"""The first screen and the browser for single predictions, in Chromium; and `prompts --format text`."""

import gzip
import json
import random
import shutil
from base64 import b64decode
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_up_output import TASK, grid, sections, simulated, write_output
from made_up_output import predictions as predicted
from typer.testing import CliRunner

from contrast_icl.cli.main import app
from contrast_icl.outputs.output import Output
from contrast_icl.reporting.page.report import write_report
from contrast_icl.reporting.sections import predictions

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture(autouse=True)
def no_charts(monkeypatch):
    monkeypatch.setattr("contrast_icl.reporting.sections.figures.charts", lambda *summaries: [])


def browse(open_page, folder, **filters):
    page = open_page(folder / "report.html")
    page.wait_for_selector("#browser-rows tbody tr")
    choose(page, **filters)
    return page


def choose(page, **filters):
    for name, label in filters.items():
        page.select_option(f"[name={name}]", label=label)


def count(page):
    return int(page.text_content("#browser-count").split()[0])


def unpacked(data):
    return json.loads(gzip.decompress(b64decode(data.packed)))


@pytest.mark.heavy
def test_the_first_screen_holds_the_whole_answer_and_draws_it_to_scale(tmp_path, open_page):
    methods = ["random", "kate", "bm25", "dpp", "random+unrelated"]
    output = write_output(tmp_path, grid(methods=methods, shots=[0, 2, 4, 8], seeds=range(3)), 60)
    write_report(output)
    page = open_page(tmp_path / "report.html")
    assert page.text_content("#answer h2").startswith("random+unrelated did best on sst2")
    assert page.evaluate("document.getElementById('answer').getBoundingClientRect().bottom") < 800
    assert sorted(page.locator(".ranking .method").all_text_contents()) == sorted([*methods, "zero shots"])

    def middles(selector):
        return [
            box["x"] + box["width"] / 2
            for box in (one.bounding_box() for one in page.locator(selector).all())
        ]

    first, *_, last = (float(text[:-1]) for text in page.locator(".tick").all_text_contents())
    left, *_, right = middles(".tick")
    drawn = [
        first + (last - first) * (x - left) / (right - left) for x in middles(".track .dot:not(.hollow)")
    ]
    written = [
        float(text.rstrip("%*")) for text in page.locator(".row:not(.scale) .score").all_text_contents()
    ]
    assert drawn == pytest.approx(written, abs=0.2) and written == sorted(written, reverse=True)


@pytest.mark.heavy
def test_filters_give_the_rows_that_pandas_gives(tmp_path, open_page):
    output = write_output(tmp_path, grid(targets=["sst2", "mr"], seeds=range(2)), 40)
    write_report(output)
    tables = (output.cell_table(cell).to_pandas().assign(**cell.as_dict()) for cell in output.cells)
    rows = pd.concat(tables).query("target == 'mr'")
    kate = rows.query("method == 'kate'").set_index("example_id")
    own = rows.query("method == 'random' and seed == 1").set_index("example_id")
    page = browse(open_page, tmp_path, target="mr", method="random", seed="1", calibration="none")
    assert count(page) == 40
    matrix = page.locator("#browser-confusion td").all_text_contents()
    assert list(map(int, matrix)) == pd.crosstab(own.label, own.prediction).to_numpy().ravel().tolist()

    page.check("[name=wrong]")
    assert count(page) == (own.label != own.prediction).sum()
    choose(page, calibration="batch", truth="Positive")
    assert count(page) == len(own.query("label == 'Positive' != prediction_batch"))
    page.uncheck("[name=wrong]")
    choose(page, calibration="none", truth="any", rival="method kate")
    differ = list(own.index[own.prediction != kate.prediction])
    assert count(page) == len(differ) > 10
    assert page.locator("#browser-detail h3").all_text_contents() == [
        "target mr, random, seed 1",
        "target mr, kate",
    ]
    page.click("#browser-next")
    page.press("#browser-rows", "ArrowDown")
    assert page.text_content("#browser-rows .selected small") == differ[11]
    choose(page, method="kate", rival="method random")  # A deterministic method meets the chosen seed.
    assert count(page) == len(differ)
    choose(page, seed="all")  # And under all seeds, each of them.
    seeds = rows.query("method == 'random'")
    assert count(page) == (seeds.prediction != seeds.example_id.map(kate.prediction)).sum() > len(differ)
    assert page.text_content("#browser-count").split()[2:4] == ["80", "comparisons"]

    choose(page, rival="–")
    page.fill("[name=search]", '"TEXT 3"')
    assert count(page) == 11
    page.fill("[name=search]", "mr 3 TEXT")
    assert count(page) == 13
    page.fill("[name=search]", "sentiment:")
    assert count(page) == 0 and not page.text_content("#browser-detail")
    page.check("[name=within]")
    assert count(page) == 40


@pytest.mark.heavy
def test_with_three_labels_a_filter_keeps_what_is_wrong_here_and_right_there(tmp_path, open_page):
    labels = ["a", "b", "c"]
    truth, here, there = np.random.default_rng(0).integers(3, size=(3, 60))

    def table(cell, n):
        return predicted(truth, np.eye(3)[here if cell.method == "kate" else there] - 2, labels=labels)

    job = {"task": TASK.model_dump() | {"labels": labels}}
    write_report(write_output(tmp_path, grid(methods=["kate", "bm25"]), 60, table, job=job))
    page = browse(open_page, tmp_path, method="kate", calibration="none")
    assert page.is_hidden("[name=way]")
    choose(page, rival="method bm25", way="wrong here, right there")
    assert (
        count(page) == ((here != truth) & (there == truth)).sum() < ((here != truth) & (here != there)).sum()
    )
    choose(page, way="right here, wrong there")
    assert count(page) == ((here == truth) & (there != truth)).sum()


def is_in_view(element):
    """Whether it is on the screen, with nothing over it."""
    return element.evaluate("""one => {
      const box = one.getBoundingClientRect();
      return one.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
    }""")


@pytest.mark.heavy
def test_on_a_phone_a_tapped_predictions_prompt_comes_into_view(tmp_path, open_page):
    write_report(
        write_output(tmp_path, grid(methods=["kate"]), 20, text=lambda _, id_: f"{id_} {'word ' * 30}")
    )
    page = open_page(tmp_path / "report.html", 390, 660)
    row = page.locator("#browser-rows tbody tr").first
    row.evaluate("row => row.scrollIntoView({block: 'center'})")
    assert not is_in_view(page.locator("#browser-detail pre"))
    row.click()
    assert is_in_view(page.locator("#browser-detail pre"))


@pytest.mark.heavy
def test_a_large_sweep_opens_with_pairs_and_keeps_its_table_readable(tmp_path, open_page, monkeypatch):
    monkeypatch.setattr("contrast_icl.reporting.sections.robustness.heat_maps", lambda summaries: [])
    methods = ["random", "kate", "bm25", "cluster", "dpp", "balanced", "random+cd+unrelated", "random+cd"]
    cells = grid(
        [f"a-long-name/of-model-{letter}" for letter in "abcd"],
        ["imdb"],
        ["imdb", "mr"],
        methods,
        [2, 8],
        range(2),
    )
    write_report(write_output(tmp_path, cells, 10, lambda cell, n: simulated(replace(cell, shots=2), n)))
    page = open_page(tmp_path / "report.html")
    assert page.text_content("#answer h2").startswith("Out of distribution, pairs gain")
    assert all(is_in_view(page.locator(part)) for part in ("#pairs .note >> nth=1", "#best", "#next"))
    table = page.locator("#accuracy table").first
    heights = table.locator("tbody tr").evaluate_all("rows => rows.map(row => row.offsetHeight)")
    assert len(heights) == 4 + 32 and max(heights) < 35 and table.locator("sup").count() >= 64
    page.locator("#accuracy").evaluate("section => section.scrollIntoView()")
    assert is_in_view(page.locator("#accuracy .marks >> text=fewer shots").first)
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        table.evaluate(
            "one => { one.parentElement.scrollIntoView(); one.parentElement.scrollTo(9999, 9999); }"
        )
        assert is_in_view(table.locator("th").last) and is_in_view(table.locator("td.key").last)


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_the_browser_shows_the_stored_prompt_and_scores(tmp_path, open_page, name):
    output = Output(shutil.copytree(RELEASED / name, tmp_path / "out"))
    write_report(output)
    cell = output.finished_cells[-1]
    row = list(output.prompts(cell))[2]
    page = browse(open_page, tmp_path / "out")
    choose(
        page,
        **{
            axis: str(value)
            for axis, value in cell.as_dict().items()
            if page.query_selector(f"[name={axis}]")
        },
    )
    page.click("#browser-rows tbody tr:nth-child(3)")
    assert page.text_content("#browser-detail pre") == row["prompt"]
    assert page.text_content(".selected .clipped") == output.examples(cell.target)[row["example_id"]].text
    scores = page.locator("#browser-detail td:nth-child(2)").all_text_contents()
    assert list(map(float, scores)) == pytest.approx(sorted(row["logprobs"], reverse=True), abs=6e-4)


def test_a_large_output_is_sampled_alike_in_every_cell_and_says_so(tmp_path, monkeypatch):
    output = write_output(tmp_path, grid(seeds=[0]), 100)
    assert sections(output)["predictions"].browser(10**6).scope == "This page holds all 300 predictions."
    monkeypatch.setattr(predictions, "MOST_PREDICTIONS", 60)
    sampled = sections(output)["predictions"].browser(10**6)
    assert "holds 60 of 300 predictions: a random sample of at most 20 examples" in sampled.scope
    data = unpacked(sampled)
    places = [int(id_) for id_, _ in data["examples"]["sst2"]]
    assert max(places) > 50
    for cell, packed in zip(output.cells, data["cells"], strict=True):
        assert packed["said"]["none"] == output.cell_table(cell)["prediction"].take(places).to_pylist()
        assert sum(count for *_, count in packed["confusion"]["none"]) == 100


@pytest.mark.parametrize(("length", "has_prompts"), [(500, True), (50_000, False)])
def test_long_texts_shrink_the_sample_until_it_fits(tmp_path, length, has_prompts):
    output = write_output(
        tmp_path, grid(seeds=[0]), 50, text=lambda _, id_: random.Random(id_).randbytes(length).hex()
    )
    data = sections(output)["predictions"].browser(20_000)
    assert len(data.packed) <= 20_000 and "To stay small" in data.scope
    assert (
        ("without their prompts" not in data.scope)
        == bool(unpacked(data)["cells"][0]["prompt"])
        == has_prompts
    )


def test_prompts_can_be_read_by_people_and_stay_json_by_default():
    arguments = ["prompts", str(RELEASED / "format-2"), "--limit", "1", "--wrong"]
    row = json.loads(CliRunner().invoke(app, arguments).stdout)
    lines = CliRunner().invoke(app, [*arguments, "--format", "text"]).stdout.splitlines()
    assert "\n".join(line[2:] for line in lines if line.startswith("|")) == row["prompt"]
    place = lines.index(f"Predicted {row['prediction']}: wrong, it is {row['label']}")
    assert lines[place + 1].endswith(f'log-probability {max(row["logprobs"]):.3f} for " {row["prediction"]}"')


def test_a_readable_prompt_cannot_steer_the_terminal(tmp_path):
    write_output(tmp_path, grid(seeds=[0]), 2, prompt="a\x1b[2J\rb [red]\nSentiment:")
    shown = CliRunner().invoke(app, ["prompts", str(tmp_path), "--format", "text"], color=True).stdout
    assert shown.count("| a [2J b [red]\n| Sentiment:\n") == 6


@pytest.mark.heavy
def test_the_table_of_methods_fits_a_narrow_window(tmp_path, open_page):
    write_report(write_output(tmp_path, grid(methods=["random", "random+unrelated"], seeds=range(3)), 60))
    page = open_page(tmp_path / "report.html", width=900)
    table = page.locator(".scroll", has=page.locator("th", has_text="Unclear"))
    assert table.evaluate("box => box.scrollWidth <= box.clientWidth")
    assert table.locator("td:nth-child(3)").all_text_contents() == ["none", "batch"]
