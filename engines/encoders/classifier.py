"""Runs a sequence classifier, to judge counterfactuals."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import chain, islice
from statistics import fmean
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification

from ...core.engine import Usage
from ...core.model import Model
from ...tokenization.tokenizer import load_tokenizer
from ...workers.model_thread import on_model_thread
from ...workers.work import Placement
from ..device import AdaptiveBatchSize, claim_device, load_weights, release_memory
from ..fusing import fuse_activations
from ..prepacking import prepack_encoder
from .batching import by_length

Encoding = dict[str, list[int]]
_TOKENS_ON_GPU = 32_768
_TOKENS_ON_CPU = 1024


class SequenceClassifier:
    overlaps = True

    def __init__(self, model: Model, placement: Placement) -> None:
        device, dtype = claim_device(model, placement)
        tokenizer = load_tokenizer(model)
        assert tokenizer, "a model with weights has a tokenizer"
        self._tokenizer = tokenizer.pretrained
        self._network: Any = load_weights(AutoModelForSequenceClassification, model, device, dtype)
        config = self._network.config
        fuse_activations(self._network)
        prepack_encoder(self._network)
        self.labels: tuple[str, ...] = tuple(str(config.id2label[i]) for i in range(config.num_labels))
        self._window = min(model.window or 512, self._tokenizer.model_max_length)
        self._pads = self._tokenizer.pad_token_id is not None and config.pad_token_id is not None
        self.usage: Usage = Counter()
        self.run_metadata = {"device": device.type, "dtype": str(dtype).removeprefix("torch.")}
        self._batch_size = AdaptiveBatchSize(
            _TOKENS_ON_GPU if device.type == "cuda" else _TOKENS_ON_CPU, self.usage
        )

    def classify(self, rows: Sequence[Sequence[str]]) -> list[list[float]]:
        """Returns probabilities in the order of `labels`, for rows of one text or a pair.

        A row over the window is read in equal windows of its longer text, whose probabilities are averaged.
        """
        distinct = list(dict.fromkeys(map(tuple, rows)))
        windows = {}
        for size in {len(row) for row in distinct}:
            alike = [row for row in distinct if len(row) == size]
            whole = self._tokenized(alike)
            windows |= {row: self._windows(whole, index) for index, row in enumerate(alike)}
        flat = [window for group in windows.values() for window in group]
        found = iter(self._classified(flat))
        means = {
            row: [fmean(own) for own in zip(*islice(found, len(group)), strict=True)]
            for row, group in windows.items()
        }
        tokens = {row: sum(len(window["input_ids"]) for window in group) for row, group in windows.items()}
        self.usage["tokens_submitted"] += sum(tokens[tuple(row)] for row in rows)
        self.usage["tokens_computed"] += sum(tokens.values())
        return [means[tuple(row)] for row in rows]

    def close(self) -> None:
        self._network = None
        release_memory()

    def _tokenized(self, rows: Sequence[tuple[str, ...]]) -> Any:
        texts = (row if len(row) <= 2 else ("\n".join(row[:-1]), row[-1]) for row in rows)
        return self._tokenizer(
            *map(list, zip(*texts, strict=True)),
            split_special_tokens=True,
            return_special_tokens_mask=True,
            verbose=False,
        )

    def _windows(self, whole: Any, index: int) -> list[Encoding]:
        columns: dict[str, Any] = {key: values[index] for key, values in whole.items()}
        added = columns.pop("special_tokens_mask")
        if len(added) <= self._window:
            return [columns]
        owners = whole.sequence_ids(index) if whole.is_fast else [None if mark else 0 for mark in added]
        markers = [place for place, owner in enumerate(owners) if owner is None]
        short, long = sorted(([p for p, o in enumerate(owners) if o == text] for text in (0, 1)), key=len)
        fixed = markers + short[: (self._window - len(markers)) // 2]
        count = -(-len(long) // max(1, self._window - len(fixed)))
        parts = [long[i * len(long) // count : (i + 1) * len(long) // count] for i in range(count)]
        return [
            {key: [values[place] for place in sorted(fixed + part)] for key, values in columns.items()}
            for part in parts
        ]

    def _classified(self, windows: Sequence[Encoding]) -> list[list[float]]:
        """Pads before it takes the model's thread, on which a writer may be keeping the GPU busy."""
        lengths = [len(window["input_ids"]) for window in windows]
        batches = list(by_length(lengths, self._batch_size.size if self._pads else 1))
        # Its own way to torch's tensors takes longer than a GPU's pass.
        pad = partial(self._tokenizer.pad, padding=self._pads, return_tensors="np")
        padded = [pad([windows[index] for index in batch]) for batch in batches]
        found = on_model_thread(lambda: self._batch_size.run(partial(self._probabilities, padded)))
        return [row for _, row in sorted(zip(chain.from_iterable(batches), found, strict=True))]

    @torch.inference_mode()
    def _probabilities(self, batches: Sequence[Any], tokens: int) -> list[list[float]]:
        """A batch runs in parts once memory has run out."""
        found: list[list[float]] = []
        for batch in batches:
            rows, width = batch["input_ids"].shape
            size = max(1, tokens // width)
            for start in range(0, rows, size):
                part = {
                    name: torch.from_numpy(values[start : start + size]) for name, values in batch.items()
                }
                inputs = {name: values.to(self._network.device) for name, values in part.items()}
                found += self._network(**inputs).logits.float().softmax(-1).tolist()
        return found
