import re
import shlex
from pathlib import Path

import pytest
import yaml
from command_line import parse
from small_jobs import job

from contrast_icl import load_job, run
from contrast_icl.jobs.config.jobfile import ready_made_jobs

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        pytest.param(block, id=f"{page.name}-{number}")
        for page in PAGES
        for number, block in enumerate(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S))
    ]


@pytest.mark.parametrize("block", blocks("yaml"))
def test_job_snippets_are_valid(block, tmp_path):
    rest = {"sources": ["imdb"], "targets": ["sst2"], "models": ["m"]}
    missing = {key: value for key, value in rest.items() if not re.search(rf"^{key}:", block, re.M)}
    (tmp_path / "job.yaml").write_text(block + (yaml.safe_dump(missing) if missing else ""))
    assert load_job(tmp_path / "job.yaml").sources


@pytest.mark.parametrize("block", [block for block in blocks("sh") if "contrast-icl " in block.values[0]])
def test_commands_parse(block):
    for line in re.findall(r"^(?:\S*/)?contrast-icl ([^|>\n]*)", block.replace("\\\n", " "), re.M):
        given = parse(shlex.split(line, comments=True))
        named = given.get("job") or ""
        if named in ready_made_jobs() or (named := ROOT / named).is_file():
            assert load_job(named, given.get("overrides") or ()).sources


@pytest.mark.parametrize("block", blocks("python"))
def test_python_snippets_compile(block):
    assert compile(block, "snippet", "exec").co_code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_every_page(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
    assert page == PAGES[0] or f"({page.relative_to(ROOT)})" in PAGES[0].read_text()


def test_the_example_selector_runs_with_its_option(tmp_path, monkeypatch):
    (snippet,) = (block.values[0] for block in blocks("python") if "class Shortest" in block.values[0])
    (tmp_path / "from_docs.py").write_text(snippet)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "pool.csv").write_text(
        "text,label\nBad,Negative\nA very fine film,Positive\nA dull one,Negative\n"
    )
    name = "from_docs:Shortest"
    keys = job(sources=str(tmp_path / "pool.csv"), methods=name, selectors={name: {"at_least": 5}}, shots=2)
    selections = run(keys, tmp_path / "out", until="select", local=True, quiet=True).selections
    assert list(selections.demo_ids[0]) == ["pool-2", "pool-1"]


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs/architecture.md").read_text().split("## Folders")[0])
    assert len(named) > 20
    assert [path for path in named if not (ROOT / path).exists()] == ["store/", "predictions/"]
