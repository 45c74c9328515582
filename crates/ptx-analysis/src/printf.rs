//! What each `printf` is given, and whether that fits its format.
//!
//! A compiler stores the arguments in a local buffer, each aligned to its size, and passes that and the format to
//! `vprintf`. The stores tell the arguments' sizes, and often their types.

use crate::Definitions;
use crate::graph::{Direction, Graph, Node};
use crate::locals::{LocalArrays, fixed_place};
use findings::{FormatMismatch, Printable};
use ptx::{
    Address, Base, Function, Instruction, LocalId, Module, Opcode, Operand, RegisterId, Space, Statement, Symbol, Type,
};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// CUDA's limit is 32 arguments.
const MAX_BUFFER_BYTES: i64 = 32 * 8;

#[derive(Clone, Debug, Default)]
pub struct Printf {
    /// Of the call, in the function's body.
    pub position: usize,
    /// The registers that hold its arguments.
    pub values: Vec<RegisterId>,
    /// The registers that point to text that is no literal, each with the most bytes that are printed of it.
    pub strings: Vec<(RegisterId, u32)>,
    pub mismatch: Option<FormatMismatch>,
}

/// One `%` of a format, with what belongs to it.
pub struct Conversion<'a> {
    /// The text between the conversion before and this one.
    pub before: &'a [u8],
    pub whole: &'a [u8],
    /// The flags, the width and the precision.
    pub field: &'a [u8],
    pub length: &'a [u8],
    /// 0 at the end of the format.
    pub letter: u8,
}

impl Conversion<'_> {
    /// What it prints, after an `int` for each `*`. `None` if it takes no argument.
    pub fn takes(&self) -> Option<Printable> {
        Some(match (self.letter, self.length) {
            (b'c', _) | (b'd' | b'i' | b'o' | b'u' | b'x' | b'X', b"" | b"h" | b"hh") => Printable::Int,
            (b'd' | b'i' | b'o' | b'u' | b'x' | b'X' | b'p' | b's', _) => Printable::Long,
            (b'f' | b'F' | b'e' | b'E' | b'g' | b'G' | b'a' | b'A', _) => Printable::Double,
            _ => return None,
        })
    }

    /// How many bytes of a string it prints at most. `None` if an argument says so.
    fn precision(&self) -> Option<u32> {
        match str::from_utf8(self.field).ok()?.split_once('.') {
            Some((_, digits)) => digits.parse().ok(),
            None => Some(u32::MAX),
        }
    }
}

/// The conversions of a format, and the text after the last.
pub fn conversions(mut rest: &[u8]) -> (Vec<Conversion<'_>>, &[u8]) {
    let mut found = Vec::new();
    while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
        let (before, whole) = rest.split_at(percent);
        let run = |text: &[u8], letters: &[u8]| text.iter().take_while(|byte| letters.contains(byte)).count();
        let (field, after) = whole[1..].split_at(run(&whole[1..], b"-+ #0123456789.*"));
        let (length, after) = after.split_at(run(after, b"hlLzjt"));
        rest = after.get(1..).unwrap_or_default();
        let (whole, letter) = (&whole[..whole.len() - rest.len()], after.first().copied().unwrap_or(0));
        found.push(Conversion { before, whole, field, length, letter });
    }
    (found, rest)
}

#[derive(Clone, Copy)]
struct Argument {
    kind: Printable,
    /// Absent for a constant, and for a register that has changed since.
    register: Option<RegisterId>,
    /// Compilers store two words as one: constants, and from LLVM 20 on any.
    may_be_pair: bool,
    is_constant: bool,
}

/// By their offsets in the buffer.
type Arguments = BTreeMap<i64, Argument>;

fn size_of(kind: Printable) -> i64 {
    if kind == Printable::Int { 4 } else { 8 }
}

/// Where the format expects an argument in the buffer.
struct Slot<'a> {
    conversion: &'a Conversion<'a>,
    kind: Printable,
    offset: i64,
}

