//! Proves facts about the reading thread of a race, by executing it abstractly from the kernel's entry.
//!
//! Its position and the arguments are known, and what it loads from shared and global memory is unknown. A branch on an
//! unknown value is followed both ways. A proof that takes too long is given up.

use super::arithmetic::{Value, evaluate};
use super::ways::{are_parted_by_barrier, detour, is_block_barrier};
use crate::integers::number;
use findings::{AccessKind, Dim3, MemorySpace, ObjectKind, Race, RacingAccess, ThreadId};
use ptx::{Base, Function, Instruction, LocalId, Module, Opcode, Operand, Parameter, RegisterId, Space, Special};
use ptx::{Statement, Symbol, Type};
use rustc_hash::FxHashMap;
use std::ops::Range;

const MAX_STEPS: u32 = 1 << 15;
const MAX_FORKS: u32 = 256;
const MAX_CALL_DEPTH: usize = 64;
/// Variables get made-up addresses, which no allocation has. Those of shared memory fit in 32 bits.
const SHARED_SPACING: u64 = 1 << 20;
const GLOBAL_VARIABLES: u64 = 1 << 61;
const GLOBAL_SPACING: u64 = 1 << 40;
/// Local memory and parameters, by the depth of the call and the variable's number.
const PRIVATE: u64 = 1 << 62;

#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub module: &'a Module,
    pub kernel: &'a Function,
    /// Laid out as [`Function::parameter_layout`] says.
    pub arguments: &'a [u8],
    pub grid: Dim3,
    pub block: Dim3,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Claim {
    /// What is read from the byte is tainted, and never decides what takes effect, forms an address or leaves the
    /// thread.
    Discarded,
    /// The same for a lane to which a shuffle may pass that value: whatever it is passed after the read is tainted.
    DiscardedAfterShuffle,
    /// The byte is never read after a store to it or after a meeting. A block's barrier is one only if the writer is in
    /// another block; otherwise it starts afresh, since the race lies between two barriers.
    Unprepared { is_within_block: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Proved,
    /// The thread does something that is not followed.
    Undecided,
    /// The thread runs for too long, or can go too many ways.
    Exhausted,
    Refuted,
}

/// What the lanes of the latest warp do with a value that is shuffled to them. It is the same for each of its readers.
#[derive(Default)]
pub struct LatestWarp(Option<((Dim3, u32, u32), Outcome)>);

/// Whether the race is with a read whose value is never used, as that of a thread which clamps an index and then skips
/// its store. `latest` must serve only one launch.
pub fn is_read_discarded(launch: &Launch<'_>, race: &Race, latest: &mut LatestWarp) -> Outcome {
    let Some(reader) = reader_of(race) else { return Outcome::Refuted };
    let (own, has_shuffled) = prove(launch, race, reader.thread, Claim::Discarded);
    if !has_shuffled || own == Outcome::Refuted {
        return own;
    }
    let [x, y, z] = launch.block;
    let [own_x, own_y, own_z] = reader.thread.thread;
    let first = (own_x + x * (own_y + y * own_z)) / 32 * 32;
    let key = (reader.thread.block, first, reader.place.ptx_line);
    if let Some((known, outcome)) = latest.0
        && known == key
    {
        return own.max(outcome);
    }
    let mut outcome = Outcome::Proved;
    for lane in first..(first + 32).min(x * y * z) {
        if outcome != Outcome::Refuted {
            let thread = ThreadId { thread: [lane % x, lane / x % y, lane / x / y], ..reader.thread };
            outcome = outcome.max(prove(launch, race, thread, Claim::DiscardedAfterShuffle).0);
        }
    }
    latest.0 = Some((key, outcome));
    own.max(outcome)
}

/// Whether the race is with a read whose thread provably has neither stored to the byte nor met a thread that has. Such
/// a thread may see the old value, even if all writers agree.
pub fn is_read_unprepared(launch: &Launch<'_>, race: &Race) -> bool {
    let [write, read] = &race.accesses;
    let claim = Claim::Unprepared { is_within_block: write.thread.block == read.thread.block };
    prove(launch, race, read.thread, claim).0 == Outcome::Proved
}

fn reader_of(race: &Race) -> Option<&RacingAccess> {
    race.accesses.iter().find(|access| access.kind == AccessKind::Read)
}

/// Also tells whether the thread has passed a tainted value to other lanes.
fn prove(launch: &Launch<'_>, race: &Race, thread: ThreadId, claim: Claim) -> (Outcome, bool) {
    let Some(reader) = reader_of(race) else { return (Outcome::Refuted, false) };
    let mut proof = Proof {
        launch,
        claim,
        thread,
        ptx_line: reader.place.ptx_line,
        is_within_block: race.accesses[0].thread.block == race.accesses[1].thread.block,
        bytes: SHARED_SPACING..1 << 32,
        variables: Vec::new(),
        has_read: false,
        has_passed_read: false,
        has_shuffled: false,
        failure: Outcome::Refuted,
        forks: 0,
    };
    if claim == Claim::DiscardedAfterShuffle {
        // If the lane reads the byte itself, that is a race of its own.
        proof.bytes = 0..0;
    } else if let Some(object) = &race.object {
        let name = object.name.as_deref().unwrap_or_default();
        let start = match object.kind {
            ObjectKind::DynamicShared => proof.variable_address("", Space::Shared),
            ObjectKind::SharedVariable => proof.variable_address(name, Space::Shared),
            ObjectKind::GlobalVariable => proof.variable_address(name, Space::Global),
            _ => object.address,
        };
        proof.bytes = start + race.offset..start + race.offset + 1;
    } else if race.space != MemorySpace::Shared {
        return (Outcome::Undecided, false);
    }
    let outcome = match proof.run() {
        Some(()) if proof.has_read || claim == Claim::DiscardedAfterShuffle => Outcome::Proved,
        Some(()) => Outcome::Undecided,
        None => proof.failure,
    };
    (outcome, proof.has_shuffled)
}

#[derive(Clone)]
struct Frame<'a> {
    function: &'a Function,
    /// The index of the next statement.
    next: usize,
    registers: Vec<Value>,
    /// Parameters and results stand for the caller's variables.
    passed: Vec<(LocalId, u64)>,
}

