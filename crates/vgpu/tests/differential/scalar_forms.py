"""Instructions that each thread runs on its own."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from pools import FLOATS, Form

ROUND = "{rn,rz,rm,rp}"
WHOLE = "{rni,rzi,rmi,rpi}"
INTEGERS = "{u16,s16,u32,s32,u64,s64}"
WORDS = "{u32,s32,u64,s64}"
SIGNS = "{u32,s32}"
PLACES = [("global", "%o"), ("shared", "%r0")]

# A mnemonic with alternatives in braces, and the types of its result and sources. T is the mnemonic's last type,
# S the one before it, and W is twice as wide as T.
TABLE = [
    ("{add,sub,mul.lo,mul.hi,div,rem,min,max}." + INTEGERS, "T T T"),
    ("{add.sat,sub.sat,min.relu,max.relu}.s32", "T T T"),
    ("{add,min,max}.{u16x2,s16x2}", "T T T"),
    ("{min,max}.relu.s16x2", "T T T"),
    ("{mad.lo,mad.hi,sad}." + INTEGERS, "T T T T"),
    ("{mad,mad24}.hi.sat.s32", "T T T T"),
    ("mul.wide.{u16,s16,u32,s32}", "W T T"),
    ("mad.wide.{u16,s16,u32,s32}", "W T T W"),
    ("mul24.{lo,hi}." + SIGNS, "T T T"),
    ("mad24.{lo,hi}." + SIGNS, "T T T T"),
    ("{abs,neg}.{s16,s32,s64}", "T T"),
    (f"{{dp4a,dp2a.lo,dp2a.hi}}.{SIGNS}.{SIGNS}", "T T T T"),
    ("{and,or,xor}.{b16,b32,b64}", "T T T"),
    ("{not,cnot}.{b16,b32,b64}", "T T"),
    ("shl.{b16,b32,b64}", "T T count"),
    ("shr." + INTEGERS, "T T count"),
    ("shf.{l,r}.{clamp,wrap}.b32", "T T T count"),
    ("{popc,clz}.{b32,b64}", "u32 T"),
    ("brev.{b32,b64}", "T T"),
    ("bfind{,.shiftamt}." + WORDS, "u32 T"),
    ("bfe." + WORDS, "T T count count"),
    ("bmsk.{clamp,wrap}.b32", "T count count"),
    ("szext.{clamp,wrap}." + SIGNS, "T T count"),
    ("prmt.b32{,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16}", "T T T T"),
    ("slct{,.ftz}.b32.f32", "S S S T"),
    ("slct.b64.s32", "S S S T"),
    ("setp.{eq,ne,lt,le,gt,ge}." + INTEGERS, "pred T T"),
    ("setp.{eq,ne,lt,le,gt,ge,equ,neu,ltu,leu,gtu,geu,num,nan}.{f16,f32,f64}", "pred T T"),
    ("setp.{eq,ltu}.{ftz.f32,ftz.f16,bf16}", "pred T T"),
    ("set.{lt,neu}.{u32,f32,f16,bf16}.{f32,f64}", "S T T"),
    ("set.{le,gtu}.{f16x2.f16x2,u32.f16x2,bf16x2.bf16x2,u32.bf16x2,f16.f16,u16.f16}", "S T T"),
    ("testp.{finite,infinite,number,notanumber,normal,subnormal}.{f32,f64}", "pred T"),
    ("copysign.{f32,f64}", "T T T"),
    (f"{{add,sub,mul}}.{ROUND}.{{f32,ftz.f32,sat.f32,f64}}", "T T T"),
    (f"fma.{ROUND}.{{f32,ftz.f32,ftz.sat.f32,f64}}", "T T T T"),
    (f"div.{ROUND}.{{f32,ftz.f32,f64}}", "T T T"),
    (f"{{rcp,sqrt}}.{ROUND}.{{f32,ftz.f32,f64}}", "T T"),
    ("{abs,neg}.{f32,ftz.f32,f64,f16,ftz.f16,f16x2,bf16,bf16x2}", "T T"),
    ("{min,max}{,.NaN,.xorsign.abs,.NaN.xorsign.abs}.{f32,ftz.f32,f16,ftz.f16x2,bf16,bf16x2}", "T T T"),
    ("{min,max}.f64", "T T T"),
    ("{add,sub,mul}.rn.{f16,ftz.f16,sat.f16,f16x2,bf16,bf16x2}", "T T T"),
    ("fma.rn.{f16,ftz.f16,sat.f16,relu.f16,f16x2,bf16,relu.bf16,bf16x2}", "T T T T"),
    ("cvt{,.sat}.{u8,s8,u16,s16,u32,s32,u64,s64}.{s8,u16,s32,u32,s64,u64}", "S T"),
    (f"cvt.{ROUND}.{{f16,bf16,f32,f64}}.{{s16,u32,s32,u64,s64}}", "S T"),
    (f"cvt.{WHOLE}.{{u8,s16,u32,s32,u64,s64}}.{{f16,f32,f64}}", "S T"),
    ("cvt.{rni,rzi}.{s8,u16,s32,u64}.bf16", "S T"),
    ("cvt.{rni,rzi}.{s8,u16}.{f32,f64}", "S T"),
    ("cvt.{rmi,rpi}.ftz.{s32,u64,f32}.f32", "S T"),
    (f"cvt.{WHOLE}.{{f16.f16,bf16.bf16,f32.f32,f64.f64}}", "S T"),
    (f"cvt.{ROUND}.{{f16.f32,ftz.f16.f32,bf16.f32,f16.f64,bf16.f64,f32.f64,ftz.f32.f64,f16.bf16,bf16.f16}}", "S T"),
    ("cvt{,.ftz,.sat}.{f32.f16,f32.f32,f64.f32}", "S T"),
    ("cvt.{f64.f16,f32.bf16,f64.bf16,sat.f64.f64,rn.sat.f16.f32,rn.sat.f32.s32,rn.sat.f32.f64}", "S T"),
    ("cvt.{rn,rz}{.relu,.satfinite}.{f16,bf16}.f32", "S T"),
    ("cvt.{rn,rz}{,.relu}.{f16x2,bf16x2}.f32", "S T T"),
    ("cvt.{rna,rna.satfinite,rn,rz,rn.relu}.tf32.f32", "S T"),
    ("cvt.rn.satfinite{,.relu}.{e4m3x2,e5m2x2}.f32", "S T T"),
    ("cvt.rn.satfinite{,.relu}.{e4m3x2,e5m2x2}.f16x2", "S T"),
    ("cvt.rn{,.relu}.f16x2.{e4m3x2,e5m2x2}", "S T"),
    ("cvt.pack.sat.{u16,s16}.s32", "T T T"),
    ("cvt.pack.sat.{u8,s8,u4,s4,u2,s2}.s32.b32", "T T T T"),
]

# With the binary logarithms of the relative and the absolute error that the ISA allows, plus our own half step.
APPROXIMATE = [
    ("div.{approx,full}{,.ftz}.f32", "T T T", -21.6, -148),
    ("{rcp,sqrt,rsqrt,ex2}.approx{,.ftz}.f32", "T T", -21.6, -148),
    ("lg2.approx{,.ftz}.f32", "T T", -21.6, -22),
    ("{sin,cos}.approx{,.ftz}.f32", "T angle", -24, -20.5),
    ("tanh.approx.f32", "T T", -11, -149),
    ("{ex2,tanh}.approx.{f16,f16x2}", "T T", -9.9, -24),
    ("{ex2.approx.ftz,tanh.approx}.{bf16,bf16x2}", "T T", -7, -133),
    ("{rcp,rsqrt}.approx.ftz.f64", "T T", -19, -1074),
    ("rsqrt.approx.f64", "T T", -51, -1074),
]


def expand(pattern: str) -> list[str]:
    parts = [part.split(",") for part in re.split("[{}]", pattern)]
    return ["".join(choice) for choice in product(*parts)]


def bits(kind: str) -> int:
    if kind in ("pred", "count", "angle"):
        return 32
    element = 8 if kind.startswith("e") else int(re.findall(r"\d+", kind)[0])
    return max(16, element * (2 if kind.endswith("x2") else 1))


def pool_name(kind: str, operand: str) -> str:
    element = kind.removesuffix("x2")
    if kind == "angle":
        return "f32:angle"
    return f"{element if element in FLOATS or kind == 'count' else f'i{bits(element)}'}:{operand}"


def computed(body: str, result: str, *sources: str, tolerance: str = "exact") -> Form:
    """`body` leaves its result in %d16, %d32 or %d64."""
    width = bits(result)
    pools = tuple(map(pool_name, sources, "abc"))
    return Form(f"{body} st.b{width} [%o], %d{width};", pools, width // 8, tolerance=tolerance)


def plain(mnemonic: str, signature: str, errors: str = "") -> Form:
    types = [word for word in mnemonic.split(".") if re.fullmatch(r"([usbf]|bf|tf|e\dm)\d+(x2)?", word)]
    named = {"T": types[-1], "S": types[0], "W": f"u{2 * bits(types[-1])}"}
    result, *sources = (named.get(word, word) for word in signature.split())
    operands = ", ".join(f"%{name}{bits(kind)}" for name, kind in zip("abc", sources, strict=False))
    body = f"{mnemonic} %d{bits(result)}, {operands};"
    if result == "pred":
        body = f"{mnemonic} %p, {operands}; selp.b32 %d32, 1, 0, %p;"
    return computed(body, result, *sources, tolerance=f"{result} {errors}" if errors else "exact")


def carry_chains() -> Iterator[Form]:
    """Each instruction that writes the flag before each that reads it, since nvcc mixes sums and differences."""
    steps = ["addc", "subc", "madc.lo", "madc.hi"]
    for first, second, kind in product(["add", "sub", "mad.lo", "mad.hi"], steps, ["u32", "s64"]):
        n = bits(kind)
        factors = [f"%b{n}, " if "mad" in step else "" for step in (first, second)]
        body = f"{first}.cc.{kind} %d{n}, {factors[0]}%a{n}, %c{n};"
        body += f" {second}.cc.{kind} %d{n}, {factors[1]}%d{n}, %b{n};"
        yield computed(f"{body} {'addc' if second == 'subc' else 'subc'}.{kind} %d{n}, %d{n}, 0;", *[kind] * 4)


def sequences() -> Iterator[Form]:
    yield from carry_chains()
    yield computed("mov.v2.b32 {%a32,%b32}, {%b32,%a32}; sub.u32 %d32, %a32, %b32;", "u32", "u32", "u32")
    for first, second in [("add", "addc"), ("sub", "subc"), ("mad.lo", "madc.hi"), ("mad.hi", "madc.lo")]:
        for kind in expand(WORDS):
            n = bits(kind)
            factor = f"%b{n}, " if "mad" in first else ""
            body = f"{first}.cc.{kind} %d{n}, {factor}%a{n}, %c{n}; {second}.cc.{kind} %d{n}, {factor}%d{n}, %b{n};"
            yield computed(f"{body} {second[:4].replace('mad', 'add')}.{kind} %d{n}, %d{n}, 0;", kind, kind, kind, kind)
    for table in (0x1B, 0x80, 0x96, 0xE8):
        yield computed(f"lop3.b32 %d32, %a32, %b32, %c32, {table};", "b32", "b32", "b32", "b32")
    for n in (32, 64):
        body = f"and.b32 %r0, %t, 63; and.b32 %r1, %c32, 255; bfi.b{n} %d{n}, %a{n}, %b{n}, %r0, %r1;"
        yield computed(body, f"b{n}", f"b{n}", f"b{n}", "count")
    body = "and.b32 %r0, %t, 31; rem.u32 %r1, %b32, 13; sub.s32 %r1, %r1, 6; fns.b32 %d32, %a32, %r0, %r1;"
    yield computed(body, "b32", "b32", "b32")
    body = "setp.lt.s32 %q, %c32, 0; setp.lt.xor.f16x2 %p|%q, %a32, %b32, !%q; selp.b32 %d32, 1, 0, %p;"
    yield computed(f"{body} @%q add.u32 %d32, %d32, 2;", "b32", "f16", "f16", "s32")


def out_of_bounds_nans() -> Iterator[Form]:
    """A tensor copy fills with this NaN. It takes the place of each operand in turn, with either sign."""
    for kind, relu in product(["f16", "f16x2", "bf16", "bf16x2"], ["", ".relu"]):
        n, body = bits(kind), "rem.u32 %r0, %t, 12;"
        for index, (operand, nan) in enumerate(product("abc", ["0x7ff7", "0xfff7"])):
            body += f" setp.eq.u32 %p, %r0, {index}; @%p mov.b{n} %{operand}{n}, {nan};"
        yield computed(f"{body} fma.rn.oob{relu}.{kind} %d{n}, %a{n}, %b{n}, %c{n};", kind, kind, kind, kind)


def atomics() -> Iterator[Form]:
    operations = "{and,or,xor,exch,cas}.{b32,b64} {inc,dec}.u32 {min,max}." + WORDS
    operations += " cas.b16 add.{u32,u64,f32,f64} add.noftz.{f16,f16x2,bf16,bf16x2}"
    for operation in (name for pattern in operations.split() for name in expand(pattern)):
        kind = operation.split(".")[-1]
        n = bits(kind)
        operands = f"%b{n}, %c{n}" if "cas" in operation else f"%b{n}"
        for space, at in PLACES:
            body = f"mad.lo.u32 %r0, %t, 8, %tile; st.{space}.b{n} [{at}], %a{n};"
            body += f" atom.{space}.{operation} %a{n}, [{at}], {operands}; ld.{space}.b{n} %d{n}, [{at}];"
            yield computed(body, kind, kind, kind, kind)
    # Each half of the compared value is right in every other thread.
    start = ".reg .b128 old, new, seen; mad.lo.u32 %r0, %t, 16, %tile; mov.b128 old, {%a64,%b64};"
    start += " mov.b128 new, {%c64,%a64}; bfe.u32 %r1, %t, 0, 1; mad.wide.u32 %a64, %r1, 1, %a64;"
    start += " bfe.u32 %r1, %t, 1, 1; mad.wide.u32 %b64, %r1, 1, %b64; mov.b128 seen, {%a64,%b64};"
    for (operation, operands), (space, at) in product([("exch", "new"), ("cas", "seen, new")], PLACES):
        body = f"{start} st.{space}.b128 [{at}], old; atom.{space}.{operation}.b128 seen, [{at}], {operands};"
        body += f" ld.{space}.b128 new, [{at}]; st.b128 [%o], new; st.b128 [%o+16], seen;"
        yield Form(body, ("bits:a", "bits:b", "bits:c"), 32, 32)


def video() -> Iterator[Form]:
    """There are too many forms to try them all, so each opcode gets a seeded sample."""
    rng = random.Random(0)

    def pick(pattern: str) -> str:
        return rng.choice(expand(pattern))

    part, order = "{,,.b0,.b1,.b2,.b3,.h0,.h1}", ".{eq,ne,lt,le,gt,ge}"
    for opcode, _ in product(expand("v{add,sub,absdiff,min,max,shl,shr,set}"), range(24)):
        shifts, then = opcode in ("vshl", "vshr"), pick("{,.add,.b0,.h0}")
        merges = then in (".b0", ".h0")
        saturation = "" if merges or opcode in ("vshl", "vabsdiff") else "{,.sat}"
        types = f".{SIGNS}.{SIGNS}" + (order if opcode == "vset" else f".{'u32' if shifts else SIGNS}{saturation}")
        name = opcode + pick(types + ".{clamp,wrap}" * shifts)
        body = f"{name} %d32{then}" if merges else f"{name}{then} %d32"
        body += f", %a32{pick(part)}, %b32{pick(part)}{', %c32' if then else ''};"
        yield replace(computed(body, "b32", "b32", "count" if shifts else "b32", "b32"), threads=64)
    for name in expand("v{add,sub,min,max}.s32.s32.s32.{min,max}") + expand("v{min,max}.u32.u32.u32.{min,max}"):
        yield computed(f"{name} %d32, %a32, %b32, %c32;", "b32", "b32", "b32", "b32")
    for _ in range(24):
        a, c, more = rng.choice([("", "", ""), ("", "", ".po"), ("-", "", ""), ("", "-", "")])
        body = f"vmad{pick(f'.{SIGNS}.{SIGNS}.{SIGNS}')}{more} %d32, {a}%a32{pick(part)}, %b32{pick(part)}, {c}%c32;"
        yield replace(computed(body, "b32", "b32", "b32", "b32"), threads=64)
    for opcode, _ in product(expand("v{add,sub,avrg,absdiff,min,max,set}{2,4}"), range(12)):
        types = f".{SIGNS}.{SIGNS}" + (f"{order}{{,.add}}" if "set" in opcode else f".{SIGNS}{{,.sat,.add}}")
        masks, parts = ("{,.h0,.h1,.h10}", "{,.h01,.h23,.h30}")
        if opcode.endswith("4"):
            masks, parts = ("{,.b0,.b31,.b210}", "{,.b0123,.b7250,.b4466}")
        body = f"{opcode}{pick(types)} %d32{pick(masks)}, %a32{pick(parts)}, %b32{pick(parts)}, %c32;"
        yield replace(computed(body, "b32", "b32", "b32", "b32"), threads=64)


def families() -> dict[str, list[Form]]:
    exact = [plain(name, signature) for pattern, signature in TABLE for name in expand(pattern)]
    return {
        "arithmetic": [form for form in exact if not form.body.startswith("cvt")]
        + [*sequences(), *out_of_bounds_nans()],
        "conversion": [form for form in exact if form.body.startswith("cvt")],
        "approximate": [
            plain(name, signature, f"{relative} {absolute}")
            for pattern, signature, relative, absolute in APPROXIMATE
            for name in expand(pattern)
        ],
        "atomic": list(atomics()),
        "video": list(video()),
    }
