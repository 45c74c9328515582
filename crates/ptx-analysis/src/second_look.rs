//! Recognises a plain load that is only a first look at a word which an atomic then reads again: the start of a
//! compare-and-swap loop, or a test that spares an atomic. A stale value does such code no harm.

use ptx::{Address, Base, Function, Instruction, Modifier, Module, Opcode, Operand, RegisterId, Space, Symbol};

/// How many instructions after the load the atomic is looked for, and how deep its address and calls are followed.
const REACH: usize = 256;
const DEPTH: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecondLook {
    CompareAndSwap,
    /// Another atomic, which happens only on some condition.
    Conditional,
}

/// What an address is made of, without the moves and the changes of state space on the way.
#[derive(PartialEq)]
enum Term<'a> {
    Number(i64),
    Plain(&'a Operand),
    Register(RegisterId),
    Symbol(Symbol),
    Result(Opcode, Vec<Place<'a>>),
}

/// A term and a constant that is added to it.
type Place<'a> = (Term<'a>, i64);

/// For each register that is written, the instruction that does it if there is only one.
struct Definitions<'a>(Vec<Option<Option<&'a Instruction>>>);

impl<'a> Definitions<'a> {
    fn of(function: &'a Function) -> Definitions<'a> {
        let mut definitions = vec![None; function.registers.len()];
        for it in function.instructions() {
            if let Some(result @ (Operand::Register(_) | Operand::Vector(_) | Operand::Pair(..))) = it.operands.first()
            {
                result.for_each_register(&mut |register| {
                    let known: &mut Option<_> = &mut definitions[register.index()];
                    *known = Some(Some(it).filter(|_| known.is_none() && matches!(result, Operand::Register(_))));
                });
            }
        }
        Definitions(definitions)
    }

    fn place(&self, operand: &'a Operand, depth: u32) -> Place<'a> {
        match *operand {
            Operand::Int(number) => (Term::Number(0), number),
            Operand::Register(register) => self.register(register, depth),
            Operand::Symbol { symbol, offset } | Operand::Address(Address { base: Base::Symbol(symbol), offset }) => {
                (Term::Symbol(symbol), offset)
            }
            Operand::Address(Address { base: Base::Register(register), offset }) => {
                let (term, more) = self.register(register, depth);
                (term, offset.wrapping_add(more))
            }
            _ => (Term::Plain(operand), 0),
        }
    }

    fn register(&self, mut register: RegisterId, depth: u32) -> Place<'a> {
        let mut offset = 0i64;
        for _ in 0..REACH {
            let Some(it) = self.0[register.index()].flatten().filter(|_| depth > 0) else { break };
            match (it.opcode, &it.operands[1..]) {
                (Opcode::Mov | Opcode::Cvta | Opcode::Cvt, &[Operand::Register(source)]) => register = source,
                (Opcode::Add, &[Operand::Register(source), Operand::Int(more)]) => {
                    (register, offset) = (source, offset.wrapping_add(more));
                }
                (Opcode::Mov | Opcode::Cvta, [source]) => {
                    let (term, more) = self.place(source, depth - 1);
                    return (term, offset.wrapping_add(more));
                }
                (opcode, sources) => {
                    let sources = sources.iter().take(3).map(|source| self.place(source, depth - 1));
                    return (Term::Result(opcode, sources.collect()), offset);
                }
            }
        }
        (Term::Register(register), offset)
    }
}

/// What follows `load`, which must be one of `function`'s own instructions, before the next barrier.
pub fn second_look(module: &Module, function: &Function, load: &Instruction) -> Option<SecondLook> {
    let definitions = Definitions::of(function);
    let word = definitions.place(load.operands.get(1)?, DEPTH);
    let is_word = |operand| definitions.place(operand, DEPTH) == word;
    let following = function.instructions().skip_while(|it| !std::ptr::eq(*it, load)).skip(1).take(REACH);
    let (mut is_conditional, mut is_passed) = (false, false);
    for it in following.take_while(|it| !matches!(it.opcode, Opcode::Bar | Opcode::Barrier)) {
        is_conditional |= it.guard.is_some();
        // A debug build calls `atomicCAS` and its kin, with the address as the first argument.
        let atomic = match (it.opcode, &*it.operands) {
            (Opcode::Atom, [_, address, ..]) | (Opcode::Red, [address, ..]) => is_word(address).then_some(it),
            (Opcode::St, [_, argument]) if it.space() == Some(Space::Param) => {
                is_passed |= is_word(argument);
                None
            }
            (Opcode::Call, _) if std::mem::take(&mut is_passed) => atomic_in(module, it, DEPTH),
            _ => None,
        };
        match atomic {
            Some(atomic) if atomic.has(Modifier::Cas) => return Some(SecondLook::CompareAndSwap),
            Some(_) => {
                return (is_conditional && !is_stored(function, &definitions, load)).then_some(SecondLook::Conditional);
            }
            None => {}
        }
    }
    None
}

/// Whether the loaded value does more than steer: it reaches the data or the address of a store that others can see.
fn is_stored<'a>(function: &'a Function, definitions: &Definitions<'a>, load: &Instruction) -> bool {
    // A debug build names its frame without a state space.
    let is_private = |store: &'a Instruction| match (store.space(), store.operands.first()) {
        (None, Some(address)) => {
            matches!(definitions.place(address, DEPTH).0, Term::Symbol(Symbol::Local(id)) if function[id].space == Space::Local)
        }
        (space, _) => matches!(space, Some(Space::Local | Space::Param)),
    };
    let mut is_derived = vec![false; function.registers.len()];
    let following = function.instructions().skip_while(|it| !std::ptr::eq(*it, load)).take(REACH);
    for it in following.filter(|it| !matches!(it.opcode, Opcode::Setp | Opcode::Atom | Opcode::Red | Opcode::Call)) {
        let is_store = it.opcode == Opcode::St;
        let mut uses_value = std::ptr::eq(it, load);
        for operand in it.operands.iter().skip(usize::from(!is_store)) {
            operand.for_each_register(&mut |register| uses_value |= is_derived[register.index()]);
        }
        if is_store && uses_value && !is_private(it) {
            return true;
        }
        if let Some(result) = it.operands.first().filter(|_| uses_value && !is_store) {
            result.for_each_register(&mut |register| is_derived[register.index()] = true);
        }
    }
    false
}

/// [`second_look`] for the load on a line of the module's text.
pub fn second_look_at_line(module: &Module, ptx_line: u32) -> Option<SecondLook> {
    module.functions.iter().find_map(|function| {
        let load = function.instructions().find(|it| it.ptx_line == ptx_line && it.opcode == Opcode::Ld)?;
        second_look(module, function, load)
    })
}

/// The atomic that a call to a mere wrapper leads to.
fn atomic_in<'a>(module: &'a Module, call: &Instruction, depth: u32) -> Option<&'a Instruction> {
    let &Operand::Symbol { symbol: Symbol::Function(callee), .. } = call.call()?.callee else { return None };
    let mut instructions = module[callee].instructions().take(REACH);
    let first = instructions.find(|it| matches!(it.opcode, Opcode::Atom | Opcode::Red | Opcode::Call))?;
    if first.opcode == Opcode::Call { atomic_in(module, first, depth.checked_sub(1)?) } else { Some(first) }
}