impl<'a> Frame<'a> {
    fn new(function: &'a Function, passed: Vec<(LocalId, u64)>) -> Frame<'a> {
        Frame { function, next: 0, registers: vec![Value::Unknown; function.registers.len()], passed }
    }
}

/// One way that the thread can go.
#[derive(Clone)]
struct Path<'a> {
    frame: Frame<'a>,
    callers: Vec<Frame<'a>>,
    /// By the address of each byte.
    private: FxHashMap<u64, Value>,
    /// It may have stored to the byte, or met a thread that has.
    is_prepared: bool,
}

impl Path<'_> {
    fn private_address(&self, variable: LocalId) -> u64 {
        let passed = self.frame.passed.iter().find(|(parameter, _)| *parameter == variable);
        passed.map_or(PRIVATE | (self.callers.len() as u64) << 52 | u64::from(variable.0) << 24, |it| it.1)
    }

    fn set(&mut self, register: RegisterId, value: Value) {
        let bits = self.frame.function[register].ty.bits().clamp(1, 64);
        self.frame.registers[register.index()] = value.map(|known| known & u64::MAX >> (64 - bits));
    }

    fn load_private(&self, address: u64, size: u32) -> Value {
        (0..u64::from(size)).rev().fold(Value::Known(0), |high, byte| {
            match (high, self.private.get(&address.wrapping_add(byte)).copied().unwrap_or(Value::Unknown)) {
                (Value::Known(high), Value::Known(low)) => Value::Known(high << 8 | low),
                (high, low) => high.max(low),
            }
        })
    }
}

/// Its methods give `None` when the proof fails.
struct Proof<'a> {
    launch: &'a Launch<'a>,
    claim: Claim,
    thread: ThreadId,
    /// Where the read is, in case its address is unknown.
    ptx_line: u32,
    is_within_block: bool,
    /// The byte that is read, or all of shared memory if its variable is not known.
    bytes: Range<u64>,
    /// The names of those that have been given an address. All dynamic shared memory has the empty one.
    variables: Vec<&'a str>,
    has_read: bool,
    /// Whether it has come to the line of the read, with any address and any guard.
    has_passed_read: bool,
    has_shuffled: bool,
    /// What it means if the proof fails.
    failure: Outcome,
    forks: u32,
}