fn aligned(offset: i64, kind: Printable) -> i64 {
    offset + (-offset).rem_euclid(size_of(kind))
}

fn slots<'a>(conversions: &'a [Conversion<'a>]) -> Vec<Slot<'a>> {
    let (mut slots, mut end) = (Vec::new(), 0);
    for conversion in conversions {
        let Some(kind) = conversion.takes() else { continue };
        for kind in conversion.field.iter().filter(|&&byte| byte == b'*').map(|_| Printable::Int).chain([kind]) {
            let offset = aligned(end, kind);
            end = offset + size_of(kind);
            slots.push(Slot { conversion, kind, offset });
        }
    }
    slots
}

impl Slot<'_> {
    /// As the slot of argument `index`, with nothing else wrong.
    fn mismatch(&self, index: usize, passed: Option<Printable>) -> FormatMismatch {
        FormatMismatch {
            conversion: String::from_utf8_lossy(self.conversion.whole).into_owned(),
            argument: index as u32,
            expected: self.kind,
            passed,
            is_unsupported: false,
            shifts_others: false,
        }
    }

    fn end(&self) -> i64 {
        self.offset + size_of(self.kind)
    }

    fn takes(&self, passed: Printable) -> bool {
        match (self.kind, passed) {
            (Printable::Long | Printable::Double, Printable::EightBytes) => true,
            // The bits of a double are printed on purpose, and the cast leaves no trace.
            (Printable::Long, Printable::Double) => b"xXu".contains(&self.conversion.letter),
            (expected, _) => expected == passed,
        }
    }
}

/// CUDA documents only the lengths `h`, `l` and `ll`, and no `*` for a precision. An H200 prints a value with another
/// length, but not those after it.
fn unsupported(slots: &[Slot<'_>]) -> Option<FormatMismatch> {
    let is_unsupported = |&(index, Slot { conversion, .. }): &(usize, &Slot<'_>)| {
        conversion.field.ends_with(b".*")
            || !matches!(conversion.length, b"" | b"h" | b"l" | b"ll") && index + 1 < slots.len()
    };
    let (index, slot) = slots.iter().enumerate().find(is_unsupported)?;
    Some(FormatMismatch { is_unsupported: true, shifts_others: true, ..slot.mismatch(index, None) })
}

fn mismatch(slots: &[Slot<'_>], arguments: &Arguments) -> Option<FormatMismatch> {
    let has_spare = arguments.range(slots.last()?.end()..).next().is_some();
    let is_int_at = |offset| slots.iter().any(|slot| (slot.offset, slot.kind) == (offset, Printable::Int));
    let is_filled = |slot: &Slot<'_>| {
        let word = slot.offset / 8 * 8;
        let pair = arguments.get(&word).filter(|it| it.may_be_pair && is_int_at(word));
        let is_last = slots.last().is_some_and(|last| last.offset == word);
        pair.is_some_and(|it| is_int_at(word + 4) && !has_spare || it.is_constant && is_last)
            || arguments.get(&slot.offset).is_some_and(|it| slot.takes(it.kind))
    };
    // Stores to a variable that the buffer overlays may show in its padding, so this comes first.
    if slots.iter().all(is_filled) {
        return None;
    }
    let mut end = 0;
    for (index, slot) in slots.iter().enumerate() {
        let passed = match arguments.range(end..).next() {
            Some((&start, argument)) if start == aligned(end, argument.kind) => Some(argument.kind),
            // The store of an undefined value is dropped, so nothing is known of this one.
            Some(_) => return None,
            None => None,
        };
        if !passed.is_some_and(|kind| slot.takes(kind)) {
            let shifts_others =
                passed.is_some_and(|kind| size_of(kind) != size_of(slot.kind)) && index + 1 < slots.len();
            return Some(FormatMismatch { shifts_others, ..slot.mismatch(index, passed) });
        }
        end = slot.end();
    }
    None
}

fn is_printf(module: &Module, instruction: &Instruction) -> bool {
    matches!(instruction.call().map(|call| call.callee),
        Some(Operand::Symbol { symbol: Symbol::Function(id), .. }) if module.functions[id.index()].name == "vprintf")
}

/// The function's calls of `vprintf`, in order.
pub fn calls(module: &Module, function: &Function) -> Vec<Printf> {
    if !function.instructions().any(|it| is_printf(module, it)) {
        return Vec::new();
    }
    let (graph, definitions, arrays) = (Graph::within(function), Definitions::of(function), LocalArrays::of(function));
    let code = Code { module, function, graph, definitions, arrays };
    let calls = code.graph.instructions().filter(|(_, it)| is_printf(module, it));
    calls.filter_map(|(node, it)| code.call(node, it)).collect()
}

struct Code<'a> {
    module: &'a Module,
    function: &'a Function,
    graph: Graph<'a>,
    definitions: Definitions<'a>,
    arrays: LocalArrays,
}

