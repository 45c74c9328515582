//! The driver's functions that launch a kernel, now or as a node of a graph.

use super::backend;
use super::driver_api::{checked_on, plain, stream};
use super::hooks::{Arguments, Handler, Hook};
use crate::python;
use findings::Dim3;
use runtime::gpu::{Destination, Handle, Launcher, Request, Status};
use runtime::rules::{LaunchMode, Portability};
use std::ops::Range;

const ATTRIBUTE_COOPERATIVE: u32 = 2;
const ATTRIBUTE_CLUSTER: u32 = 4;
const ATTRIBUTE_CLUSTER_SIZE_MODE: u32 = 17;
const ATTRIBUTE_SHARED_MEMORY_MODE: u32 = 18;
const EXTRA_BUFFER: u64 = 1;
const EXTRA_BUFFER_SIZE: u64 = 2;
const KERNEL_NODE: u32 = 0;

pub fn handler(name: &str) -> Option<Handler> {
    Some(match name {
        "cuLaunchKernel" => |hook, arguments| launch_kernel(hook, arguments, false),
        "cuLaunchCooperativeKernel" => |hook, arguments| launch_kernel(hook, arguments, true),
        "cuLaunchKernelEx" => launch_configured,
        "cuGraphAddKernelNode" => |hook, arguments| kernel_node(hook, arguments, 4),
        "cuGraphKernelNodeSetParams" => |hook, arguments| kernel_node(hook, arguments, 1),
        "cuGraphExecKernelNodeSetParams" => |hook, arguments| kernel_node(hook, arguments, 2),
        "cuGraphNodeSetParams" => |hook, arguments| any_node(hook, arguments, 1),
        "cuGraphExecNodeSetParams" => |hook, arguments| any_node(hook, arguments, 2),
        "cuGraphAddNode" => |hook, arguments| any_node(hook, arguments, if hook.version >= 12030 { 5 } else { 4 }),
        "cuGraphKernelNodeGetParams" => get_kernel_node,
        "cuGraphLaunch" => |hook, arguments| {
            let stream = stream(hook, arguments.0[1]);
            checked_on(hook, stream, |call| Ok(backend().launch_graph(call, stream, || hook.forward(arguments))?))
        },
        _ => return None,
    })
}

/// A call that takes a function and its arguments.
struct Site<'a, F> {
    hook: &'static Hook,
    original: &'a Arguments,
    /// An array of pointers to the arguments, or else a list of options that names a buffer with all of them.
    pointers: u64,
    extra: u64,
    /// Makes the call with another function and another array of pointers.
    reissue: F,
}

impl<F: Fn(Handle, u64) -> Status> Launcher for Site<'_, F> {
    fn arguments(&self, layout: &[Range<usize>]) -> Option<Vec<u8>> {
        let mut buffer = vec![0; layout.last().map_or(0, |last| last.end)];
        // SAFETY: the program vouches for its arrays, and for as many bytes as each parameter of its kernel has.
        unsafe {
            let word = |array: u64, index: usize| *(array as *const u64).add(index);
            let mut copy = |from: u64, to: Range<usize>| {
                (from != 0).then(|| {
                    std::ptr::copy_nonoverlapping(from as *const u8, buffer[to.start..].as_mut_ptr(), to.len())
                })
            };
            if self.pointers != 0 {
                layout
                    .iter()
                    .enumerate()
                    .try_for_each(|(index, bytes)| copy(word(self.pointers, index), bytes.clone()))?;
            } else if let Some(last) = layout.last() {
                let keys = (0..).step_by(2).take_while(|&index| self.extra != 0 && word(self.extra, index) != 0);
                let option = |key| {
                    keys.clone().find(|&index| word(self.extra, index) == key).map(|index| word(self.extra, index + 1))
                };
                let size = word(option(EXTRA_BUFFER_SIZE).filter(|&size| size != 0)?, 0) as usize;
                copy(option(EXTRA_BUFFER)?, 0..size.min(last.end))?;
            }
        }
        Some(buffer)
    }

    fn launch_original(&self) -> Status {
        self.hook.forward(self.original)
    }

    fn launch(&self, function: Handle, arguments: &[&[u8]]) -> Status {
        let pointers: Vec<_> = arguments.iter().map(|bytes| bytes.as_ptr()).collect();
        (self.reissue)(function, pointers.as_ptr() as u64)
    }
}

fn launch(
    hook: &'static Hook,
    original: &Arguments,
    request: Request,
    [pointers, extra]: [u64; 2],
    reissue: impl Fn(Handle, u64) -> Status,
) -> Status {
    super::finish_at_exit();
    let site = Site { hook, original, pointers, extra, reissue };
    // A script's lines mean waiting for the interpreter's lock, which is not worth it for a library's own kernels.
    let stack = |call: &runtime::Call, is_checked| {
        if is_checked { python::with_lines_noted(call.name, || call.stack()) } else { call.stack() }
    };
    let stream = if let Destination::Stream(stream) = request.destination { stream } else { Handle::default() };
    checked_on(hook, stream, |call| backend().launch(request, &site, |is_checked| stack(call, is_checked)))
}

