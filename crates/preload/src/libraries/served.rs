//! cuBLAS, cuFFT and the other computing libraries on the virtual GPU, where none of their own kernels can run.

use super::entries::entry;
use crate::abi::{Served, public_name, report_failure};
use crate::attach::{self, ElfFile};
use crate::process::{Process, reporter, runtime};
use ::libraries::{Failure, Library, Memory, Program, Reader, Service, View, Work};
use backend_cpu::StreamHandle;
use findings::{ApiMisuse, ErrorCode, FatalError, HostDefect, HostProblem, HostStack};
use host::Call;
use host::lifelines::{self, Need, Sort};
use rules::elements::Operand;
use rules::transfers::{Blocking, Request, Transfer};
use rules::{Api, Error};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// What cuBLAS returns when one of its copies fails.
const FAILED_COPY: u32 = 11;

pub fn attach(file: &ElfFile) -> std::io::Result<()> {
    let Some(library) = Library::named(rules::libraries::name_of(&file.object.path)) else { return Ok(()) };
    let functions = file.public_functions(library.prefix());
    let mut jumps = Vec::new();
    for function in &functions {
        let name = public_name(crate::kept::<str>(function.name.into()));
        let target = match library.service(function.name) {
            Service::Native => continue,
            Service::Served(it) => {
                entry(it.arity, Box::new(move |words| serve(library, name, words, &|at| it.call(at, words))))?
            }
            Service::Refused => entry(0, Box::new(move |_| refuse(library, name)))?,
        };
        jumps.push((function, target));
    }
    attach::redirect(jumps)
}

fn refuse(library: Library, name: &'static str) -> u32 {
    static HAS_REFUSED: AtomicBool = AtomicBool::new(false);
    // Clearing up after a refused call tells nothing new.
    if HAS_REFUSED.swap(true, Relaxed) && ["Destroy", "Free", "Deregister"].iter().any(|it| name.contains(it)) {
        return library.statuses()[0];
    }
    serve(library, name, &[], &|_| {
        Err(Error::from(FatalError::UnsupportedCall { name: name.into(), detail: None }).into())
    })
}

/// The plan that a call of cuFFT's transforms with.
pub fn plan_of(call: &Call, words: &[u64]) -> Option<Need> {
    let transforms = call.name.starts_with("cufft") && call.name.contains("Exec");
    words.first().filter(|_| transforms).map(|&plan| Need::of_handle(Sort::FftPlan, (plan as u32).into()))
}

/// For each call that has succeeded.
pub fn note_destruction(call: &Call, words: &[u64]) {
    if let ("cufftDestroy", &[plan]) = (call.name, words) {
        lifelines::end(Sort::FftPlan, (plan as u32).into(), || call.stack());
    }
}

fn serve(
    library: Library,
    name: &'static str,
    words: &[u64],
    body: &dyn Fn(&dyn Program) -> ::libraries::Result,
) -> u32 {
    let _paused = reporter().pause_host_clock();
    let call = Call::new(name, Api::Library, false, &Process);
    let [not_supported, failed] = library.statuses();
    let run = || match body(&Caller(&call, words)) {
        Ok(()) => {
            note_destruction(&call, words);
            0
        }
        Err(Failure::Status(status, problem)) => {
            report_status(library, &call, status, *problem);
            status
        }
        Err(Failure::Cuda(error @ (Error::Refused(..) | Error::Consequence(_)))) => {
            report_failure(&call, error);
            if name.contains("Vector") || name.contains("etMatrix") { FAILED_COPY } else { failed }
        }
        Err(Failure::Cuda(error)) => {
            report_failure(&call, error);
            not_supported
        }
    };
    crate::python::with_lines_noted(&call, || crate::spare_stack::with_room(run))
}

pub fn report_status(library: Library, call: &Call, status: u32, problem: HostProblem) {
    reporter().host_defect(HostDefect {
        problem,
        stack: call.stack(),
        call: Some(call.name.into()),
        code: Some(ErrorCode { number: status, name: library.status_name(status) }),
        is_error: rules::libraries::is_failure_an_error(call.name),
    });
}

pub fn report_invalid(call: &Call, parameter: &str, why: &str) {
    reporter().error_in_call(call, rules::bad_argument(parameter, why));
}

pub fn report_overlap(call: &Call, result: &str) {
    reporter().error_in_call(call, HostProblem::ApiError(ApiMisuse::OverlappingResult { parameter: result.into() }));
}

/// With the call's arguments.
struct Caller<'a>(&'a Call, &'a [u64]);

