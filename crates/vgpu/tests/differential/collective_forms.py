"""Instructions that involve a warp, shared memory or an image."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from pools import Form
from scalar_forms import computed, expand

BITS = ("bits:a", "bits:b", "bits:c")
ELEMENT_BITS = {"f64": 64, "f32": 32, "s32": 32, "tf32": 32, "f16": 16, "bf16": 16, "s4": 4, "u4": 4, "b1": 1}
MMA = """
m16n8k{8,16}.row.col.{f16.f16.f16.f16,f32.f16.f16.f32,f32.bf16.bf16.f32} m16n8k{4,8}.row.col.f32.tf32.tf32.f32
{m8n8k4,m16n8k4,m16n8k8,m16n8k16}.row.col.f64.f64.f64.f64 m8n8k4.row.col.{rz,rm,rp}.f64.f64.f64.f64
{m8n8k16,m16n8k16,m16n8k32}.row.col{,.satfinite}.s32.{s8.s8,u8.s8}.s32
{m8n8k32,m16n8k32,m16n8k64}.row.col.s32.{s4.u4,u4.s4}.s32 m16n8k32.row.col.f32.{e4m3.e4m3,e5m2.e4m3}.f32
{m8n8k128,m16n8k128,m16n8k256}.row.col.s32.b1.b1.s32.{xor,and}.popc
m16n8k16.row.col.f32.e4m3.e5m2.f32 m16n8k{16,32}.row.col.f16.e5m2.e4m3.f16
"""
WMMA = [
    ("{m16n16k16,m32n8k16,m8n32k16}", "f16:f16 f16:f32 bf16:f32 s8:s32 u8:s32"),
    ("m16n16k8", "tf32:f32"),
    ("m8n8k4", "f64:f64"),
    ("m8n8k32", "s4:s32"),
    ("m8n8k128", "b1:s32"),
]


def warp() -> Iterator[Form]:
    for mode, clamp in product(["up", "down", "bfly", "idx"], ["0", "31", "0x181f", "0x1800", "%c32"]):
        body = f"shfl.sync.{mode}.b32 %d32|%p, %a32, %b32, {clamp}, -1; @%p not.b32 %d32, %d32;"
        yield computed(body, "b32", "b32", "count", "b32")
    vote = "setp.lt.u32 %p, %t, 80;"
    for mode in ("all", "any", "uni"):
        yield computed(f"{vote} vote.sync.{mode}.pred %q, !%p, -1; selp.b32 %d32, 1, 0, %q;", "b32")
    yield computed(f"{vote} vote.sync.ballot.b32 %d32, %p, -1;", "b32")
    for n in (32, 64):
        yield computed(f"match.any.sync.b{n} %d32, %a{n}, -1;", "b32", f"b{n}")
    yield computed("div.u32 %r0, %t, 80; match.all.sync.b32 %d32|%p, %r0, -1; @%p add.u32 %d32, %d32, 7;", "b32")
    for operation in expand("{add,min,max}.{u32,s32}") + expand("{and,or,xor}.b32"):
        yield computed(f"redux.sync.{operation} %d32, %a32, -1;", "b32", "b32")


class Registers:
    """Consecutive registers, and the instructions that fill them from a pool or store them as the result."""

    def __init__(self, first: int, count: int, kind: str = "b32") -> None:
        self.size = 8 if kind == "f64" else 4
        self.names = [f"%{'x' if kind == 'f64' else 'r'}{first + index}" for index in range(count)]
        self.bytes = self.size * count

    def __str__(self) -> str:
        return "{" + ",".join(self.names) + "}"

    def load(self, pool: int) -> str:
        loads = (f"ld.b{8 * self.size} {n}, [%i+{2048 * pool + self.size * i}];" for i, n in enumerate(self.names))
        return f"mad.wide.u32 %i, %t, {self.bytes}, %in; {' '.join(loads)}"

    def store(self) -> str:
        return " ".join(f"st.b{8 * self.size} [%o+{self.size * i}], {name};" for i, name in enumerate(self.names))


def fragments(shape: str, kind: str, accumulator: str, repeats: bool = False) -> list[Registers]:
    m, n, k = map(int, shape[1:].replace("k", "n").split("n"))
    parts = [(m * k, kind), (n * k, kind), (m * n, accumulator)]
    counts = [elements * min(ELEMENT_BITS.get(of, 8), 32) // 1024 for elements, of in parts]
    return [Registers(8 * i, 8 if repeats and i < 2 else count, kind) for i, count in enumerate(counts)]


def matrix_pools(kinds: list[str], style: str) -> tuple[str, ...]:
    def name(kind: str, operand: str) -> str:
        if kind[0] in "su" or kind == "b1":
            return "i32:c" if kind == "s32" else f"bits:{operand}"
        return f"{kind.replace('tf32', 'f32')}:{style}:{operand}"

    return tuple(map(name, kinds, "abc"))


def mma() -> Iterator[Form]:
    for name in (name for pattern in MMA.split() for name in expand(pattern)):
        kinds = [word for word in name.split(".") if word[-1].isdigit()][2:]
        a, b, c = fragments(name.split(".")[0], kinds[0], kinds[2])
        body = f".reg .b64 %x<24>; {a.load(0)} {b.load(1)} {c.load(2)} mma.sync.aligned.{name} {c}, {a}, {b}, {c};"
        for pools in dict.fromkeys(matrix_pools(kinds, style) for style in ("tame", "rough")):
            yield Form(f"{body} {c.store()}", pools, c.bytes, 32 if kinds[0] == "f64" else 128)
    for layouts, (total, addend) in product(expand("{row,col}.{row,col}"), [(16, 16), (32, 16), (32, 32)]):
        a, b, c, d = Registers(0, 2), Registers(2, 2), Registers(8, addend // 4), Registers(16, total // 4)
        body = f"{a.load(0)} {b.load(1)} {c.load(2)} mma.sync.aligned.m8n8k4.{layouts}.f{total}.f16.f16.f{addend}"
        pools = matrix_pools(["f16", "f16", f"f{addend}"], "rough" if layouts == "row.col" else "tame")
        yield Form(f"{body} {d}, {a}, {b}, {c}; {d.store()}", pools, d.bytes, 32)
    fill = "mad.lo.u32 %r8, %t, 16, %tile; mad.wide.u32 %i, %t, 16, %in; ld.v4.b32 {%r0,%r1,%r2,%r3}, [%i];"
    fill += " st.shared.v4.b32 [%r8], {%r0,%r1,%r2,%r3}; bar.sync 0; xor.b32 %r9, %r8, 80;"
    for count, transposed in product([1, 2, 4], ["", ".trans"]):
        part, whole = Registers(0, count), Registers(0, 4)
        suffixes = f"sync.aligned.m8n8.x{count}{transposed}.shared.b16"
        yield Form(f"{fill} ldmatrix.{suffixes} {part}, [%r9]; {part.store()}", BITS, part.bytes, 64)
        body = f"{fill} stmatrix.{suffixes} [%r9], {part}; bar.sync 0; ld.shared.v4.b32 {whole}, [%r8];"
        yield Form(f"{body} {whole.store()}", BITS, 16, 64)
    yield computed("movmatrix.sync.aligned.m8n8.trans.b16 %d32, %a32;", "b32", "b32")


def wmma() -> Iterator[Form]:
    for shapes, pairs in WMMA:
        for shape, (kind, total) in product(expand(shapes), (pair.split(":") for pair in pairs.split())):
            a, b, c = fragments(shape, kind, total, kind == "f16")
            is_narrow = kind in ("s4", "b1")
            for first, second in [("row", "col"), ("col", "row")][: 1 if is_narrow else 2]:
                loads = [
                    f"wmma.load.a.sync.aligned.{first}.{shape}.{kind} {a}, [%in]",
                    f"wmma.load.b.sync.aligned.{second}.{shape}.{kind} {b}, [%in+2048]",
                    f"wmma.load.c.sync.aligned.{first}.{shape}.{total} {c}, [%in+4096]",
                ]
                for load, part in zip(loads, (a, b, c), strict=True) if kind != "u8" else []:
                    yield Form(f".reg .b64 %x<24>; {load}; {part.store()}", BITS, part.bytes, 32)
                types = f"{total}.{total}" if kind == "f16" else f"{total}.{kind}.{kind}.{total}"
                operation = ".xor.popc" if kind == "b1" else ""
                stride = ", 32" if kind in ("f16", "bf16", "s8") else ""
                body = f".reg .b64 %x<24>; {loads[0]}{stride}; {loads[1]}{stride}; {loads[2]};"
                body += f" wmma.mma{operation}.sync.aligned.{first}.{second}.{shape}.{types} {c}, {a}, {b}, {c};"
                body += f" wmma.store.d.sync.aligned.{second}.{shape}.{total} [%out], {c};"
                yield Form(body, matrix_pools([kind, kind, total], "tame"), c.bytes, 32)


def asynchronous() -> Iterator[Form]:
    quad = Registers(0, 4)
    start = "mad.lo.u32 %r8, %t, 16, %tile; mad.wide.u32 %i, %t, 16, %in; st.shared.v4.b32 [%r8], {%t,%a32,%t,%b32};"
    start += " setp.eq.u32 %q, %t, 0; @%q mbarrier.init.shared.b64 [gate], 64; fence.proxy.async; bar.sync 0;"
    arrive = "mbarrier.arrive.shared.b64 %w0, [gate];"
    # The wait is bounded, so that a mistake cannot hang the GPU.
    wait = "mov.u32 %r9, 0; again: mbarrier.try_wait.shared.b64 %p, [gate], %w0; add.u32 %r9, %r9, 1;"
    wait += " setp.lt.and.u32 %p, %r9, 10000, !%p; @%p bra again;"
    group = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
    expect, remote = "mbarrier.arrive.expect_tx.shared.b64 %w0, [gate],", "shared::cluster.mbarrier::complete_tx::bytes"
    copies = [f"cp.async.ca.shared.global [%r8], [%i], {size}; cp.async.wait_all;" for size in (4, 8, 16)]
    copies += [
        "rem.u32 %r9, %t, 17; cp.async.cg.shared.global [%r8], [%i], 16, %r9; cp.async.wait_all;",
        "cp.async.ca.shared.global [%r8], [%i], 8, %q; cp.async.commit_group; cp.async.wait_group 0;",
        f"cp.async.ca.shared.global [%r8], [%i], 16; cp.async.mbarrier.arrive.shared.b64 [gate]; {arrive} {wait}",
        (
            "@%q mbarrier.expect_tx.relaxed.cta.shared.b64 [gate], 512; @%q cp.async.bulk.shared::cluster.global"
            f".mbarrier::complete_tx::bytes [tile+32], [%in], 512, [gate]; {arrive} {wait}"
        ),
        f"{expect} 8; st.async.weak.{remote}.v2.b32 [%r8], {{%b32,%c32}}, [gate]; {wait}",
        f"{expect} 4; red.async.relaxed.cluster.{remote}.add.u32 [%r8], %c32, [gate]; {wait}",
    ]
    for copy in copies:
        yield Form(f"{start} {copy} ld.shared.v4.b32 {quad}, [%r8]; {quad.store()}", BITS, 16, 64)
    yield Form(f"{start} @%q cp.async.bulk.global.shared::cta.bulk_group [%out], [tile], 1024; {group}", BITS, 16, 64)
    for operation in ("add.u32", "min.s32", "xor.b64", "inc.u32", "add.noftz.f16", "max.bf16"):
        body = f"{start} ld.v4.b32 {quad}, [%i]; {quad.store()} fence.proxy.async; bar.sync 0;"
        body += f" @%q cp.reduce.async.bulk.global.shared::cta.bulk_group.{operation} [%out], [tile], 1024; {group}"
        yield Form(body, BITS, 16, 64)
    steps = ["arrive.noComplete.shared.b64 %w0, [%r8], 2", "pending_count.b64 %d32, %w0"]
    steps += ["arrive_drop.shared.b64 _, [%r8]", "arrive.expect_tx.shared.b64 %w0, [%r8], 48"]
    steps += ["complete_tx.relaxed.cta.shared.b64 [%r8], 48", "arrive.shared.b64 %w0, [%r8], 3"]
    body = "mad.lo.u32 %r8, %t, 8, %tile; mbarrier.init.shared.b64 [%r8], 4;"
    for step in steps:
        body += f" mbarrier.{step}; mbarrier.test_wait.parity.shared.b64 %p, [%r8], 0; selp.b32 %r0, 1, 0, %p;"
        body += " mad.lo.u32 %d32, %d32, 2, %r0;"
    yield Form(f"mov.u32 %d32, 0; {body} mbarrier.inval.shared.b64 [%r8]; st.b32 [%o], %d32;", (), 4, 1)


def fetch(instruction: str, coordinates: str, image: str, span: str, results: int = 1, more: str = "") -> Form:
    """An image is: element type, channels, width, height, depth, address mode, and flags."""
    kind = image.split()[0]
    layer = "rem.u32 %r7, %t, 4; cvt.rni.s32.f32 %r8, %a32; cvt.rni.s32.f32 %r9, %b32;"
    layer += " mad.wide.u32 %i, %t, 4, %in; ld.b32 %c32, [%i+1024];"
    body = f"{layer} {instruction} {Registers(0, 4)}, [%image, {{{coordinates}}}]{more};"
    pools = (f"between:{span}:a", f"between:{span}:b", f"{kind}:tame:c" if kind[0] == "f" else "bits:c")
    return Form(f"{body} {Registers(0, results).store()}", pools, 4 * results, 128, image=image)


def textures() -> Iterator[Form]:
    shapes = [("1d", "%a32", "7 0 0"), ("2d", "%a32,%b32", "7 5 0"), ("3d", "%a32,%b32,%c32,%c32", "7 5 4")]
    modes = ["1", "3", "0 normalized", "1 normalized", "2 normalized", "3 normalized", "0"]
    for (shape, at, size), mode, filtering in product(shapes, modes, ["", " linear"]):
        span = "-1.5..2.5" if "normalized" in mode else "-2..8"
        yield fetch(f"tex.{shape}.v4.f32.f32", at, f"f32 1 {size} {mode}{filtering}", span)
    for kind, (shape, at, size), filtering in product(["u8", "s8", "u16", "s16", "f16"], shapes[:2], ["", " linear"]):
        yield fetch(f"tex.{shape}.v4.f32.f32", at, f"{kind} 2 {size} 1 unit{filtering}", "-2..8", 2)
    for image in ["u8 4", "s8 1", "s16 2", "u32 4", "f32 2"]:
        result = image[0] + "32"
        yield fetch(f"tex.2d.v4.{result}.f32", "%a32,%b32", f"{image} 7 5 0 3", "-2..8", 4)
        yield fetch(f"tex.1d.v4.{result}.s32", "%r8", f"{image} 7 0 0 1 buffer", "-2..8", 4)
    yield fetch("tex.2d.v4.f32.s32", "%r8,%r9", "f32 1 7 5 0 1", "-2..8")
    for filtering in ["", " linear"]:
        yield fetch("tex.a1d.v4.f32.f32", "%r7,%a32", f"f32 1 7 0 3 1 layered{filtering}", "-2..8")
        yield fetch("tex.a2d.v4.f32.f32", "%r7,%a32,%b32,%b32", f"f32 1 7 5 3 1 layered{filtering}", "-2..8")
        cube = f"1 normalized cube{filtering}"
        yield fetch("tex.cube.v4.f32.f32", "%a32,%b32,%c32,%c32", f"f32 1 4 4 6 {cube}", "-1..1")
        yield fetch("tex.acube.v4.f32.f32", "%r7,%a32,%b32,%c32", f"f32 1 4 4 18 {cube} layered", "-1..1")
    yield fetch("tex.level.2d.v4.f32.f32", "%a32,%b32", "f32 1 7 5 0 1 linear", "-2..8", more=", 0f40000000")
    for image in ["f32 1 7 5 0 3", "f16 2 7 5 0 3", "u8 4 7 5 0 3 unit", "s16 1 7 5 0 3 unit"]:
        yield fetch("tex.2d.v4.f32.f32", "%a32,%b32", f"{image} linear coloured", "-2..8", 4)
    yield fetch("tex.2d.v4.u32.f32", "%a32,%b32", "u8 2 7 5 0 3 coloured", "-2..8", 2)
    yield fetch("tex.2d.v4.f32.s32", "%r8,%r9", "f32 1 7 5 0 3 coloured", "-2..8")
    yield fetch("tex.1d.v4.f32.s32", "%r8", "u8 1 7 0 0 1 unit buffer coloured", "-2..8")
    for kind, filtering in product(["f32", "f16"], ["", " linear"]):
        form = fetch("tex.2d.v4.f32.f32", "%a32,%b32", f"{kind} 1 20 20 0 1{filtering}", "0..20")
        yield replace(form, pools=(*form.pools[:2], f"{kind}:c"))
    for image in ["f32 1 7 5 0 3", "f32 1 7 5 0 1 linear", "f32 1 500 1 0 0 normalized"]:
        form = fetch("tex.2d.v4.f32.f32", "%a32,%b32", image, "0..1")
        yield replace(form, pools=("f32:a", *form.pools[1:]))
    for channel in "rg":
        yield fetch(f"tld4.{channel}.2d.v4.f32.f32", "%a32,%b32", "f32 2 7 5 0 1 gather", "-2..8", 4)
    for query in ("width", "height", "depth"):
        yield Form(f"txq.{query}.b32 %d32, [%image]; st.b32 [%o], %d32;", BITS, 4, 1, image="u8 4 7 5 4 1")
    place = "rem.u32 %r8, %t, 10; mad.lo.s32 %r8, %r8, 4, -4; div.u32 %r9, %t, 10; rem.u32 %r7, %t, 3;"
    surfaces = [("1d", "%r8", "7 0 0 1"), ("2d", "%r8,%r9", "7 5 0 1"), ("3d", "%r8,%r9,%r7,%r7", "7 5 2 1")]
    for shape, at, size in [*surfaces, ("a2d", "%r7,%r8,%r9,%r9", "7 5 2 1 layered")]:
        load, image = f"{{%d32}}, [%image, {{{at}}}]; st.b32 [%o], %d32;", f"u32 1 {size} surface"
        for mode in ("clamp", "zero"):
            yield Form(f"{place} suld.b.{shape}.b32.{mode} {load}", BITS, 4, 64, image=image)
        store = f"sust.b.{shape}.b32.zero [%image, {{{at}}}], {{%r8}}; membar.gl; bar.sync 0;"
        yield Form(f"{place} {store} suld.b.{shape}.b32.clamp {load}", BITS, 4, 64, image=image)
    for operation in expand("{add,min,max}.{u32,s32}") + expand("{and,or}.b32"):
        at = "[%image, {%r8,%r9}]"
        body = f"{place} sured.b.{operation.replace('.', '.2d.')}.zero {at}, %a32; membar.gl; bar.sync 0;"
        body += f" suld.b.2d.b32.clamp {{%d32}}, {at}; st.b32 [%o], %d32;"
        yield Form(body, BITS, 4, 64, image="u32 1 7 5 0 1 surface")
    place, quad = "rem.u32 %r8, %t, 8; div.u32 %r9, %t, 8;", Registers(0, 4)
    body = f"{place} shl.b32 %r8, %r8, 4; suld.b.2d.v4.b32.zero {quad}, [%image, {{%r8,%r9}}]; {quad.store()}"
    yield Form(body, BITS, 16, 64, image="u32 4 7 5 0 1 surface")
    body = f"{place} suld.b.2d.b8.trap {{%d16}}, [%image, {{%r8,%r9}}]; st.b16 [%o], %d16;"
    yield Form(body, BITS, 2, 64, image="u8 1 8 8 0 1 surface")


def families() -> dict[str, list[Form]]:
    makers = {"warp": warp, "mma": mma, "wmma": wmma, "asynchronous": asynchronous, "texture": textures}
    return {name: list(make()) for name, make in makers.items()}
