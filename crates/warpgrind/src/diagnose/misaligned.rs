//! An access whose address is not a multiple of its size.

use super::Draft;
use super::dialect::Language;
use super::phrases::verb;
use super::scene::{KernelScene, Worded};
use findings::{BadAccess, Kind, MemoryObject};

pub fn describe(at: &KernelScene, access: &BadAccess, object: Option<&MemoryObject>) -> Draft {
    let memory = at.memory_or_unknown(object, access.kind);
    let (name, size) = (&memory.phrase, u64::from(access.size.max(1)));
    let offset = object
        .filter(|object| object.address % size == 0)
        .and_then(|object| access.address.checked_sub(object.address));
    let position = offset.map_or(format!("address {:#x}", access.address), |offset| format!("byte {offset} of {name}"));
    let label = format!("{}s {size} bytes at {position}, which is not a multiple of {size}", verb(access.kind));
    let message = format!("{} {name} at a misaligned address", at.threads_do(verb(access.kind)));
    let blamed = at.blamed(memory.focus(access.kind)).labelled(label);
    let casts = blamed.source.as_ref().is_some_and(|line| line.text.contains("_cast<") || line.text.contains("*)"));
    let language = at.dialect().language;
    let lines = at.scene.sources.lines(blamed.frame.file.as_deref().unwrap_or_default());
    let is_view = memory.array.as_ref().and_then(|array| array.view_start).is_some_and(|start| start % size != 0);
    let help = match object {
        _ if language == Language::Triton => lines.iter().any(|line| line.contains("multiple_of(")).then(|| {
            format!("Triton accesses {size} bytes at once where `tl.multiple_of` promises alignment; promise only what holds")
        }),
        _ if is_view => Some(format!("{name} is a view whose start is not a multiple of {size} bytes; pass a copy of it")),
        _ if language == Language::Numba => None,
        Some(object) if object.address % size != 0 && object.name.is_some() => {
            Some(format!("{name} itself is not aligned to {size} bytes; declare it with `alignas({size})`"))
        }
        _ => casts.then(|| {
            format!(
                "a cast does not align a pointer; pad the data to multiples of {size} bytes, or use narrower accesses"
            )
        }),
    };
    Draft::new(Kind::Misaligned, message, blamed)
        .places(at.scene.history(object, &memory))
        .places(at.launched())
        .note(at.which_threads())
        .help(help)
        .about(object, name)
        .with_access(access)
}
