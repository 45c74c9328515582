//! Calls and traps: hidden arguments, the depth of recursion, calls through pointers, and assertions.

use super::code::{IntoOperand, Part, at, unless, variable, when};
use super::emitter::Emitter;
use crate::{CallSite, Refusal, SiteKind, abi};
use ptx::{Address, Base, Call, Function, FunctionId, Guard, Instruction, Opcode, Operand, Parameter, RegisterId};
use ptx::{LocalId, Space, Statement, Symbol, Type};
use rustc_hash::FxHashMap;

/// The driver's function, and the wrapper around it that `-G` does not inline.
const ASSERT_FUNCTIONS: [&str; 2] = ["__assertfail", "__assert_fail"];

#[derive(Default)]
pub struct Calls<'a> {
    recursion: Option<Recursion>,
    /// The stores of the next call's arguments, as they were and as they are to be written.
    held_arguments: Vec<(&'a Instruction, Instruction)>,
    /// What another check passes to every function, after all else.
    last_argument: Option<RegisterId>,
}

/// What every function is passed if the instrumented kernel has recursion.
#[derive(Clone, Copy)]
struct Recursion {
    /// A local address in the kernel's own frame.
    stack_start: RegisterId,
    depth: RegisterId,
}

struct CallSequence<'a> {
    instruction: &'a Instruction,
    parts: Call<'a>,
    /// The stores of its arguments, as they were and as they are to be written.
    stores: Vec<(&'a Instruction, Instruction)>,
    loads: Vec<&'a Instruction>,
}

impl<'a> Calls<'a> {
    pub fn pass_to_callees(&mut self, argument: Option<RegisterId>) {
        self.last_argument = argument;
    }

    pub fn track_recursion(&mut self, out: &mut Emitter<'a, '_>) {
        if !out.shared.is_recursive.contains(&true) {
            return;
        }
        let recursion = out.in_part(Part::Prologue, |out| {
            if out.original.is_kernel {
                return Recursion {
                    stack_start: self.stack_position(out),
                    depth: value!(out.code, B32, "mov.b32", 0_i64),
                };
            }
            let [stack_start, callers] =
                ["__warpgrind_stack_start", "__warpgrind_depth"].map(|name| out.hidden_parameter(name, Type::B32));
            Recursion { stack_start, depth: value!(out.code, B32, "add.u32", callers, 1_i64) }
        });
        self.recursion = Some(recursion);
    }

    /// The local address of something in this function's frame.
    fn stack_position(&mut self, out: &mut Emitter<'a, '_>) -> RegisterId {
        let existing = out.code.function.variables_in(Space::Local).next().map(|(id, _)| id);
        let marker = existing
            .unwrap_or_else(|| out.code.function.add_variable(variable("__warpgrind_frame", Space::Local, 4, 4)));
        let address = out.address_of(Symbol::Local(marker));
        value!(out.code, B32, "cvt.u32.u64", address)
    }

    /// Holds back the store of an argument, and returns whether the instruction is one. ptxas takes the stores, the
    /// call and the loads of its results for one unit, which nothing of ours may come into.
    pub fn hold_argument(&mut self, out: &mut Emitter<'a, '_>, instruction: &'a Instruction) -> bool {
        let is_argument = instruction.opcode == Opcode::St && self.call_variable(out, instruction).is_some();
        if is_argument {
            let mut store = instruction.clone();
            for value in store.operands.iter_mut().skip(1) {
                self.snapshot(out, value);
            }
            self.held_arguments.push((instruction, store));
        }
        is_argument
    }

    /// Replaces registers by copies that nothing writes again.
    fn snapshot(&mut self, out: &mut Emitter<'a, '_>, value: &mut Operand) {
        match value {
            Operand::Vector(items) => {
                for item in items.iter_mut() {
                    self.snapshot(out, item);
                }
            }
            Operand::Register(register)
                if out.definitions.only(*register).is_none() && out.original[*register].ty.bits() >= 16 =>
            {
                let ty = out.original[*register].ty;
                let copy = out.code.register(ty);
                emit!(out.code, &format!("mov.b{}", ty.bits()), copy, *register);
                *register = copy;
            }
            _ => {}
        }
    }

