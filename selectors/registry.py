"""Looks selectors up by name, and parses methods: SELECTOR, then any +BANK, then any +unrelated."""

from collections.abc import Callable, Mapping
from typing import Any

from ..core.errors import UserError, did_you_mean
from ..core.model import Model
from ..plugins.loading import import_subclass, read_options
from ..storage.keys import VERSIONS, versioned
from .base import ModelSelector, QuerySelector, Selector, SelectorOptions, TaskSelector

UNRELATED = "unrelated"
SELECTORS = {
    "random": "random_order:Random",
    "balanced": "balanced:Balanced",
    "kate": "kate:Kate",
    "bm25": "bm25:BM25",
    "cluster": "kmeans:Cluster",
    "dpp": "dpp:Dpp",
    "dpp-query": "dpp_query:DppQuery",
    "fixed": "fixed:Fixed",
    "votek": "votek:VoteK",
    "cone": "cone:ConE",
    "mdl": "mdl:Mdl",
}
"""Each built-in selector's module in this folder, and its class. They are imported on first use."""


def parse_method(method: str) -> tuple[str, str | None]:
    """Splits a method into its selector's name and its partner: a bank's name, `unrelated` or None."""
    name, *partners = method.split("+")
    is_control = len(partners) == 2 and partners[0] != partners[1] == UNRELATED
    if not all((name, *partners)) or (len(partners) > 1 and not is_control) or method.split() != [method]:
        raise UserError(
            f"Cannot read the method '{method}'. Write SELECTOR, SELECTOR+BANK, SELECTOR+{UNRELATED} or "
            f"SELECTOR+BANK+{UNRELATED}, without spaces."
        )
    _check_name(name)
    return name, partners[0] if partners else None


def is_unrelated(method: str) -> bool:
    """Whether each pick is followed by another example, or another's edit, in place of its own."""
    return method.endswith(f"+{UNRELATED}")


def selector_class(name: str) -> type[Selector]:
    _check_name(name)
    path = f"{__package__}.{SELECTORS[name]}" if name in SELECTORS else name
    return import_subclass(path, "selector", TaskSelector, QuerySelector, ModelSelector)


def is_deterministic(method: str, given: Mapping[str, Any] | None = None) -> bool:
    """Whether all seeds give the same demonstrations under these options. No partner depends on the seed."""
    name = parse_method(method)[0]
    return selector_class(name).deterministic or (
        bool(given) and selector_options(name, given).ignores_seed()
    )


def model_selector(method: str) -> type[ModelSelector] | None:
    """Returns the method's selector if that asks the evaluated model."""
    selector = selector_class(parse_method(method)[0])
    return selector if issubclass(selector, ModelSelector) else None


def selector_options(name: str, given: Mapping[str, Any] | None) -> SelectorOptions:
    return read_options(selector_class(name).Options, given or {}, f"selector {name}", f"selectors.{name}")


def selector_identity(
    name: str, given: Mapping[str, Any] | None, encoder: Model | None, code_hash: Callable[[str], str]
) -> tuple[Any, ...]:
    """Returns what a selector adds to a stored selection's key. A user's class also adds its code's hash."""
    code = name not in SELECTORS and code_hash(name)
    version = versioned(selector_class(name).version)
    options = selector_options(name, given)
    if options.skip_repeats:  # Its picks depend on which texts are duplicates.
        version += versioned(VERSIONS["leaks"])
    return name, code, options, encoder and encoder.identity, *version


def picks_for(method: str, shots: int) -> int:
    """Counts the candidates that the selector picks: one per shot, or one per pair of shots."""
    if parse_method(method)[1] is None:
        return shots
    if shots % 2:
        raise UserError(
            f"{method} shows pairs, so {shots} shots cannot be: use an even number, "
            f"such as {shots + 1}, in `shots`."
        )
    return shots // 2


def _check_name(name: str) -> None:
    if name not in SELECTORS and ":" not in name:
        raise UserError(
            f"'{name}' is not a selector. Use one of {', '.join(SELECTORS)}, or module:Class for your own."
            + did_you_mean(name.lower(), SELECTORS)
        )
