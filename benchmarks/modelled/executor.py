"""An executor for the official vLLM that waits as the modelled card would.

All else in vLLM is real: checking requests, the scheduler, the prefix cache and the outputs. The Python of
its model runner is part of the executor, and so is left out.
"""

from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
import torch
from card import MEMORY, Card, wait_until
from vllm.platforms.cpu import CpuPlatform
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.executor.abstract import Executor
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput

# It would turn off what a GPU does by default: scheduling the next pass while one runs.
CpuPlatform.check_and_update_config = classmethod(lambda *_: None)


@dataclass(slots=True)
class _Running:
    tokens_to_read: int
    params: Any
    reply: Iterator[int]
    logprobs: list[float]


class _Pass(Future):
    """Like vLLM's own, this waits for the card only when it is asked for its result."""

    def __init__(self, output: ModelRunnerOutput | None, end: float = 0) -> None:
        super().__init__()
        self._end = end
        self.set_result(output)

    def result(self, timeout: float | None = None) -> Any:
        wait_until(self._end)
        return super().result()


class ModelledExecutor(Executor):
    def _init_executor(self) -> None:
        self._card = Card()
        self._parameters = self.model_config.hf_config.modelled_parameters
        self._running: dict[str, _Running] = {}

    @classmethod
    def supports_async_scheduling(cls) -> bool:
        return True

    def check_health(self) -> None:
        pass

    def collective_rpc(self, method: str, *_: Any, **__: Any) -> list[Any]:
        if method == "get_kv_cache_layer_configs":
            model = self.model_config
            spec = AttentionSpec(
                block_size=self.cache_config.block_size,
                num_kv_heads=model.get_total_num_kv_heads() * model.hf_config.num_hidden_layers,
                head_size=model.get_head_size(),
                dtype=torch.bfloat16,
            )
            return [{"layers.0.attn": FullAttentionManager.layer_config(spec)}]
        if method == "determine_available_memory":
            share = self.cache_config.gpu_memory_utilization or 0.9
            return [int(MEMORY * share - 2 * self._parameters - (2 << 30))]
        return {
            "get_supported_kv_cache_layouts": [["LBHNC"]],
            "compile_or_warm_up_model": [],
            "get_supported_tasks": [("generate",)],
        }.get(method, [None])

    def execute_model(self, scheduled: Any, non_block: bool = False) -> _Pass:
        for name in scheduled.finished_req_ids:
            self._running.pop(name, None)
        for new in scheduled.scheduled_new_reqs:
            reply, logprobs = self.answer(new.prefill_token_ids, new.prompt_len, new.sampling_params)
            to_read = len(new.prefill_token_ids) - new.num_computed_tokens
            self._running[new.req_id] = _Running(to_read, new.sampling_params, reply, logprobs)
        if not scheduled.total_num_scheduled_tokens:
            return _Pass(ModelRunnerOutput(req_ids=[]))
        end = self._card.queue(self._parameters, scheduled.total_num_scheduled_tokens)
        self._pass = _Pass(self._output(scheduled.num_scheduled_tokens), end)
        return _Pass(None)

    def sample_tokens(self, grammar: Any, non_block: bool = False) -> _Pass:
        return self._pass

    def answer(self, tokens: list[int], prompt_length: int, params: Any) -> tuple[Iterator[int], list[float]]:
        """Returns the tokens still to write, and made-up scores of those that the request asks for."""
        seed = prompt_length + tokens[-1]
        return repeat(5), [seed * token % 997 / -99 for token in params.logprob_token_ids or ()]

    def _output(self, scheduled_tokens: dict[str, int]) -> ModelRunnerOutput:
        running = [self._running[name] for name in scheduled_tokens]
        output = ModelRunnerOutput(req_ids=list(scheduled_tokens))
        for request, (name, tokens) in zip(running, scheduled_tokens.items(), strict=True):
            request.tokens_to_read -= tokens
            has_read = request.tokens_to_read <= 0
            output.sampled_token_ids.append([next(request.reply)] if has_read else [])
            if has_read and (rows := request.params.prompt_logprob_token_ids) is not None:
                output.prompt_token_id_logprobs_dict[name] = torch.from_numpy(rows % 997 / -99)
        if width := max(len(request.logprobs) for request in running):
            ids = [_padded([5, *(one.params.logprob_token_ids or ())], width + 1) for one in running]
            scores = [_padded([-1, *one.logprobs], width + 1) for one in running]
            output.logprobs = LogprobsLists(np.array(ids), np.array(scores, "f"), np.ones(len(ids), int))
        return output


def _padded(row: list[Any], width: int) -> list[Any]:
    return row + [0] * (width - len(row))