fn launch_kernel(hook: &'static Hook, arguments: &Arguments, cooperative: bool) -> Status {
    let [function, x, y, z, width, height, depth, dynamic_shared, in_stream, pointers, extra, ..] = arguments.0;
    let request = Request {
        function: Handle(function),
        grid: [x, y, z].map(|extent| extent as u32),
        block: [width, height, depth].map(|extent| extent as u32),
        dynamic_shared: dynamic_shared as u32,
        mode: LaunchMode { cooperative, ..LaunchMode::default() },
        destination: Destination::Stream(stream(hook, in_stream)),
    };
    let reissue = |twin: Handle, pointers| hook.forward(&arguments.with(0, twin.0).with(9, pointers).with(10, 0));
    launch(hook, arguments, request, [pointers, if cooperative { 0 } else { extra }], reissue)
}

/// `CUlaunchConfig`
#[derive(Clone, Copy)]
#[repr(C)]
struct Configuration {
    grid: Dim3,
    block: Dim3,
    dynamic_shared: u32,
    stream: u64,
    attributes: *const Attribute,
    attribute_count: u32,
}

/// `CUlaunchAttribute`
#[derive(Clone, Copy)]
#[repr(C)]
struct Attribute {
    id: u32,
    padding: u32,
    value: [u32; 16],
}

fn launch_configured(hook: &'static Hook, arguments: &Arguments) -> Status {
    let Some(Configuration { grid, block, dynamic_shared, stream: in_stream, attributes, attribute_count }) =
        arguments.read(0)
    else {
        return plain(hook, arguments);
    };
    let count = if attributes.is_null() { 0 } else { attribute_count as usize };
    // SAFETY: the program vouches for that many attributes.
    let value =
        |id| (0..count).map(|index| unsafe { *attributes.add(index) }).find(|it| it.id == id).map(|it| it.value);
    let cooperative = value(ATTRIBUTE_COOPERATIVE).is_some_and(|value| value[0] != 0);
    let cluster = value(ATTRIBUTE_CLUSTER).map(|[x, y, z, ..]| [x, y, z]).filter(|&cluster| cluster != [0; 3]);
    let [cluster_size, shared_memory] = [ATTRIBUTE_CLUSTER_SIZE_MODE, ATTRIBUTE_SHARED_MEMORY_MODE]
        .map(|id| Portability::numbered(value(id).map_or(0, |value| value[0])));
    let mode = LaunchMode { cooperative, cluster, cluster_size, shared_memory };
    let destination = Destination::Stream(stream(hook, in_stream));
    let request = Request { function: arguments.handle(1), grid, block, dynamic_shared, mode, destination };
    let reissue = |twin: Handle, pointers| hook.forward(&arguments.with(1, twin.0).with(2, pointers).with(3, 0));
    launch(hook, arguments, request, [arguments.0[2], arguments.0[3]], reissue)
}

/// `CUDA_KERNEL_NODE_PARAMS` of any version starts with this.
#[derive(Clone, Copy)]
#[repr(C)]
struct Node {
    function: u64,
    grid: Dim3,
    block: Dim3,
    dynamic_shared: u32,
    pointers: u64,
    extra: u64,
}

/// From CUDA 12 on, a library's kernel and a context may stand for the function.
#[derive(Clone, Copy)]
#[repr(C)]
struct RecentNode {
    node: Node,
    kernel: u64,
    context: u64,
}

/// `CUgraphNodeParams`, read as a kernel's.
#[derive(Clone, Copy)]
#[repr(C)]
struct AnyNode {
    kind: u32,
    reserved: [u32; 3],
    kernel: RecentNode,
    rest: [u64; 21],
}

fn kernel_node(hook: &'static Hook, arguments: &Arguments, index: usize) -> Status {
    let old = || arguments.read(index).map(|node| RecentNode { node, kernel: 0, context: 0 });
    let Some(node) = (if hook.version >= 12000 { arguments.read(index) } else { old() }) else {
        return plain(hook, arguments);
    };
    add_to_graph(hook, arguments, node, |node| hook.forward(&arguments.with(index, &raw const node as u64)))
}

fn any_node(hook: &'static Hook, arguments: &Arguments, index: usize) -> Status {
    let Some(any) = arguments.read::<AnyNode>(index).filter(|node| node.kind == KERNEL_NODE) else {
        return plain(hook, arguments);
    };
    add_to_graph(hook, arguments, any.kernel, |kernel| {
        let mut any = AnyNode { kernel, ..any };
        hook.forward(&arguments.with(index, &raw mut any as u64))
    })
}

fn add_to_graph(
    hook: &'static Hook,
    arguments: &Arguments,
    recent: RecentNode,
    reissue: impl Fn(RecentNode) -> Status,
) -> Status {
    let Node { function, grid, block, dynamic_shared, pointers, extra } = recent.node;
    let function = Handle(if function == 0 { recent.kernel } else { function });
    let request = Request {
        function,
        grid,
        block,
        dynamic_shared,
        mode: LaunchMode::default(),
        destination: Destination::GraphNode,
    };
    let reissue = |twin: Handle, pointers| {
        reissue(RecentNode {
            node: Node { function: twin.0, pointers, extra: 0, ..recent.node },
            kernel: 0,
            context: 0,
        })
    };
    launch(hook, arguments, request, [pointers, extra], reissue)
}

/// The program gets its own function back. Our argument comes last, so it does not notice that one.
fn get_kernel_node(hook: &'static Hook, arguments: &Arguments) -> Status {
    hook.forward(arguments)?;
    if let Some((function, kernel)) = backend().original_of(Handle(arguments.result(1))) {
        arguments.update(1, |_| function.0);
        if hook.version >= 12000 {
            arguments.update(1, |node| RecentNode { kernel: kernel.unwrap_or_default().0, ..node });
        }
    }
    Ok(())
}
