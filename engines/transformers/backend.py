"""What the driver knows about the transformers engine. This does not import torch."""

from ...core.engine import Capabilities
from ...core.errors import UserError
from ...core.model import ModelSpec
from ..backend import Backend


class TransformersBackend(Backend):
    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(loads_weights=True)

    @property
    def version(self) -> int:
        return 1

    def check_gpus(self, spec: ModelSpec, gpus: float, attention_heads: int | None) -> None:
        if gpus > 1:
            raise UserError(
                f"{spec.label}: transformers uses one GPU a replica. Use `engine: vllm` or `replicas`."
            )
