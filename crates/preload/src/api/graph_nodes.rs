//! The nodes of graphs. Each kind can be added, set in a graph, and set in an instantiated one.

use super::copies::{Kind, from_symbol, linear, to_symbol};
use super::launches::Arguments;
use super::pools::AllocationProperties;
use super::shaped_copies::{Copy3d, DriverCopy3d};
use super::streams::{HostFunction, host_work};
use crate::abi::{In, Out, Served, api};
use runtime::cpu::{Fill, KernelCall, Session, Side, Work};
use runtime::rules::LaunchMode;
use runtime::{Call, Code, Error, Result};

/// Where a node's work goes.
#[derive(Clone, Copy)]
enum Target {
    New { node: Out<u64>, graph: u64, after: In<u64>, count: usize },
    Node(u64),
    Step { exec: u64, node: u64 },
}

/// What a node does, in the program's terms.
trait Parameters: Copy {
    fn work(self, session: &mut Session) -> Result<Work>;
}

#[repr(C)]
#[derive(Clone, Copy)]
struct KernelNode {
    function: u64,
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared: u32,
    arguments: Arguments,
}

/// The Driver API's newer form, which may name the kernel in a field of its own.
#[repr(C)]
#[derive(Clone, Copy)]
struct LibraryKernelNode {
    node: KernelNode,
    kernel: u64,
    context: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct FillNode {
    address: u64,
    pitch: u64,
    value: u32,
    element: u32,
    width: u64,
    height: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct HostNode(HostFunction, u64);

#[repr(C)]
#[derive(Clone, Copy)]
struct AllocationNode {
    properties: AllocationProperties,
    other_properties: [u64; 9],
    accesses: [u64; 2],
    size: u64,
    address: u64,
}

/// In `cudaGraphNodeParams`, the type and three reserved words come before the union, and again before a copy.
const UNION_OFFSET: usize = 16;

impl Parameters for KernelNode {
    fn work(self, session: &mut Session) -> Result<Work> {
        let KernelNode { function, grid, block, dynamic_shared, arguments } = self;
        let (dynamic_shared, mode) = (dynamic_shared.into(), LaunchMode::default());
        let call = KernelCall { function, grid, block, dynamic_shared, mode, bad_shape: Code::INVALID_VALUE };
        session.prepare_launch(call, |places, buffer| arguments.read(places, buffer))
    }
}

impl Parameters for LibraryKernelNode {
    fn work(self, session: &mut Session) -> Result<Work> {
        let function = if self.node.function == 0 { self.kernel } else { self.node.function };
        KernelNode { function, ..self.node }.work(session)
    }
}

impl Parameters for FillNode {
    fn work(self, session: &mut Session) -> Result<Work> {
        let (element, pitch) = (u64::from(self.element), if self.height > 1 { self.pitch } else { 0 });
        let to = Side { address: self.address, pitches: [pitch, 0], is_device: true };
        session.prepare_fill(Fill {
            to,
            extent: [self.width.saturating_mul(element), self.height, 1],
            value: self.value,
            element,
        })
    }
}

impl Parameters for HostNode {
    fn work(self, _: &mut Session) -> Result<Work> {
        host_work(self.0, self.1)
    }
}

impl Parameters for Copy3d {
    fn work(self, session: &mut Session) -> Result<Work> {
        session.prepare_copy(self.transfer(session)?)
    }
}

impl Parameters for DriverCopy3d {
    fn work(self, session: &mut Session) -> Result<Work> {
        session.prepare_copy(self.transfer(session)?)
    }
}

impl Target {
    fn put(self, call: &Call, make: impl FnOnce(&mut Session) -> Result<Work>) -> Result {
        let mut session = call.enter()?;
        let work = make(&mut session)?;
        match self {
            Target::New { node, graph, after, count } => {
                node.set(session.add_node(graph, after.slice(count)?, work)?)
            }
            Target::Node(node) => session.set_node_work(node, work),
            Target::Step { exec, node } => session.set_step_work(exec, node, work),
        }
    }

    fn set(self, call: &Call, parameters: In<impl Parameters>) -> Result {
        self.put(call, |session| parameters.get()?.work(session))
    }

    fn copy(self, call: &Call, describe: impl FnOnce(&mut Session) -> Result<runtime::cpu::Transfer>) -> Result {
        self.put(call, |session| describe(session).and_then(|transfer| session.prepare_copy(transfer)))
    }

    fn child(self, call: &Call, graph: u64) -> Result {
        self.put(call, |session| session.snapshot(graph).map(Work::Child))
    }

    fn event(self, call: &Call, event: u64, work: fn(u64) -> Work) -> Result {
        self.put(call, |session| session.check_event(event).map(work))
    }

    fn allocate(self, call: &Call, parameters: Out<AllocationNode>) -> Result {
        let asked = parameters.input().get()?;
        asked.properties.device(call)?;
        self.put(call, |session| {
            let address = session.reserve_for_graph(asked.size)?;
            parameters.set(AllocationNode { address, ..asked }).map(|()| Work::Allocate { address, size: asked.size })
        })
    }

    /// From a `cudaGraphNodeParams`.
    fn any(self, call: &Call, parameters: Out<u8>) -> Result {
        let union = parameters.skip(UNION_OFFSET);
        let (fields, handle) = (union.input(), || union.input().cast::<u64>().get());
        match parameters.input().cast::<u32>().get()? {
            0 if call.is_driver() => self.set(call, fields.cast::<LibraryKernelNode>()),
            0 => self.set(call, fields.cast::<KernelNode>()),
            1 if call.is_driver() => self.set(call, union.skip(UNION_OFFSET).input().cast::<DriverCopy3d>()),
            1 => self.set(call, union.skip(UNION_OFFSET).input().cast::<Copy3d>()),
            2 => self.set(call, fields.cast::<FillNode>()),
            3 => self.set(call, fields.cast::<HostNode>()),
            4 => self.child(call, handle()?),
            5 => self.put(call, |_| Ok(Work::Nothing)),
            6 => self.event(call, handle()?, Work::Wait),
            7 => self.event(call, handle()?, Work::Record),
            10 => self.allocate(call, union.cast()),
            11 => self.put(call, |session| session.graph_free(handle()?)),
            _ => Err(Error::Unsupported("conditional, semaphore and memory-operation nodes")),
        }
    }
}

fn wrong_type() -> Error {
    Error::bad_argument("node")
}

api! {
    fn cudaGraphAddNode__12 | cuGraphAddNode(
        call, node: Out<u64>, graph: u64, after: In<u64>, count: usize, parameters: Out<u8>,
    ) {
        Target::New { node, graph, after, count }.any(call, parameters)
    }
    fn cudaGraphAddNode | cudaGraphAddNode_v2 | cuGraphAddNode_v2(
        call, node: Out<u64>, graph: u64, after: In<u64>, _edge_data: u64, count: usize, parameters: Out<u8>,
    ) {
        Target::New { node, graph, after, count }.any(call, parameters)
    }
    fn cudaGraphNodeSetParams | cuGraphNodeSetParams(call, node: u64, parameters: Out<u8>) {
        Target::Node(node).any(call, parameters)
    }
    fn cudaGraphExecNodeSetParams | cuGraphExecNodeSetParams(call, exec: u64, node: u64, parameters: Out<u8>) {
        Target::Step { exec, node }.any(call, parameters)
    }
    fn cudaGraphNodeGetType | cuGraphNodeGetType(call, node: u64, kind: Out<u32>) {
        kind.set(call.lock()?.node_work(node)?.node_type())
    }
    fn cudaGraphDestroyNode | cuGraphDestroyNode(call, node: u64) {
        call.lock()?.destroy_node(node)
    }
    fn cudaGraphAddEmptyNode | cuGraphAddEmptyNode(call, node: Out<u64>, graph: u64, after: In<u64>, count: usize) {
        Target::New { node, graph, after, count }.put(call, |_| Ok(Work::Nothing))
    }

    fn cudaGraphAddKernelNode | cuGraphAddKernelNode(
        call, node: Out<u64>, graph: u64, after: In<u64>, count: usize, kernel: In<KernelNode>,
    ) {
        Target::New { node, graph, after, count }.set(call, kernel)
    }
    fn cuGraphAddKernelNode_v2(
        call, node: Out<u64>, graph: u64, after: In<u64>, count: usize, kernel: In<LibraryKernelNode>,
    ) {
        Target::New { node, graph, after, count }.set(call, kernel)
    }
    fn cudaGraphKernelNodeSetParams | cuGraphKernelNodeSetParams(call, node: u64, kernel: In<KernelNode>) {
        Target::Node(node).set(call, kernel)
    }
    fn cuGraphKernelNodeSetParams_v2(call, node: u64, kernel: In<LibraryKernelNode>) {
        Target::Node(node).set(call, kernel)
    }
    fn cudaGraphExecKernelNodeSetParams | cuGraphExecKernelNodeSetParams(
        call, exec: u64, node: u64, kernel: In<KernelNode>,
    ) {
        Target::Step { exec, node }.set(call, kernel)
    }
    fn cuGraphExecKernelNodeSetParams_v2(call, exec: u64, node: u64, kernel: In<LibraryKernelNode>) {
        Target::Step { exec, node }.set(call, kernel)
    }
    fn cudaGraphKernelNodeGetParams | cuGraphKernelNodeGetParams | cuGraphKernelNodeGetParams_v2(
        call, node: u64, kernel: Out<KernelNode>,
    ) {
        let Work::Launch(launch) = call.lock()?.node_work(node)? else { return Err(wrong_type()) };
        let KernelCall { function, grid, block, dynamic_shared, .. } = launch.call;
        let arguments = Arguments { each: In::lend(launch.argument_addresses()).cast(), extra: In::NULL };
        kernel.set(KernelNode { function, grid, block, dynamic_shared: dynamic_shared as u32, arguments })
    }

    fn cudaGraphAddMemcpyNode(call, node: Out<u64>, graph: u64, after: In<u64>, count: usize, copy: In<Copy3d>) {
        Target::New { node, graph, after, count }.set(call, copy)
    }
    fn cudaGraphMemcpyNodeSetParams(call, node: u64, copy: In<Copy3d>) {
        Target::Node(node).set(call, copy)
    }
    fn cudaGraphExecMemcpyNodeSetParams(call, exec: u64, node: u64, copy: In<Copy3d>) {
        Target::Step { exec, node }.set(call, copy)
    }
    fn cuGraphAddMemcpyNode(call, node: Out<u64>, graph: u64, after: In<u64>, count: usize, copy: In<DriverCopy3d>) {
        Target::New { node, graph, after, count }.set(call, copy)
    }
    fn cuGraphMemcpyNodeSetParams(call, node: u64, copy: In<DriverCopy3d>) {
        Target::Node(node).set(call, copy)
    }
    fn cuGraphExecMemcpyNodeSetParams(call, exec: u64, node: u64, copy: In<DriverCopy3d>) {
        Target::Step { exec, node }.set(call, copy)
    }
    fn cudaGraphAddMemcpyNode1D(
        call, node: Out<u64>, graph: u64, after: In<u64>, count: usize, to: u64, from: u64, len: u64, kind: Kind,
    ) {
        Target::New { node, graph, after, count }.copy(call, |_| linear(to, from, len, kind))
    }
    fn cudaGraphMemcpyNodeSetParams1D(call, node: u64, to: u64, from: u64, len: u64, kind: Kind) {
        Target::Node(node).copy(call, |_| linear(to, from, len, kind))
    }
    fn cudaGraphExecMemcpyNodeSetParams1D(call, exec: u64, node: u64, to: u64, from: u64, len: u64, kind: Kind) {
        Target::Step { exec, node }.copy(call, |_| linear(to, from, len, kind))
    }
    fn cudaGraphAddMemcpyNodeToSymbol(
        call, node: Out<u64>, graph: u64, after: In<u64>, count: usize, to: u64, from: u64, len: u64, offset: u64,
        kind: Kind,
    ) {
        Target::New { node, graph, after, count }.copy(call, |session| to_symbol(session, to, from, len, offset, kind))
    }
    fn cudaGraphAddMemcpyNodeFromSymbol(
        call, node: Out<u64>, graph: u64, after: In<u64>, count: usize, to: u64, from: u64, len: u64, offset: u64,
        kind: Kind,
    ) {
        let target = Target::New { node, graph, after, count };
        target.copy(call, |session| from_symbol(session, to, from, len, offset, kind))
    }

    fn cudaGraphAddMemsetNode | cuGraphAddMemsetNode(
        call, node: Out<u64>, graph: u64, after: In<u64>, count: usize, fill: In<FillNode>,
    ) {
        Target::New { node, graph, after, count }.set(call, fill)
    }
    fn cudaGraphMemsetNodeSetParams | cuGraphMemsetNodeSetParams(call, node: u64, fill: In<FillNode>) {
        Target::Node(node).set(call, fill)
    }
    fn cudaGraphExecMemsetNodeSetParams | cuGraphExecMemsetNodeSetParams(
        call, exec: u64, node: u64, fill: In<FillNode>,
    ) {
        Target::Step { exec, node }.set(call, fill)
    }
    fn cudaGraphMemsetNodeGetParams | cuGraphMemsetNodeGetParams(call, node: u64, fill: Out<FillNode>) {
        let Work::Fill(Fill { to, extent, value, element }) = call.lock()?.node_work(node)? else {
            return Err(wrong_type());
        };
        let (address, pitch, width, height) = (to.address, to.pitches[0], extent[0] / element, extent[1]);
        fill.set(FillNode { address, pitch, value, element: element as u32, width, height })
    }

    fn cudaGraphAddHostNode | cuGraphAddHostNode(
        call, node: Out<u64>, graph: u64, after: In<u64>, count: usize, host: In<HostNode>,
    ) {
        Target::New { node, graph, after, count }.set(call, host)
    }
    fn cudaGraphHostNodeSetParams | cuGraphHostNodeSetParams(call, node: u64, host: In<HostNode>) {
        Target::Node(node).set(call, host)
    }
    fn cudaGraphExecHostNodeSetParams | cuGraphExecHostNodeSetParams(call, exec: u64, node: u64, host: In<HostNode>) {
        Target::Step { exec, node }.set(call, host)
    }
    fn cudaGraphHostNodeGetParams | cuGraphHostNodeGetParams(call, node: u64, host: Out<[u64; 2]>) {
        let Work::Host(callback) = call.lock()?.node_work(node)? else { return Err(wrong_type()) };
        host.set(callback.parameters)
    }

    fn cudaGraphAddChildGraphNode | cuGraphAddChildGraphNode(
        call, node: Out<u64>, graph: u64, after: In<u64>, count: usize, child: u64,
    ) {
        Target::New { node, graph, after, count }.child(call, child)
    }
    fn cudaGraphExecChildGraphNodeSetParams | cuGraphExecChildGraphNodeSetParams(
        call, exec: u64, node: u64, child: u64,
    ) {
        Target::Step { exec, node }.child(call, child)
    }

    fn cudaGraphAddEventRecordNode | cuGraphAddEventRecordNode(
        call, node: Out<u64>, graph: u64, after: In<u64>, count: usize, event: u64,
    ) {
        Target::New { node, graph, after, count }.event(call, event, Work::Record)
    }
    fn cudaGraphAddEventWaitNode | cuGraphAddEventWaitNode(
        call, node: Out<u64>, graph: u64, after: In<u64>, count: usize, event: u64,
    ) {
        Target::New { node, graph, after, count }.event(call, event, Work::Wait)
    }
    fn cudaGraphEventRecordNodeSetEvent | cuGraphEventRecordNodeSetEvent(call, node: u64, event: u64) {
        Target::Node(node).event(call, event, Work::Record)
    }
    fn cudaGraphEventWaitNodeSetEvent | cuGraphEventWaitNodeSetEvent(call, node: u64, event: u64) {
        Target::Node(node).event(call, event, Work::Wait)
    }
    fn cudaGraphExecEventRecordNodeSetEvent | cuGraphExecEventRecordNodeSetEvent(
        call, exec: u64, node: u64, event: u64,
    ) {
        Target::Step { exec, node }.event(call, event, Work::Record)
    }
    fn cudaGraphExecEventWaitNodeSetEvent | cuGraphExecEventWaitNodeSetEvent(call, exec: u64, node: u64, event: u64) {
        Target::Step { exec, node }.event(call, event, Work::Wait)
    }
    fn cudaGraphEventRecordNodeGetEvent | cuGraphEventRecordNodeGetEvent | cudaGraphEventWaitNodeGetEvent
        | cuGraphEventWaitNodeGetEvent(call, node: u64, event: Out<u64>) {
        let (Work::Record(handle) | Work::Wait(handle)) = call.lock()?.node_work(node)? else {
            return Err(wrong_type());
        };
        event.set(handle)
    }

    fn cudaGraphAddMemAllocNode | cuGraphAddMemAllocNode(
        call, node: Out<u64>, graph: u64, after: In<u64>, count: usize, parameters: Out<AllocationNode>,
    ) {
        Target::New { node, graph, after, count }.allocate(call, parameters)
    }
    fn cudaGraphAddMemFreeNode | cuGraphAddMemFreeNode(
        call, node: Out<u64>, graph: u64, after: In<u64>, count: usize, address: u64,
    ) {
        Target::New { node, graph, after, count }.put(call, |session| session.graph_free(address))
    }
}
