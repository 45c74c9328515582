//! What goes wrong in a framework's built-in operation when the CPU computes it.

use super::Draft;
use super::scene::{CallScene, Worded};
use findings::{Kind, MemoryObject, MemorySpace};

const FILL_IT: &str =
    "`torch.empty` and `empty_like` do not clear memory; write each element that is read, or use `zeros`";

pub fn undefined_operand(at: &CallScene, object: &MemoryObject, offset: u64, parameter: &str) -> Draft {
    let memory = at.scene.memory(object);
    let name = &memory.phrase;
    let message = format!("`{}` uses a value from {name} that was never set", at.call());
    let label = format!("{} of {name} is undefined", memory.position(offset));
    let mut draft = Draft::new(Kind::UninitializedRead, message, at.blamed().labelled(label))
        .places(at.scene.history(Some(object), &memory))
        .note(format!("it is the operation's `{parameter}`"))
        .help(FILL_IT.to_owned())
        .about(Some(object), name);
    draft.finding.facts.space = Some(MemorySpace::Global);
    draft.finding.facts.address = Some(object.address + offset);
    draft
}

pub fn failed_assertion(at: &CallScene, message: &str) -> Draft {
    Draft::new(Kind::Assert, format!("`{}` fails an assertion: {message}", at.call()), at.blamed())
        .note("a real GPU gives \"device-side assert triggered\" for it, often at a later line".to_owned())
}
