"""report.html in a browser, its tables under LaTeX, and its figures."""

import html
import os
import re
import shutil
import subprocess

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_output import TASK, findings, grid, sections, write_output
from markdown_it import MarkdownIt

from contrast_icl.cli.report import command
from contrast_icl.jobs.config.jobfile import load_job
from contrast_icl.reporting.figures.charts import charts
from contrast_icl.reporting.figures.draw import draw
from contrast_icl.reporting.figures.style import look
from contrast_icl.reporting.markup import Entry, Table, to_markdown
from contrast_icl.reporting.page.report import write_report
from contrast_icl.reporting.paper_results import PaperResults
from contrast_icl.reporting.results import load_numbers, publish
from contrast_icl.reporting.sections.banks import word_diff
from contrast_icl.storage.store import to_parquet

pytestmark = pytest.mark.heavy

ODD = "_[*]<script>document.title='x'</script>$\\frac{$ a_b%&#^~|\"`-- é中😀"
REVIEW = f"A fine film {ODD} " + "unbroken" * 40


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Awkward text in every place that a user's text can reach."""
    path = tmp_path_factory.mktemp("report")
    cells = grid([ODD], [ODD], ["mr"], [ODD, "kate", f"kate+{ODD}"], (2, 4), range(2), ["cut-right"])
    job = {
        "description": ODD,
        "task": TASK.model_dump() | {"name": ODD},
        "counterfactuals": {"cd": {}},
        "models": [{"name": ODD, "engine": "openai", "base_url": "http://user:hunter2@127.0.0.1/v1"}],
    }
    banks = {"cd": {"method": "prompt", "model": ODD, "attempted": 3, "accepted": 1, "yield": 0.3333}}
    output = write_output(path, cells, 20, unfinished=cells[:1], job=job, prompt=REVIEW, banks=banks)
    row = {
        "source": ODD,
        "id": ODD,
        "text": REVIEW,
        "label": ODD,
        "rationale": ODD,
        "counterfactual_label": ODD,
    }
    rows = [
        row | {"counterfactual": REVIEW.replace("fine", "dull"), "status": "accepted", "reason": None},
        row | {"counterfactual": None, "rationale": None, "status": "rejected", "reason": "no_edit"},
        row | {"counterfactual": REVIEW, "status": "rejected", "reason": ODD},
    ]
    output.folder.write("counterfactuals/cd/part.parquet", to_parquet(pa.Table.from_pylist(rows)))
    publish(output, "report", {"report/figures/stale.png": b""})
    output.folder.write("report/figures/mine.png", b"")
    command([str(path)])
    return path


def test_the_report_holds_its_parts_and_leaves_no_stale_file(awkward):
    page = (awkward / "report.html").read_text()
    sections = [
        "answer",
        "findings",
        "accuracy",
        "figures",
        "comparisons",
        "predictions",
        "warnings",
        "banks",
        "prompts",
        "provenance",
    ]
    assert re.findall(r'<section id="(\w+)"', page) == sections
    assert "<del>fine</del> <ins>dull</ins>" in page and "1 rejected: no_edit" in page and "33.3" in page
    assert page.count("<script") == 2 and ODD not in page and "hunter2" not in page and ">nan<" not in page
    assert sorted(os.listdir(awkward / "report/figures")) == [
        "mine.png",
        "shots-batch.pdf",
        "shots-batch.png",
        "shots.pdf",
        "shots.png",
    ]
    assert b"/Type3" not in (awkward / "report/figures/shots.pdf").read_bytes()
    assert (awkward / "results.csv").exists()


def test_every_table_of_results_flags_cut_prompts(awkward):
    tables = [file for file in (awkward / "report/tables").iterdir() if file.stem != "banks"]
    assert len(tables) == 12
    assert all("Long prompts are cut" in file.read_text() for file in tables)


