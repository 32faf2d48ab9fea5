"""The vLLM engine."""

# pyright: reportMissingImports=false

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from ...core.engine import GenerateRequest, Reply
from ...core.errors import UserError
from ...core.model import Model
from ...core.replies.reader import cut_at_stop, has_answer
from ...core.work import Placement
from ...tokenization.tokenizer import Ids
from ..device import MEMORY_HINT, AdaptiveBatchSize, is_out_of_memory, release_memory
from ..local import LocalEngine, Lookup, LookupResults, TokenizedRequest
from .setup import check_supported, choose_dtype, gpu_lock, llm_arguments, prepare_environment

logger = logging.getLogger(__name__)

_IDS_PER_REQUEST = 128
"""vLLM's limit on `logprob_token_ids`."""
_SEQUENCES = 256
"""The batch size that halving starts from. Until memory runs out, vLLM chooses its own batch."""
_START_TRIES = 3


class VllmEngine(LocalEngine):
    def __init__(self, model: Model, placement: Placement) -> None:
        super().__init__(model)
        # A rejected draft can leave vLLM's grammar in a state from which the reply fails.
        self.structured_output = not model.spec.options.get("speculative_config")
        prepare_environment()
        from vllm.platforms import current_platform as platform

        if not placement.gpus and (platform.is_cuda_alike() or not platform.device_type):
            raise UserError(
                f"{model.spec.label} has no GPU, which this vLLM needs. Set `engine: transformers`."
            )
        if placement.threads:
            torch.set_num_threads(placement.threads)
        check_supported(model)
        self._arguments = llm_arguments(model, placement, platform.is_cpu(), choose_dtype(model, platform))
        self._gpus = placement.gpus
        self._llm: Any = None
        self._batch_size = AdaptiveBatchSize(_SEQUENCES, self.usage, self.close, smallest=8)
        self._batch_size.run(self._running_llm)
        self.run_metadata = {
            "device": platform.device_type,
            "dtype": str(self._llm.llm_engine.model_config.dtype).removeprefix("torch."),
            "window": self.window,
        }

    def close(self) -> None:
        with gpu_lock(self._gpus):
            if self._llm is not None:
                llm, self._llm = self._llm, None
                llm.llm_engine.engine_core.shutdown()
                del llm
            release_memory()

    def _logprobs(self, lookups: Sequence[Lookup]) -> LookupResults:
        """Asks for the tokens' ids after each context. `prompt_logprobs` would bypass the prefix cache."""
        from vllm import SamplingParams  # pyright: ignore[reportAttributeAccessIssue]

        asked = [
            (place, list(lookup.tokens[first : first + _IDS_PER_REQUEST]))
            for place, lookup in enumerate(lookups)
            for first in range(0, len(lookup.tokens), _IDS_PER_REQUEST)
        ]
        outputs = self._run(
            [lookups[place].context for place, _ in asked],
            [
                SamplingParams(max_tokens=1, temperature=0, logprob_token_ids=tokens, detokenize=False)
                for _, tokens in asked
            ],
        )
        results: LookupResults = [{} for _ in lookups]
        for (place, tokens), output in zip(asked, outputs, strict=True):
            results[place] |= {token: output.logprobs[0][token].logprob for token in tokens}
        return results

    def _generate(self, prompts: Sequence[TokenizedRequest]) -> list[Reply]:
        """vLLM would stop before the answer too, so such a reply is written without stop strings."""
        asked = [_without_stops(prompt) if prompt.closing_tag else prompt for prompt in prompts]
        replies = self._write(asked)
        stopped_early = [
            index
            for index, (prompt, reply) in enumerate(zip(asked, replies, strict=True))
            if prompt.request.stop and reply.finish == "stop" and not has_answer(reply.text)
        ]
        if stopped_early:
            again = self._write([_without_stops(prompts[index]) for index in stopped_early])
            for index, reply in zip(stopped_early, again, strict=True):
                replies[index] = reply
        return [
            cut_at_stop(reply, prompt.request.stop, prompt.closing_tag)
            for prompt, reply in zip(prompts, replies, strict=True)
        ]

    def _write(self, prompts: Sequence[TokenizedRequest]) -> list[Reply]:
        order = sorted(range(len(prompts)), key=lambda index: prompts[index].ids)  # Shared prefixes adjoin.
        outputs = self._run([prompts[i].ids for i in order], [_sampling(prompts[i].request) for i in order])
        replies = {
            index: Reply(
                output.text,
                output.finish_reason if output.finish_reason in ("stop", "length") else "error",
                len(output.token_ids),
            )
            for index, output in zip(order, outputs, strict=True)
        }
        return [replies[index] for index in range(len(prompts))]

    def _run(self, prompts: Sequence[Ids], parameters: Sequence[Any]) -> list[Any]:
        inputs = [{"prompt_token_ids": list(ids)} for ids in prompts]
        results = self._batch_size.run(
            lambda sequences: self._running_llm(sequences).generate(inputs, list(parameters), use_tqdm=False)
        )
        cached = sum(result.num_cached_tokens or 0 for result in results)
        self.usage["tokens_computed"] += sum(map(len, prompts)) - cached
        return [result.outputs[0] for result in results]

    def _running_llm(self, sequences: int) -> Any:
        """Returns vLLM, starting it if need be. It does not survive running out of memory."""
        if self._llm is None:
            with gpu_lock(self._gpus):
                self._llm = self._new_llm(self._arguments | self._reduced_limits(sequences))
            fits = self._llm.llm_engine.model_config.max_model_len
            if self.window is None or fits < self.window:
                logger.warning("vLLM takes prompts of up to %d tokens for %s.", fits, self.model.spec.label)
                self.window = fits
        return self._llm

    def _reduced_limits(self, sequences: int) -> dict[str, int]:
        """Returns vLLM's batch limits, scaled down to this many sequences."""
        if sequences == _SEQUENCES:
            return {}
        starts = {"max_num_seqs": _SEQUENCES, "max_num_batched_tokens": 32 * _SEQUENCES}
        return {
            name: max(1, self._arguments.get(name, start) * sequences // _SEQUENCES)
            for name, start in starts.items()
        }

    def _new_llm(self, arguments: dict[str, Any], tries: int = _START_TRIES) -> Any:
        from vllm import LLM  # pyright: ignore[reportAttributeAccessIssue]

        try:
            return LLM(**arguments)
        except AssertionError as error:
            # Another process freed memory on this GPU while vLLM measured it. One that exits takes no lock.
            if "Error in memory profiling" not in str(error) or tries == 1:
                raise
        except (ValueError, TypeError, OSError) as error:
            if is_out_of_memory(error):
                raise
            raise UserError(f"vLLM cannot start {self.model.spec.label}: {error}\n{_hint(error)}") from error
        logger.warning("The GPU's free memory changed while %s started. Trying again.", self.model.spec.label)
        release_memory()  # Past the handler, whose traceback holds the weights.
        return self._new_llm(arguments, tries - 1)


def _hint(error: Exception) -> str:
    if "head_dtype" in str(error):
        return "Add `hf_overrides: {head_dtype: model}` to its `options`."
    if "memory" in str(error):
        return MEMORY_HINT
    return "Check its `options`, or try `engine: transformers`."


def _without_stops(prompt: TokenizedRequest) -> TokenizedRequest:
    return replace(prompt, request=replace(prompt.request, stop=()))


def _sampling(request: GenerateRequest) -> Any:
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams

    schema = request.json_schema
    return SamplingParams(
        max_tokens=request.max_tokens,
        temperature=request.temperature,
        top_p=request.top_p,
        seed=request.seed % 2**63 if request.temperature else None,
        stop=[stop for stop in request.stop if stop],
        structured_outputs=None if schema is None else StructuredOutputsParams(json=dict(schema)),
    )
