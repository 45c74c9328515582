//! An access to memory that has been freed.

use super::Draft;
use super::phrases::verb;
use super::scene::{CallScene, KernelScene, Worded};
use findings::{AccessKind, BadAccess, Kind, MemoryObject};

const GRAPH_HELP: &str =
    "a graph keeps the addresses that it was built with; free the memory after its last launch, or update the graph";

pub fn in_kernel(at: &KernelScene, access: &BadAccess, object: &MemoryObject) -> Draft {
    let memory = at.memory(object, access.kind);
    let name = &memory.phrase;
    let message = format!("{} {name} after it was freed", at.threads_do(verb(access.kind)));
    let label = format!("{}s freed memory", verb(access.kind));
    Draft::new(Kind::UseAfterFree, message, at.blamed(memory.focus(access.kind)).labelled(label))
        .places(at.scene.history(Some(object), name))
        .places(at.launched())
        .note(at.which_threads())
        .help(at.launch.graph_launch.as_ref().map(|_| GRAPH_HELP.to_owned()))
        .about(Some(object), name)
        .with_access(access)
}

pub fn in_call(at: &CallScene, access: AccessKind, object: &MemoryObject) -> Draft {
    let name = at.scene.memory(object).phrase;
    let message = format!("`{}` {}s {name} after it was freed", at.call(), verb(access));
    Draft::new(Kind::UseAfterFree, message, at.blamed().labelled(format!("{}s freed memory", verb(access))))
        .places(at.scene.history(Some(object), &name))
        .about(Some(object), &name)
}