    /// The `.param` variable of a call that the instruction reads or writes.
    fn call_variable(&self, out: &Emitter<'a, '_>, instruction: &Instruction) -> Option<LocalId> {
        let id = instruction.operands.iter().find_map(|operand| match operand {
            Operand::Address(Address { base: Base::Symbol(Symbol::Local(id)), .. }) => Some(*id),
            _ => None,
        })?;
        let is_own = out.original.params.iter().chain(&out.original.returns).any(|it| *it == Parameter::Variable(id));
        if out.original[id].space == Space::Param && !is_own { Some(id) } else { None }
    }

    /// Returns how many of the statements `after` the call it has taken along, which are the loads of its results.
    pub fn call(
        &mut self,
        out: &mut Emitter<'a, '_>,
        instruction: &'a Instruction,
        after: &'a [Statement],
    ) -> Result<usize, Refusal> {
        let Some(parts) = instruction.call() else { return out.refuse(instruction) };
        let is_result = |it: &&Instruction| it.opcode == Opcode::Ld && self.call_variable(out, it).is_some();
        let loads: Vec<_> = after.iter().map_while(|statement| statement.instruction().filter(is_result)).collect();
        let stores = std::mem::take(&mut self.held_arguments);
        let call = &CallSequence { instruction, parts, stores, loads };
        out.only_if(instruction.guard, |out| match *parts.callee {
            Operand::Symbol { symbol: Symbol::Function(callee), .. } => {
                let name = out.shared.module[callee].name.as_str();
                if ASSERT_FUNCTIONS.contains(&name) && !ASSERT_FUNCTIONS.contains(&out.original.name.as_str()) {
                    self.assertion(out, call);
                } else if name == "vprintf" && out.shared.options.counts {
                    // The program's own run of the kernel does the printing.
                    for load in &call.loads {
                        emit!(out.code, "mov.b32", load.operands[0].clone(), 0_i64);
                    }
                    return Ok(());
                } else if matches!(name, "malloc" | "free") && out.shared.options.memory {
                    return self.heap_call(out, call, callee);
                }
                self.direct_call(out, call, callee, false)
            }
            Operand::Register(pointer) => self.indirect_call(out, call, pointer),
            _ => out.refuse(instruction),
        })?;
        Ok(call.loads.len())
    }

    /// `malloc` or `free`. Only overruns through a pointer to a block's start are found, so the rest is listed.
    fn heap_call(
        &mut self,
        out: &mut Emitter<'a, '_>,
        call: &CallSequence<'a>,
        callee: FunctionId,
    ) -> Result<(), Refusal> {
        let stored = call.stores.first().and_then(|(_, store)| store.operands.last());
        let Some(argument) = stored.or(call.parts.arguments.first()).cloned() else {
            return out.refuse(call.instruction);
        };
        let (argument, set_size) = (value!(out.code, B64, "mov.b64", argument), out.shared.support.set_heap_size);
        let Some(returned) = call.parts.returns.first() else {
            out.code.call(set_size, None, operands![argument, 0_i64]);
            return self.direct_call(out, call, callee, false);
        };
        out.shared.unchecked.insert("malloc".into());
        out.shared.instrumented.uses_heap = true;
        self.direct_call(out, call, callee, false)?;
        if let Operand::Register(start) = call.loads.first().map_or(returned, |load| &load.operands[0]) {
            out.code.call(set_size, None, operands![*start, argument]);
        }
        Ok(())
    }

