"""Adding a selector, and changing one without reusing what it chose before."""

import importlib
import sys
from pathlib import Path

import pytest
from scripted_selectors import needs
from select_bench import SOURCE, TARGET

from contrast_icl import Example, build_prompt, load_job
from contrast_icl.jobs.plan.planner import plan_job
from contrast_icl.selectors import dpp_query, registry
from contrast_icl.selectors.choosing.choose import choose_demonstrations

LAST_ROWS = """
from PACKAGE.selectors.base import SelectorOptions, TaskSelector


class LastRows(TaskSelector):
    cost = "trivial"
    deterministic = True

    class Options(SelectorOptions):
        skip: int = 0

    def choose(self, k, seed, banned):
        rows = reversed(range(len(self.candidates) - self.options.skip))
        return [row for row in rows if row not in banned][:k]
"""

# Each selector's version, and the rows of SOURCE that it picks for the two QUERIES under seed 1.
PINS = {
    "random": (1, [[11, 27, 3, 10], [11, 27, 3, 10]]),
    "balanced": (1, [[11, 10, 27, 14], [11, 10, 27, 14]]),
    "kate": (1, [[25, 27, 9, 5], [6, 2, 18, 30]]),
    "bm25": (1, [[25, 24, 26, 27], [6, 4, 5, 7]]),
    "cluster": (1, [[21, 14, 20, 23], [21, 14, 20, 23]]),
    "dpp": (1, [[11, 1, 28, 18], [11, 1, 28, 18]]),
    "dpp-query": (1, [[25, 27, 5, 29], [6, 4, 2, 30]]),
    "votek": (2, [[6, 1, 20, 11], [6, 1, 20, 11]]),
    "cone": (1, [[9, 27, 24, 25], [22, 14, 2, 18]]),
    "mdl": (1, [[27, 17, 31, 13], [28, 16, 20, 8]]),
}
PINNED_OPTIONS = {"votek": {"neighbours": 5}, "cone": {"candidates": 8}}
QUERIES = ["a fine camera", "the plot was poor"]


@pytest.fixture
def add(tmp_path, monkeypatch):
    """Adds a selector's file and its registry line, or with no name a user's module. Returns its name."""
    package = importlib.import_module("contrast_icl.selectors")
    monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
    monkeypatch.syspath_prepend(tmp_path)
    modules = []

    def add(source, class_name, name=None):
        module = f"added_{len(modules)}"
        modules.append(module)
        (tmp_path / f"{module}.py").write_text(source.replace("PACKAGE.", ".." if name else "contrast_icl."))
        importlib.invalidate_caches()
        if name:
            monkeypatch.setitem(registry.SELECTORS, name, f"{module}:{class_name}")
        return name or f"{module}:{class_name}"

    yield add
    for module in modules:
        sys.modules.pop(module, None)
        sys.modules.pop(f"{package.__name__}.{module}", None)


@pytest.mark.parametrize("registered", ["a-new-one", None])
def test_a_new_selector_works_in_a_job_in_plan_and_in_memory(add, bench, registered):
    name = add(LAST_ROWS, "LastRows", registered)
    keys = {"methods": [name, f"{name}+cd"], "selectors": {name: {"skip": 1}}, "shots": 2, "seeds": [0, 1]}
    bench.run(**keys)
    rows = bench.published()
    assert set(zip(rows.method, rows.seed, map(tuple, rows.demo_ids), strict=True)) == {
        (name, 0, ("films-30", "films-29")),
        (f"{name}+cd", 0, ("films-10", "films-10~cf")),
    }
    assert bench.groups == []  # It declared that it needs no worker.
    plan = plan_job(load_job(bench.keys | keys))
    assert [row["estimated_from"] for row in plan["methods"]] == [[], ["stand-in for bank cd"]]
    assert build_prompt(SOURCE, "so so", shots=1, selector=name).demos[0].text == SOURCE[-1][0]


def test_a_selector_that_declares_no_cost_has_its_own_workers_and_plan_does_not_run_it(add, bench):
    name = add(LAST_ROWS.replace('cost = "trivial"', ""), "LastRows", "a-new-one")
    bench.run(methods=[name])
    assert [group.name for group in bench.groups] == [f"search {name}"]
    (row,) = plan_job(load_job(bench.keys | {"methods": [name]}))["methods"]
    assert row["estimated_from"] == [f"stand-in for selector {name}"]


def computes(bench, name, **options):
    bench.run(methods=[name], selectors={name: options})
    assert bench.counts["rows_computed"] + bench.counts["rows_reused"] >= len(TARGET)
    return bench.counts["rows_computed"] > 0


def test_raising_a_selectors_version_computes_again(add, bench):
    assert computes(bench, add(LAST_ROWS, "LastRows", "a-new-one"))
    assert not computes(bench, add(LAST_ROWS + "# A comment.\n", "LastRows", "a-new-one"))
    assert computes(bench, add(LAST_ROWS + "\n    version = 2\n", "LastRows", "a-new-one"))


def test_changing_a_default_computes_again_and_writing_one_out_does_not(add, bench):
    assert computes(bench, "dpp-query")
    assert not computes(bench, "dpp-query", scale=0.1, candidates=100, reverse=False)
    add(Path(dpp_query.__file__).read_text().replace("Field(0.1,", "Field(0.5,"), "DppQuery", "dpp-query")
    assert computes(bench, "dpp-query")
    assert not computes(bench, "dpp-query", scale=0.5)
    assert not computes(bench, "dpp-query", scale=0.1)


@pytest.mark.parametrize("registered", ["a-new-one", None])
def test_a_new_selectors_defaults_need_no_declaration_to_count(add, bench, registered):
    name = add(LAST_ROWS, "LastRows", registered)
    assert computes(bench, name)
    assert not computes(bench, name, skip=0)
    assert computes(bench, add(LAST_ROWS.replace("int = 0", "int = 1"), "LastRows", registered))


@pytest.mark.parametrize("name", PINS)
def test_a_selector_picks_the_same_until_its_version_is_raised(name):
    pool = [Example(str(row), (text,), label) for row, (text, label) in enumerate(SOURCE)]
    choices = choose_demonstrations(
        pool, QUERIES, name, 4, 1, **needs(name, [], **PINNED_OPTIONS.get(name, {}))
    )
    picks = [[int(demo.id) for demo in choice.demos] for choice in choices]
    version = registry.selector_class(name).version
    pinned_version, pinned_picks = PINS[name]
    assert version == pinned_version, f"{name} has a new version. Set its PINS entry to {version, picks}."
    assert picks == pinned_picks, (
        f"{name} picks differently, and jobs would reuse its old picks. If that is meant, give its class "
        f"`version = {version + 1}`, and set its PINS entry to {version + 1, picks}."
    )
