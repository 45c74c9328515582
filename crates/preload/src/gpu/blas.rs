//! cuBLAS on a real GPU: its kernels have no PTX, but each call's arguments say what they touch.

use super::backend;
use super::driver::RealDriver;
use crate::attach::ElfFile;
use crate::libraries::served::{report_overlap, report_status};
use crate::libraries::{Wrapper, entries};
use crate::process::{Process, reporter};
use ::libraries::{BlasHandle, BlasRoutine, Failure, Library, Reader, View};
use backend_gpu::Handle;
use findings::Counter;
use host::Call;
use rules::{Api, Error};

/// The addresses of `cublasGetStream` and `cublasGetPointerMode`.
#[derive(Clone, Copy)]
struct Queries([u64; 2]);

pub fn wrappers(file: &ElfFile) -> Vec<Wrapper> {
    let [Some(stream), Some(mode)] = ["cublasGetStream_v2", "cublasGetPointerMode_v2"].map(|name| file.exported(name))
    else {
        return Vec::new();
    };
    let (queries, functions) = (Queries([stream, mode]), file.functions(&["cublas"]));
    let is_exported = |name: &str| functions.iter().any(|function| function.name == name);
    let wrapper = |function: &crate::attach::Function| {
        let routine = BlasRoutine::exported_as(function.name, &is_exported)?;
        let (name, real) = (crate::abi::public_name(String::from(function.name).leak()), function.address);
        let handler = move |words: &[u64]| {
            // SAFETY: these are the words that the program has given to the function.
            let run = || unsafe { entries::call(real, words) };
            let call = Call::new(name, Api::Library, false, &Process);
            // PyTorch's operations are observed as a whole, and it tries calls that may fail.
            if super::is_forked() || super::torch::is_loaded() {
                return run();
            }
            let Some(handle) = queries.ask(words[0]) else { return run() };
            crate::python::with_lines_noted(&call, || observe(&call, routine, handle, words, run))
        };
        Some(Wrapper::of(function.name, entries::entry(routine.arity(), Box::new(handler)).ok()?))
    };
    functions.iter().filter_map(wrapper).collect()
}

impl Queries {
    fn ask(self, handle: u64) -> Option<BlasHandle> {
        let [stream, mode] = self.0.map(|query| {
            let mut answer = 0u64;
            // SAFETY: both take a handle and a place of at most 8 bytes. The call itself would use the handle too.
            let status = unsafe { entries::call(query, &[handle, &raw mut answer as u64]) };
            (status == 0).then_some(answer)
        });
        Some(BlasHandle::new(stream?, mode? == 1))
    }
}

/// The library always gets the call, so a program does what it would do alone.
fn observe(call: &Call, routine: BlasRoutine, handle: BlasHandle, words: &[u64], run: impl FnOnce() -> u32) -> u32 {
    let foreseen = crate::spare_stack::with_room(|| {
        let views = routine.foreseen(&RealMemory, handle, words)?;
        if let Some(result) = views.as_ref().and_then(|views| routine.overlapping(views)) {
            report_overlap(call, result);
        }
        Ok(views.filter(|views| are_in_bounds(call, views)))
    });
    let is_observed = matches!(foreseen, Ok(Some(_))) && backend_gpu::begin_operation();
    let status = run();
    crate::spare_stack::with_room(|| {
        if is_observed
            && backend().streams.end_operation()
            && let Ok(Some(views)) = &foreseen
        {
            let operands = views.iter().map(|(view, writes)| view.operand(*writes)).collect();
            let stream = Handle(rules::streams::resolve(handle.stream, false));
            RealDriver.in_context_of(stream, || backend().streams.add_operation(call, stream, operands));
        }
        match foreseen {
            _ if status == 0 => {}
            Err(Failure::Status(same, parameter)) if same == status => {
                report_status(Library::Blas, call, status, parameter);
            }
            // Other failures follow from one of CUDA's, or are particular to this GPU.
            _ => {}
        }
    });
    status
}

/// Reports the arrays that are not. Looking at them counts as a checked launch.
fn are_in_bounds(call: &Call, views: &[(View, bool)]) -> bool {
    reporter().count(Counter::LaunchesSeen);
    reporter().count(Counter::LaunchesChecked);
    let problem = |(view, writes): &(View, bool)| {
        let operand = view.operand(*writes);
        let judged = backend().objects.check_range(operand.access(), view.address, operand.elements.hull().end);
        let Err(Error::Refused(_, problem)) = judged else { return None };
        Some(view.blamed_for(problem))
    };
    views.iter().filter_map(problem).map(|problem| reporter().error_in_call(call, problem)).count() == 0
}

struct RealMemory;

impl Reader for RealMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        // The library is about to read it as directly. CUDA's memory is left to it, so that a fault is the library's.
        let is_hosts = address != 0 && !self.is_allocated(address);
        if is_hosts {
            platform::with_host_bytes(address, into.len() as u64, |bytes| into.copy_from_slice(bytes));
        }
        is_hosts
    }

    fn is_allocated(&self, address: u64) -> bool {
        backend().objects.knows(address)
    }
}
