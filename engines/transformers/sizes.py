"""How much work the transformers engine takes on at once."""

from dataclasses import dataclass, replace

import psutil
import torch

from ...workers.work import Placement


@dataclass(frozen=True)
class BatchSizes:
    tokens: int
    """Prompt tokens in one forward pass."""
    block: int
    """Tokens in one attention product. More run faster, but more of the product is masked."""
    sequences: int
    """Replies generated at once."""
    group: int
    """Slots of other replies that a reply's tokens may have to mask."""
    free_tokens: int
    """A pass's fixed cost, mostly of reading the weights, in tokens' worth of arithmetic."""
    cache_bytes: int
    """Memory for the keys and values of replies."""

    @classmethod
    def on(cls, device: torch.device, placement: Placement) -> "BatchSizes":
        if device.type == "cuda":
            free, total = torch.cuda.mem_get_info(device)
            share = min(free, int(total * placement.gpus) - torch.cuda.memory_allocated(device))
            return cls(8192, 1024, sequences=256, group=8192, free_tokens=512, cache_bytes=share // 2)
        share = min(psutil.virtual_memory().available // (4 * placement.replicas), 4 << 30)
        return cls(2048, 256, sequences=64, group=768, free_tokens=24, cache_bytes=share)

    def reduced_to(self, tokens: int) -> "BatchSizes":
        """Returns sizes for this many tokens, with all that takes memory cut in the same proportion."""
        return replace(
            self,
            tokens=tokens,
            **{
                name: max(1, getattr(self, name) * tokens // self.tokens)
                for name in ("sequences", "group", "free_tokens", "cache_bytes")
            },
        )
