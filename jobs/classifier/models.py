"""Resolves a saved classifier's models on the hardware at hand, without loading their weights."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...core.model import Model
from ...engines.registry import check_access
from ...evaluation.per_model import check_task
from ...selectors.registry import parse_method, selector_options
from ...workers.work import Hardware
from ..config.models import check_scores, resolve_model
from .saved import SavedClassifier


@dataclass(frozen=True)
class ClassifierModels:
    model: Model
    encoder: Model | None


def resolve_models(saved: SavedClassifier, hardware: Hardware) -> ClassifierModels:
    """Refuses a classifier that cannot run here."""
    saved.check_allowed()
    check_access(saved.model)
    model = check_scores(resolve_model(saved.model, "language", hardware))
    check_task(saved.presentation.task, model)
    if saved.retrieval:
        selector_options(parse_method(saved.cell.method)[0], saved.retrieval.options)
    if not saved.encoder:
        return ClassifierModels(model, None)
    # The encoder is loaded beside each replica of the model.
    beside = saved.encoder.model_copy(update={"gpus": min(model.gpus, 1), "replicas": None})
    return ClassifierModels(model, resolve_model(beside, "encoder", hardware))


def differences(saved: SavedClassifier, models: ClassifierModels) -> Iterator[str]:
    """Yields a warning for each model that is not what the sweep scored."""
    for role, model in (("model", models.model), ("encoder", models.encoder)):
        now = model.identity if model else {}
        # `server` tells servers apart within one output, and means nothing outside it.
        then = {key: was for key, was in saved.scored_with.get(role, {}).items() if key != "server"}
        if changes := [
            f"{key} {now.get(key)}, not {was}" for key, was in then.items() if now.get(key) != was
        ]:
            yield f"The {role} differs from the sweep's, so some labels may too: {'; '.join(changes)}."
