//! Branches, calls and the stack.

use super::builder::Builder;
use super::device_runtime::{is_of_device_runtime, stand_in};
use super::operands::width;
use super::parts::Parts;
use super::{Decoded, Unsupported, unsupported};
use crate::code::{Kind, Reg, Service, Width};
use ptx::{Modifier, Opcode, Operand, Symbol, Targets, Type};

/// The functions that the driver provides, with the sizes of their results and parameters.
fn service_named(name: &str) -> Option<(Service, &'static [Width], &'static [Width])> {
    use Width::{Double, Word};
    Some(match name {
        "vprintf" => (Service::Printf, &[Word], &[Double, Double]),
        "__assertfail" => (Service::AssertFail, &[], &[Double, Double, Word, Double, Double]),
        "malloc" => (Service::Malloc, &[Double], &[Double]),
        "free" => (Service::Free, &[], &[Double]),
        _ => return None,
    })
}

impl Builder<'_> {
    pub(super) fn control(&mut self, it: &Parts) -> Decoded {
        match it.opcode {
            Opcode::Bra => {
                let Operand::Label(label) = it.operand(0)? else { return unsupported() };
                match it.guard {
                    Some(guard) => {
                        let next = self.new_block();
                        self.branch_on(guard, label.0, next);
                        self.start_block(next);
                    }
                    None => self.emit(Kind::Jump(label.0), &[], &[]),
                }
            }
            Opcode::Brx => {
                it.require(Modifier::Idx)?;
                let Operand::Targets(targets) = it.operand(1)? else { return unsupported() };
                let Targets::Labels(labels) = &self.function[*targets] else { return unsupported() };
                let index = self.source_at(it, 0, Type::U32)?;
                self.emit(Kind::BranchTable(labels.iter().map(|label| label.0).collect()), &[], &[index]);
            }
            Opcode::Call => self.call(it)?,
            Opcode::Ret if !self.function.is_kernel => self.emit(Kind::Jump(self.return_block), &[], &[]),
            Opcode::Ret | Opcode::Exit => self.emit(Kind::Exit, &[], &[]),
            Opcode::Trap | Opcode::Brkpt => {
                self.emit(Kind::Service(Service::Trap), &[], &[]);
                self.emit(Kind::Exit, &[], &[]);
            }
            _ => return unsupported(),
        }
        Ok(())
    }

    fn call(&mut self, it: &Parts) -> Decoded {
        let call = it.call()?;
        let (results, mut arguments) = (self.call_operands(call.returns)?, self.call_operands(call.arguments)?);
        let &Operand::Symbol { symbol: Symbol::Function(callee), .. } = call.callee else {
            arguments.push(self.source(call.callee, Type::U64)?);
            self.linker.has_indirect_calls = true;
            self.emit(Kind::Call(None), &results, &arguments);
            return Ok(());
        };
        let callee = stand_in(&self.module.code, callee);
        let head = &self.module.code.functions[callee.index()];
        if is_of_device_runtime(head) {
            return self.call_device_runtime(&head.name, &results, &arguments);
        }
        let function = &self.module.code[callee];
        if function.body.is_some() {
            let routine = self.linker.routine(callee);
            self.emit(Kind::Call(Some(routine)), &results, &arguments);
            return Ok(());
        }
        match service_named(&function.name) {
            Some((service, returns, parameters))
                if arguments.iter().map(|reg| reg.width).eq(parameters.iter().copied()) =>
            {
                let result = |(index, &width): (usize, &Width)| {
                    results
                        .get(index)
                        .copied()
                        .filter(|reg| reg.width == width)
                        .unwrap_or_else(|| self.temporary(width))
                };
                let results: Vec<Reg> = returns.iter().enumerate().map(result).collect();
                self.emit(Kind::Service(service), &results, &arguments);
                Ok(())
            }
            _ if function.name.starts_with("cnp") => {
                Err(Unsupported(Some(format!("CUDA 11's dynamic parallelism (`{}`)", function.name))))
            }
            _ => Err(Unsupported(Some(format!("a call to `{}`, for which the program has no PTX", function.name)))),
        }
    }

    fn call_operands(&mut self, operands: &[Operand]) -> Decoded<Vec<Reg>> {
        let mut regs = Vec::new();
        for operand in operands {
            match *operand {
                Operand::Symbol { symbol: Symbol::Local(id), .. } => regs.extend(self.cells(id)),
                Operand::Register(register) => regs.push(self.register(register)),
                Operand::F32(_) => regs.push(self.source(operand, Type::F32)?),
                _ => regs.push(self.source(operand, Type::B64)?),
            }
        }
        Ok(regs)
    }

    pub(super) fn stack(&mut self, it: &Parts, ty: Type) -> Decoded {
        if it.opcode == Opcode::Stackrestore {
            let saved = self.source_at(it, 0, ty)?;
            self.emit(Kind::Service(Service::StackRestore), &[], &[saved]);
            return Ok(());
        }
        let result = self.result(it.operand(0)?, width(ty))?;
        if it.opcode == Opcode::Stacksave {
            self.emit(Kind::Service(Service::StackSave), &[result], &[]);
            return Ok(());
        }
        let size = self.source_at(it, 1, ty)?;
        let align = match it.optional_operand(2) {
            Some(&Operand::Int(align @ 1..=4096)) => align as u32,
            None | Some(Operand::Int(0)) => 8,
            Some(_) => return unsupported(),
        };
        self.emit(Kind::Service(Service::Alloca { align }), &[result], &[size]);
        Ok(())
    }
}
