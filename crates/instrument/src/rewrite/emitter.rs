//! What every check needs to add code to one function. It holds no check's state.

use super::Shared;
use super::code::{Code, IntoOperand, Part, in_variable, variable};
use crate::{Refusal, Site, SiteKind, abi};
use findings::{DeviceFrame, DevicePlace};
use ptx::{Base, Function, FunctionId, Guard, Instruction, LocalId, LocationId, Operand, Parameter, RegisterId};
use ptx::{Space, Symbol, Type};
use ptx_analysis::Definitions;
use ptx_analysis::origins::Origins;

pub struct Emitter<'a, 's> {
    pub shared: &'s mut Shared<'a>,
    pub id: FunctionId,
    pub original: &'a Function,
    pub definitions: &'s Definitions<'a>,
    pub origins: &'s Origins<'s>,
    pub code: Code,
    /// A kernel's launch argument, or the first word of it, which every other function is passed.
    pub launch_argument: LocalId,
    /// A kernel's argument for its tensor maps, if it has any.
    pub maps_argument: Option<LocalId>,
    /// The latest location that is a real line.
    last_line: Option<LocationId>,
    /// How many registers the checks keep until the segment ends.
    pub kept_words: u32,
}

impl<'a, 's> Emitter<'a, 's> {
    pub fn new(
        shared: &'s mut Shared<'a>,
        id: FunctionId,
        definitions: &'s Definitions<'a>,
        origins: &'s Origins<'s>,
    ) -> Self {
        let original = &shared.module[id];
        let mut code = Code::new(original);
        let bytes = variable("__warpgrind_launch", Space::Param, 8, 8);
        let word = ptx::Variable { ty: Type::B64, is_array: false, ..bytes.clone() };
        let launch_argument = code.function.add_variable(if original.is_kernel { bytes } else { word });
        code.function.params.push(Parameter::Variable(launch_argument));
        Emitter {
            shared,
            id,
            original,
            definitions,
            origins,
            code,
            launch_argument,
            maps_argument: None,
            last_line: None,
            kept_words: 0,
        }
    }

    /// What follows is for this instruction of the original.
    pub fn move_to(&mut self, instruction: &Instruction) {
        self.code.location = instruction.location;
        self.last_line = instruction.location.filter(|&it| self.original[it].line > 0).or(self.last_line);
    }

    /// Writes code that is jumped over unless the guard holds.
    pub fn only_if<T>(&mut self, guard: Option<Guard>, write: impl FnOnce(&mut Self) -> T) -> T {
        let Some(guard) = guard else { return write(self) };
        let skipped = self.code.label();
        emit!(self.code, if Some(Guard { negated: !guard.negated, ..guard }); "bra", skipped);
        let result = write(self);
        self.code.place(skipped);
        result
    }

    /// Runs `write` with another part of the body as the one that grows.
    pub fn in_part<T>(&mut self, part: Part, write: impl FnOnce(&mut Self) -> T) -> T {
        let previous = std::mem::replace(&mut self.code.part, part);
        let result = write(self);
        self.code.part = previous;
        result
    }

    /// Loaded at each use, which in a kernel costs no register.
    pub fn context(&mut self) -> RegisterId {
        value!(self.code, B64, "ld.param.b64", in_variable(Symbol::Local(self.launch_argument), 0))
    }

    pub fn state(&mut self) -> RegisterId {
        value!(self.code, B64, "ld.const.b64", in_variable(Symbol::Variable(self.shared.support.links), 0))
    }

    pub fn frames(&self, instruction: &Instruction) -> Vec<DeviceFrame> {
        let (module, function) = (self.shared.module, self.original);
        let location = instruction.location.filter(|&it| function[it].line > 0).or(self.last_line);
        ptx_analysis::frames(module, function, location)
    }

    /// `shape` is the start of the site's row, which `support.ptx` describes.
    pub fn add_site(&mut self, instruction: &Instruction, kind: SiteKind, shape: &[i32]) -> i64 {
        let site = self.shared.reserve_sites(1);
        self.set_site(site, instruction, kind, shape);
        site as i64
    }

