//! Words each defect as a finding. Every kind has a file, and `group` folds the results.

mod api_error;
mod assert;
mod asynchronous;
mod bad_float;
mod bad_integer;
mod bad_result;
mod barrier_divergence;
mod bulk_copy;
mod captured_this;
mod device_call;
mod dialect;
mod draft;
pub mod fatal_error;
mod forecast;
pub mod group;
mod hardware;
mod host_access;
mod host_function;
mod invalid_free;
mod invalid_pointer;
mod launch_config;
mod layout;
mod leak;
mod lost_object;
mod mbarrier;
mod members;
mod misaligned;
mod missed_capture;
mod naming;
mod numbering;
mod operation;
mod out_of_bounds;
pub mod phrases;
mod pitch;
mod pool_reuse;
mod printf_format;
mod race;
mod registers;
mod relations;
mod rounds;
mod scene;
mod stack_overflow;
pub mod stall;
mod stream_race;
mod tensor_map;
pub mod unchecked;
mod uninitialized_read;
mod unwritten_copy;
mod use_after_free;
mod warp_mask;

pub use draft::Draft;
pub use host_function::ENDED_PROGRAM;
pub use naming::MemoryName;
pub use numbering::Numbering;
pub use phrases::where_is;
pub use scene::{IN_GRAPH, Scene};

use crate::source::names;
use findings::{DeviceDefect, DeviceProblem, HostDefect, HostProblem, Launch, Severity, ThreadId, ThreadMap};
use scene::{CallScene, KernelScene};

pub fn device_defect(scene: Scene, launch: &Launch, defect: &DeviceDefect) -> Draft {
    let at = &KernelScene { scene, launch, defect };
    let draft = match &defect.problem {
        DeviceProblem::OutOfBounds { access, object, bytes, by_origin } => {
            out_of_bounds::in_kernel(at, access, object, bytes, *by_origin)
        }
        DeviceProblem::Misaligned { access, object } => misaligned::describe(at, access, object.as_ref()),
        DeviceProblem::UseAfterFree { access, object } => use_after_free::in_kernel(at, access, object),
        DeviceProblem::InvalidPointer { access, pointer, argument } => {
            invalid_pointer::describe(at, access, *pointer, *argument)
        }
        DeviceProblem::ForeignMemory { access, object, device, owner, defaulted } => {
            invalid_pointer::of_another_device(at, access, object, *device, *owner, *defaulted)
        }
        DeviceProblem::InvalidFree { address, object, already_freed } => {
            invalid_free::in_kernel(at, *address, object.as_ref(), *already_freed)
        }
        DeviceProblem::StackOverflow { limit, needed, depth } => stack_overflow::describe(at, *limit, *needed, *depth),
        DeviceProblem::Assert { expression, file, line, function } => {
            assert::failed(at, expression, file, *line, function)
        }
        DeviceProblem::FailedCall { call, code, misuse } => device_call::describe(at, call, code, misuse),
        DeviceProblem::StaleTensorMap { changed, is_released } => tensor_map::stale(at, changed, *is_released),
        DeviceProblem::TensorCopy(fault) => tensor_map::bad_copy(at, fault),
        DeviceProblem::TensorOverrun { overrun, end } => tensor_map::overrun(at, overrun, Some(*end)),
        DeviceProblem::OversizedTensor(overrun) => tensor_map::overrun(at, overrun, None),
        DeviceProblem::PrintfFormat(mismatch) => printf_format::describe(at, mismatch),
        DeviceProblem::Trap => assert::trapped(at),
        DeviceProblem::UninitializedRead { space, object, offset, used } => {
            uninitialized_read::describe(at, *space, object.as_ref(), *offset, used)
        }
        DeviceProblem::UnsetRegister { used } => uninitialized_read::of_variable(at, used),
        DeviceProblem::BadFloat(bad) => bad_float::describe(at, bad),
        DeviceProblem::PassedNan => bad_float::passed_on(at),
        DeviceProblem::DivisionByZero(division) => bad_integer::division(at, division),
        DeviceProblem::IndexOverflow(overflow) => bad_integer::overflow(at, overflow),
        DeviceProblem::AbsentLaneValue { source_lane, used } => warp_mask::absent_lane(at, *source_lane, used),
        DeviceProblem::CallerNotInMask { mask, lane } => warp_mask::caller_left_out(at, *mask, *lane),
        DeviceProblem::LanesNeverArrive { mask, missing, missing_at } => {
            warp_mask::lanes_never_arrive(at, *mask, *missing, missing_at.as_ref())
        }
        DeviceProblem::InvalidMbarrier { mbarrier, life } => mbarrier::invalid(at, mbarrier, *life),
        DeviceProblem::BulkSize { bytes } => bulk_copy::odd_size(at, *bytes),
        DeviceProblem::MulticastMask { mask, blocks } => bulk_copy::multicast_mask(at, *mask, *blocks),
        DeviceProblem::ExitedBlock { hazard, kind, object, owner, .. } => {
            bulk_copy::exited_block(at, *hazard, *kind, object.as_ref(), *owner)
        }
        DeviceProblem::Race(race) => race::describe(at, race),
        DeviceProblem::RegisterRace(race) => registers::race(at, race),
        DeviceProblem::UnfencedProduct { access } => registers::unfenced(at, access.as_ref()),
        DeviceProblem::BarrierDivergence { others } => barrier_divergence::describe(at, others),
        DeviceProblem::LeftLoop { block, before, now } => barrier_divergence::left_loop(at, *block, *before, *now),
        DeviceProblem::Stall(stall) => stall::describe(at, stall),
        DeviceProblem::HardwareFault { code, assertion, others } => {
            hardware::fault(at, code, assertion.as_ref(), others)
        }
        DeviceProblem::Unfinished(evidence) => hardware::unfinished(at, *evidence),
        DeviceProblem::Watchdog { instrumented } => hardware::watchdog(at, *instrumented),
        DeviceProblem::WatchdogForecast { microseconds, limit_ms, bound, device } => {
            forecast::describe(at, *microseconds, *limit_ms, *bound, device)
        }
    };
    let mut draft = layout::compare(at, draft);
    debug_assert_eq!(draft.finding.kind, defect.problem.kind());
    draft.finding.severity = defect.problem.severity();
    let first_thread = defect.threads.sample.first().and_then(|first| {
        let thread = phrases::thread_index(first.threads.first()?.start, launch.shape.block);
        Some(ThreadId { block: first.block, thread })
    });
    draft.finding.facts.thread = draft.finding.facts.thread.or(first_thread);
    let (grid, block) = (launch.shape.grid, launch.shape.block);
    draft.finding.facts.threads = first_thread.map(|_| ThreadMap { grid, block, set: defect.threads.clone() });
    if !launch.is_whole_graph() {
        draft.finding.kernel = Some(names::demangle(&launch.shape.kernel));
        draft.finding.launch = Some(launch.number);
    }
    draft.finding.count = defect.count;
    draft.threads = Some(defect.threads.clone());
    draft.place = Some(defect.place.clone());
    draft.blame_user_code();
    draft.leave_generated_files(scene);
    draft
}

