"""Parses a job's YAML. Names and labels stay text, and a repeated key is refused."""

import re
from collections.abc import Sequence
from typing import Any

import yaml

from ...core.errors import UserError

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 20_000
_TAG = "tag:yaml.org,2002:"
TEXT_KEYS = frozenset(
    {"name", "alias", "revision", "description", "instruction", "fields", "edit", "examples", "source"}
    | {"split", "config", "sheet", "text", "label", "labels", "judge_labels", "pool", "words"}
    | {"pair_id", "counterfactual", "counterfactual_label", "choices", "stop", "pattern"}
)
"""Keys whose values are text, even where they look like `007`, `1.10` or `true`."""
_OPEN_KEYS = {"options", "selectors", "chat_template_kwargs"}  # What these hold is not ours to interpret.
_FENCED = re.compile(r"(\s*)```\w*(\r?\n.*)```\s*", re.DOTALL)
_LINE_START = re.compile(r"^[ \xa0]*(?:-[ \xa0]+)?(?:[\w-]+:[ \xa0]+)?", re.MULTILINE)


class _Loader(yaml.SafeLoader):
    """Reads plain values as YAML 1.2 does: `yes`, `no`, `1:30` and dates are text, and `010` is ten."""

    yaml_implicit_resolvers = {}
    _depth = _values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        self._values += 1
        if self._depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it is nested more than {MAX_DEPTH} deep")
        if self._values > 2 * MAX_VALUES:  # Keys count here too. Parsing is slow, so stop early.
            raise yaml.YAMLError(f"it holds more than {MAX_VALUES:,} values")
        event: Any = self.peek_event()
        if getattr(event, "tag", None) not in (None, _TAG + "str"):
            raise yaml.MarkedYAMLError(problem="a job takes no !tags", problem_mark=event.start_mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?\d[\d_]{0,30}",
    "float": r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(f"(?:{_pattern})$"), None)
_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value.replace("_", "")))


def _join_surrogates(loader: Any, node: Any) -> str:
    """Joins the two halves in which JSON escapes an emoji, which PyYAML leaves apart."""
    return loader.construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16")


_Loader.add_constructor(_TAG + "str", _join_surrogates)


def clean_pasted(text: str) -> str:
    """Removes what copying adds (a code fence, no-break spaces), and replaces JSON's tab indents."""
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1] + fenced[2]
    if text.lstrip().startswith("{"):
        text = re.sub(r"(?m)^\t+", " ", text)
    return _LINE_START.sub(lambda start: start[0].replace("\xa0", " "), text)


def parse(text: str, origin: str, path: Sequence[str] = ()) -> Any:
    """Parses YAML. If the text is part of a job, `path` gives the keys that lead to it."""
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_and_tag(root, tuple(path))
        return loader.construct_document(root)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or error
        where = f", line {mark.line + 1}" if mark else ""
        raise UserError(
            f"{origin}{where} is not valid YAML: {problem}.\n"
            "Indent with spaces, and put text that holds `{`, `:` or `#` in double quotes."
        ) from None


def _is_text_value(path: tuple[str, ...]) -> bool:
    """Whether the value at `path` stays text. The outermost known key decides; a name is none."""
    keys = path[2:] if path[:1] in (("counterfactuals",), ("variants",)) else path
    return next((key for key in keys if key in TEXT_KEYS or key in _OPEN_KEYS), None) in TEXT_KEYS


def _check_and_tag(root: yaml.Node, path: tuple[str, ...]) -> None:
    """Refuses repeated keys and runaway aliases, and tags labels and names as text."""
    stack = [(root, path, 0)]
    seen = 0
    while stack:
        node, path, depth = stack.pop()
        if (seen := seen + 1) > MAX_VALUES or depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it expands to more than {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if isinstance(node, yaml.SequenceNode):
            stack += [(item, path, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            names = set()
            for name, value in node.value:
                if not isinstance(name, yaml.ScalarNode) or name.value in names:
                    problem = (
                        f"the key '{name.value}' stands twice"
                        if isinstance(name.value, str)
                        else "a key is no word"
                    )
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=name.start_mark)
                names.add(name.value)
                name.tag = name.tag if name.tag == _TAG + "merge" else _TAG + "str"
                stack.append((value, (*path, name.value), depth + 1))
        elif _is_text_value(path) and node.tag != _TAG + "null":
            node.tag = _TAG + "str"
