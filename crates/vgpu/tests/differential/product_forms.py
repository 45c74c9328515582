"""`wgmma`, and sparse `mma`. Results are many, so each thread keeps only a digest of its own."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from collective_forms import ELEMENT_BITS, Registers, matrix_pools
from pools import Form
from scalar_forms import expand

SPARSE_MMA = """
m16n8k{16,32}.row.col.{f16.f16.f16.f16,f32.f16.f16.f32,f32.bf16.bf16.f32} m16n8k{8,16}.row.col.f32.tf32.tf32.f32
m16n8k{32,64}.row.col{,.satfinite}.s32.s8.u8.s32 m16n8k{64,128}.row.col.s32.u4.s4.s32
m16n8k64.row.col.f32.{e4m3.e4m3,e5m2.e4m3}.f32
"""
WGMMA_TYPES = "{f16,f32}.f16.f16 f32.bf16.bf16 f32.tf32.tf32 {f16,f32}.{e4m3,e5m2}.{e4m3,e5m2} s32.{s8,u8}.{s8,u8}"
SWIZZLE_CODES = {16: 0, 32: 3, 64: 2, 128: 1}
B_START = 9216


def digest(accumulator: Registers) -> str:
    """A word that each bit of the registers changes."""
    steps = (f"mad.lo.u32 %t, %t, 40503, {name}; shf.l.wrap.b32 %t, %t, %t, 7;" for name in accumulator.names)
    return f"{' '.join(steps)} st.b32 [%o], %t;"


def metadata(kind: str, is_ordered: bool) -> str:
    """Puts valid positions of a sparse matrix's elements into %d32."""
    valid = "4e" if kind == "tf32" else "489cde" if is_ordered else "12346789bcde"
    low, high = ("".join(random.Random(seed).choices(valid, k=8)) for seed in (1, 2))
    choice = "mul.lo.u32 %d32, %t, 0x9e3779b1; shr.u32 %d32, %d32, 13; and.b32 %d32, %d32, 0x7777;"
    return f"{choice} prmt.b32 %d32, 0x{low}, 0x{high}, %d32;"