def test_in_a_browser_wide_and_narrow(awkward, tmp_path, monkeypatch, open_page):
    monkeypatch.setattr("contrast_icl.reporting.sections.figures.charts", lambda *summaries: [])
    usual = tmp_path / "usual"
    cells = grid(["EleutherAI/gpt-j-6b"], ["imdb"], ["sst2", "mr"], ["random", "random+human"], (2, 4, 8))
    write_report(write_output(usual, cells, 20, prompt=REVIEW))
    seen = []
    for path, width in ((awkward, 360), (awkward, 1280), (usual, 360), (usual, 1280)):
        page = open_page(path / "report.html", width)
        page.wait_for_selector("#browser-detail pre")
        seen.append(
            page.evaluate("""() => {
              const all = selector => Array.from(document.querySelectorAll(selector));
              all("details").forEach(part => part.open = true);
              return {
                spill: document.documentElement.scrollWidth - document.documentElement.clientWidth,
                scrolls: all(".scroll").some(part => part.scrollWidth > part.clientWidth),
                images: all("img").map(image => image.naturalWidth > 0),
                outside: all("link, iframe, [src]:not([src^='data:'])").length,
                scripts: all("script").length,
                deadLinks: all("a").filter(link => !document.getElementById(link.hash.slice(1))).length,
                prompts: [all("#prompts pre")[0].textContent, all("#browser-detail pre")[0].textContent],
              };
            }""")
        )
    on_a_phone, *_, on_a_laptop = [page.pop("scrolls") for page in seen]
    assert on_a_phone and not on_a_laptop
    sound = {"spill": 0, "images": [], "outside": 0, "scripts": 2, "deadLinks": 0, "prompts": [REVIEW] * 2}
    assert seen == [sound | {"images": [True, True]}] * 2 + [sound] * 2


def test_the_tables_compile_with_any_name_and_fit_the_page(awkward, tmp_path, monkeypatch):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex, with booktabs, on PATH")
    cells = grid([ODD], [ODD], [ODD, "mr"], [ODD, f"kate+{ODD}"], (0, 4), range(2))
    monkeypatch.setattr("contrast_icl.reporting.sections.figures.charts", lambda *summaries: [])
    write_report(write_output(tmp_path, cells, 20))
    files = [*(awkward / "report/tables").glob("*.tex")]
    files += [tmp_path / f"report/tables/{name}.tex" for name in ("ranking", "targets", "confusion")]
    tables = "".join(file.read_text() for file in files)
    labels = re.findall(r"\\label\{(.*)\}", tables)
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{preamble}Text\n{tables}\\end{{document}}")
    arguments = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "all.tex"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1500:]
    assert "Float too large" not in done.stdout and tables.count(r"\toprule") == len(set(labels)) == 17


@given(st.text("ab *_`[]()<>|\\&;#!~$:@\n", min_size=1).map(lambda text: f"x{text}x"))
def test_markdown_shows_any_name_as_it_is(name):
    markdown = to_markdown([Table("title", "caption", ["name", "value"], [[[Entry(name), Entry("1")]]])])
    cells = re.findall("<td.*?>(.*?)</td>", MarkdownIt().enable(["table", "strikethrough"]).render(markdown))
    assert cells == [html.escape(name.replace("\n", " "), quote=False), "1"]


@given(*[st.lists(st.sampled_from(["good", "bad", "not", "film"]), max_size=12)] * 2)
def test_a_diff_holds_both_texts(before, after):
    pieces = word_diff(" ".join(before), " ".join(after))
    assert " ".join(text for kind, text in pieces if kind != "added").split() == before
    assert " ".join(text for kind, text in pieces if kind != "removed").split() == after


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ({}, ["shots"]),
        ({"sources": ["imdb", "sst2"]}, ["shots", "sources"]),
        ({"methods": ["random", "kate", "random+cd", "kate+cd"]}, ["shots", "selectors"]),
        ({"methods": ["random", "random+cd", "random+human"]}, ["shots", "banks"]),
        ({"overflow": ["drop", "shorten"]}, ["shots", "overflow"]),
        ({"models": list("abcdefghijklm")}, ["shots", "shots-2"]),
    ],
)
def test_a_job_gets_the_figures_that_its_cells_allow(tmp_path, keys, names):
    summaries = load_numbers(write_output(tmp_path, grid(seeds=[0], **keys), 10)).under("none")
    assert [chart.name for chart in charts(summaries)] == names


