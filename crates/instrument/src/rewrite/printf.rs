//! The checks of `printf`. The driver reads its strings unseen, so loops that read them too are added to the kernel
//! before the other checks are.

use super::code::{Code, at, when};
use super::emitter::Emitter;
use super::sync::note;
use super::undefined::UndefinedCheck;
use crate::SiteKind;
use findings::UseKind;
use ptx::{Function, FunctionId, Instruction, Module, Opcode, Operand, RegisterId, Statement};
use ptx_analysis::printf::{Printf, calls};
use rustc_hash::FxHashMap;

/// A function's calls, by their lines in the PTX, which their loops share.
#[derive(Clone, Default)]
pub struct PrintfCheck(FxHashMap<u32, Printf>);

/// Gives one check for each function.
pub fn read_strings(module: &mut Module) -> Vec<PrintfCheck> {
    let mut checks = Vec::new();
    for id in (0..module.functions.len() as u32).map(FunctionId) {
        let mut check = PrintfCheck::default();
        for printf in calls(module, &module[id]).into_iter().rev() {
            let function = &mut module[id];
            let Some(mut body) = function.body.take() else { continue };
            if let Some(call) = body[printf.position].instruction().filter(|call| call.guard.is_none()).cloned() {
                let loops = printf.strings.iter().flat_map(|&string| reading(function, &call, string));
                body.splice(printf.position..printf.position, loops);
                check.0.insert(call.ptx_line, printf);
            }
            function.body = Some(body);
        }
        checks.push(check);
    }
    checks
}

/// A loop that loads up to `most` bytes or to a NUL. A null pointer is printed as `(null)`.
fn reading(function: &mut Function, call: &Instruction, (text, most): (RegisterId, u32)) -> Vec<Statement> {
    let mut code = Code::new(function);
    code.location = call.location;
    let (again, done) = (code.label(), code.label());
    let (cursor, left) = (value!(code, B64, "mov.b64", text), value!(code, B32, "mov.b32", u64::from(most)));
    let is_null = value!(code, Pred, "setp.eq.u64", cursor, 0_i64);
    emit!(code, if when(is_null); "bra", done);
    code.place(again);
    let letter = value!(code, B32, "ld.u8", at(cursor, 0));
    let is_end = value!(code, Pred, "setp.eq.u32", letter, 0_i64);
    emit!(code, if when(is_end); "bra", done);
    emit!(code, "add.s64", cursor, cursor, 1_i64);
    emit!(code, "sub.u32", left, left, 1_i64);
    let goes_on = value!(code, Pred, "setp.ne.u32", left, 0_i64);
    emit!(code, if when(goes_on); "bra", again);
    code.place(done);
    *function = code.finish(false);
    for instruction in function.instructions_mut() {
        instruction.ptx_line = call.ptx_line;
    }
    function.body.take().unwrap_or_default()
}

impl PrintfCheck {
    /// Goes before every instruction. The arguments are judged before a bad string can end the thread.
    pub fn check(&mut self, out: &mut Emitter<'_, '_>, undefined: &mut UndefinedCheck, instruction: &Instruction) {
        let is_start = matches!(instruction.opcode, Opcode::Call | Opcode::Bra);
        let Some(printf) = self.0.get_mut(&instruction.ptx_line).filter(|_| is_start) else { return };
        for value in std::mem::take(&mut printf.values) {
            undefined.check_use(out, instruction, UseKind::Printed, &[Operand::Register(value)]);
        }
        if let Some(mismatch) = printf.mismatch.take() {
            note(out, instruction, SiteKind::Format(mismatch), operands![0_i64, 0_i64]);
        }
    }

    /// What a branch on an undefined value is to the user.
    pub fn use_in(&self, branch: &Instruction) -> UseKind {
        if self.0.contains_key(&branch.ptx_line) { UseKind::Printed } else { UseKind::Branch }
    }
}
