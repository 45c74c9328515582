"""Random numbers come from the CPU's generator, which the state of the CUDA generator seeds for each operation.

So saving and restoring that state repeats the numbers, and the CPU's own sequence is left alone.
"""

from __future__ import annotations

import torch

# A CUDA generator's offset is a multiple of this.
_STEP = 4
# It is odd, so that the offsets lead to different seeds even in the low 32 bits, which are all that the CPU uses.
_STRIDE = 0x9E3779B97F4A7C15


def draw_seed(generator: torch.Generator | None, device: int) -> int:
    if generator is None:
        generator = torch.cuda.default_generators[device]
    elif generator.device.type != "cuda":
        raise RuntimeError(f"Expected a 'cuda' device type for generator but found '{generator.device.type}'")
    offset = generator.get_offset()
    generator.set_offset(offset + _STEP)
    return (generator.initial_seed() + offset // _STEP * _STRIDE) % (1 << 63)


def seeded(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)