    /// A call that is written more than once needs `fresh` variables each time.
    fn direct_call(
        &mut self,
        out: &mut Emitter<'a, '_>,
        call: &CallSequence<'a>,
        callee: FunctionId,
        fresh: bool,
    ) -> Result<(), Refusal> {
        let mut arguments = call.parts.arguments.to_vec();
        if out.shared.module[callee].body.is_some() {
            arguments.push(self.context_for(out, call.instruction, callee).into_operand());
            if let Some(recursion) = self.recursion {
                if out.shared.is_recursive[out.id.index()] && out.shared.is_recursive[callee.index()] {
                    self.check_stack(out, call.instruction, recursion, callee);
                }
                arguments.extend(operands![recursion.stack_start, recursion.depth]);
            }
            arguments.extend(self.last_argument.map(Operand::Register));
        }
        let returns =
            if !call.parts.returns.is_empty() { Some(Operand::List(call.parts.returns.into())) } else { None };
        let operands =
            returns.into_iter().chain(operands![Symbol::Function(callee), Operand::List(arguments.into())]).collect();
        let the_call = Instruction { guard: None, operands, ..call.instruction.clone() };
        let stores = call.stores.iter().map(|(_, store)| store.clone());
        let mut renamed = FxHashMap::default();
        for mut instruction in stores.chain([the_call]).chain(call.loads.iter().copied().cloned()) {
            if fresh {
                for operand in instruction.operands.iter_mut() {
                    self.rename(out, operand, &mut renamed);
                }
            }
            match instruction.opcode {
                Opcode::Call => out.code.push(Statement::Instruction(instruction)),
                _ => out.copy(&instruction)?,
            }
        }
        Ok(())
    }

    /// Numbers the call, unless it is the only one that leads to the callee.
    fn context_for(&mut self, out: &mut Emitter<'a, '_>, instruction: &Instruction, callee: FunctionId) -> RegisterId {
        let call = CallSite { callee: out.shared.module[callee].name.clone(), frames: out.frames(instruction) };
        out.shared.instrumented.calls.push(call);
        let (context, number) = (out.context(), out.shared.instrumented.calls.len() as u64);
        if out.shared.call_graph.calls_to(callee) == 1 {
            return context;
        }
        let rest = value!(out.code, B64, "and.b64", context, (1u64 << abi::CONTEXT_CALL_SHIFT) - 1);
        value!(out.code, B64, "or.b64", rest, number.checked_mul(1 << abi::CONTEXT_CALL_SHIFT).unwrap_or(0))
    }

    fn rename(&mut self, out: &mut Emitter<'a, '_>, operand: &mut Operand, renamed: &mut FxHashMap<LocalId, LocalId>) {
        match operand {
            Operand::List(items) => {
                for item in items.iter_mut() {
                    self.rename(out, item, renamed);
                }
            }
            Operand::Symbol { symbol: Symbol::Local(id), .. }
            | Operand::Address(Address { base: Base::Symbol(Symbol::Local(id)), .. }) => {
                *id = *renamed.entry(*id).or_insert_with(|| out.code.function.add_variable(out.original[*id].clone()));
            }
            _ => {}
        }
    }

    fn check_stack(
        &mut self,
        out: &mut Emitter<'a, '_>,
        instruction: &Instruction,
        recursion: Recursion,
        callee: FunctionId,
    ) {
        let frame = out.shared.module[callee].variables_in(Space::Local).map(|(_, variable)| variable.size).sum();
        out.shared.instrumented.recursive_frame = out.shared.instrumented.recursive_frame.max(Some(frame));
        let distance = value!(out.code, B32, "sub.s32", recursion.stack_start, self.stack_position(out));
        let used = value!(out.code, B32, "abs.s32", distance);
        let limit = value!(out.code, B32, "ld.global.u32", at(out.state(), abi::STATE_STACK_LIMIT));
        let overflows = value!(out.code, Pred, "setp.gt.u32", used, limit);
        let [used, depth] = [used, recursion.depth].map(|short| value!(out.code, B64, "cvt.u64.u32", short));
        self.fail(out, when(overflows), instruction, SiteKind::RecursiveCall, operands![used, depth]);
    }

