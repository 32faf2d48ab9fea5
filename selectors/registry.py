"""Selectors by name, and the grammar of a method: SELECTOR, SELECTOR+BANK or SELECTOR+unrelated."""

import inspect
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from pydantic import ValidationError

from ..core.errors import UserError, did_you_mean
from ..core.plugins import import_named
from ..core.selector import QuerySelector, Selector, SelectorOptions, TaskSelector

UNRELATED = "unrelated"
_BUILT_IN = {
    "random": ("random_order", "Random"),
    "balanced": ("balanced", "Balanced"),
    "kate": ("kate", "Kate"),
    "bm25": ("bm25", "BM25"),
    "cluster": ("kmeans", "Cluster"),
    "dpp": ("dpp", "Dpp"),
    "dpp-query": ("dpp_query", "DppQuery"),
}
SELECTORS = tuple(_BUILT_IN)


def parse_method(method: str) -> tuple[str, str | None]:
    """The selector's name, and what its choices are paired with: a bank's name, `unrelated` or None."""
    name, plus, partner = method.partition("+")
    if not name or (plus and not partner) or "+" in partner or method != "".join(method.split()):
        raise UserError(
            f"Cannot read the method '{method}'. Write SELECTOR, SELECTOR+BANK or SELECTOR+{UNRELATED}, "
            "without spaces."
        )
    _check_name(name)
    return name, partner or None


def selector_class(name: str) -> type[Selector]:
    _check_name(name)
    if name in _BUILT_IN:
        module, class_name = _BUILT_IN[name]
        return getattr(import_module(f".{module}", __package__), class_name)
    named = import_named(name)
    if not (isinstance(named, type) and issubclass(named, TaskSelector | QuerySelector)):
        raise UserError(
            f"'{name}' is not a selector. Make it a subclass of TaskSelector or QuerySelector, "
            "from contrast_icl."
        )
    if inspect.isabstract(named):
        raise UserError(
            f"The selector '{name}' lacks {', '.join(sorted(named.__abstractmethods__))}(). Add it."
        )
    return named


def is_deterministic(method: str) -> bool:
    """Whether every seed gives the same demonstrations. No kind of partner depends on the seed."""
    return selector_class(parse_method(method)[0]).deterministic


def selector_options(name: str, given: Mapping[str, Any] | None) -> SelectorOptions:
    options = selector_class(name).Options
    try:
        return options.model_validate(given or {})
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] != "extra_forbidden":
            raise UserError(f"selectors.{name}.{key}: {first['msg']}.") from None
        raise UserError(
            f"The selector {name} has no option '{key}'. It takes: {', '.join(options.model_fields)}."
            + did_you_mean(key, options.model_fields)
        ) from None


def picks_for(method: str, shots: int) -> int:
    """How many candidates the selector picks: one a shot, or one for each pair of shots."""
    if parse_method(method)[1] is None:
        return shots
    if shots % 2:
        raise UserError(
            f"{method} shows pairs, so {shots} shots cannot be: use an even number, "
            f"such as {shots + 1}, in `shots`."
        )
    return shots // 2


def _check_name(name: str) -> None:
    if name not in _BUILT_IN and ":" not in name:
        raise UserError(
            f"'{name}' is not a selector. Use one of {', '.join(SELECTORS)}, or module:Class for your own."
            + did_you_mean(name.lower(), SELECTORS)
        )