impl<'a> Proof<'a> {
    fn run(&mut self) -> Option<()> {
        let kernel = self.launch.kernel;
        let mut path = Path {
            frame: Frame::new(kernel, Vec::new()),
            callers: Vec::new(),
            private: Default::default(),
            is_prepared: false,
        };
        for (parameter, bytes) in kernel.params.iter().zip(kernel.parameter_layout()) {
            let Parameter::Variable(variable) = *parameter else { return None };
            let bytes = self.launch.arguments.get(bytes)?.iter().map(|&byte| Value::Known(byte.into()));
            path.private.extend((path.private_address(variable)..).zip(bytes));
        }
        let mut paths = vec![path];
        for _ in 0..MAX_STEPS {
            let Some(path) = paths.last_mut() else { return Some(()) };
            let statement = path.frame.function.body.as_ref()?.get(path.frame.next);
            path.frame.next += 1;
            match statement {
                None => Self::leave(&mut paths),
                Some(Statement::Instruction(instruction)) => self.step(&mut paths, instruction)?,
                Some(_) => {}
            }
        }
        self.give_up(Outcome::Exhausted)
    }

    fn give_up(&mut self, outcome: Outcome) -> Option<()> {
        self.failure = outcome;
        None
    }

    fn leave(paths: &mut Vec<Path<'a>>) {
        let path = paths.last_mut().expect("a path is running");
        match path.callers.pop() {
            Some(caller) => path.frame = caller,
            None => drop(paths.pop()),
        }
    }

    /// Runs an instruction on the last of the paths.
    fn step(&mut self, paths: &mut Vec<Path<'a>>, instruction: &'a Instruction) -> Option<()> {
        let path = paths.last_mut()?;
        self.has_passed_read |= instruction.ptx_line == self.ptx_line;
        let guard = instruction.guard.map_or(Value::Known(1), |guard| {
            path.frame.registers[guard.predicate.index()].map(|bit| bit ^ u64::from(guard.negated))
        });
        match guard {
            Value::Known(0) => return Some(()),
            Value::Known(_) => {}
            _ if instruction.effects().is_pure => return self.compute(path, instruction, guard),
            Value::Tainted if instruction.opcode == Opcode::Bra => {
                let detour = detour(path.frame.function.body.as_ref()?, path.frame.next - 1)?;
                for skipped in detour.instructions {
                    skipped.for_each_result(&mut |result| path.set(result, Value::Tainted));
                }
                path.frame.next = detour.end;
                return Some(());
            }
            Value::Tainted => return None,
            // Before the read, that many branches are a loop that polls, which no larger budget would get through.
            Value::Unknown if self.forks == MAX_FORKS => {
                return self.give_up(if self.has_read { Outcome::Exhausted } else { Outcome::Undecided });
            }
            // The path that is left behind skips the instruction.
            Value::Unknown => {
                self.forks += 1;
                paths.extend_from_within(paths.len() - 1..);
            }
        }
        let path = paths.last_mut()?;
        match instruction.opcode {
            _ if instruction.effects().is_pure => self.compute(path, instruction, Value::Known(1))?,
            Opcode::Ld => self.load(path, instruction)?,
            Opcode::St => self.store(path, instruction)?,
            Opcode::Bra => {
                let &Operand::Label(label) = instruction.operands.first()? else { return None };
                let body = path.frame.function.body.as_ref()?;
                path.frame.next = body.iter().position(|it| matches!(it, Statement::Label(it) if *it == label))?;
            }
            Opcode::Shfl | Opcode::Redux if !matches!(self.claim, Claim::Unprepared { .. }) => {
                self.shuffle(path, instruction)?
            }
            Opcode::Call => self.call(path, instruction)?,
            Opcode::Ret => Self::leave(paths),
            Opcode::Exit | Opcode::Trap => drop(paths.pop()),
            // A copy moves the value past the registers, and the others change where the thread goes or keeps things.
            Opcode::Cp | Opcode::Ldu | Opcode::Brx | Opcode::Alloca => return self.give_up(Outcome::Undecided),
            _ => {
                let mut is_used = false;
                for operand in &instruction.operands {
                    operand.for_each_register(&mut |it| is_used |= path.frame.registers[it.index()] == Value::Tainted);
                }
                if is_used || instruction.ptx_line == self.ptx_line {
                    return None;
                }
                path.is_prepared =
                    !(is_block_barrier(instruction) && self.claim == Claim::Unprepared { is_within_block: true });
                instruction.for_each_result(&mut |result| path.set(result, Value::Unknown));
            }
        }
        Some(())
    }

