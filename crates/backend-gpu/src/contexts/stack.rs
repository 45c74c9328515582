//! The larger stack that instrumented recursion needs, which the program does not see.

use super::{Channel, Context, Contexts};
use crate::Status;
use instrument::abi;
use rules::Code;
use rules::limits::gpu::STACK_ALLOWANCE;

const STACK_RESERVE: u64 = 1024;

#[derive(Clone, Copy)]
pub struct StackLimit {
    pub asked: u64,
    pub granted: u64,
}

impl Contexts {
    /// Gives a recursive instrumented kernel a stack on which it notices the overflow before the hardware does.
    pub(crate) fn grow_stack(&self, context: &Context, channel: &Channel, frame: u64) -> Status {
        let mut limit = context.stack_limit.lock();
        let asked = limit.map_or_else(|| self.driver.stack_limit(), |limit| Ok(limit.asked))?;
        let granted = STACK_ALLOWANCE * (asked + frame) + STACK_RESERVE;
        if limit.is_some_and(|limit| limit.granted >= granted) {
            return Ok(());
        }
        if self.is_capturing() {
            return Err(Code::CAPTURE_UNSUPPORTED);
        }
        self.driver.set_stack_limit(granted)?;
        *limit = Some(StackLimit { asked, granted });
        channel.set(self.driver, abi::STATE_STACK_LIMIT, (STACK_ALLOWANCE * asked) as u32)
    }

    /// The stack limit as the program knows it, if the driver's is ours.
    pub fn stack_limit(&self) -> Option<u64> {
        self.current()?.stack_limit.lock().map(|limit| limit.asked)
    }

    pub fn stack_limit_changed(&self) {
        if let Some(context) = self.current() {
            *context.stack_limit.lock() = None;
        }
    }
}
