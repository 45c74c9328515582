//! The driver's functions that launch a kernel, now or as a node of a graph.

use super::backend;
use super::driver_api::{checked_on, plain, stream};
use super::hooks::{Arguments, Handler, Hook};
use crate::abi::In;
use crate::api::{Config, KernelArguments, KernelNode, LibraryKernelNode};
use crate::python;
use backend_cpu::FunctionHandle;
use backend_gpu::{Destination, Handle, LaunchCall, Request, StackDetail, Status};
use rules::LaunchMode;
use std::ops::Range;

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
            let status = checked_on(hook, stream, |call| {
                Ok(backend().launcher.launch_graph(call, arguments.handle(0), stream, || hook.forward(arguments))?)
            });
            backend().stop_if_checked_enough();
            status
        },
        _ => return None,
    })
}

/// A call that takes a function and its arguments.
struct Site<'a, F> {
    hook: &'static Hook,
    original: &'a Arguments,
    passed: KernelArguments,
    /// Makes the call with another function and another array of pointers.
    reissue: F,
}

impl<F: Fn(Handle, In<In<u8>>) -> Status> LaunchCall for Site<'_, F> {
    fn arguments(&self, layout: &[Range<usize>]) -> Option<Vec<u8>> {
        let mut buffer = vec![0; layout.last().map_or(0, |last| last.end)];
        self.passed.read(layout, &mut buffer).ok()?;
        Some(buffer)
    }

    fn launch_original(&self) -> Status {
        // What has been logged so far is about calls of ours.
        super::messages::call_begins();
        self.hook.forward(self.original)
    }

    fn has_built_in_operations(&self) -> bool {
        super::operations::are_followed()
    }

    fn ask_for_observation(&self) {
        super::operations::second_stream_seen();
    }

    fn launch(&self, function: Handle, arguments: &[&[u8]]) -> Status {
        let pointers: Vec<_> = arguments.iter().map(|bytes| In::lend(bytes)).collect();
        (self.reissue)(function, In::lend(&pointers))
    }
}

fn launch(
    hook: &'static Hook,
    original: &Arguments,
    request: Request,
    passed: KernelArguments,
    reissue: impl Fn(Handle, In<In<u8>>) -> Status,
) -> Status {
    super::finish_at_exit();
    let site = Site { hook, original, passed, reissue };
    let stack = |call: &host::Call, detail| match detail {
        StackDetail::Native => call.stack(),
        StackDetail::Lines => python::with_lines_noted(call, || call.stack()),
        StackDetail::Arrays => python::with_lines_noted(call, || python::with_arrays_noted(call, || call.stack())),
    };
    let stream = if let Destination::Stream(stream) = request.destination { stream } else { Handle::default() };
    let status =
        checked_on(hook, stream, |call| backend().launcher.launch(request, &site, |detail| stack(call, detail)));
    if let Destination::Stream(_) = request.destination {
        backend().stop_if_checked_enough();
    }
    status
}

fn launch_kernel(hook: &'static Hook, arguments: &Arguments, cooperative: bool) -> Status {
    let [function, x, y, z, width, height, depth, dynamic_shared, in_stream, ..] = arguments.0;
    let request = Request {
        function: Handle(function),
        grid: [x, y, z].map(|extent| extent as u32),
        block: [width, height, depth].map(|extent| extent as u32),
        dynamic_shared: dynamic_shared as u32,
        mode: LaunchMode { cooperative, ..LaunchMode::default() },
        destination: Destination::Stream(stream(hook, in_stream)),
    };
    let reissue = |instrumented: Handle, pointers: In<In<u8>>| {
        hook.forward(&arguments.with(0, instrumented.0).with(9, pointers.address()).with(10, 0))
    };
    let extra = if cooperative { In::NULL } else { arguments.pointer(10) };
    launch(hook, arguments, request, KernelArguments { each: arguments.pointer(9), extra }, reissue)
}

fn launch_configured(hook: &'static Hook, arguments: &Arguments) -> Status {
    let Some(config) = arguments.read::<Config>(0) else { return plain(hook, arguments) };
    let (grid, block, dynamic_shared, mode) =
        (config.grid.0, config.block.0, config.drivers_dynamic_shared(), config.mode());
    let destination = Destination::Stream(stream(hook, config.stream.0));
    let request = Request { function: arguments.handle(1), grid, block, dynamic_shared, mode, destination };
    let reissue = |instrumented: Handle, pointers: In<In<u8>>| {
        hook.forward(&arguments.with(1, instrumented.0).with(2, pointers.address()).with(3, 0))
    };
    launch(
        hook,
        arguments,
        request,
        KernelArguments { each: arguments.pointer(2), extra: arguments.pointer(3) },
        reissue,
    )
}

/// `CUgraphNodeParams`, read as a kernel's.
#[derive(Clone, Copy)]
#[repr(C)]
struct AnyNode {
    kind: u32,
    reserved: [u32; 3],
    kernel: LibraryKernelNode,
    rest: [u64; 21],
}

fn kernel_node(hook: &'static Hook, arguments: &Arguments, index: usize) -> Status {
    super::graphs::note_change(hook, arguments);
    let old = || {
        arguments.read(index).map(|node| LibraryKernelNode {
            node,
            kernel: Default::default(),
            context: Default::default(),
        })
    };
    let Some(node) = (if hook.version >= 12000 { arguments.read(index) } else { old() }) else {
        return plain(hook, arguments);
    };
    add_to_graph(hook, arguments, node, |node| hook.forward(&arguments.with(index, &raw const node as u64)))
}

fn any_node(hook: &'static Hook, arguments: &Arguments, index: usize) -> Status {
    super::graphs::note_change(hook, arguments);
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
    recent: LibraryKernelNode,
    reissue: impl Fn(LibraryKernelNode) -> Status,
) -> Status {
    let KernelNode { function, grid, block, dynamic_shared, arguments: passed } = recent.node;
    let function = Handle(if function.0 == 0 { recent.kernel.0 } else { function.0 });
    let request = Request {
        function,
        grid,
        block,
        dynamic_shared,
        mode: LaunchMode::default(),
        destination: Destination::GraphNode,
    };
    let reissue = |instrumented: Handle, pointers: In<In<u8>>| {
        reissue(LibraryKernelNode {
            node: KernelNode {
                function: FunctionHandle(instrumented.0),
                arguments: KernelArguments::each(pointers),
                ..recent.node
            },
            kernel: Default::default(),
            context: Default::default(),
        })
    };
    launch(hook, arguments, request, passed, reissue)
}

/// The program gets its own function back. Our argument comes last, so it does not notice that one.
fn get_kernel_node(hook: &'static Hook, arguments: &Arguments) -> Status {
    hook.forward(arguments)?;
    if let Some((function, kernel)) = backend().kernels.original_of(Handle(arguments.result(1))) {
        arguments.update(1, |_| function.0);
        if hook.version >= 12000 {
            arguments
                .update(1, |node| LibraryKernelNode { kernel: FunctionHandle(kernel.unwrap_or_default().0), ..node });
        }
    }
    Ok(())
}
