"""Embeds texts as unit vectors with sentence-transformers."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer
from transformers.utils import logging as transformers_logging

from ...core.engine import Usage
from ...core.errors import UserError
from ...core.model import Model
from ...workers.work import Placement
from ..device import AdaptiveBatchSize, claim_device, hub_revision, release_memory
from ..fusing import fuse_activations
from ..prepacking import prepack_encoder


class Embedder:
    """Embeds texts. One that exceeds the encoder's limit, or `window`, is embedded by its beginning."""

    def __init__(self, model: Model, placement: Placement) -> None:
        device, dtype = claim_device(model, placement)
        transformers_logging.disable_progress_bar()
        try:
            self._encoder = SentenceTransformer(
                model.spec.name,
                revision=hub_revision(model),
                device=device.type,
                trust_remote_code=model.spec.trust_remote_code,
                **{"model_kwargs": {"dtype": dtype}, **model.spec.options},
            )
        except (OSError, ValueError, TypeError) as error:
            raise UserError(f"Cannot load the encoder {model.spec.label}: {error}") from error
        if model.spec.window:
            self._encoder.max_seq_length = model.spec.window
        fuse_activations(self._encoder)
        prepack_encoder(self._encoder.transformers_model)
        self._prefix = model.prefix
        self.usage: Usage = Counter()
        self.run_metadata = {"device": device.type, "dtype": str(dtype).removeprefix("torch.")}
        # Small batches suit a CPU: less padding, and activations that stay in its cache.
        self._batch_size = AdaptiveBatchSize(256 if device.type == "cuda" else 16, self.usage)

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        if not texts:
            return np.empty((0, self.embed([""]).shape[1]), np.float32)
        rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        encoded = self._batch_size.run(
            lambda size: self._encoder.encode(
                list(rows), prompt=self._prefix, batch_size=size, show_progress_bar=False
            )
        )
        # Normalised here, since a half-precision model's own unit vectors are off by a part in 200.
        vectors = np.asarray(encoded, np.float32)
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors[[rows[text] for text in texts]]

    def close(self) -> None:
        vars(self).pop("_encoder", None)
        release_memory()
