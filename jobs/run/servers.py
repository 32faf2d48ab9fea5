"""Tells apart the models that servers offer under one name, so that none is given another's answers."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property

from ...core.errors import UserError
from ...core.hashing import digest
from ...core.model import Model, ModelSpec
from ...engines.registry import backend_of, capabilities_of
from ...storage import legacy
from ...storage.folder import Folder

_FILE = "store/servers.json"


@dataclass
class _Server:
    model: str
    """The model's name and revision."""
    address: str
    weights: str | None = None
    """What the server said that it has loaded."""
    key: str | None = None
    """What it adds to the model's identity. The first under a name adds nothing."""


class KnownServers:
    """The servers that an output's answers came from."""

    def __init__(self, output: Folder) -> None:
        self._output = output
        self._unasked: list[tuple[_Server, ModelSpec]] = []
        self._is_changed = False

    def identified(self, model: Model) -> Model:
        """Returns the model, with an identity of its own unless its server is known to be an earlier one."""
        if not model.capabilities.served:
            return model
        server = _server_of(model.spec)
        earlier = [other for other in self._servers if other.model == server.model]
        if earlier:
            server.weights = backend_of(model.engine).served_weights(model.spec)
            same = _same_model(server, earlier)
            server.key = same.key if same else digest(server.weights or server.address)
            server.weights = server.weights or (same.weights if same else None)
        else:  # There is nothing to compare it with, so `plan` need not reach it.
            self._unasked.append((server, model.spec))
        if server in self._servers:
            self._servers.remove(server)
        self._servers.append(server)
        self._is_changed = True
        return replace(model, engine_key=model.engine_key | {"server": server.key}) if server.key else model

    def save(self) -> None:
        while self._unasked:
            server, spec = self._unasked.pop()
            server.weights = backend_of(spec.engine).served_weights(spec)
        if self._is_changed:
            self._output.write_json(_FILE, list(map(asdict, self._servers)))
            self._is_changed = False

    @cached_property
    def _servers(self) -> list[_Server]:
        """Oldest first."""
        with suppress(OSError, ValueError, TypeError):
            return [_Server(**entry) for entry in self._output.read_json(_FILE)]
        with suppress(OSError, ValueError, TypeError, KeyError, UserError):
            models = legacy.models_in(self._output.read_json("run.json")["job"])
            served = (one for one in models if capabilities_of(one["engine"]).served)
            return [_server_of(ModelSpec.model_validate(one)) for one in served]
        return []


def _same_model(server: _Server, earlier: list[_Server]) -> _Server | None:
    """Finds the one with these weights. Where either does not name them, only the address can tell."""
    if server.weights and (same := [other for other in earlier if other.weights == server.weights]):
        return same[-1]
    here = [other for other in earlier if other.address == server.address]
    return here[-1] if here and not (server.weights and here[-1].weights) else None


def _server_of(spec: ModelSpec) -> _Server:
    return _Server(f"{spec.name}@{spec.revision or ''}", backend_of(spec.engine).address(spec))
