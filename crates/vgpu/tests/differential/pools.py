"""Operand values: each pool is 2048 bytes of edge cases and seeded random values of one kind."""

from __future__ import annotations

import random
import struct
from dataclasses import dataclass

POOL_BYTES = 2048
FLOATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52), "e4m3": (4, 3), "e5m2": (5, 2)}


@dataclass(frozen=True)
class Form:
    """One kernel. `tolerance` is a type, a relative and an absolute error; `image` describes a texture."""

    body: str
    pools: tuple[str, ...]
    result_bytes: int
    threads: int = 192
    tolerance: str = "exact"
    image: str = "none"


def integer(bits: int, rng: random.Random) -> int:
    top = 1 << bits - 1
    edge = rng.choice([0, 0, 1, -1, -1, 2, top, top, top - 1, top + 1, 127, 128, 255, 256, 32767, 32768, 65535])
    shorter = rng.getrandbits(rng.randint(1, bits))
    return rng.choice([edge, edge, shorter, -shorter, rng.getrandbits(bits)]) % (2 * top)


def floating(kind: str, style: str, index: int, rng: random.Random) -> int:
    exponent_bits, fraction_bits = FLOATS[kind]
    unit, bias = 1 << fraction_bits, (1 << exponent_bits - 1) - 1
    one, infinity = bias * unit, (2 * bias + 1) * unit
    sign, fraction = rng.getrandbits(1), rng.getrandbits(fraction_bits)
    edges = [0, 1, unit - 1, unit, one - unit, one - 1, one, one + 1, one + unit // 2, one + unit + unit // 4]
    edges += [infinity - 1, infinity, infinity + 1, infinity + unit // 2 + 1]
    exponent = rng.choice([-150, -127, -126, -25, -24, -15, -14, -9, -7, 7, 8, 15, 16, 31, 32, 63, 64, 127])
    tie = rng.choice([fraction, unit - 1, 0, fraction >> (cut := rng.randrange(fraction_bits)) << cut])
    near_limit = min(max(bias + exponent, 0), 2 * bias) * unit + tie
    ordinary = (bias + rng.randint(-4, 3)) * unit + fraction
    if style == "tame":
        magnitude = ordinary
    elif style == "tiny":
        magnitude = (bias - rng.randint(73, 82)) * unit + fraction
    elif style == "angle":
        magnitude = (bias + rng.randint(-8, 0)) * unit + fraction
    elif style == "rough":
        magnitude = rng.choices([ordinary, near_limit, rng.choice(edges), 0, fraction], [30, 3, 1, 10, 5])[0]
    elif style == "a" and index < 2 * len(edges):
        sign, magnitude = index % 2, edges[index // 2]
    else:
        magnitude = rng.choice([rng.choice(edges), rng.choice(edges), near_limit, ordinary, rng.randrange(infinity)])
    return sign << exponent_bits + fraction_bits | magnitude


def pool(name: str) -> bytes:
    """`name` is a kind, a style and perhaps a further seed, joined by colons."""
    rng = random.Random(name)
    kind, style = name.split(":")[:2]
    if kind == "bits":
        return rng.randbytes(POOL_BYTES)
    if kind == "between":
        low, high = map(float, style.split(".."))
        numbers = [rng.uniform(low, high) for _ in range(POOL_BYTES // 4)]
        return b"".join(struct.pack("<f", rng.choice([x, x, x, round(x * 4) / 4])) for x in numbers)
    size = (sum(FLOATS[kind]) + 1) // 8 if kind in FLOATS else 4 if kind == "count" else int(kind[1:]) // 8

    def value(index: int) -> int:
        if kind == "count":
            return rng.choice([rng.randrange(34), rng.randrange(34), rng.randrange(70), integer(32, rng)])
        return floating(kind, style, index, rng) if kind in FLOATS else integer(8 * size, rng)

    return b"".join(value(index).to_bytes(size, "little") for index in range(POOL_BYTES // size))
