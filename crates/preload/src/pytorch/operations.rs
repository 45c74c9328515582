//! What `_warpgrind/pytorch/computing.py` calls around each operation that it computes.
//!
//! An operation is computed at once if its stream is ready, between `begin` and `finish`. Otherwise it is deferred, and
//! makes the same two calls when its turn comes. All these functions are called with the interpreter's lock held.

use super::allocator::LENT;
use super::products::product_of;
use crate::abi::{In, Out, Served, Text, report_failure};
use crate::process::runtime;
use crate::python::{self, Head, Reference, unpack};
use backend_cpu::{Effects, LentBytes, Session, StreamHandle, Subject, Work};
use findings::{HostProblem, HostStack};
use host::Call;
use rules::{Code, Result};
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Instant;

/// Besides these answers, a call may return one of CUDA's errors.
const MUST_WAIT: i32 = -1;
const MOVES_UNDEFINED: i32 = -2;
/// Less would leave a kernel's atomic operations misaligned.
const ADOPTED_ALIGNMENT: u64 = 16;

/// A deferred operation whose turn has come.
struct Turn {
    stack: HostStack,
    outcome: Result<Effects>,
}

thread_local!(static TURN: RefCell<Option<Turn>> = const { RefCell::new(None) });

// With `--stats`, when the operation began that this thread is computing.
thread_local!(static BEGUN: Cell<Option<Instant>> = const { Cell::new(None) });

pub(super) struct Operation {
    pub call: Call,
    device: u32,
    stream: StreamHandle,
    operands: &'static [u64],
}

impl Operation {
    pub fn read(words: In<u64>, bytes: usize) -> Operation {
        let Head { name, device, stream, operands } = Head::read(words, bytes);
        let mut call = super::call_of(name);
        if let Some(stack) = TURN.with_borrow(|turn| Some(turn.as_ref()?.stack.clone())) {
            call = call.made_at(stack);
        }
        Operation { call, device, stream: StreamHandle(stream), operands }
    }

    fn enter(&self) -> Result<Session<'_>> {
        self.call.enter_for(Subject::Device(self.device))
    }

    fn answer(&self, action: impl FnOnce() -> Result<i32>) -> i32 {
        crate::reentry::inside(|| action().unwrap_or_else(|error| report_failure(&self.call, error).0 as i32))
    }

    /// Returns the code of the operation's failure, or 0.
    fn conclude(&self, outcome: Result<Effects>) -> Result<i32> {
        let code = outcome.as_ref().err().map_or(0, |error| backend_cpu::fault_of(error).0 as i32);
        if is_deferred() {
            TURN.with_borrow_mut(|turn| turn.as_mut().expect("it is deferred").outcome = outcome);
        } else {
            python::with_lines_noted(&self.call, || self.enter()?.add_operation(self.stream, outcome))?;
        }
        Ok(code)
    }
}

fn is_deferred() -> bool {
    TURN.with_borrow(Option::is_some)
}

/// Checks the operands' bounds, and writes where the CPU finds each.
#[unsafe(no_mangle)]
pub extern "C" fn warpgrind_begin_operation(words: In<u64>, bytes: usize, host_addresses: Out<u64>) -> i32 {
    let operation = Operation::read(words, bytes);
    operation.answer(|| {
        if !is_deferred() && !operation.enter()?.is_ready_for_operation(operation.stream)? {
            return Ok(MUST_WAIT);
        }
        match unpack(operation.operands).iter().map(|it| runtime().host_address_of(it)).collect::<Result<Vec<_>>>() {
            Ok(addresses) => {
                BEGUN.set(crate::process::reporter().settings.stats.then(Instant::now));
                host_addresses.set_all(&addresses).map(|()| 0)
            }
            Err(error) => operation.conclude(Err(error)),
        }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn warpgrind_finish_operation(words: In<u64>, bytes: usize) -> i32 {
    let operation = Operation::read(words, bytes);
    crate::process::reporter().count(findings::Counter::OperationsOnCpu);
    if let Some(start) = BEGUN.take() {
        let mut stats = findings::Stats::default();
        stats.add_time("PyTorch's operations on the CPU", start.elapsed());
        crate::process::reporter().add_stats(None, stats);
    }
    let operands = unpack(operation.operands);
    let product = if warpgrind_is_profiling() { product_of(operation.call.name, &operands) } else { None };
    operation.answer(|| match runtime().effects_of(&operation.call, operands, product.unwrap_or_default()) {
        Ok(effects) if effects.moves_undefined => operation.conclude(Ok(effects)).map(|_| MOVES_UNDEFINED),
        effects => operation.conclude(effects),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn warpgrind_is_profiling() -> bool {
    crate::process::reporter().settings.profile
}

/// The package's own work is not the program's time. Each pause needs its end.
#[unsafe(no_mangle)]
pub extern "C" fn warpgrind_pause_host_clock(is_paused: bool) {
    if let Some(clock) = &crate::process::reporter().host_clock {
        if is_paused { clock.pause() } else { clock.resume() }
    }
}

/// The operation has met what its kernel asserts on a real GPU.
#[unsafe(no_mangle)]
pub extern "C" fn warpgrind_fail_operation(words: In<u64>, bytes: usize, message: Text) -> i32 {
    let operation = Operation::read(words, bytes);
    let message = message.get().unwrap_or_default().into();
    operation.answer(|| operation.conclude(Err(Code::ASSERT.because(HostProblem::Assert { message }))))
}

/// Has `function` called when the stream, or a graph that is captured from it, gets to the operation.
///
/// # Safety
/// `function` must be a Python object.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpgrind_defer_operation(words: In<u64>, bytes: usize, function: usize) -> i32 {
    let operation = Operation::read(words, bytes);
    // SAFETY: the caller vouches for the object, and holds the lock.
    let function = unsafe { Reference::to(function) };
    let compute = move |stack: &HostStack| {
        let outer = TURN.replace(Some(Turn { stack: stack.clone(), outcome: Ok(Effects::default()) }));
        function.call();
        TURN.replace(outer).expect("the turn lasts as long as the call").outcome
    };
    let submit = || operation.enter()?.submit(operation.stream, Work::Operation(Arc::new(compute)));
    operation.answer(|| python::with_lines_noted(&operation.call, submit).map(|()| 0))
}

/// Offers a result that lies in the host's memory to this thread's next storage, which spares a copy.
///
/// # Safety
/// `owner` must be a Python object that keeps `len` bytes at `address`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn warpgrind_lend(address: u64, len: u64, owner: usize) {
    if address != 0 && address.is_multiple_of(ADOPTED_ALIGNMENT) {
        // SAFETY: the caller vouches for the object and its bytes, and holds the lock.
        LENT.set(Some(unsafe { LentBytes::new(address..address + len, Box::new(Reference::to(owner))) }));
    }
}

/// Ends an offer, and returns where the CPU finds the new storage at `address`.
#[unsafe(no_mangle)]
pub extern "C" fn warpgrind_end_loan(address: u64) -> u64 {
    LENT.take();
    warpgrind_host_address(address)
}

#[unsafe(no_mangle)]
pub extern "C" fn warpgrind_host_address(address: u64) -> u64 {
    runtime().host_address_at(address).unwrap_or(0)
}

/// Where the CPU finds the shadow of device memory, or 0 if it always counts as defined.
#[unsafe(no_mangle)]
pub extern "C" fn warpgrind_shadow_of(address: u64) -> u64 {
    runtime().shadow_address_of(address).unwrap_or(0)
}