impl<'a> Code<'a> {
    fn call(&self, position: Node, call: &'a Instruction) -> Option<Printf> {
        let [format, buffer] = call.call()?.arguments else { return None };
        let (format, buffer) = (self.passed(position, format)?, self.passed(position, buffer)?);
        let (arguments, are_all) = match *buffer {
            _ if self.definitions.constant(buffer) == Some(0) => (Arguments::new(), true),
            Operand::Register(buffer) => {
                let place = fixed_place(self.function, &self.definitions, buffer);
                place.and_then(|place| self.stored(position, place)).unwrap_or_default()
            }
            _ => Default::default(),
        };
        let mut printf = Printf { position, ..Printf::default() };
        let Some(format) = self.literal(format) else {
            if let &Operand::Register(format) = format {
                printf.strings.push((format, u32::MAX));
            }
            return Some(printf);
        };
        let (conversions, _) = conversions(format);
        let slots = slots(&conversions);
        printf.mismatch = if are_all { mismatch(&slots, &arguments) } else { None };
        let fitting = printf.mismatch.as_ref().map_or(slots.len(), |it| it.argument as usize);
        printf.mismatch = printf.mismatch.or_else(|| unsupported(&slots));
        for slot in &slots[..fitting] {
            let Some(&Argument { kind, register: Some(register), .. }) = arguments.get(&slot.offset) else { continue };
            printf.values.push(register);
            let is_text = slot.conversion.letter == b's' && size_of(slot.kind) == 8 && size_of(kind) == 8;
            if let Some(most @ 1..) = slot.conversion.precision().filter(|_| is_text && !self.is_literal(register)) {
                printf.strings.push((register, most));
            }
        }
        Some(printf)
    }

    /// The instructions before `node` for as long as there is one way there, the latest first.
    fn before(&self, node: Node) -> impl Iterator<Item = (Node, &'a Instruction)> {
        let body = self.function.body.as_deref().unwrap_or_default();
        let only =
            |&node: &Node| if let &[only] = self.graph.next(node, Direction::Backward) { Some(only) } else { None };
        std::iter::successors(Some(node), only)
            .skip(1)
            .take(body.len())
            .filter_map(|node| Some((node, body[node].instruction()?)))
    }

