"""Prints random, well-defined CUDA programs that compare the device's results with the host's.

Usage: generate.py FIRST COUNT. Each seed gives one program, and all of them form one translation unit.
"""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

INTEGERS = ["u8", "i8", "u16", "i16", "u32", "i32", "u32", "i32", "u64", "i64", "u128", "i128"]
BLOCK_SHAPES = [(32, 1), (64, 1), (33, 1), (7, 9), (16, 4), (8, 8), (96, 1), (300, 1)]
# The most statements that a thread runs in one call of a function.
BUDGET = 400
# Ways to write something, each with its weight.
Forms = list[tuple[float, Callable[[], str]]]


def bits(kind: str) -> int:
    return int(kind[1:])


@dataclass(frozen=True)
class Variable:
    """`kind` is an integer type or a struct. `length` is 0 unless it is an array, `width` unless it is a bit field."""

    name: str
    kind: str
    length: int = 0
    width: int = 0

    def declaration(self) -> str:
        return (
            f"{self.kind} {self.name}" + f"[{self.length}]" * (self.length > 0) + f" : {self.width}" * (self.width > 0)
        )


@dataclass(frozen=True)
class Function:
    name: str
    result: str
    parameters: list[Variable]
    cost: int


@dataclass(frozen=True)
class Scope:
    """`repeats` is how often a statement here may run. `exits` are the statements that leave it."""

    variables: list[Variable]
    constants: list[Variable]
    exits: list[str] = field(default_factory=list)
    repeats: int = 1
    depth: int = 0


