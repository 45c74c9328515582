//! What goes wrong in a framework's built-in operation, or in the arrays of a library's call.

use super::Draft;
use super::scene::{CallScene, Worded};
use findings::{ApiMisuse, HostProblem, Kind, MemoryObject, MemorySpace, OperandShape};

const FILL_IT: &str =
    "`torch.empty` and `empty_like` do not clear memory; write each element that is read, or use `zeros`";

pub fn undefined_operand(at: &CallScene, object: &MemoryObject, offset: u64, parameter: &str) -> Draft {
    let memory = at.scene.memory(object);
    let name = &memory.phrase;
    let message = format!("`{}` uses a value from {name} that was never set", at.call());
    let label = format!("{} of {name} is undefined", memory.position(offset));
    let mut draft = Draft::new(Kind::UninitializedRead, message, at.blamed().labelled(label))
        .places(at.scene.history(Some(object), &memory))
        .note(format!("it is the argument `{parameter}`"))
        .help(if at.call().starts_with("aten::") { FILL_IT } else { library_help(at.call(), parameter) }.to_owned())
        .about(Some(object), name);
    draft.finding.facts.space = Some(MemorySpace::Global);
    draft.finding.facts.address = Some(object.address + offset);
    draft
}

fn library_help(call: &str, parameter: &str) -> &'static str {
    if parameter == "C" || parameter == "y" && call.contains("mv") {
        "the call adds to what is there unless `beta` is 0; write it first, or pass a `beta` of 0"
    } else {
        "`cudaMalloc` does not clear memory; fill it first with `cudaMemset`, a copy or a kernel"
    }
}

/// Adds to the draft of `problem` which array it is about.
pub fn in_operand(mut draft: Draft, operand: &OperandShape, problem: &HostProblem) -> Draft {
    let OperandShape { parameter, rows, columns, element_size, stride, dense_stride } = operand;
    if let HostProblem::ApiError(ApiMisuse::NotDeviceMemory { address, .. }) = problem {
        let (call, what) = (
            draft.finding.facts.call.clone().unwrap_or_default(),
            if *address == 0 { "null" } else { "not device memory" },
        );
        draft.finding.explanation.message = format!("`{call}` is given `{parameter}`, which is {what}");
        draft.finding.explanation.help.clear();
        let is_scalar = (*rows, *columns) == (1, 1) && matches!(parameter.as_str(), "alpha" | "beta" | "result");
        let help = if is_scalar {
            "the handle's pointer mode says that it is on the device"
        } else {
            "the library's arrays, and its tables of pointers, must be on the device"
        };
        return draft.help(help.to_owned());
    }
    let shape = if *columns == 1 { rows.to_string() } else { format!("{rows} × {columns}") };
    let spacing = stride.as_ref().map(|(name, value)| format!(", with `{name}` = {value}")).unwrap_or_default();
    let note = format!("it is the argument `{parameter}`: {shape} elements of {element_size} bytes{spacing}");
    let fits_if_dense = matches!(problem, HostProblem::OutOfBounds { object, bytes, .. }
        if bytes.start >= 0 && (rows * columns * u64::from(*element_size)).saturating_add(bytes.start as u64) <= object.size);
    if let Some(((name, _), dense)) = stride.as_ref().zip(*dense_stride).filter(|_| fits_if_dense) {
        let meaning = match dense {
            _ if name.starts_with("inc") => "its elements",
            _ if dense == *rows => "its columns, as they are stored",
            _ => "its rows",
        };
        draft.finding.explanation.help =
            vec![format!("`{name}` is the distance between {meaning}; without padding it is {dense}")];
    }
    draft.note(note)
}

pub fn failed_assertion(at: &CallScene, message: &str) -> Draft {
    Draft::new(Kind::Assert, format!("`{}` fails an assertion: {message}", at.call()), at.blamed())
        .note("a real GPU gives \"device-side assert triggered\" for it, often at a later line".to_owned())
}
