"""Finding the user's classes and credentials in a job, for a cluster to be sent."""

from collections.abc import Iterator

from pydantic import BaseModel

from ..cluster.dependencies import RuntimeDependencies
from ..core.model import ModelSpec
from .config.spec import Job


def dependencies_of(job: Job) -> RuntimeDependencies:
    models = list(model_specs(job))
    names = [*(model.engine for model in models), *(method.partition("+")[0] for method in job.methods)]
    names += [bank.method for bank in job.counterfactuals.values()]
    return RuntimeDependencies(
        classes=tuple(sorted({name for name in names if ":" in name})),
        variables=tuple(sorted({model.api_key_env for model in models})),
    )


def model_specs(value: object) -> Iterator[ModelSpec]:
    """Every model under `value`: evaluated, generating, judging or embedding."""
    if isinstance(value, ModelSpec):
        yield value
    elif isinstance(value, BaseModel):
        yield from model_specs(dict(value))
    elif isinstance(value, dict | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from model_specs(item)