class Program:
    """Expressions have no effects, so their order of evaluation cannot matter. Calls are statements."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.rng = random.Random(seed)
        self.structs: dict[str, list[Variable]] = {}
        self.functions: list[Function] = []
        self.names = 0
        self.cost = 0
        # Some programs keep to what lane patterns can follow, which data from memory and wide integers would drown.
        self.is_tame = self.chance(0.3)
        self.integers = [kind for kind in INTEGERS if not self.is_tame or bits(kind) < 128]

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def one_of(self, forms: Forms) -> str:
        return self.rng.choices([form for _, form in forms], [weight for weight, _ in forms])[0]()

    def name(self, stem: str) -> str:
        self.names += 1
        return f"{stem}{self.names}"

    def integer(self) -> str:
        return self.rng.choice(self.integers)

    def kind(self) -> str:
        return self.rng.choice(list(self.structs)) if self.structs and self.chance(0.25) else self.integer()

    def literal(self, kind: str) -> str:
        top = 1 << self.rng.choice([n for n in (7, 15, 31, 63, 127) if n < bits(kind)])
        small = [self.rng.randrange(-4, 40), 1 << self.rng.randrange(8), (1 << self.rng.randrange(9)) - 1]
        large = [top, top - 1, -top, self.rng.getrandbits(self.rng.randint(1, bits(kind)))]
        high, low = divmod(self.rng.choice(small * 2 + large) % (1 << bits(kind)), 1 << 64)
        return f"{kind}(u128({high:#x}ull) << 64 | {low:#x}ull)" if high else f"{kind}({low:#x}ull)"

    def place(self, variables: list[Variable], scope: Scope, depth: int) -> tuple[str, Variable]:
        """An integer within one of the variables, and its declaration."""
        variable, text = self.rng.choice(variables), ""
        while True:
            text += variable.name
            if variable.length:
                text += f"[{self.expression('u32', scope, depth - 1)} % {variable.length}]"
            if variable.kind not in self.structs:
                return text, variable
            variable, text = self.rng.choice(self.structs[variable.kind]), text + "."

    def condition(self, scope: Scope, depth: int) -> str:
        if depth > 1 and self.chance(0.25):
            first, second = self.condition(scope, depth - 1), self.condition(scope, depth - 1)
            return f"({first} {self.rng.choice(['&&', '||', '!='])} {second})"
        kind = self.integer()
        if self.chance(0.4):
            return f"(({self.expression(kind, scope, depth - 1)} & {self.rng.choice([1, 2, 3, 6, 32])}) == 0)"
        first, second = self.expression(kind, scope, depth - 1), self.expression(kind, scope, depth - 1)
        return f"({first} {self.rng.choice(['<', '<', '<=', '>', '>=', '==', '!='])} {second})"

    def expression(self, kind: str, scope: Scope, depth: int) -> str:
        if depth <= 0 or self.chance(0.15):
            if depth < 0 and self.chance(0.7) or self.chance(0.15):
                return self.literal(kind)
            return f"{kind}({self.place(scope.variables + scope.constants, scope, depth)[0]})"

        def operand(of: str = kind) -> str:
            return self.expression(of, scope, depth - 1)

        def second(of: str = kind) -> str:
            return self.literal(of) if self.chance(0.6 if self.is_tame else 0.25) else operand(of)

        choose = self.rng.choice
        forms: Forms = [
            (8, lambda: f"{choose(['add', 'add', 'sub', 'mul'])}({operand()}, {second()})"),
            (2, lambda: f"{choose(['quot', 'rem'])}({operand()}, {second()})"),
            (4, lambda: f"{operand()} {choose('&|^')} {second()}"),
            (4, lambda: f"{choose(['shl', 'shr', 'shr', 'rotate'])}({operand()}, {second('u32')})"),
            (2, lambda: f"{choose(['least', 'most', 'distance', 'carried'])}({operand()}, {second()})"),
            (4, lambda: operand(self.integer())),
            (2, lambda: f"{self.condition(scope, depth - 1)} ? {operand()} : {second()}"),
            (1, lambda: choose([f"~{operand()}", self.condition(scope, depth)])),
            (1, lambda: f"i64({operand('i32')}) * {second('i32')} + {operand('i32')}"),
            (1, lambda: f"{operand(choose(['i8', 'u8', 'i16']))} * {second('i16')} - {operand('u16')}"),
            (0.5, lambda: f"{choose(['ones', 'leading_zeros', 'first_one'])}({operand('u64')})"),
            (0.5, lambda: f"high_product({operand('u64')}, {second('u64')})"),
            (0.5, lambda: f"chain({operand('u64')}, {operand('u64')}, {operand('u64')})"),
            (0.5, lambda: f"through<{choose(['float', 'double'])}>({operand()})"),
        ]
        return f"{kind}({self.one_of(forms)})"

    def value(self, variable: Variable, scope: Scope, depth: int = 2) -> str:
        """What can initialise the variable."""
        if variable.length:
            elements = (self.value(replace(variable, length=0), scope, 0) for _ in range(variable.length))
            return "{" + ", ".join(elements) + "}"
        if variable.kind not in self.structs:
            return self.expression(variable.kind, scope, depth)
        alike = [other for other in scope.variables if other.kind == variable.kind and not other.length]
        if alike and self.chance(0.7):
            return self.rng.choice(alike).name
        return variable.kind + "{" + ", ".join(self.value(part, scope, 0) for part in self.structs[variable.kind]) + "}"

    def declare(self, scope: Scope) -> str:
        variable = Variable(self.name("v"), self.kind(), self.rng.choice([0, 0, 0, 0, 0, 2, 3, 5]))
        text = f"{variable.declaration()} = {self.value(variable, scope)};"
        scope.variables.append(variable)
        return text

    def assign(self, scope: Scope) -> str:
        place, variable = self.place(scope.variables, scope, 1)
        value = self.expression(variable.kind, scope, 3)
        return f"{place} = {value};" if self.chance(0.4) else f"{place} ^= {value};"

    def call(self, scope: Scope) -> str:
        affordable = [function for function in self.functions if self.cost + function.cost * scope.repeats < BUDGET]
        if not affordable:
            return self.assign(scope)
        function = self.rng.choice(affordable)
        self.cost += function.cost * scope.repeats
        arguments = "".join(f", {self.value(parameter, scope, 1)}" for parameter in function.parameters)
        callee = function.name
        if self.chance(0.2):
            callee = f"({self.condition(scope, 1)} ? {callee} : {callee}_again)"
        result = Variable(self.name("v"), function.result)
        scope.variables.append(result)
        return f"{result.declaration()} = {callee}(hash, scratch{arguments}); {self.digest([result])}"

    def digest(self, variables: list[Variable], prefix: str = "") -> str:
        """Mixes every integer within the variables into the hash."""
        steps = []
        for variable in variables:
            name, counter = prefix + variable.name, self.name("n")
            if variable.length:
                element = replace(variable, name=f"{name}[{counter}]", length=0)
                steps.append(f"for (int {counter} = 0; {counter} < {variable.length}; {counter}++)")
                steps.append(f"{{ {self.digest([element])} }}")
            elif variable.kind in self.structs:
                steps.append(self.digest(self.structs[variable.kind], name + "."))
            else:
                steps.append(f"hash = mix(hash, {name});")
        return " ".join(steps)

    def loop(self, scope: Scope) -> str:
        counter, most = Variable(self.name("n"), self.rng.choice(["i32", "u32", "u8", "i64"])), self.rng.randint(2, 5)
        limit = str(most) if self.chance(0.3) else f"{self.expression('u32', scope, 1)} % {most + 1}"
        exits = [*scope.exits, "break;", "continue;"]
        body = self.block(
            replace(scope, constants=[*scope.constants, counter], exits=exits, repeats=scope.repeats * most)
        )
        name, start = counter.name, f"{counter.declaration()} = {limit};"
        return self.rng.choice(
            [
                f"for ({counter.declaration()} = 0, end = {limit}; {name} < end; {name}++) {body}",
                f"{{ {start} while ({name}-- > 0) {body} }}",
                f"{{ {start} do {body} while ({name}-- > 1); }}",
            ]
        )

    def switch(self, scope: Scope) -> str:
        count, step = self.rng.randint(2, 7), self.rng.choice([1, 1, 3])
        labels = [f"case {index * step}" for index in range(count)] + ["default"] * self.chance(0.6)
        self.rng.shuffle(labels)
        inner = replace(scope, exits=[*scope.exits, "break;"], depth=scope.depth + 1)
        cases = "".join(f"{label}: {self.block(inner, 1)}{' break;' * self.chance(0.7)}\n" for label in labels)
        return f"switch ({self.expression('u32', scope, 2)} % {count * step + 1}) {{\n{cases}}}"

    def statement(self, scope: Scope) -> str:
        self.cost += scope.repeats
        nests = scope.depth < 3 and self.cost < BUDGET

        def branch() -> str:
            otherwise = f" else {self.block(scope)}" if self.chance(0.5) else ""
            return f"if ({self.condition(scope, 2)}) {self.block(scope)}{otherwise}"

        def skip() -> str:
            label = self.name("past")
            return f"{self.block(replace(scope, exits=[*scope.exits, f'goto {label};']))} {label}:;"

        forms: Forms = [
            (6, lambda: self.assign(scope)),
            (2, lambda: self.declare(scope)),
            (3, lambda: self.call(scope)),
            (2, lambda: f"hash = mix(hash, {self.expression(self.integer(), scope, 3)});"),
            (3 * (scope.depth > 0), lambda: f"if ({self.condition(scope, 2)}) {self.rng.choice(scope.exits)}"),
            (2 * nests, branch),
            (2 * nests, lambda: self.loop(scope)),
            (0.7 * nests, lambda: self.switch(scope)),
            (0.5 * nests, skip),
        ]
        return self.one_of(forms)

    def block(self, outer: Scope, most: int = 3) -> str:
        scope = replace(outer, variables=list(outer.variables), depth=outer.depth + 1)
        statements = [self.statement(scope) for _ in range(self.rng.randint(1, most))]
        return "{\n" + "\n".join([*statements, self.digest(scope.variables[len(outer.variables) :])]) + "}"

    def body(self, scope: Scope, result: Variable, statements: int) -> str:
        self.cost = 1
        declarations = [self.declare(scope) for _ in range(2)]
        scope.exits.append(f"return {self.value(result, scope, 1)};")
        steps = [self.statement(scope) for _ in range(statements)]
        return "\n".join([*declarations, *steps, self.digest(scope.variables), f"return {self.value(result, scope)};"])

    def struct(self) -> str:
        parts = []
        for _ in range(self.rng.randint(1, 4)):
            part = Variable(self.name("m"), self.kind(), self.rng.choice([0, 0, 0, 2, 3]))
            if part.kind in ("u16", "u32", "i32", "i64") and self.chance(0.3):
                part = replace(part, length=0, width=self.rng.randint(2, bits(part.kind) - 1))
            parts.append(part)
        name = self.name("S")
        self.structs[name] = parts
        return f"struct {name} {{ {' '.join(f'{part.declaration()};' for part in parts)} }};"

    def function(self) -> str:
        """A function, and for calls through a pointer another of its type, which recurses before it calls the first."""
        name, result = self.name("f"), self.kind()
        parameters = [Variable(self.name("p"), self.kind()) for _ in range(self.rng.randint(1, 3))]
        scope = Scope([*parameters, Variable("scratch", "u64", 4)], [])
        body = self.body(scope, Variable("", result), self.rng.randint(1, 3))
        self.functions.append(Function(name, result, parameters, self.cost))
        signature = "(u64 &hash, u64 *scratch" + "".join(f", {part.declaration()}" for part in parameters) + ")"
        arguments = "(hash, scratch" + "".join(f", {part.name}" for part in parameters) + ")"
        qualifier = self.rng.choice(["BOTH __noinline__", "BOTH __noinline__", "BOTH"])
        return (
            f"{qualifier} {result} {name}{signature} {{\n{body}\n}}\n"
            f"BOTH __noinline__ {result} {name}_again{signature} {{\n"
            f"if (hash % 4 == 0) return {name}{arguments};\n"
            f"hash--; {result} inner = {name}_again{arguments}; hash += 5; return inner;\n}}"
        )

    def source(self) -> str:
        structs = [self.struct() for _ in range(self.rng.randint(0, 2))]
        functions = [self.function() for _ in range(self.rng.randint(0, 2))]
        inputs = [Variable(f"in.{name}", "u32") for name in ("x", "x", "y", "block")] + [Variable("in.uniform", "u64")]
        inputs += [] if self.is_tame else [Variable("in.data", "u64", 4)] * 4
        scope = Scope([Variable("scratch", "u64", 4)] * (not self.is_tame), inputs)
        first = Variable("first", self.integer())
        start = f"{first.declaration()} = {self.value(first, scope)};"
        scope.variables.append(first)
        body = self.body(scope, Variable("", "u64"), self.rng.randint(3, 6))
        width, height = self.rng.choice(BLOCK_SHAPES)
        return "\n".join(
            [
                f"namespace p{self.seed} {{",
                *structs,
                *functions,
                "INLINE u64 compute(u64 &hash, Inputs in) {",
                "u64 *scratch = in.scratch;",
                "for (int i = 0; i < SCRATCH_WORDS; i++) scratch[i] = in.x + i;",
                f"{start}\n{body}\n}}",
                "BOTH u64 program(Inputs in) { u64 hash = 0, last = compute(hash, in); return mix(hash, last); }",
                f"void check() {{ compare<program, {int(self.chance(0.5))}>({self.seed}, {width}, {height}); }}",
                "}",
            ]
        )


def main() -> None:
    first, count = map(int, sys.argv[1:])
    seeds = range(first, first + count)
    print(Path(__file__).with_name("support.h").read_text())
    for seed in seeds:
        print(Program(seed).source())
    print("int main() {\n  cudaDeviceSetLimit(cudaLimitStackSize, 1 << 15);")
    for seed in seeds:
        print(f"  p{seed}::check();")
    print('  puts(differences ? "FAILED" : "ok");\n}')


if __name__ == "__main__":
    main()
