"""Random numbers come from the CPU's generator, which the state of the CUDA generator seeds for each operation.

So saving and restoring that state repeats the numbers, and the CPU's own sequence is left alone.
"""

from __future__ import annotations

import hashlib
import struct

import torch

from .precision import wide_type

# A CUDA generator's offset is a multiple of this.
_STEP = 4
_LEVELS = 1 << 16


def draw_seed(generator: torch.Generator | None, device: int) -> int:
    if generator is None:
        generator = torch.cuda.default_generators[device]
    elif generator.device.type != "cuda":
        raise RuntimeError(f"Expected a 'cuda' device type for generator but found '{generator.device.type}'")
    offset = generator.get_offset()
    generator.set_offset(offset + _STEP)
    state = struct.pack("QQ", generator.initial_seed(), offset)
    return int.from_bytes(hashlib.blake2b(state, digest_size=7).digest(), "little")


def seeded(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def kept_by_dropout(like: torch.Tensor, chance: float, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    """A mask, and the factor for each element. One draw serves four elements, since the CPU's generator is slow."""
    words = torch.empty((like.numel() + 3) // 4, dtype=torch.int64, device=like.device)
    levels = words.random_(-(1 << 63), None, generator=seeded(seed)).view(torch.int16)[: like.numel()].view(like.shape)
    kept = torch.zeros_like(like, dtype=torch.bool)
    if chance < 1:
        torch.ge(levels, min(round(chance * _LEVELS), _LEVELS - 1) - _LEVELS // 2, out=kept)
    return kept, kept.view(torch.uint8).to(wide_type(like.dtype)).mul_(1 / (1 - chance) if chance < 1 else 0)
