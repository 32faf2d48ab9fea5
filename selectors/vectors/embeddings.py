"""Stores embeddings by encoder and text, so that all selectors and jobs on an output share them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ...core.errors import JobFailed
from ...core.hashing import digest
from ...core.model import Model
from ...storage.keys import shard_name
from ...storage.store import Store


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def embeddings_folder(encoder: Model) -> str:
    return shard_name("embeddings", encoder.identity)


@dataclass(frozen=True)
class EmbedStep:
    """Embeds rows of `text` into a shard of `hash` and `vector`."""

    folder: str

    def __call__(self, batch: pa.Table, embedder: Any, store: Store) -> dict[str, pa.Table]:
        texts = batch["text"].to_pylist()
        hashes = list(map(text_hash, texts))
        vectors = np.asarray(embedder.embed(texts), np.float32)
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        return {f"{self.folder}/{digest(hashes)}": pa.table({"hash": hashes, "vector": column})}


class StoredEmbeddings:
    """Looks up one encoder's stored vectors. It reads the store once, on first use."""

    def __init__(self, store: Store, folder: str) -> None:
        self._store = store
        self._folder = folder

    def lacking(self, texts: Sequence[str]) -> list[str]:
        """Returns the distinct texts that have no vector yet."""
        return [text for text in dict.fromkeys(texts) if text_hash(text) not in self._hashes]

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        try:
            return np.stack([self._vectors[text_hash(text)] for text in texts])
        except KeyError:
            raise JobFailed(f"store/{self._folder} lost embeddings. Run the job again.") from None

    @cached_property
    def _hashes(self) -> set[str]:
        shards = self._store.intact(self._folder, ["hash"])
        return {key for _, table in shards for key in table["hash"].to_pylist()}

    @cached_property
    def _vectors(self) -> dict[str, np.ndarray]:
        vectors: dict[str, np.ndarray] = {}
        for _, table in self._store.intact(self._folder, ["hash", "vector"]):
            rows = table["vector"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
            vectors.update(zip(table["hash"].to_pylist(), rows, strict=True))
        return vectors
