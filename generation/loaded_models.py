"""Several loaded models as the one thing that a pool holds."""

from collections.abc import Mapping
from typing import Any

from ..core.hashing import digest
from ..core.model import Model
from ..core.work import Usage


def model_key(model: Model) -> str:
    """Equal for two entries that one loaded copy can serve."""
    return digest(model.identity, model.gpus, model.spec.base_url, model.spec.api_key_env)


class LoadedModels:
    def __init__(self, loaded: Mapping[str, Any]) -> None:
        self._loaded = loaded

    def __contains__(self, model: Model) -> bool:
        return model_key(model) in self._loaded

    def __getitem__(self, model: Model) -> Any:
        return self._loaded[model_key(model)]

    @property
    def usage(self) -> Usage:
        return sum((Usage(getattr(one, "usage", ())) for one in self._loaded.values()), Usage())

    @property
    def run_metadata(self) -> dict[str, Any]:
        return {
            key: fact
            for one in self._loaded.values()
            for key, fact in getattr(one, "run_metadata", {}).items()
        }

    def close(self) -> None:
        for one in self._loaded.values():
            if close := getattr(one, "close", None):
                close()