    /// The value that a call has for one of its parameters.
    fn passed(&self, call: Node, parameter: &'a Operand) -> Option<&'a Operand> {
        let &Operand::Symbol { symbol, .. } = parameter else { return Some(parameter) };
        self.before(call).find_map(|(_, it)| match &*it.operands {
            [Operand::Address(Address { base, .. }), value] if *base == Base::Symbol(symbol) => Some(value),
            _ => None,
        })
    }

    /// The text at an address that is known, if the program cannot change it.
    fn literal(&self, pointer: &'a Operand) -> Option<&'a [u8]> {
        let &Operand::Symbol { symbol, offset } = self.definitions.source(pointer) else { return None };
        let variable = self.module.variable_of(self.function, symbol)?;
        // The names that nvcc, clang and Triton give to literals.
        let is_literal = ["$str", "_$_str", "printfFormat"].iter().any(|start| variable.name.starts_with(start));
        let bytes = variable.initializer.as_ref().filter(|_| is_literal)?.bytes.get(usize::try_from(offset).ok()?..)?;
        bytes.split(|&byte| byte == 0).next()
    }

    /// What is stored in the buffer for a call, and whether no store can have been missed.
    fn stored(&self, call: Node, buffer: (LocalId, i64)) -> Option<(Arguments, bool)> {
        let (mut arguments, mut changed, mut seen) = (Arguments::new(), FxHashSet::default(), FxHashSet::default());
        // All calls of a function share the buffer.
        for (node, it) in self.before(call).take_while(|(_, it)| !is_printf(self.module, it)) {
            it.for_each_result(&mut |result| changed.extend([result]));
            let Some(offset) = self.offset_of_store(it, buffer) else { continue };
            let ty = it.ty()?;
            seen.insert(node);
            for (value, index) in it.operands.get(1)?.elements().iter().zip(0..) {
                let Some(kind) = self.kind_of(ty, value) else { continue };
                let register = if let &Operand::Register(register) = value { Some(register) } else { None };
                let (register, is_constant) =
                    (register.filter(|it| !changed.contains(it)), self.definitions.constant(value).is_some());
                let may_be_pair = kind == Printable::EightBytes && (is_constant || ty == Type::B64);
                arguments.entry(offset + index * size_of(kind)).or_insert(Argument {
                    kind,
                    register,
                    may_be_pair,
                    is_constant,
                });
            }
        }
        let body = self.function.body.as_deref()?;
        let is_call =
            |node: Node| body.get(node).and_then(Statement::instruction).is_some_and(|it| is_printf(self.module, it));
        let earlier =
            self.graph.flood(self.graph.next(call, Direction::Backward).to_vec(), Direction::Backward, is_call);
        let mut unseen = self.graph.instructions().filter(|(node, _)| earlier[*node] && !seen.contains(node));
        Some((arguments, !unseen.any(|(_, it)| self.offset_of_store(it, buffer).is_some())))
    }

    /// Where the instruction writes to the buffer, if it does.
    fn offset_of_store(&self, it: &Instruction, (frame, start): (LocalId, i64)) -> Option<i64> {
        let is_store = it.opcode == Opcode::St && matches!(it.space(), None | Some(Space::Local));
        let Address { base: Base::Register(base), offset } = it.addresses().next().filter(|_| is_store)? else {
            return None;
        };
        let (variable, distance) = fixed_place(self.function, &self.definitions, base)?;
        let (place, next) = (
            distance.checked_add(offset)?,
            self.arrays.ranges.iter().map(|it| i64::from(it.start)).find(|&it| it > start),
        );
        let is_inside = variable == frame && next.is_none_or(|next| place < next);
        place.checked_sub(start).filter(|offset| is_inside && (0..MAX_BUFFER_BYTES).contains(offset))
    }

    fn kind_of(&self, stored_as: Type, value: &'a Operand) -> Option<Printable> {
        let definition = match *self.definitions.source(value) {
            Operand::Register(register) => self.definitions.only(register),
            _ => None,
        };
        // Compilers move doubles as integers, so only arithmetic tells the type of 8 bytes.
        let computed = definition.filter(|it| it.effects().is_pure && !matches!(it.opcode, Opcode::Mov | Opcode::Selp));
        Some(match (stored_as.bytes(), computed.and_then(Instruction::ty)) {
            (4, _) => Printable::Int,
            (8, _) if stored_as == Type::F64 => Printable::Double,
            (8, Some(Type::F64)) => Printable::Double,
            (8, Some(Type::S64 | Type::U64 | Type::S32 | Type::U32)) => Printable::Long,
            (8, _) => Printable::EightBytes,
            _ => return None,
        })
    }

    fn is_literal(&self, pointer: RegisterId) -> bool {
        self.definitions.only(pointer).is_some_and(|it| {
            matches!((it.opcode, &*it.operands), (Opcode::Mov | Opcode::Cvta, [_, source]) if self.literal(source).is_some())
        })
    }
}
