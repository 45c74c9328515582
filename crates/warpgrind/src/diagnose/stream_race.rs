//! Work on two streams, or on a stream and the host, that nothing orders.

use super::Draft;
use super::phrases::verb;
use super::scene::{CallScene, MemoryName, Worded};
use crate::source::expression::Focus;
use crate::source::names;
use findings::{Kind, Location, Role, StreamAccess, StreamActor, StreamName, StreamRace};

const AFTER_UPLOAD: &str =
    "copy with `cudaMemcpyAsync` on the stream that uses the data, or call `cudaDeviceSynchronize` after the copy";

pub fn describe(at: &CallScene, race: &StreamRace) -> Draft {
    let memory = at.scene.memory(&race.object);
    let name = &memory.phrase;
    let [later, earlier] = &race.accesses;
    let is_upload = matches!(earlier.actor, StreamActor::Upload(_));
    let may_still = if matches!(earlier.actor, StreamActor::Free(_)) { "free" } else { verb(earlier.kind) };
    let message =
        format!("{} {} {name} while {} may still {may_still} it", actor(later), action(later), actor(earlier));
    let byte = if matches!(later.actor, StreamActor::Free(_)) { "it".into() } else { format!("byte {}", race.offset) };
    let draft = if later.actor == StreamActor::HostUnseen {
        Draft::new(Kind::StreamRace, message, side(at, Role::Access, earlier, &memory, &byte)).note(format!(
            "the host changed {byte} before it waited for this work; its line is not known, since the work uses only \
             part of that page"
        ))
    } else {
        Draft::new(Kind::StreamRace, message, side(at, Role::Access, later, &memory, &byte)).places([side(
            at,
            Role::OtherAccess,
            earlier,
            &memory,
            "it",
        )])
    };
    let mut draft = draft
        .places(launches(at, [later, earlier]))
        .places(at.scene.history(Some(&race.object), name).into_iter().filter(|place| place.role != Role::Free))
        .note(unordered_by_default(race))
        .note(is_upload.then(|| "a copy from pageable memory can return before its last bytes have landed".to_owned()))
        .help(if is_upload { AFTER_UPLOAD } else { remedy(later) }.to_owned())
        .about(Some(&race.object), name);
    draft.finding.kernel = race.accesses.iter().find_map(kernel_of).map(names::demangle);
    draft.finding.facts.access = Some(later.kind);
    draft
}

fn kernel_of(access: &StreamAccess) -> Option<&str> {
    if let StreamActor::Kernel { name, .. } = &access.actor { Some(name) } else { None }
}

pub(super) fn launches(at: &CallScene, accesses: [&StreamAccess; 2]) -> Vec<Location> {
    let launch = |access: &StreamAccess| {
        let title = format!("{} was launched here{}", actor(access), on_stream(access));
        Some(at.scene.launch_site(&access.stack, kernel_of(access)?).titled(title))
    };
    accesses.into_iter().filter_map(launch).collect()
}

pub(super) fn side(at: &CallScene, role: Role, access: &StreamAccess, memory: &MemoryName, what: &str) -> Location {
    let location = match &access.actor {
        StreamActor::Kernel { place, .. } => at.scene.device(role, place, memory.focus(access.kind)),
        StreamActor::Call(call) | StreamActor::Upload(call) | StreamActor::Free(call) => {
            at.scene.host(role, &access.stack, Focus::Call(call))
        }
        StreamActor::Host | StreamActor::HostUnseen => at.scene.host(role, &access.stack, memory.focus(access.kind)),
    };
    location.labelled(format!("{} {} {what}{}", actor(access), action(access), on_stream(access)))
}

pub(super) fn actor(access: &StreamAccess) -> String {
    match &access.actor {
        StreamActor::Kernel { name, .. } => format!("`{}`", names::readable(&names::demangle(name))),
        StreamActor::Call(call) | StreamActor::Upload(call) | StreamActor::Free(call) => format!("`{call}`"),
        StreamActor::Host | StreamActor::HostUnseen => "the host".into(),
    }
}

pub(super) fn action(access: &StreamAccess) -> String {
    if matches!(access.actor, StreamActor::Free(_)) { "frees".into() } else { format!("{}s", verb(access.kind)) }
}

fn on_stream(access: &StreamAccess) -> String {
    match &access.stream {
        None => String::new(),
        Some(StreamName::Legacy) => ", on the default stream".into(),
        Some(StreamName::PerThread) => ", on a per-thread default stream".into(),
        Some(StreamName::Created { number, .. }) => format!(", on stream {number}"),
        Some(StreamName::Graph) => ", in a branch of a graph".into(),
    }
}

fn unordered_by_default(race: &StreamRace) -> Option<String> {
    let mut streams = race.accesses.iter().filter_map(|access| access.stream.as_ref());
    streams.clone().find(|stream| **stream == StreamName::Legacy)?;
    streams.find_map(|stream| match stream {
        StreamName::Created { number, non_blocking: true, .. } => {
            Some(format!("stream {number} has `cudaStreamNonBlocking`, so the default stream does not order it"))
        }
        _ => None,
    })
}

fn remedy(later: &StreamAccess) -> &'static str {
    match (&later.actor, &later.stream) {
        (StreamActor::Host | StreamActor::HostUnseen, _) => {
            "the work runs asynchronously; call `cudaStreamSynchronize` or `cudaDeviceSynchronize` first"
        }
        (StreamActor::Free(_), None) => {
            "this call does not wait when the memory came from a pool; use `cudaFreeAsync` on the stream, or synchronise first"
        }
        (_, Some(StreamName::Graph)) => "add a dependency between the two nodes",
        _ => "put both on one stream, or order them with `cudaEventRecord` and `cudaStreamWaitEvent`",
    }
}
