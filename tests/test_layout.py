import ast
import shutil
import subprocess
import sys
import zipfile
from collections import Counter
from graphlib import TopologicalSorter
from itertools import chain, takewhile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = (
    ("core",),
    ("plugins", "replies"),
    ("storage",),
    ("tasks",),
    ("data", "outputs", "tokenization", "workers"),
    ("cluster", "engines", "evaluation", "generation", "reporting", "selectors"),
    ("analysis",),
    ("jobs",),
    ("cli",),
)
FOLDERS = [folder for layer in LAYERS for folder in layer]


def files(folder):
    return [path for path in (ROOT / folder).rglob("*") if path.is_file() and "__pycache__" not in path.parts]


def imports(path):
    """Dotted names; the project's own start with a dot and go from the root."""
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = ["", *package[: len(package) - node.level + 1]] if node.level else []
            yield from (".".join([*base, *filter(None, [node.module]), alias.name]) for alias in node.names)


@pytest.mark.parametrize("folder", FOLDERS)
def test_imports_go_down_and_only_cluster_imports_ray(folder):
    names = {name for path in files(folder) if path.suffix == ".py" for name in imports(path)}
    own = {name.split(".")[1] for name in names if name.startswith(".")}
    assert "core" in own
    below = chain.from_iterable(takewhile(lambda layer: folder not in layer, LAYERS))
    assert own <= {folder, *below}
    outside = {name.split(".")[0] for name in names}
    assert ("ray" in outside) == (folder == "cluster")
    assert "contrast_icl" not in outside


def test_no_import_cycle():
    paths = [path for folder in FOLDERS for path in files(folder) if path.suffix == ".py"]
    modules = {"." + ".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in paths}
    modules = {name.removesuffix(".__init__"): path for name, path in modules.items()}
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports(path)} & {*modules}
        for module, path in modules.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(modules) > 100


def test_a_folder_has_few_files_and_its_tests_have_its_name():
    sizes = Counter(path.parent for folder in FOLDERS for path in files(folder) if path.stem != "__init__")
    assert {folder: size for folder, size in sizes.items() if size > 15} == {}
    tested = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    assert [folder for folder in tested if not (ROOT / folder).is_dir()] == []


def python(code):
    return subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True
    ).stdout


def test_the_standard_selectors_module_imports_from_the_root():
    assert python("import selectors; print(selectors.EVENT_READ)") == "1\n"
    assert [path.name for path in ROOT.glob("*.py")] == ["__init__.py"]


def test_the_package_and_the_command_import_nothing_heavy():
    loaded = set(python("import sys, contrast_icl, contrast_icl.cli.main; print(*sys.modules)").split())
    assert "typer" in loaded
    assert not loaded & {"torch", "ray", "pandas", "pyarrow", "numpy", "transformers", "pydantic"}


@pytest.mark.heavy
def test_the_wheel_holds_every_code_and_data_file(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "out", "__pycache__")
    )
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    held = {
        name for name in zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist() if "dist-info" not in name
    }
    expected = [path for folder in FOLDERS for path in files(folder)] + [
        ROOT / "__init__.py",
        ROOT / "py.typed",
    ]
    assert held == {f"contrast_icl/{path.relative_to(ROOT)}" for path in expected}
