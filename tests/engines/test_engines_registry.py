"""Engines are known by what they declare, and a new one takes a class and a line."""

import ast
from pathlib import Path

import pytest

from contrast_icl.engines.registry import ENGINES

ROOT = Path(__file__).parents[2]


def uses_of_one_engine(source):
    """The lines that compare with an engine's name, set one, or import from one engine's folder."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            imported = [f".{node.module}.{alias.name}." for alias in node.names]
            if any(f".engines.{name}." in path for name in ENGINES for path in imported):
                yield node.lineno
        elif isinstance(node, ast.Compare | ast.MatchValue | ast.Dict | ast.keyword):
            named = any(isinstance(part, ast.Constant) and part.value in ENGINES for part in ast.walk(node))
            if named and "find_spec(" not in ast.unparse(node):  # That looks for vLLM, the package.
                yield node.lineno


@pytest.mark.parametrize(
    "line",
    [
        'model.engine == "openai"',
        'spec.engine not in ("auto", "vllm")',
        'spec.model_copy(update={"engine": "transformers"})',
        "from ..engines.openai.access import Key",
        "from ..engines import vllm",
    ],
)
def test_the_search_finds_a_use_of_one_engine(line):
    assert list(uses_of_one_engine(line))


def test_no_code_outside_engines_knows_an_engine_by_name():
    folders = {path.name for path in ROOT.glob("[a-z]*/")} - {"engines", "tests", "benchmarks", "build"}
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    assert len(paths) > 100
    assert [f"{path}:{line}" for path in paths for line in uses_of_one_engine(path.read_text())] == []
