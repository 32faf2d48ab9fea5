"""A stored result never outlives an edit to a user's code or weights, and is kept otherwise."""

import importlib
import inspect
import os
import subprocess
import sys
import time
from itertools import count

import pytest
from small_jobs import run, without_figures  # noqa: F401

from contrast_icl.cluster.dependencies import RuntimeDependencies
from contrast_icl.core.errors import UserError
from contrast_icl.core.hashing import digest
from contrast_icl.core.model import ModelSpec
from contrast_icl.jobs.config.models import resolve_model
from contrast_icl.plugins.loading import code_hash, import_named
from contrast_icl.plugins.weights import weight_files
from contrast_icl.workers.work import Hardware

pytestmark = pytest.mark.heavy

CELL = """
from functools import cache
from contrast_icl import SelectorOptions, TaskSelector
START = 0
SKIPPED = {"a", "b", "c"}
@cache
def step():
    return 1
class Base(TaskSelector):
    end = 20
    @staticmethod
    def order(rows):
        return sorted(rows)
class Mine(Base):
    class Options(SelectorOptions):
        size: int = 3
    def choose(self, k, seed, banned):
        rows = [row for row in range(START, self.end, step()) if row not in banned and row not in SKIPPED]
        return self.order(rows)[:k]
"""
EDITS = [
    ("START = 0", "START = 5"),
    ("return 1", "return 2"),
    ("end = 20", "end = 9"),
    ("sorted(rows)", "sorted(rows)[::-1]"),
    ("[:k]", "[-k:]"),
    ("    def choose", "    def order(self, rows):\n        return rows[::-1]\n    def choose"),
]


def forget(folder):
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a module. Each gets a later time, since Python's bytecode cache counts whole seconds."""
    times = count(int(time.time()), 2)

    def write(name, source):
        path = tmp_path / f"{name}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(source)
        os.utime(path, (now := next(times), now))
        importlib.invalidate_caches()

    monkeypatch.syspath_prepend(tmp_path)
    yield write
    forget(tmp_path)


