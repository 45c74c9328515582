//! A tensor map that is refused or too large for its memory, and a copy that hardware refuses.

use super::Draft;
use super::scene::{CallScene, KernelScene, Worded};
use crate::source::expression::Focus;
use crate::text::counted;
use findings::{AccessKind, DevicePlace, Kind, Role, TensorCopyFault, TensorMapRule, TensorOverrun};

pub fn refused(at: &CallScene, rule: &TensorMapRule) -> Draft {
    let (fault, help) = broken(rule);
    Draft::new(Kind::ApiError, format!("`{}` refuses the tensor map: {fault}", at.call()), at.blamed()).help(help)
}

/// What is wrong, in the names of the driver's parameters, and the cure.
fn broken(rule: &TensorMapRule) -> (String, Option<String>) {
    use TensorMapRule::*;
    match *rule {
        Parameter(ref name) if name == "globalStrides" => (
            "`globalStrides` is null".into(),
            Some("pass an array even for one dimension, where it is not read".into()),
        ),
        Parameter(ref name) => (format!("`{name}` is null, or has a value that this GPU does not take"), None),
        Rank { rank, least } => {
            let why = if least > 1 { " with im2col or an interleave" } else { "" };
            (format!("`tensorRank` is {rank}, and must be from {least} to 5{why}"), None)
        }
        AddressAlignment { address, alignment } => (
            format!(
                "`globalAddress` must be a multiple of {alignment}, and is {} past one",
                counted(address % alignment, "byte")
            ),
            Some(format!("start the tensor on a multiple of {alignment} bytes")),
        ),
        AddressRange { address } => (format!("`globalAddress` is {address:#x}, which is no address"), None),
        Size { dimension, size, limit } => {
            let help = (size == 0).then(|| "a tensor cannot be empty; skip the work that has no elements".into());
            (format!("`globalDim[{dimension}]` is {size}, and must be from 1 to {limit}"), help)
        }
        StrideAlignment { dimension, stride, alignment } => (
            format!("`globalStrides[{}]` is {stride} bytes, and must be a multiple of {alignment}", dimension - 1),
            Some(format!(
                "strides count bytes; lay the tensor out with a stride of {} bytes",
                stride.next_multiple_of(alignment)
            )),
        ),
        StrideRange { dimension, stride } => {
            (format!("`globalStrides[{}]` is {}, and must be from 0 to below 2^40", dimension - 1, stride as i64), None)
        }
        BoxSize { dimension, size, limit, is_im2col } => {
            let name = match (is_im2col, dimension) {
                (false, _) => format!("boxDim[{dimension}]"),
                (true, 0) => "channelsPerPixel".into(),
                (true, _) => "pixelsPerColumn".into(),
            };
            let help = (size > limit).then(|| "move a larger tile with several copies".into());
            (format!("`{name}` is {size}, and must be from 1 to {limit}"), help)
        }
        Step { dimension, step } => (
            format!("`elementStrides[{dimension}]` is {step}, and must be from 1 to 8"),
            Some("it is the step between the elements that a copy takes; pass 1 to take them all".into()),
        ),
        RowAlignment { elements, element_size } => (
            format!(
                "a row of the box has {} bytes ({elements} × {element_size}), and must have a multiple of 16",
                elements * element_size
            ),
            Some(format!("make the box a multiple of {} elements wide", 16 / element_size)),
        ),
        RowWidth { elements, element_size, span } => (
            format!(
                "a row of the box has {} bytes ({elements} × {element_size}), and its swizzle allows {span}",
                elements * element_size
            ),
            Some(format!(
                "make the box at most {} elements wide, and move a wider tile with several copies",
                span / element_size
            )),
        ),
        BoxBytes { bytes, limit } => (format!("the box has {bytes} bytes, and shared memory has {limit}"), None),
        NanFill => (
            "`oobFill` asks for NaN, and the elements are integers".into(),
            Some("pass `CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE`, which fills with zeros".into()),
        ),
        Corner { is_upper, index, value, limit } => {
            let name = if is_upper { "pixelBoxUpperCorner" } else { "pixelBoxLowerCorner" };
            (format!("`{name}[{index}]` is {value}, and at this rank must be from -{limit} to {}", limit - 1), None)
        }
        EmptyWindow { dimension, size, lower, upper } => (
            format!("the corners {lower} and {upper} leave none of the {size} positions of dimension {dimension}"),
            Some("the upper corner counts from the last pixel, not from the first".into()),
        ),
    }
}