pub fn host_defect(scene: Scene, defect: &HostDefect) -> Draft {
    let at = &CallScene { scene, defect };
    let mut draft = match &defect.problem {
        HostProblem::LaunchConfig { launch, limit } => launch_config::describe(at, launch, limit),
        HostProblem::ApiError(misuse) => api_error::describe(at, misuse),
        HostProblem::OutOfBounds { access, object, bytes } => out_of_bounds::in_call(at, *access, object, bytes),
        HostProblem::UseAfterFree { access, object } => use_after_free::in_call(at, *access, object),
        HostProblem::InvalidFree { address, reason } => invalid_free::in_call(at, *address, reason),
        HostProblem::HostAccess { access, address, object } => {
            host_access::describe(at, *access, *address, object.as_ref())
        }
        HostProblem::Leak { kind, allocations, bytes, lost } => leak::describe(at, *kind, *allocations, *bytes, *lost),
        HostProblem::StreamRace(race) => stream_race::describe(at, race),
        HostProblem::ThreadRace { race, knows_of_submission } => {
            stream_race::of_threads(at, race, *knows_of_submission)
        }
        HostProblem::LostObject(lost) => lost_object::describe(at, lost),
        HostProblem::MissedCapture(missed) => missed_capture::describe(at, missed),
        HostProblem::StuckHostFunction(stuck) => host_function::describe(at, stuck),
        HostProblem::InOperand { operand, problem } => {
            let inner = HostDefect { problem: HostProblem::clone(problem), ..defect.clone() };
            return operation::in_operand(host_defect(scene, &inner), operand, problem);
        }
        HostProblem::BadResult(bad) => bad_result::describe(at, bad),
        HostProblem::PoolReuse(reuse) => pool_reuse::describe(at, reuse),
        HostProblem::UninitializedRead { object, offset, parameter } => {
            operation::undefined_operand(at, object, *offset, parameter)
        }
        HostProblem::UnwrittenCopy(copy) => unwritten_copy::describe(at, copy),
        HostProblem::Assert { message } => operation::failed_assertion(at, message),
    };
    if let Some(code) = &defect.code {
        draft = draft.note(format!("the program gets error {}, {}", code.number, code.name));
        draft.finding.facts.error = Some(code.number);
    }
    draft.finding.facts.call.clone_from(&defect.call);
    draft.finding.severity = if defect.is_error { Severity::Error } else { Severity::Warning };
    draft.leave_generated_files(scene);
    draft
}