@pytest.fixture
def notebook(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", type(sys)("__main__"))
    return lambda cell: exec(cell, vars(sys.modules["__main__"]))


def test_a_class_in_a_notebook_is_reused_only_under_a_version_of_its_own(notebook):
    notebook(CELL.replace("end = 20", "end = version = 20"))
    assert code_hash("__main__:Mine") != code_hash("__main__:Mine")
    notebook("Mine.version = 1")
    before = code_hash("__main__:Mine")
    assert code_hash("__main__:Mine") == before
    notebook("Mine.version = 2")
    assert code_hash("__main__:Mine") != before


def test_a_class_in_a_notebook_keeps_its_key_after_a_restart():
    script = f"{CELL}\nMine.version = 1\nfrom contrast_icl.plugins.loading import code_hash\n"
    script += "print(code_hash('__main__:Mine'))"
    keys = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(keys) == 1


def test_a_class_in_one_file_keeps_its_released_key(write):
    write("mine", f"import numpy, json{CELL}".rstrip())
    assert code_hash("mine:Mine") == digest(inspect.getsource(sys.modules["mine"]))


@pytest.mark.parametrize(
    "source",
    [
        "from kit.helper import Base\nclass Mine(Base): ...",
        "from kit import helper\nclass Mine:\n    def score(self):\n        return helper.Base",
        "class Mine:\n    def score(self):\n        import kit.middle",
        "class Mine:\n    def score(self):\n        from kit import helper",
        "import kit.helper\nclass Mine:\n    def score(self):\n        return kit.helper.Base",
    ],
)
def test_an_edit_to_an_imported_file_changes_the_key(write, tmp_path, source):
    def key():
        forget(tmp_path)
        return code_hash("mine:Mine")

    write("kit/__init__", "")
    write("kit/middle", "from . import helper")
    write("kit/helper", "class Base:\n    size = 1")
    write("mine", source)
    before = key()
    write("kit/unrelated", "size = 2")
    assert key() == before
    write("kit/helper", "class Base:\n    size = 2")
    assert key() != before


def test_an_edit_to_the_base_of_a_notebooks_class_changes_its_key(write, notebook, tmp_path):
    def key():
        forget(tmp_path)
        import_named("helper:Base")
        notebook("from helper import Base\nclass Mine(Base):\n    version = 1")
        return code_hash("__main__:Mine")

    write("helper", "class Base:\n    size = 1")
    before = key()
    assert key() == before
    write("helper", "class Base:\n    size = 2")
    assert key() != before


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("use", [code_hash, import_named])
def test_a_file_edited_after_its_import_is_refused_until_it_is_reloaded(write, edit, use):
    write("mine", CELL)
    use("mine:Mine")
    write("mine", CELL.replace(*edit))
    with pytest.raises(UserError, match=r"mine\.py was edited after it was imported"):
        code_hash("mine:Mine")
    importlib.reload(sys.modules["mine"])
    assert code_hash("mine:Mine") == digest(CELL.replace(*edit))


def test_a_file_that_may_be_newer_than_its_import_has_a_key_for_that_import_alone(write, tmp_path):
    write("unseen", CELL)
    module = importlib.import_module("unseen")
    write("unseen", edited := CELL.replace(*EDITS[0]))
    old_code = code_hash("unseen:Mine")
    assert code_hash("unseen:Mine") == old_code != digest(edited)
    importlib.reload(module)
    assert code_hash("unseen:Mine") == digest(edited)
    write("unseen", CELL)
    importlib.reload(module)
    write("unseen", edited + "# Once more.\n")
    assert code_hash("unseen:Mine") not in (old_code, digest(edited + "# Once more.\n"))


@pytest.mark.parametrize("helper", ["class Base:\n    size = 1", "Base = [1]"])
def test_a_class_that_uses_something_from_before_a_reload_is_refused(write, helper):
    write("helper", helper)
    write("mine", "from helper import Base\nclass Mine:\n    part = Base")
    before = code_hash("mine:Mine")
    write("helper", helper.replace("1", "2"))
    importlib.reload(sys.modules["helper"])
    with pytest.raises(UserError, match="mine may still use code from before helper was reloaded"):
        code_hash("mine:Mine")
    importlib.reload(sys.modules["mine"])
    assert code_hash("mine:Mine") != before


def test_workers_are_sent_a_helper_that_is_imported_late(write, tmp_path):
    write("helper", "size = 1")
    write("unrelated", "size = 1")
    write("mine", "class Mine:\n    def score(self):\n        import helper")
    staged = RuntimeDependencies(("mine:Mine",)).stage_code(tmp_path / "staged")
    assert [path.name for path in staged] == ["contrast_icl", "helper.py", "mine.py"]


@pytest.mark.parametrize(
    "keys",
    [
        {"name": "weights"},
        {"options": {"parts": [{"path": "weights"}]}},
        {"options": {"file": "weights/a/w.pt"}},
    ],
)
def test_a_users_engine_is_keyed_by_the_weights_that_it_names(tmp_path, monkeypatch, keys):
    def identity():
        spec = ModelSpec(**{"name": "mine", "engine": "length_engine:LengthEngine"} | keys)
        return resolve_model(spec, "language", Hardware(1)).identity

    monkeypatch.chdir(tmp_path)
    assert "files" not in identity()
    (tmp_path / "weights/a").mkdir(parents=True)
    (tmp_path / "weights/a/w.pt").write_text("1")
    before = identity()
    (tmp_path / "weights/.lock").write_text("1")
    assert identity() == before
    (tmp_path / "weights/a/w.pt").write_text("2")
    os.utime(tmp_path / "weights/a/w.pt", (1, 1))
    assert identity() != before


def test_every_file_that_an_option_names_is_in_the_key_but_for_outputs_and_scratch(tmp_path):
    def identity(engine):
        spec = ModelSpec(name="mine", engine=engine, options=options)
        return resolve_model(spec, "language", Hardware(1)).identity

    for name in ("out/run.json", "out/store/results.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("1")
    options = {"folder": str(tmp_path), "separator": "/", "prompt": "long " * 999}
    assert weight_files(None, options) == []
    for name in ("bias.txt", "table.jsonl", "w"):
        (tmp_path / name).write_text("1")
    assert [name for name, *_ in weight_files(None, options)] == ["bias.txt", "table.jsonl", "w"]
    assert "files" in identity("length_engine:LengthEngine")
    assert "files" not in identity("gated_engine:GatedEngine")


@pytest.mark.usefixtures("without_figures")
def test_a_job_follows_a_selector_that_is_edited_in_a_notebook(notebook, tmp_path):
    def picks():
        output = run(tmp_path, methods="__main__:Mine", shots=2, seeds=0)
        return list(output.selections.demo_ids[0]), output.run["stages"]["select"]["rows_computed"]

    notebook(CELL)
    before, _ = picks()
    notebook("START = 5")
    after, _ = picks()
    assert set(after).isdisjoint(before)
    notebook("Mine.version = 1")
    assert picks()[1] > 0
    assert picks() == (after, 0)


def test_a_rerun_mends_damaged_results_and_computes_nothing(tmp_path):
    run(tmp_path, shots=2, seeds=0)
    for name in ("results.csv", "summary.csv"):
        whole = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(whole[:-30])
        assert run(tmp_path, shots=2, seeds=0).run["stages"]["evaluate"]["rows_computed"] == 0
        assert (tmp_path / name).read_bytes() == whole
