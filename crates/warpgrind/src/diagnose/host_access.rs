//! Host code that dereferences memory which only the device can reach, or which is gone.

use super::Draft;
use super::dialect::Framework;
use super::phrases::verb;
use super::scene::{CallScene, Worded};
use crate::source::expression::Focus;
use findings::{AccessKind, Kind, MemoryObject, ObjectKind, Role};

fn remedy(framework: Option<Framework>) -> String {
    let way = match framework {
        None => "use `cudaMemcpy` and a host buffer, or allocate it with `cudaMallocManaged`",
        Some(Framework::PyTorch) => "read a copy made with `.cpu()`, or one value with `.item()`",
        Some(Framework::CuPy) => "read a copy made with `.get()`",
        Some(Framework::Numba) => "read a copy made with `.copy_to_host()`",
    };
    format!("only kernels can dereference it; {way}")
}

pub fn describe(at: &CallScene, access: AccessKind, address: u64, object: Option<&MemoryObject>) -> Draft {
    let memory = object.map(|object| at.scene.memory(object));
    let focus = memory.as_ref().map_or(Focus::Access { kind: access, name: None }, |memory| memory.focus(access));
    let name = memory.as_ref().map_or("device memory", |memory| &memory.phrase);
    let does = format!("{}s", verb(access));
    let label = match object {
        Some(object) => format!("{does} byte {} of {name}", address.wrapping_sub(object.address) as i64),
        None => format!("{does} address {address:#x}"),
    };
    let host_visible = object.filter(|object| matches!(object.kind, ObjectKind::Pinned | ObjectKind::Managed));
    let (kind, message) = match host_visible {
        Some(object) if object.freed.is_some() => {
            (Kind::UseAfterFree, format!("the host {does} {name} after it was freed"))
        }
        Some(_) => (Kind::OutOfBounds, format!("the host {does} outside {name}")),
        None if memory.as_ref().is_some_and(|memory| memory.identifier.is_some()) => {
            (Kind::HostAccess, format!("the host {does} {name}, which is device memory"))
        }
        None => (Kind::HostAccess, format!("the host {does} device memory")),
    };
    let history = memory.as_ref().map(|memory| at.scene.history(object, memory));
    let owner = object.and_then(|object| at.scene.framework(object.allocated.as_ref()?));
    let mut draft = Draft::new(kind, message, at.scene.host(Role::Access, &at.defect.stack, focus).labelled(label))
        .places(history.unwrap_or_default())
        .help((kind == Kind::HostAccess).then(|| remedy(owner)))
        .about(object, name);
    (draft.finding.facts.access, draft.finding.facts.address) = (Some(access), Some(address));
    draft
}