    fn compute(&mut self, path: &mut Path<'a>, instruction: &Instruction, guard: Value) -> Option<()> {
        let (results, inputs) = instruction.operands.split_first()?;
        let inputs: Vec<_> = inputs.iter().map(|input| self.value(path, input)).collect();
        let mut value = evaluate(instruction, &inputs);
        if !matches!(results, Operand::Register(_)) {
            value = value.max(Value::Unknown);
        }
        results.for_each_register(&mut |result| match guard {
            Value::Known(_) => path.set(result, value),
            _ => path.set(result, value.or(path.frame.registers[result.index()]).max(guard)),
        });
        Some(())
    }

    /// A warp's reduction passes values between its lanes as a shuffle does.
    fn shuffle(&mut self, path: &mut Path<'a>, instruction: &Instruction) -> Option<()> {
        let (value, steering) = instruction.inputs().split_first()?;
        if steering.iter().any(|operand| self.value(path, operand) == Value::Tainted) {
            return None;
        }
        let passes_taint = self.value(path, value) == Value::Tainted;
        self.has_shuffled |= passes_taint;
        let is_tainted = passes_taint || (self.claim == Claim::DiscardedAfterShuffle && self.has_passed_read);
        instruction
            .for_each_result(&mut |result| path.set(result, if is_tainted { Value::Tainted } else { Value::Unknown }));
        Some(())
    }

    fn load(&mut self, path: &mut Path<'a>, instruction: &Instruction) -> Option<()> {
        let [results, address, ..] = &*instruction.operands else { return None };
        let (ty, address) = (instruction.ty()?, self.value(path, address));
        // The race may be with any part of a vector, though it names only one byte.
        let size = u64::from(ty.bytes()) * results.elements().len() as u64;
        let is_racing = matches!(address, Value::Known(address) if self.touches(address, size))
            && !self.is_in_another_interval(path, instruction);
        for (offset, result) in (0..).step_by(ty.bytes().max(1) as usize).zip(results.elements()) {
            let value = match address.map(|address| address.wrapping_add(offset)) {
                Value::Tainted => return None,
                Value::Known(address) if address & PRIVATE != 0 => path.load_private(address, ty.bytes()),
                Value::Known(_) if is_racing => self.read(path)?,
                Value::Unknown if instruction.ptx_line == self.ptx_line => self.read(path)?,
                Value::Unknown if may_be_private(instruction) => {
                    path.private.values().fold(Value::Unknown, |all, &byte| all.max(byte))
                }
                _ => Value::Unknown,
            };
            let value = if ty == Type::B128 { value.max(Value::Unknown) } else { value };
            result.for_each_register(&mut |result| path.set(result, value.map(|bits| number(bits, ty) as u64)));
        }
        Some(())
    }

    /// Whether a barrier lies between this load and the racing one. It then also lies between this load and the write.
    fn is_in_another_interval(&self, path: &Path<'a>, load: &Instruction) -> bool {
        let is_parted = |body: &Vec<_>| are_parted_by_barrier(body, [load.ptx_line, self.ptx_line]);
        self.claim == Claim::Discarded
            && self.is_within_block
            && path.callers.is_empty()
            && path.frame.function.body.as_ref().is_some_and(is_parted)
    }

    fn touches(&self, address: u64, size: u64) -> bool {
        address < self.bytes.end && self.bytes.start < address.saturating_add(size)
    }

    fn read(&mut self, path: &Path<'a>) -> Option<Value> {
        self.has_read = true;
        match self.claim {
            Claim::Discarded | Claim::DiscardedAfterShuffle => Some(Value::Tainted),
            Claim::Unprepared { .. } if path.is_prepared => None,
            Claim::Unprepared { .. } => Some(Value::Unknown),
        }
    }

