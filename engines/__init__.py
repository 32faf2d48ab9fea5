"""Loading what a pool holds: a language model's engine, a classifier or an embedder.

Each is imported on use, since torch and vLLM take seconds to import.
"""

from collections import Counter
from typing import TYPE_CHECKING, Any, cast

from ..core.engine import Engine
from ..core.errors import UserError
from ..core.model import Model
from ..core.plugins import import_named
from ..core.work import Placement
from ..workers.model_thread import ModelProxy
from .local import LocalEngine

if TYPE_CHECKING:
    from .encoders.classifier import Classifier
    from .encoders.embedder import Embedder


def load_engine(model: Model, placement: Placement) -> Engine:
    engine: Any = _new_engine(model, placement)
    # A local engine hands over only the model's part of a call, and tokenises on the caller's thread.
    return engine if isinstance(engine, LocalEngine) else cast(Engine, ModelProxy(engine))


def _new_engine(model: Model, placement: Placement) -> Engine:
    if model.engine == "transformers":
        from .transformers.engine import TransformersEngine

        return TransformersEngine(model, placement)
    if model.engine == "vllm":
        from .vllm.engine import VllmEngine

        return VllmEngine(model, placement)
    if model.engine == "openai":
        from .openai.engine import OpenAIEngine

        return OpenAIEngine(model, placement)
    return _load_custom(model, placement)


def load_classifier(model: Model, placement: Placement) -> "Classifier":
    from .encoders.classifier import Classifier

    return cast(Classifier, ModelProxy(Classifier(model, placement)))


def load_embedder(model: Model, placement: Placement) -> "Embedder":
    from .encoders.embedder import Embedder

    return Embedder(model, placement)


def _load_custom(model: Model, placement: Placement) -> Any:
    engine = import_named(model.engine)(model, placement)
    if not (hasattr(engine, "score") or hasattr(engine, "generate")):
        raise UserError(f"The engine {model.engine} has neither `score` nor `generate`. Give it one or both.")
    if not hasattr(engine, "usage"):
        engine.usage = Counter()
    if not hasattr(engine, "structured_output"):
        engine.structured_output = False
    return engine
