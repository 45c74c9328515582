//! An access to memory that has been freed.

use super::Draft;
use super::dialect::Framework;
use super::phrases::verb;
use super::scene::{CallScene, KernelScene, Worded};
use findings::{AccessKind, BadAccess, Kind, MemoryObject};

fn remedy(framework: Option<Framework>, is_in_graph: bool) -> Option<String> {
    const GRAPH: &str = "a graph keeps the addresses that it was built with";
    Some(match (framework.map(Framework::array_noun), is_in_graph) {
        (None, false) => return None,
        (None, true) => format!("{GRAPH}; free the memory after its last launch, or update the graph"),
        (Some(noun), true) => format!("{GRAPH}; keep a reference to the {noun}, and copy new values into it"),
        (Some(noun), false) => {
            format!("an address does not keep its {noun} alive; hold a reference to the {noun} until after the launch")
        }
    })
}

pub fn in_kernel(at: &KernelScene, access: &BadAccess, object: &MemoryObject) -> Draft {
    let memory = at.memory(object, access.kind);
    let name = &memory.phrase;
    let message = format!("{} {name} after it was freed", at.threads_do(verb(access.kind)));
    let label = format!("{}s freed memory", verb(access.kind));
    Draft::new(Kind::UseAfterFree, message, at.blamed(memory.focus(access.kind)).labelled(label))
        .places(at.scene.history(Some(object), &memory))
        .places(at.launched())
        .note(at.which_threads())
        .help(remedy(at.dialect().framework, at.launch.graph_launch.is_some()))
        .about(Some(object), name)
        .with_access(access)
}

pub fn in_call(at: &CallScene, access: AccessKind, object: &MemoryObject) -> Draft {
    let memory = at.scene.memory(object);
    let name = &memory.phrase;
    let message = format!("`{}` {}s {name} after it was freed", at.call(), verb(access));
    Draft::new(Kind::UseAfterFree, message, at.blamed().labelled(format!("{}s freed memory", verb(access))))
        .places(at.scene.history(Some(object), &memory))
        .about(Some(object), name)
}