def sparse_mma() -> Iterator[Form]:
    for name in (name for pattern in SPARSE_MMA.split() for name in expand(pattern)):
        total, *kinds = [word for word in name.split(".") if word[-1].isdigit()][1:]
        row_bits = int(name.split(".")[0].split("k")[1]) * ELEMENT_BITS.get(kinds[0], 8)
        a, b, c = Registers(0, row_bits // 128), Registers(8, row_bits // 128), Registers(16, ELEMENT_BITS[total] // 8)
        selectors = (1024 if ELEMENT_BITS.get(kinds[0], 8) > 8 else 512) // row_bits
        for selector, (variant, style) in product(
            range(selectors), [("sp", "rough"), ("sp::ordered_metadata", "tame")]
        ):
            body = f"{a.load(0)} {b.load(1)} {c.load(2)} {metadata(kinds[0], variant != 'sp')}"
            body += f" mma.{variant}.sync.aligned.{name} {c}, {a}, {b}, {c}, %d32, {selector}; {digest(c)}"
            yield Form(body, matrix_pools(kinds, style), 4, 128)


@dataclass(frozen=True)
class Tile:
    """An operand in shared memory. A `swizzle` of 16 bytes is none."""

    swizzle: int = 16
    is_transposed: bool = False
    offset: int = 0
    base_offset: int = 0

    def descriptor(self, register: str, start: int, row_bytes: int) -> str:
        atom = 8 * self.swizzle
        if self.swizzle == 16:
            leading, stride = 128, 8 * row_bytes
        else:
            leading, stride = (atom * row_bytes // 16 if self.is_transposed else 16), atom
        fields = SWIZZLE_CODES[self.swizzle] << 62 | self.base_offset << 49 | stride << 28 | leading << 12
        return f"add.u64 {register}, %w0, {fields + (start + self.offset) // 16:#x};"


@dataclass(frozen=True)
class Wgmma:
    """A is in registers if it has no tile, and sparse if there is a `selector`."""

    types: str
    n: int = 16
    a: Tile | None = None
    b: Tile = Tile()
    style: str = "tame"
    selector: int | None = None
    accumulates: bool = True
    signs: str = "1, 1"
    saturates: bool = False

    def form(self) -> Form:
        total, *kinds = self.types.split(".")[:3]
        bits, b_bytes = ELEMENT_BITS.get(kinds[0], 8), 32 if self.selector is None else 64
        a, d = Registers(0, 4), Registers(32, self.n * ELEMENT_BITS[total] // 64)
        end = B_START + 1024 + 128 * max(self.n, 64)
        body = f".reg .b32 %x<160>; .shared .align 1024 .b8 tiles[{end}]; mov.u32 %r8, tiles;"
        body += " cvt.u64.u32 %w0, %r8; shr.u64 %w0, %w0, 4; shl.b32 %r9, %t, 2;"
        body += " fill: mul.lo.u32 %r10, %r9, 0x9e3779b1; shr.u32 %r10, %r10, 23; mad.wide.u32 %i, %r10, 4, %in;"
        body += f" setp.ge.u32 %p, %r9, {B_START}; @%p add.u64 %i, %i, 2048; ld.b32 %r10, [%i];"
        body += " add.u32 %r11, %r8, %r9; st.shared.b32 [%r11], %r10; add.u32 %r9, %r9, 512;"
        body += f" setp.lt.u32 %p, %r9, {end}; @%p bra fill; fence.proxy.async; bar.sync 0;"
        d.names = [name.replace("r", "x") for name in d.names]
        body += " mad.wide.u32 %i, %t, 12, %in; "
        body += " ".join(f"ld.b32 {name}, [%i+{4096 + 4 * index}];" for index, name in enumerate(d.names))
        body += f" {self.a.descriptor('%a64', 0, 32) if self.a else a.load(0)}"
        body += f" {self.b.descriptor('%b64', B_START, b_bytes)} setp.lt.u32 %q, %t, {128 * self.accumulates};"
        operands = [str(d), "%a64" if self.a else str(a), "%b64"]
        if self.selector is not None:
            body += f" {metadata(kinds[0], True)}"
            operands += ["%d32", str(self.selector)]
        operands += ["%q"] + [self.signs] * (total != "s32")
        operands += [str(int(tile.is_transposed)) for tile in (self.a, self.b) if tile and bits == 16]
        name = f"wgmma.mma_async{'.sp' * (self.selector is not None)}.sync.aligned.m64n{self.n}k{8 * b_bytes // bits}"
        body += f" wgmma.fence.sync.aligned; {name}{'.satfinite' * self.saturates}.{self.types} {', '.join(operands)};"
        body += f" wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; {digest(d)}"
        return Form(body, matrix_pools([*kinds, total], self.style), 4, 128)


def wgmma() -> Iterator[Wgmma]:
    for types in (name for pattern in WGMMA_TYPES.split() for name in expand(pattern)):
        yield Wgmma(types)
        yield Wgmma(types, a=Tile(), style="rough", saturates=types.startswith("s32"))
        yield Wgmma(types, a=Tile(64), b=Tile(128), selector=0, signs="1, -1")
    for types in ("f16.f16.f16", "f32.bf16.bf16", "f32.tf32.tf32", "f32.e4m3.e5m2", "s32.s8.u8"):
        yield Wgmma(types, 24, accumulates=False, signs="-1, 1", style="rough")
        yield Wgmma(types, 8, selector=int("16" in types or "tf32" in types), style="rough")
    yield Wgmma("f32.bf16.bf16", accumulates=False, style="tiny")
    yield Wgmma("s32.b1.b1.and.popc")
    yield Wgmma("s32.b1.b1.and.popc", a=Tile(32), b=Tile(64))
    yield Wgmma("f32.f16.f16", 256, Tile(128), Tile(128, True))
    yield Wgmma("f16.f16.f16", 136, Tile(64, True), Tile(64))
    for swizzle, is_transposed in product(SWIZZLE_CODES, [False, True]):
        tile = Tile(swizzle, is_transposed)
        yield Wgmma("f16.f16.f16", 72, tile, tile)
        yield Wgmma("f16.f16.f16", 72, tile, tile, selector=0)
        for offset, base_offset in [(96, 0), (384, 0), (384, 3), (688, 5)]:
            moved = replace(tile, offset=offset, base_offset=base_offset)
            yield Wgmma("f16.f16.f16", 24, moved, moved)


def families() -> dict[str, list[Form]]:
    return {"sparse_mma": list(sparse_mma()), "wgmma": [case.form() for case in wgmma()]}
