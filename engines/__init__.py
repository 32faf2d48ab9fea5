"""Loads a worker's model: a language model's engine, a classifier or an embedder.

Each is imported on use, since torch and vLLM take seconds to import.
"""

from collections import Counter
from typing import TYPE_CHECKING, Any, cast

from ..core.engine import Engine
from ..core.errors import UserError
from ..core.model import Model
from ..core.work import Placement
from ..workers.model_thread import ModelProxy
from .local import LocalEngine
from .registry import backend_of

if TYPE_CHECKING:
    from .encoders.classifier import SequenceClassifier
    from .encoders.embedder import Embedder
    from .transformers.reference import ReferenceModel


class _EngineProxy(ModelProxy):
    """Runs an engine's methods on the model's thread, and accepts `facts` for its `run_metadata`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name != "run_metadata":
                raise
            return super().__getattr__("facts")  # Its name in release 0.1.


def load_engine(model: Model, placement: Placement) -> Engine:
    engine = backend_of(model.engine).load(model, placement)
    if not (hasattr(engine, "score") or hasattr(engine, "generate")):
        raise UserError(f"The engine {model.engine} has neither `score` nor `generate`. Give it one or both.")
    if not hasattr(engine, "usage"):
        engine.usage = Counter()
    if not hasattr(engine, "structured_output"):
        engine.structured_output = False
    # A local engine hands over only the model's part of a call, and tokenises on the caller's thread.
    return engine if isinstance(engine, LocalEngine) else cast(Engine, _EngineProxy(engine))


def load_classifier(model: Model, placement: Placement) -> "SequenceClassifier":
    from .encoders.classifier import SequenceClassifier

    return cast(SequenceClassifier, ModelProxy(SequenceClassifier(model, placement)))


def load_embedder(model: Model, placement: Placement) -> "Embedder":
    from .encoders.embedder import Embedder

    return Embedder(model, placement)


def load_reference(model: Model, device: str | None) -> "ReferenceModel":
    """Loads a model for plain forward passes, against which an engine's scores can be checked."""
    from .transformers.reference import ReferenceModel

    return ReferenceModel(model, device)