def test_a_figure_draws_the_summarys_intervals(tmp_path):
    summaries = load_numbers(write_output(tmp_path, grid(sources=["imdb", "sst2"]))).under("none")
    figure = draw(charts(summaries)[1])
    bars = [bar for lines in figure.axes[0].collections[::2] for bar in lines.get_segments()]
    assert [tuple(bar[:, 0]) for bar in bars] == [(100 * one.ci_low, 100 * one.ci_high) for one in summaries]
    figure.draw_without_rendering()
    assert figure.legends[0].get_window_extent().y0 > figure.axes[0].get_window_extent().y1
    assert [text.get_text().strip() for text in figure.legends[0].texts] == [
        "from sst2 (in distribution)",
        "from imdb (out of distribution)",
    ]


@pytest.mark.parametrize(
    ("overrides", "cell", "expected"),
    [
        ([], {}, 61.48),
        (
            [],
            {"targets": ["mr"], "methods": ["bm25"], "shots": [2], "models": ["huggyllama/llama-7b"]},
            86.21,
        ),
        (["models.0.alias=big"], {"models": ["big"]}, 61.48),
        (["models=[{name: gpt2, alias: gpt2-xl}]"], {"models": ["gpt2-xl"]}, None),
        ([], {"models": ["meta-llama/Llama-2-7b-hf"]}, None),
        (["targets.split=validation"], {}, None),
        (["sources=[{name: mr, alias: imdb}]"], {}, None),
        (["counterfactuals.cd.method=spans"], {}, None),
        ([], {"pool": ["cd"]}, None),
        ([], {"shots": [6]}, None),
    ],
)
def test_published_figures_stand_only_where_model_and_data_match(tmp_path, overrides, cell, expected):
    cells = grid(**{"models": ["openai-community/gpt2-xl"], "methods": ["random+cd"], "seeds": [0]} | cell)
    (summary,) = load_numbers(write_output(tmp_path, cells, 10)).under("none")
    assert (
        PaperResults(load_job("paper-table6", overrides).model_dump(mode="json")).accuracy(summary)
        == expected
    )


def test_the_papers_figures_have_a_table_of_their_own(tmp_path):
    cells = grid(["openai-community/gpt2-xl"], methods=["kate", "votek"], shots=[4, 6], seeds=[0])
    section = sections(
        write_output(tmp_path, cells, 10, job=load_job("paper-table6").model_dump(mode="json"))
    )
    tables = section["accuracy"].tables()
    ours = f"{100 * section['accuracy'].numbers.summaries[0].score:.2f}"
    assert [[entry.text for entry in row[1:]] for row in tables["paper"][0].rows] == [
        ["kate", f"{ours} (50.63)"]
    ]
    assert not any(entry.note for row in tables["accuracy"][0].rows for entry in row)


def test_findings_claim_only_what_was_tested(tmp_path):
    def headlines(name, **keys):
        return " ".join(headline for headline, _ in findings(write_output(tmp_path / name, grid(**keys))))

    assert "Before calibration, random+cd clearly beat random." in headlines("real")
    assert "no method clearly differs from random" in headlines("none", methods=["random", "dpp"])
    assert "No method was tested against random." in headlines("one", seeds=[0])
    assert headlines("cut", overflow=["cut-left"]) == "11 of 11 cells ran under a policy that cuts prompts."


def test_a_copy_without_the_store_is_still_reported(tmp_path, monkeypatch):
    monkeypatch.setattr("contrast_icl.reporting.sections.figures.charts", lambda *summaries: [])
    output = write_output(tmp_path, grid(seeds=[0]), 10)
    assert len(sections(output)["prompts"].sample()) == 3
    shutil.rmtree(tmp_path / "store")
    write_report(output)
    assert "which this folder lacks" in (tmp_path / "report.html").read_text()


def test_series_can_be_told_apart():
    assert len({look(series)["color"] for series in range(11)}) == 11
    assert len({tuple(look(series).values()) for series in range(110)}) == 110