pub fn bad_copy(at: &KernelScene, fault: &TensorCopyFault) -> Draft {
    use TensorCopyFault::*;
    let mode = |is_im2col| if is_im2col { "im2col" } else { "tiled" };
    let (what, label, help) = match *fault {
        NotAMap => (
            "through something that is no tensor map",
            "no call and no kernel has made a map of these 128 bytes".into(),
            Some("check the status of `cuTensorMapEncodeTiled`, and that the map itself reaches the kernel".into()),
        ),
        MapSpace(findings::MemorySpace::Local) => (
            "through a tensor map in local memory",
            "the copy engine cannot reach a thread's own copy of the map".into(),
            Some(
                "declare the kernel's parameter `const __grid_constant__ CUtensorMap`, and pass only its address on"
                    .into(),
            ),
        ),
        MapSpace(_) => (
            "through a tensor map in shared memory",
            "the copy engine reads maps only from parameters, constant memory and global memory".into(),
            Some("copy the map to global memory with `tensormap.cp_fenceproxy`, and use it there".into()),
        ),
        // A kernel stores sizes less one.
        Map(TensorMapRule::Size { dimension, size: 0x1_0000_0000, limit }) => (
            "through an invalid tensor map",
            format!("`globalDim[{dimension}]` is 0 or 2^32, and must be from 1 to {limit}"),
            None,
        ),
        Map(ref rule) => {
            let (label, help) = broken(rule);
            ("through an invalid tensor map", label, help)
        }
        Rank { of_map, of_copy } => (
            "through a tensor map of another rank",
            format!("the copy has {}; the map has {}", counted(of_copy, "coordinate"), counted(of_map, "dimension")),
            None,
        ),
        Mode { map_is_im2col } => (
            "through a tensor map of another mode",
            format!("the copy is {}; the map is {}", mode(!map_is_im2col), mode(map_is_im2col)),
            None,
        ),
        Misaligned { coordinate, element_size } => (
            "a box that does not start on a multiple of 16 bytes",
            format!("the first coordinate is {coordinate}, and an element has {}", counted(element_size, "byte")),
            Some(format!("the first coordinate is the innermost, and must be a multiple of {}", 16 / element_size)),
        ),
        NegativeStore { dimension, coordinate } => (
            "a box to before the start of its tensor",
            format!("coordinate {dimension} is {coordinate}"),
            Some("only a load may have negative coordinates".into()),
        ),
        PaddedStore { dimension } => (
            "pixels to a window that is larger than its tensor",
            format!("the map pads dimension {dimension}, which only a load allows"),
            None,
        ),
        OutsideWindow { dimension, coordinate, ref window } => (
            "from a pixel outside the window of its im2col map",
            format!("coordinate {dimension} is {coordinate}; the corners allow {}..{}", window.start, window.end),
            None,
        ),
        Reduction { ref operation, ref element } => (
            "with a reduction that its elements do not have",
            format!("there is no `.{operation}` for the map's `{element}`"),
            None,
        ),
    };
    let threads = at.threads_do("issue");
    let message = format!("{threads} a copy {}{what}", if what.starts_with(['a', 'p']) { "of " } else { "" });
    Draft::new(at.defect.problem.kind(), message, at.blamed(Focus::Statement).labelled(label))
        .places(at.launched())
        .note(at.which_threads())
        .help(help)
}

/// Hardware clips a copy to the tensor, so the map is to blame and not the coordinates.
pub fn overrun(at: &KernelScene, overrun: &TensorOverrun, end: Option<i64>) -> Draft {
    let TensorOverrun { kind, object, tensor, made } = overrun;
    // The argument is the map, whose name is not the tensor's.
    let memory = at.scene.memory_in(object, std::iter::once(&at.launch.stack));
    let name = if memory.identifier.is_some() { &memory.phrase } else { "its allocation" };
    let start = tensor.address - object.address;
    let verb = if *kind == AccessKind::Read { "reads" } else { "writes" };
    let claim =
        format!("the tensor spans bytes {start}..{}; {name} has {}", start.saturating_add(tensor.bytes), object.size);
    let (message, deed) = match end {
        Some(end) => (
            format!("a tensor map overruns {name}, and a copy {verb} outside it"),
            format!("this copy {verb} up to byte {end}"),
        ),
        None => (format!("a tensor map overruns {name}"), "this copy through it stays inside".into()),
    };
    let copy = at.blamed(Focus::Statement);
    let draft = match made {
        Some(stack) => {
            let call = at.scene.host(Role::Call, stack, Focus::Call("ncode")).labelled(claim);
            Draft::new(Kind::OutOfBounds, message, call).places([copy.titled(deed)])
        }
        None => Draft::new(Kind::OutOfBounds, message, copy.labelled(claim)).note(deed),
    };
    draft
        .places(at.launched())
        .places(at.scene.history(Some(object), &memory))
        .note(format!("from the innermost dimension on, its sizes are {:?} and its strides {:?} bytes", tensor.sizes, tensor.strides))
        .help("a copy is clipped to the map's sizes, not to the allocation; give the map the array's own sizes and strides".to_owned())
}

pub fn stale(at: &KernelScene, changed: &DevicePlace, is_released: bool) -> Draft {
    const ACQUIRE: &str =
        "`fence.proxy.tensormap::generic.acquire.gpu [map], 128` in each block that copies through it";
    let (label, help) = if is_released {
        ("this block has not acquired the change", format!("after the map is released, run {ACQUIRE}"))
    } else {
        (
            "the change has not been released",
            format!("after the change, run `fence.proxy.tensormap::generic.release.gpu`, and then {ACQUIRE}"),
        )
    };
    let message =
        format!("{} a copy that may still see its tensor map as it was before a change", at.threads_do("issue"));
    Draft::new(Kind::ProxyFence, message, at.blamed(Focus::Statement).labelled(label))
        .places([at.scene.device(Role::Access, changed, Focus::Statement).titled("the map was changed here")])
        .places(at.launched())
        .note(at.which_threads())
        .help(help)
}
