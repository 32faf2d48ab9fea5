"""The vLLM engine."""

# pyright: reportMissingImports=false

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ...core.engine import GenerateRequest, Reply
from ...core.errors import UserError
from ...core.model import Model
from ...replies.reader import cut_at_stop, has_answer, unechoed
from ...workers.model_thread import Turns
from ...workers.work import Placement
from ..device import AdaptiveBatchSize, release_memory
from ..local import LocalEngine, Lookup, LookupResults, TokenizedRequest
from .internals import PlainEngine, fastest_engine, time_executor, vllm_release
from .merged import merged_weights
from .queue import Request, RequestQueue
from .scoring import chain_request, chains, read_chain
from .setup import (
    check_supported,
    choose_dtype,
    gpu_lock,
    llm_arguments,
    prepare_environment,
    set_threads,
    start_llm,
)

logger = logging.getLogger(__name__)

_SEQUENCES = 256
"""The batch size that halving starts from. Until memory runs out, vLLM chooses its own batch."""
_SCORES_WITHIN_PROMPTS_FROM = (0, 36)
"""Earlier releases give wrong scores, without an error, for a part of a prompt after a cached prefix."""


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
        set_threads(placement, platform.is_cpu())
        check_supported(model)
        self._arguments = llm_arguments(model, placement, platform.is_cpu(), choose_dtype(model, platform))
        self._gpus = placement.gpus
        self._llm: Any = None
        self._engine: PlainEngine | None = None
        self._queue = RequestQueue(mixes=0 < placement.gpus < 1)
        self.busy_seconds = 0.0
        self._batch_size = AdaptiveBatchSize(_SEQUENCES, self.usage, self.close, smallest=8)
        self._batch_size.run(self._running_engine)
        config = self._llm.llm_engine.model_config
        self._widest_row = config.max_logprobs if vllm_release() >= _SCORES_WITHIN_PROMPTS_FROM else 0
        self.run_metadata = {
            "device": platform.device_type,
            "dtype": str(config.dtype).removeprefix("torch."),
            "window": self.window,
            "path": "plain" if type(self._engine) is PlainEngine else "fast",
        }

    def close(self) -> None:
        self._engine = None
        self._queue.take_back()
        with gpu_lock(self._gpus):
            if self._llm is not None:
                llm, self._llm = self._llm, None
                llm.llm_engine.engine_core.shutdown()
                del llm
            release_memory()

    def _logprobs(self, lookups: Sequence[Lookup]) -> Turns[LookupResults]:
        asked = chains(lookups, self._widest_row)
        results: LookupResults = [{} for _ in lookups]
        requests = [chain_request(chain, lookups) for chain in asked]
        yield from self._run(requests, lambda index, output: read_chain(asked[index], output, results))
        return results

    def _generate(self, prompts: Sequence[TokenizedRequest]) -> Turns[list[Reply]]:
        """vLLM would stop before the answer too, so such a reply is written without stop strings."""
        asked = [_without_stops(prompt) if prompt.closing_tag else prompt for prompt in prompts]
        replies = yield from self._write(asked)
        stopped_early = [
            index
            for index, (prompt, reply) in enumerate(zip(asked, replies, strict=True))
            if prompt.request.stop
            and reply.finish == "stop"
            and not has_answer(unechoed(reply.text, prompt.request))
        ]
        if stopped_early:
            again = yield from self._write([_without_stops(prompts[index]) for index in stopped_early])
            for index, reply in zip(stopped_early, again, strict=True):
                replies[index] = reply
        return [
            cut_at_stop(reply, prompt.request, prompt.closing_tag)
            for prompt, reply in zip(prompts, replies, strict=True)
        ]

    def _write(self, prompts: Sequence[TokenizedRequest]) -> Turns[list[Reply]]:
        order = sorted(range(len(prompts)), key=lambda index: prompts[index].ids)  # Shared prefixes adjoin.
        replies = [Reply("", "error")] * len(prompts)

        def receive(place: int, output: Any) -> None:
            (written,) = output.outputs
            finish = written.finish_reason if written.finish_reason in ("stop", "length") else "error"
            replies[order[place]] = Reply(written.text, finish, len(written.token_ids))

        yield from self._run([Request(prompts[i].ids, _sampling(prompts[i].request)) for i in order], receive)
        return replies

    def _run(self, requests: Sequence[Request], receive: Callable[[int, Any], None]) -> Turns[None]:
        def counted(index: int, output: Any) -> None:
            self.usage["tokens_computed"] += len(output.prompt_token_ids) - (output.num_cached_tokens or 0)
            receive(index, output)

        def step(sequences: int) -> None:
            self._queue.step(self._running_engine(sequences))

        self.usage["requests"] += len(requests)
        return self._queue.answer(requests, counted, lambda: self._batch_size.run(step))

    def _running_engine(self, sequences: int) -> PlainEngine:
        """Returns vLLM, starting it if need be. It does not survive running out of memory."""
        if self._engine is None:
            arguments = self._arguments | self._reduced_limits(sequences)
            with merged_weights(self.model, str(arguments["dtype"])) as merged:
                self._llm = start_llm(self.model, arguments | merged, self._gpus)
            self._engine = fastest_engine(self._llm.llm_engine)
            time_executor(self._llm.llm_engine, self._add_busy_seconds)
            fits = self._llm.llm_engine.model_config.max_model_len
            if self.window is None or fits < self.window:
                logger.warning("vLLM takes prompts of up to %d tokens for %s.", fits, self.model.spec.label)
                self.window = fits
        return self._engine

    def _add_busy_seconds(self, seconds: float) -> None:
        self.busy_seconds += seconds

    def _reduced_limits(self, sequences: int) -> dict[str, int]:
        """Returns vLLM's batch limits, scaled down to this many sequences."""
        if sequences == _SEQUENCES:
            return {}
        starts = {"max_num_seqs": _SEQUENCES, "max_num_batched_tokens": 32 * _SEQUENCES}
        return {
            name: max(1, self._arguments.get(name, start) * sequences // _SEQUENCES)
            for name, start in starts.items()
        }


def _without_stops(prompt: TokenizedRequest) -> TokenizedRequest:
    return replace(prompt, request=replace(prompt.request, stop=()))


def _sampling(request: GenerateRequest) -> Any:
    from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

    schema = request.json_schema
    return SamplingParams(
        max_tokens=request.max_tokens,
        temperature=request.temperature,
        top_p=request.top_p,
        seed=request.seed % 2**63 if request.temperature else None,
        stop=[stop for stop in request.stop if stop],
        structured_outputs=None if schema is None else StructuredOutputsParams(json=dict(schema)),
        output_kind=RequestOutputKind.FINAL_ONLY,
        skip_clone=True,
    )