    pub fn set_site(&mut self, site: usize, instruction: &Instruction, kind: SiteKind, shape: &[i32]) {
        let (module, function, frames) = (self.shared.module, self.original, self.frames(instruction));
        let (ptx_line, instruction) = (instruction.ptx_line, module.show(function, instruction).to_string());
        self.shared.instrumented.sites[site] = Site { place: DevicePlace { frames, ptx_line, instruction }, kind };
        let row = self.shared.site_rows[site * abi::SITE_BYTES as usize..].as_chunks_mut().0;
        for (place, word) in row.iter_mut().zip(shape) {
            *place = word.to_le_bytes();
        }
    }

    pub fn refuse<T>(&self, instruction: &Instruction) -> Result<T, Refusal> {
        Err(Refusal::Instruction(self.shared.module.show(self.original, instruction).to_string()))
    }

    /// Writes code that runs only if the guard holds, and then comes back.
    pub fn out_of_line(&mut self, guard: Option<Guard>, write: impl FnOnce(&mut Self)) {
        let (cold, resume) = (self.code.label(), self.code.label());
        emit!(self.code, if guard; "bra", cold);
        self.code.place(resume);
        self.in_part(Part::Cold, |it| {
            it.code.place(cold);
            write(it);
            emit!(it.code, "bra", resume);
        });
    }

    pub fn base(&mut self, base: Base, is_short: bool) -> RegisterId {
        let register = match base {
            Base::Register(register) => register,
            Base::Symbol(symbol) => self.address_of(symbol),
            Base::Absolute => value!(self.code, B64, "mov.b64", 0_i64),
        };
        match (self.code.function[register].ty.bits(), is_short) {
            (64, true) => value!(self.code, B32, "cvt.u32.u64", register),
            (32, false) => value!(self.code, B64, "cvt.u64.u32", register),
            _ => register,
        }
    }

    pub fn and_guard(&mut self, holds: RegisterId, guard: Option<Guard>) -> RegisterId {
        let Some(Guard { predicate, negated }) = guard else { return holds };
        let happens = if negated { value!(self.code, Pred, "not.pred", predicate) } else { predicate };
        value!(self.code, Pred, "and.pred", holds, happens)
    }

    /// The low `bits` of a register or a constant, in copies of 32 bits each. None for what is wider than 64.
    pub fn words_of(&mut self, value: &Operand, bits: u32) -> Vec<RegisterId> {
        let (value, width) = match *value {
            Operand::Register(register) => (value.clone(), self.code.function[register].ty.bits()),
            Operand::Int(number) => (Operand::Int(number), 64),
            Operand::F32(number) if bits == 32 => (Operand::Int(number.into()), 64),
            Operand::F64(number) if bits == 64 => (Operand::Int(number as i64), 64),
            _ => return Vec::new(),
        };
        let mut words = match width {
            8 | 16 => vec![value!(self.code, B32, &format!("cvt.u32.u{width}"), {
                if width == 8 { value } else { value!(self.code, B16, "mov.b16", value).into_operand() }
            })],
            32 => vec![value!(self.code, B32, "mov.b32", value)],
            64 => {
                let (whole, halves) =
                    (value!(self.code, B64, "mov.b64", value), [(); 2].map(|()| self.code.register(Type::B32)));
                emit!(self.code, "mov.b64", Operand::Vector(halves.map(Operand::Register).into()), whole);
                halves[..bits.div_ceil(32).min(2) as usize].to_vec()
            }
            _ => Vec::new(),
        };
        if let (1..32, [word]) = (bits, &mut *words) {
            *word = value!(self.code, B32, "and.b32", *word, (1_i64 << bits) - 1);
        }
        words
    }

    /// Adds a parameter, and loads it.
    pub fn hidden_parameter(&mut self, name: &str, ty: Type) -> RegisterId {
        let scalar =
            ptx::Variable { ty, is_array: false, ..variable(name, Space::Param, ty.bytes() as usize, ty.bytes()) };
        let (parameter, value) = (self.code.function.add_variable(scalar), self.code.register(ty));
        self.code.function.params.push(Parameter::Variable(parameter));
        emit!(self.code, &format!("ld.param.{ty}"), value, in_variable(Symbol::Local(parameter), 0));
        value
    }
}
