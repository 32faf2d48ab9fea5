"""Nothing outside tasks/ asks which kind a task is, by its name or by what only that kind has."""

import ast
import re
from pathlib import Path

import pytest

from contrast_icl.tasks.registry import KINDS

ROOT = Path(__file__).parents[2]
FOLDERS = [path.name for path in ROOT.iterdir() if (path / "__init__.py").exists() and path.name != "tasks"]
NAMES = "|".join(KINDS)
COLUMNS = "answers|reply|reasoning|finish|exact_match|f1|logprobs|prediction_length|tie|scored_by"
EXAMPLE = r"(\w+\.)*(example|query|demo|question|first|asked|one)"
ANYWHERE = re.compile(
    rf"'({NAMES})'"
    r"|(\S*\.)?_?task\.(type|max_tokens|stop|pattern|strict)"
    rf"|'({COLUMNS})' (not )?in (row|metrics)|row\.get\('({COLUMNS})'.*"
    rf"|'(?!reply)({COLUMNS})' (not )?in \w+\.column_names"
    r"|(isinstance|type)\([\w.]*\bkind(, [A-Z]\w+)?\)"
    r"|.*\[len\(.*task\.fields\):\]"
)
AS_A_CONDITION = re.compile(rf"(\S*\.)?_?task\.(labels|choices)|{EXAMPLE}\.(options|answers)")
MODULES = {"registry", *(kind.__module__.rpartition(".")[2] for kind in KINDS.values())}


def conditions(node):
    if isinstance(node, ast.If | ast.IfExp | ast.While):
        return [node.test]
    if isinstance(node, ast.BoolOp):
        return node.values
    if isinstance(node, ast.comprehension):
        return node.ifs
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return [node.operand]
    return node.args if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "bool" else []


def questions(source):
    """The expressions that ask. A message may name the kind."""
    nodes = list(ast.walk(ast.parse(source)))
    shown = {node.value for node in nodes if isinstance(node, ast.FormattedValue)}
    small = ast.Constant | ast.Attribute | ast.Compare | ast.Call | ast.Subscript
    found = [
        n for n in nodes if isinstance(n, small) and n not in shown and ANYWHERE.fullmatch(ast.unparse(n))
    ]
    found += [one for n in nodes for one in conditions(n) if AS_A_CONDITION.fullmatch(ast.unparse(one))]
    for node in nodes:
        path = (node.module or "").split(".") if isinstance(node, ast.ImportFrom) else []
        if "tasks" in path and path[-1] in MODULES:
            found.append(node)
    return list(map(ast.unparse, found))


def test_no_other_folder_asks():
    paths = [path for folder in (*FOLDERS, "selectors") for path in (ROOT / folder).rglob("*.py")]
    found = {str(path.relative_to(ROOT)): asks for path in paths if (asks := questions(path.read_text()))}
    assert len(paths) > 200
    # These take whatever fields a record has, and are given no task.
    assert found == {
        "core/records.py": ["example.options"],
        "storage/legacy.py": ["'finish' not in shard.column_names"],
        "cli/data.py": ["row.get('answers', [row['label']])"],
    }


@pytest.mark.parametrize(
    "code",
    [
        "step = STEPS[job.task.type]",
        "is_free = kind == 'free-form'",
        "has_labels = bool(task.labels)",
        "labels = output.task.labels or letters",
        "if not self.task.labels: pass",
        "size = 1 if row.query.options else 0",
        "texts = [row for row in rows if 'reply' in row]",
        "right = row.get('exact_match', same)",
        "old = 'finish' not in shard.column_names",
        "options = query[len(self.task.fields) :]",
        "room = window - task.max_tokens",
        "is_free = isinstance(task.kind, Written)",
        "from ..tasks.kinds.free_form import FreeForm",
    ],
)
def test_each_way_of_asking_is_found(code):
    assert len(questions(code)) == 1
