"""The real transformers engine, on a device that has memory for small batches alone."""

from dataclasses import replace

import torch

from contrast_icl.engines.transformers.engine import TransformersEngine


def _refuse_large(_module, inputs):
    if inputs[0].numel() > 600:
        raise torch.OutOfMemoryError("CUDA out of memory")


class TightEngine(TransformersEngine):
    def __init__(self, model, placement):
        super().__init__(replace(model, dtype="float32"), placement)
        self._network.get_input_embeddings().register_forward_pre_hook(_refuse_large)
