"""Every use of a part of vLLM that is not public, so that a new release of vLLM is checked in one place.

vLLM checks, copies, hashes and looks up each prompt's whole prefix anew, which takes the host longer than a
GPU needs for the query. In the releases named here, that work is taken over from the request before.
"""

# pyright: reportMissingImports=false

import time
from array import array
from collections.abc import Callable
from hashlib import sha256
from typing import Any

from ...tokenization.tokenizer import Ids, common_length

_KNOWN_RELEASES = {(0, 36)}


def vllm_release() -> tuple[int, int]:
    from vllm.version import __version_tuple__ as version

    return version[:2]


class PlainEngine:
    """Drives vLLM's `LLMEngine` by its public methods."""

    def __init__(self, engine: Any) -> None:
        self.most_requests: int = engine.vllm_config.scheduler_config.max_num_seqs
        self._engine = engine

    def add(self, name: str, ids: Ids, parameters: Any, shared: int) -> None:
        """Adds a request, whose first `shared` ids or more are those of the last."""
        self._engine.add_request(name, {"type": "token", "prompt_token_ids": list(ids)}, parameters)

    def step(self) -> list[Any]:
        return self._engine.step()


class PrefixReusingEngine(PlainEngine):
    def __init__(self, engine: Any) -> None:
        super().__init__(engine)
        core = engine.engine_core.engine_core
        cache = core.scheduler.kv_cache_manager.coordinator
        self._block_size = cache.block_size
        self._ids: Ids = ()
        self._tokens = array("i")
        self._hashes: list[bytes] = []
        self._shared: int | None = None
        self._last_hit: tuple[list[bytes], list[Any]] = ([], [])
        self._in_use = 0
        """How many of the last hit's first blocks were seen to have a request."""
        self._validate, engine.renderer.validate_token_ids = engine.renderer.validate_token_ids, self._check
        core.request_block_hasher = self._new_hashes
        self._find, cache.find_longest_cache_hit = cache.find_longest_cache_hit, self._cache_hit
        cache.single_type_managers[0]._get_num_evictable_blocks = self._count_unused

    def add(self, name: str, ids: Ids, parameters: Any, shared: int) -> None:
        self._shared = shared = common_length(self._ids, ids, shared)
        tokens = self._tokens[:shared] + array("i", ids[shared:])
        try:
            self._engine.add_request(name, {"type": "token", "prompt_token_ids": tokens}, parameters)
        except BaseException:
            self._ids = ()
            raise
        finally:
            self._shared = None
        self._ids, self._tokens = ids, tokens

    def step(self) -> list[Any]:
        self._last_hit = ([], [])  # Its blocks are safe from eviction only within one scheduling.
        self._in_use = 0
        return super().step()

    def _check(self, tokens: Any, **options: Any) -> None:
        self._validate(tokens[self._shared :], **options)

    def _new_hashes(self, request: Any) -> list[bytes]:
        """Hashes the request's new full blocks. Nothing but tokens tells our requests apart."""
        hashes, size = request.block_hashes, self._block_size
        if self._shared is not None:  # Else this is for the tokens of a reply.
            hashes += self._hashes[: self._shared // size]
            self._hashes = hashes
        if request.num_tokens < (len(hashes) + 1) * size:
            return []
        tokens = request._all_token_ids.tobytes()
        width = size * self._tokens.itemsize
        last = hashes[-1] if hashes else b""
        ends = range((len(hashes) + 1) * width, len(tokens) + 1, width)
        return [last := sha256(last + tokens[end - width : end]).digest() for end in ends]

    def _cache_hit(self, hashes: list[bytes], longest: int, request_tokens: int) -> tuple[Any, int, int]:
        last_hashes, last_blocks = self._last_hit
        known = min(len(last_blocks), len(hashes), longest // self._block_size)
        while known and hashes[known - 1] != last_hashes[known - 1]:  # A hash covers all blocks before it.
            known -= 1
        self._in_use = min(self._in_use, known)
        tokens = known * self._block_size
        (blocks,), further, uncached = self._find(hashes[known:], longest - tokens, request_tokens - tokens)
        blocks[:0] = last_blocks[:known]
        self._last_hit = (hashes, blocks[:])
        return (blocks,), tokens + further, uncached

    def _count_unused(self, blocks: list[Any]) -> int:
        """vLLM asks this of the last hit's blocks, or of none."""
        unused = [block.ref_cnt for block in blocks[self._in_use :]].count(0)
        if not unused:
            self._in_use = len(blocks)
        return unused


def fastest_engine(engine: Any) -> PlainEngine:
    return PrefixReusingEngine(engine) if _can_reuse_prefixes(engine) else PlainEngine(engine)


def _can_reuse_prefixes(engine: Any) -> bool:
    """Whether this is a known release, in this process, with a cache of full attention alone."""
    config = engine.vllm_config
    core = getattr(engine.engine_core, "engine_core", None)
    if vllm_release() not in _KNOWN_RELEASES or not core or config.speculative_config:
        return False
    from vllm.v1.core.kv_cache_coordinator import UnitaryKVCacheCoordinator
    from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager

    cache = core.scheduler.kv_cache_manager.coordinator
    return (
        config.cache_config.enable_prefix_caching
        and not config.kv_transfer_config
        and type(cache) is UnitaryKVCacheCoordinator
        and type(cache.single_type_managers[0]) is FullAttentionManager
        and cache.dcp_world_size == 1
    )


def time_executor(engine: Any, add_seconds: Callable[[float], None]) -> None:
    """Reports the time that vLLM spends in passes or waits for them, and none of its host work."""

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            started = time.perf_counter()
            result = function(*arguments, **options)
            add_seconds(time.perf_counter() - started)
            return _TimedFuture(result, timed) if hasattr(result, "result") else result

        return call

    if executor := getattr(engine, "model_executor", None):
        executor.execute_model = timed(executor.execute_model)
        executor.sample_tokens = timed(executor.sample_tokens)


class _TimedFuture:
    def __init__(self, future: Any, timed: Callable[[Any], Any]) -> None:
        self._future = future
        self.result = timed(future.result)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._future, name)
