//! Memory that is never freed.

use super::Draft;
use super::phrases::{memory_kind, release_function};
use super::scene::{CallScene, Worded};
use crate::text::counted;
use findings::{Kind, ObjectKind};

pub fn describe(at: &CallScene, kind: ObjectKind, allocations: u64, bytes: u64, lost: u64) -> Draft {
    let pointer = at.scene.allocated_pointer(&at.defect.stack).map(|pointer| format!("`{pointer}`"));
    let what = pointer.unwrap_or_else(|| memory_kind(kind).into());
    let message = if at.defect.is_error {
        format!("{what} is allocated again and again, and never freed")
    } else {
        format!("{what} is still allocated when the program ends")
    };
    let label = format!("{} in {}", counted(bytes, "byte"), counted(allocations, "allocation"));
    // Stale copies of pointers make the number of lost ones differ from run to run.
    let unreachable = "the pointers to earlier ones are lost, so memory use grows for as long as the program runs";
    let help = match at.scene.addresses.library(&at.defect.stack) {
        Some(library) => Some(format!("{} allocated it for a handle or a plan; destroy that", library.name)),
        None => {
            release_function(kind).map(|function| format!("release it with {function} when it is no longer needed"))
        }
    };
    let mut draft = Draft::new(Kind::Leak, message, at.scene.allocation_site(&at.defect.stack).labelled(label))
        .note((at.defect.is_error && lost > 0).then(|| unreachable.to_owned()))
        .help(help);
    draft.finding.count = allocations;
    draft.finding.facts.bytes = Some(bytes);
    draft
}