    fn store(&mut self, path: &mut Path<'a>, instruction: &Instruction) -> Option<()> {
        let [address, values, ..] = &*instruction.operands else { return None };
        let (size, address) = (u64::from(instruction.ty()?.bytes()), self.value(path, address));
        path.is_prepared |= match address {
            Value::Known(address) => self.touches(address, size * values.elements().len() as u64),
            _ => true,
        };
        for (index, value) in (0..).zip(values.elements()) {
            let value = self.value(path, value);
            match address {
                Value::Known(address) if address & PRIVATE != 0 && size <= 8 => {
                    for byte in 0..size {
                        let place = address.wrapping_add(index * size + byte);
                        path.private.insert(place, value.map(|bits| bits >> (8 * byte) & 0xff));
                    }
                }
                _ if address.max(value) == Value::Tainted => return None,
                Value::Known(address) if address & PRIVATE != 0 => return None,
                Value::Unknown if may_be_private(instruction) => {
                    // No store reaches a kernel's parameters.
                    let parameters = self.launch.kernel.params.len() as u64;
                    let is_parameter = |place: u64| (place ^ PRIVATE) >> 24 < parameters;
                    for (_, byte) in path.private.iter_mut().filter(|(place, _)| !is_parameter(**place)) {
                        *byte = Value::Unknown.max(*byte);
                    }
                }
                _ => {}
            }
        }
        Some(())
    }

    fn call(&mut self, path: &mut Path<'a>, instruction: &Instruction) -> Option<()> {
        if path.callers.len() == MAX_CALL_DEPTH {
            return None;
        }
        let call = instruction.call()?;
        let &Operand::Symbol { symbol: Symbol::Function(callee), .. } = call.callee else { return None };
        let callee = &self.launch.module[callee];
        let mut passed = Vec::new();
        for pair in callee.params.iter().zip(call.arguments).chain(callee.returns.iter().zip(call.returns)) {
            let (&Parameter::Variable(own), &Operand::Symbol { symbol: Symbol::Local(given), .. }) = pair else {
                return None;
            };
            passed.push((own, path.private_address(given)));
        }
        path.callers.push(std::mem::replace(&mut path.frame, Frame::new(callee, passed)));
        Some(())
    }

    fn value(&mut self, path: &Path<'a>, operand: &Operand) -> Value {
        let register = |register: RegisterId| path.frame.registers[register.index()];
        let plus = |base: Value, offset: i64| base.map(|base| base.wrapping_add_signed(offset));
        match *operand {
            Operand::Register(it) => register(it),
            Operand::Not(it) => register(it).map(|bit| bit ^ 1),
            Operand::Int(number) => Value::Known(number as u64),
            Operand::Special(special) => self.special(special).map_or(Value::Unknown, |it| Value::Known(it.into())),
            Operand::Symbol { symbol, offset } => plus(self.symbol(path, symbol), offset),
            Operand::Address(address) => match address.base {
                Base::Register(it) => plus(register(it), address.offset),
                Base::Symbol(symbol) => plus(self.symbol(path, symbol), address.offset),
                Base::Absolute => Value::Unknown,
            },
            _ => {
                let mut all = Value::Unknown;
                operand.for_each_register(&mut |it| all = all.max(register(it)));
                all
            }
        }
    }

    fn special(&self, special: Special) -> Option<u32> {
        use Special::*;
        let (ThreadId { block, thread }, Launch { grid, block: size, .. }) = (self.thread, *self.launch);
        if special == Laneid {
            return Some((thread[0] + size[0] * (thread[1] + size[1] * thread[2])) % 32);
        }
        let names = [TidX, TidY, TidZ, NtidX, NtidY, NtidZ, CtaidX, CtaidY, CtaidZ, NctaidX, NctaidY, NctaidZ];
        Some([thread, size, block, grid].as_flattened()[names.iter().position(|&name| name == special)?])
    }

    fn symbol(&mut self, path: &Path<'a>, symbol: Symbol) -> Value {
        let Some(variable) = self.launch.module.variable_of(path.frame.function, symbol) else { return Value::Unknown };
        Value::Known(match (variable.space, symbol) {
            (Space::Local | Space::Param, Symbol::Local(id)) => path.private_address(id),
            _ if variable.is_dynamic_shared() => self.variable_address("", Space::Shared),
            (space, _) => self.variable_address(&variable.name, space),
        })
    }

    fn variable_address(&mut self, name: &'a str, space: Space) -> u64 {
        let index = self.variables.iter().position(|&known| known == name).unwrap_or_else(|| {
            self.variables.push(name);
            self.variables.len() - 1
        }) as u64;
        if space == Space::Shared { (index + 1) * SHARED_SPACING } else { GLOBAL_VARIABLES + index * GLOBAL_SPACING }
    }
}

fn may_be_private(access: &Instruction) -> bool {
    matches!(access.space(), None | Some(Space::Local | Space::Param))
}