fn is_hosts(address: u64, len: usize) -> bool {
    len == 0 || runtime().is_host_range(address, len as u64)
}

impl Reader for Caller<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        let is_valid = is_hosts(address, into.len());
        if is_valid {
            platform::with_host_bytes(address, into.len() as u64, |bytes| into.copy_from_slice(bytes));
        }
        is_valid
    }

    fn is_allocated(&self, address: u64) -> bool {
        runtime().host_address_at(address).is_some()
    }

    fn report_invalid(&self, parameter: &str, why: &str) {
        report_invalid(self.0, parameter, why);
    }

    fn report_overlap(&self, result: &str) {
        report_overlap(self.0, result);
    }
}

impl Program for Caller<'_> {
    fn write(&self, address: u64, from: &[u8]) -> bool {
        let is_valid = is_hosts(address, from.len());
        if is_valid {
            platform::with_host_bytes_mut(address, from.len() as u64, |bytes| bytes.copy_from_slice(from));
        }
        is_valid
    }

    fn synchronize(&self) {
        // An earlier fault, or a runtime that has shut down, does not keep a handle from being destroyed.
        let _ = self.0.enter().and_then(|mut session| session.synchronize_context(backend_cpu::ContextHandle::NULL));
    }

    fn enter(&self) -> ::libraries::Result {
        Ok(self.0.enter().map(drop)?)
    }

    fn submit(&self, stream: u64, work: Work) -> ::libraries::Result {
        let (name, stream) = (self.0.name, StreamHandle(stream));
        let (waits, is_on_host) = (work.returns_result, work.views.is_empty());
        let compute = move |stack: &HostStack| {
            let run = |memory| {
                work.run(&memory).map_err(|failure| match failure {
                    Failure::Cuda(error) => error,
                    Failure::Status(_, problem) => Error::Refused(rules::Code::INVALID_VALUE, problem),
                })
            };
            let call = Call::new(name, Api::Library, false, &Process).made_at(stack.clone());
            let done = reporter().timed(None, "library calls on the CPU", || run(VirtualMemory::Values))?;
            let effects = runtime().effects_of(&call, done.operands, done.product)?;
            if let Some(bad) = done.bad_result {
                let (problem, stack) = (HostProblem::BadResult(Box::new(bad)), stack.clone());
                reporter().host_defect(HostDefect {
                    problem,
                    stack,
                    call: Some(name.into()),
                    code: None,
                    is_error: false,
                });
            }
            // The same moves carry the shadow along.
            if effects.moves_undefined {
                run(VirtualMemory::Shadow)?;
            }
            Ok(effects)
        };
        if is_on_host {
            return Ok(compute(&self.0.stack()).map(drop)?);
        }
        let mut session = self.0.enter()?;
        // The result goes to a variable of the caller's, which a graph could not do later.
        if waits {
            session.submit_uncaptured(stream, backend_cpu::Work::Operation(Arc::new(compute)))?;
            return Ok(session.synchronize_stream(stream)?);
        }
        Ok(session.submit_needing(stream, backend_cpu::Work::Operation(Arc::new(compute)), plan_of(self.0, self.1))?)
    }

    fn copy(&self, transfer: Transfer, stream: Option<u64>) -> ::libraries::Result {
        Ok(self
            .0
            .enter()?
            .transfer(Request::Copy(transfer), stream.map_or(Blocking::Synchronous, Blocking::OnStream))?)
    }
}

enum VirtualMemory {
    Values,
    Shadow,
}

impl Memory for VirtualMemory {
    fn with_bytes(&self, view: &View, operand: &Operand, action: &mut dyn FnMut(&mut [u8])) -> ::libraries::Result {
        let len = operand.elements.hull().end;
        if len == 0 {
            action(&mut []);
        } else if view.is_on_host {
            Error::require(
                is_hosts(view.address, len as usize),
                view.name,
                format_args!("the {len} bytes at {:#x} must be the host's memory", view.address),
            )?;
            platform::with_host_bytes_mut(view.address, len, action);
        } else {
            let address = runtime().host_address_of(operand).map_err(|error| match error {
                Error::Refused(code, problem) => code.because(view.blamed_for(problem)),
                other => other,
            })?;
            let place = match self {
                VirtualMemory::Values => Some(address),
                VirtualMemory::Shadow => runtime().shadow_address_of(view.address),
            };
            match place {
                Some(place) => platform::with_host_bytes_mut(place, len, action),
                // Memory without a shadow counts as defined.
                None => action(&mut vec![0xff; len as usize]),
            }
        }
        Ok(())
    }
}