    /// Pointers lead into the program's own module, so each function that fits gets a comparison and a direct call.
    fn indirect_call(
        &mut self,
        out: &mut Emitter<'a, '_>,
        call: &CallSequence<'a>,
        pointer: RegisterId,
    ) -> Result<(), Refusal> {
        let is_result = |id| call.parts.returns.contains(&Symbol::Local(id).into_operand());
        if out.original.instructions().filter(|it| self.call_variable(out, it).is_some_and(is_result)).count()
            != call.loads.len()
        {
            return out.refuse(call.instruction);
        }
        let done = out.code.label();
        for &(candidate, _) in out.shared.pointees {
            if self.fits(out, call.parts, &out.shared.module[candidate]) {
                let next = out.code.label();
                let is_callee =
                    value!(out.code, Pred, "setp.eq.u64", pointer, out.address_of(Symbol::Function(candidate)));
                emit!(out.code, if unless(is_callee); "bra", next);
                self.direct_call(out, call, candidate, true)?;
                emit!(out.code, "bra", done);
                out.code.place(next);
            }
        }
        self.fail(out, None, call.instruction, SiteKind::IndirectCall, operands![pointer, 0_i64]);
        out.code.place(done);
        Ok(())
    }

    fn fits(&self, out: &Emitter<'a, '_>, call: Call<'_>, callee: &Function) -> bool {
        let agree = |(passed, declared): (&Operand, &Parameter)| match (passed, *declared) {
            (&Operand::Symbol { symbol: Symbol::Local(passed), .. }, Parameter::Variable(declared)) => {
                let shape = |it: &ptx::Variable| (it.size, it.align, it.is_array);
                shape(&out.original[passed]) == shape(&callee[declared])
            }
            _ => true,
        };
        let all_agree = |passed: &[Operand], declared: &[Parameter]| {
            passed.len() == declared.len() && passed.iter().zip(declared).all(agree)
        };
        all_agree(call.arguments, &callee.params) && all_agree(call.returns, &callee.returns)
    }

    /// The thread ends instead, so that the context lives and other threads can report too.
    pub fn trap(&mut self, out: &mut Emitter<'a, '_>, instruction: &Instruction) {
        self.fail(out, instruction.guard, instruction, SiteKind::Trap, operands![0_i64, 0_i64]);
    }

    /// Records the site and two values, and ends the thread.
    fn fail(
        &mut self,
        out: &mut Emitter<'a, '_>,
        guard: Option<Guard>,
        instruction: &Instruction,
        kind: SiteKind,
        values: Vec<Operand>,
    ) {
        let (site, cold) = (out.add_site(instruction, kind, &[]), out.code.label());
        emit!(out.code, if guard; "bra", cold);
        out.in_part(Part::Cold, |out| {
            out.code.place(cold);
            let arguments = [operands![out.context(), site], values, operands![0_i64]].concat();
            out.code.call(out.shared.support.fail, None, arguments);
            emit!(out.code, "exit");
        });
    }

    /// The call itself still follows, since the driver prints the message.
    fn assertion(&mut self, out: &mut Emitter<'a, '_>, call: &CallSequence<'a>) {
        let passed = |index: usize| {
            let parameter = call.parts.arguments.get(index)?;
            let is_for_it = |store: &&Instruction| {
                self.call_variable(out, store).is_some_and(|id| Symbol::Local(id).into_operand() == *parameter)
            };
            let stored =
                call.stores.iter().map(|&(store, _)| store).find(is_for_it).and_then(|store| store.operands.last());
            Some(out.definitions.source(stored.unwrap_or(parameter)))
        };
        let text = |index| {
            let &Operand::Symbol { symbol, .. } = passed(index)? else { return None };
            let bytes = &out.shared.module.variable_of(out.original, symbol)?.initializer.as_ref()?.bytes;
            Some(String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned())
        };
        let [expression, file, function] = [0, 1, 3].map(|index| text(index).unwrap_or_default());
        let line = if let Some(&Operand::Int(line)) = passed(2) { line as u32 } else { 0 };
        let site = out.add_site(call.instruction, SiteKind::Assert { expression, file, line, function }, &[]);
        let context = out.context();
        out.code.call(out.shared.support.assert, None, operands![context, site]);
    }
}
