"""Folders that stand for large models: their shapes, and a tokenizer, but no weights."""

import json
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import AutoConfig, AutoTokenizer, PreTrainedTokenizerFast

GPT2 = "openai-community/gpt2"
_SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_KEYS = ("hidden_size", "num_hidden_layers", "num_attention_heads", "max_position_embeddings")
_SHAPES = {
    "GPT2-xl": (1.56e9, (1600, 48, 25, 1024), {}),
    "LLaMA-7B": (6.74e9, (4096, 32, 32, 2048), {}),
    "14B": (14.7e9, (5120, 48, 40, 16384), {"num_key_value_heads": 8}),
}
_AS_ON_AN_H100 = {
    "block_size": 16,
    "max_num_seqs": 1024,
    "max_num_batched_tokens": 16384,
    "kv_cache_memory_bytes": None,
}
"""What vLLM chooses there. Here it would take a CPU's values."""


def modelled(name: str, parent: Path, executor: str = "executor.ModelledExecutor") -> dict[str, Any]:
    """Writes the model's folder, and returns its entry for a job."""
    parameters, shape, more = _SHAPES[name]
    is_gpt2 = name.startswith("GPT2")
    tokenizer = AutoTokenizer.from_pretrained(GPT2) if is_gpt2 else _with_labels_of_two_tokens()
    config = AutoConfig.for_model(
        "gpt2" if is_gpt2 else "llama",
        architectures=["GPT2LMHeadModel" if is_gpt2 else "LlamaForCausalLM"],
        vocab_size=len(tokenizer),
        modelled_parameters=parameters,
        **dict(zip(_KEYS, shape, strict=True)) | more,
    )
    config.save_pretrained(parent / name)
    tokenizer.save_pretrained(parent / name)
    options = _AS_ON_AN_H100 | {"distributed_executor_backend": executor}
    return {"name": str(parent / name), "alias": name, "dtype": "bfloat16", "options": options}


def _with_labels_of_two_tokens() -> PreTrainedTokenizerFast:
    """SmolLM2's tokenizer, made to split the labels as LLaMA's does: `Pos` `itive` and `Neg` `ative`."""
    smol = AutoTokenizer.from_pretrained(_SMOL)
    saved = json.loads(smol.backend_tokenizer.to_str())
    whole = ("ĠPositive", "ĠNegative")
    saved["model"]["merges"] = [pair for pair in saved["model"]["merges"] if "".join(pair) not in whole]
    backend = Tokenizer.from_str(json.dumps(saved))
    assert [len(backend.encode(label).ids) for label in (" Positive", " Negative")] == [2, 2]
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=smol.eos_token, chat_template=smol.chat_template
    )
