"""Loads a worker's model: a language model's engine, a classifier or an embedder.

Each is imported on use, since torch and vLLM take seconds to import.
"""

from typing import TYPE_CHECKING

from ..core.errors import UserError
from ..core.model import Model
from ..workers.work import Placement
from .loaded import LoadedModel
from .registry import backend_of

if TYPE_CHECKING:
    from .transformers.reference import ReferenceModel


def load_engine(model: Model, placement: Placement) -> LoadedModel:
    engine = backend_of(model.engine).load(model, placement)
    if not (hasattr(engine, "score") or hasattr(engine, "generate")):
        raise UserError(f"The engine {model.engine} has neither `score` nor `generate`. Give it one or both.")
    return LoadedModel(model, engine)


def load_classifier(model: Model, placement: Placement) -> LoadedModel:
    from .encoders.classifier import SequenceClassifier

    return LoadedModel(model, SequenceClassifier(model, placement))


def load_embedder(model: Model, placement: Placement) -> LoadedModel:
    from .encoders.embedder import Embedder

    return LoadedModel(model, Embedder(model, placement))


def load_reference(model: Model, device: str | None) -> "ReferenceModel":
    """Loads a model for plain forward passes, against which an engine's scores can be checked."""
    from .transformers.reference import ReferenceModel

    return ReferenceModel(model, device)
