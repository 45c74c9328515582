//! Graphs as a whole: capture, edges, instantiation and launch.

use super::streams::HostFunction;
use crate::abi::{In, Out, Served, Text, api};
use runtime::cpu::{CaptureMode, exchange_capture_mode};
use runtime::{Call, Code, Error, Result};

const MODES: [CaptureMode; 3] = [CaptureMode::Global, CaptureMode::ThreadLocal, CaptureMode::Relaxed];
const SET_DEPENDENCIES: u32 = 1;
const DEVICE_LAUNCH: u64 = 4;
const NO_DESTRUCTOR_SYNC: u32 = 1;
const MOVE_REFERENCES: u32 = 1;

/// Describes an edge that lets a kernel start early. Waiting in full is always allowed, so it is ignored.
type EdgeData = u64;

#[repr(C)]
#[derive(Clone, Copy)]
struct InstantiateParameters {
    flags: u64,
    upload_stream: u64,
    failed_node: u64,
    result: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct UpdateResult {
    result: u32,
    failed_node: u64,
    failed_edge_from: u64,
}

fn mode_of(mode: u32) -> Result<CaptureMode> {
    MODES.get(mode as usize).copied().ok_or_else(|| Error::bad_argument("mode"))
}

/// Gives the number of nodes, or as many of them as `count` has room for.
fn list(nodes: Out<u64>, data: Out<EdgeData>, count: Out<usize>, mut all: Vec<u64>) -> Result {
    if nodes.is_null() {
        return count.set(all.len());
    }
    let room = count.input().get()?;
    count.set(all.len().min(room))?;
    all.resize(room, 0);
    _ = data.set_all(&vec![0; room]);
    nodes.set_all(&all)
}

fn list_edges(call: &Call, graph: u64, from: Out<u64>, to: Out<u64>, data: Out<EdgeData>, count: Out<usize>) -> Result {
    let (earlier, later): (Vec<u64>, _) = call.lock()?.graph_edges(graph)?.into_iter().unzip();
    list(from, data, count, earlier)?;
    list(to, data, count, later)
}

fn set_edges(call: &Call, graph: u64, from: In<u64>, to: In<u64>, count: usize, is_wanted: bool) -> Result {
    (0..count).try_for_each(|index| call.lock()?.set_edge(graph, (from.at(index)?, to.at(index)?), is_wanted))
}

fn instantiate(call: &Call, exec: Out<u64>, graph: u64, flags: u64) -> Result {
    if flags & DEVICE_LAUNCH != 0 {
        return Err(Error::Unsupported("graphs that are launched from the device"));
    }
    exec.make(|| call.enter()?.instantiate(graph, flags))
}

fn capture_info(
    call: &Call,
    stream: u64,
    status: Out<u32>,
    [id, graph, nodes]: [Out<u64>; 3],
    count: Out<usize>,
) -> Result {
    let Some(info) = call.enter()?.capture_info(stream)? else { return status.set(0) };
    id.offer(info.id);
    graph.offer(info.graph);
    nodes.offer(info.dependencies.0);
    count.offer(info.dependencies.1);
    status.set(if info.is_invalid { 2 } else { 1 })
}

api! {
    fn cudaStreamBeginCapture | cuStreamBeginCapture_v2(call, stream: u64, mode: u32) {
        call.enter()?.begin_capture(stream, mode_of(mode)?, None)
    }
    fn cudaStreamBeginCaptureToGraph | cuStreamBeginCaptureToGraph(
        call, stream: u64, graph: u64, after: In<u64>, _data: In<EdgeData>, count: usize, mode: u32,
    ) {
        call.enter()?.begin_capture(stream, mode_of(mode)?, Some((graph, after.slice(count)?)))
    }
    fn cudaStreamEndCapture | cuStreamEndCapture(call, stream: u64, graph: Out<u64>) {
        graph.offer(0);
        graph.offer(call.enter()?.end_capture(stream)?);
        Ok(())
    }
    fn cudaThreadExchangeStreamCaptureMode | cuThreadExchangeStreamCaptureMode(_call, mode: Out<u32>) {
        mode.set(exchange_capture_mode(mode_of(mode.input().get()?)?) as u32)
    }
    fn cudaStreamIsCapturing | cuStreamIsCapturing(call, stream: u64, status: Out<u32>) {
        capture_info(call, stream, status, [Out::NULL; 3], Out::NULL)
    }
    fn cudaStreamGetCaptureInfo__12 | cuStreamGetCaptureInfo(call, stream: u64, status: Out<u32>, id: Out<u64>) {
        capture_info(call, stream, status, [id, Out::NULL, Out::NULL], Out::NULL)
    }
    fn cudaStreamGetCaptureInfo_v2 | cuStreamGetCaptureInfo_v2(
        call, stream: u64, status: Out<u32>, id: Out<u64>, graph: Out<u64>, nodes: Out<u64>, count: Out<usize>,
    ) {
        capture_info(call, stream, status, [id, graph, nodes], count)
    }
    fn cudaStreamGetCaptureInfo | cudaStreamGetCaptureInfo_v3 | cuStreamGetCaptureInfo_v3(
        call, stream: u64, status: Out<u32>, id: Out<u64>, graph: Out<u64>, nodes: Out<u64>, data: Out<u64>,
        count: Out<usize>,
    ) {
        data.offer(0);
        capture_info(call, stream, status, [id, graph, nodes], count)
    }
    fn cudaStreamUpdateCaptureDependencies__12 | cuStreamUpdateCaptureDependencies(
        call, stream: u64, nodes: In<u64>, count: usize, flags: u32,
    ) {
        call.enter()?.update_capture_dependencies(stream, nodes.slice(count)?, flags == SET_DEPENDENCIES)
    }
    fn cudaStreamUpdateCaptureDependencies | cudaStreamUpdateCaptureDependencies_v2
        | cuStreamUpdateCaptureDependencies_v2(
        call, stream: u64, nodes: In<u64>, _data: In<EdgeData>, count: usize, flags: u32,
    ) {
        call.enter()?.update_capture_dependencies(stream, nodes.slice(count)?, flags == SET_DEPENDENCIES)
    }

    fn cudaGraphCreate | cuGraphCreate(call, graph: Out<u64>, flags: u32) {
        Error::require(flags == 0, "flags")?;
        graph.make(|| Ok(call.lock()?.create_graph()))
    }
    fn cudaGraphDestroy | cuGraphDestroy(call, graph: u64) {
        call.lock()?.destroy_graph(graph)
    }
    fn cudaGraphClone | cuGraphClone(call, clone: Out<u64>, graph: u64) {
        clone.make(|| call.lock()?.clone_graph(graph))
    }
    fn cudaGraphNodeFindInClone | cuGraphNodeFindInClone(call, node: Out<u64>, original: u64, clone: u64) {
        node.set(call.lock()?.find_in_clone(original, clone)?)
    }
    fn cudaGraphDebugDotPrint | cuGraphDebugDotPrint(call, graph: u64, path: Text) {
        let text = call.lock()?.graph_as_dot(graph)?;
        std::fs::write(path.path()?, text).map_err(|_| Code::OPERATING_SYSTEM.into())
    }
    fn cudaGraphGetNodes | cuGraphGetNodes(call, graph: u64, nodes: Out<u64>, count: Out<usize>) {
        list(nodes, Out::NULL, count, call.lock()?.graph_nodes(graph)?)
    }
    fn cudaGraphGetRootNodes | cuGraphGetRootNodes(call, graph: u64, nodes: Out<u64>, count: Out<usize>) {
        let session = call.lock()?;
        let mut roots = session.graph_nodes(graph)?;
        roots.retain(|&node| session.node_dependencies(node).is_ok_and(|earlier| earlier.is_empty()));
        list(nodes, Out::NULL, count, roots)
    }
    fn cudaGraphGetEdges__12 | cuGraphGetEdges(call, graph: u64, from: Out<u64>, to: Out<u64>, count: Out<usize>) {
        list_edges(call, graph, from, to, Out::NULL, count)
    }
    fn cudaGraphGetEdges | cudaGraphGetEdges_v2 | cuGraphGetEdges_v2(
        call, graph: u64, from: Out<u64>, to: Out<u64>, data: Out<EdgeData>, count: Out<usize>,
    ) {
        list_edges(call, graph, from, to, data, count)
    }
    fn cudaGraphNodeGetDependencies__12 | cuGraphNodeGetDependencies(
        call, node: u64, nodes: Out<u64>, count: Out<usize>,
    ) {
        list(nodes, Out::NULL, count, call.lock()?.node_dependencies(node)?)
    }
    fn cudaGraphNodeGetDependencies | cudaGraphNodeGetDependencies_v2 | cuGraphNodeGetDependencies_v2(
        call, node: u64, nodes: Out<u64>, data: Out<EdgeData>, count: Out<usize>,
    ) {
        list(nodes, data, count, call.lock()?.node_dependencies(node)?)
    }
    fn cudaGraphNodeGetDependentNodes__12 | cuGraphNodeGetDependentNodes(
        call, node: u64, nodes: Out<u64>, count: Out<usize>,
    ) {
        list(nodes, Out::NULL, count, call.lock()?.node_dependents(node)?)
    }
    fn cudaGraphNodeGetDependentNodes | cudaGraphNodeGetDependentNodes_v2 | cuGraphNodeGetDependentNodes_v2(
        call, node: u64, nodes: Out<u64>, data: Out<EdgeData>, count: Out<usize>,
    ) {
        list(nodes, data, count, call.lock()?.node_dependents(node)?)
    }
    fn cudaGraphAddDependencies__12 | cuGraphAddDependencies(
        call, graph: u64, from: In<u64>, to: In<u64>, count: usize,
    ) {
        set_edges(call, graph, from, to, count, true)
    }
    fn cudaGraphAddDependencies | cudaGraphAddDependencies_v2 | cuGraphAddDependencies_v2(
        call, graph: u64, from: In<u64>, to: In<u64>, _data: In<EdgeData>, count: usize,
    ) {
        set_edges(call, graph, from, to, count, true)
    }
    fn cudaGraphRemoveDependencies__12 | cuGraphRemoveDependencies(
        call, graph: u64, from: In<u64>, to: In<u64>, count: usize,
    ) {
        set_edges(call, graph, from, to, count, false)
    }
    fn cudaGraphRemoveDependencies | cudaGraphRemoveDependencies_v2 | cuGraphRemoveDependencies_v2(
        call, graph: u64, from: In<u64>, to: In<u64>, _data: In<EdgeData>, count: usize,
    ) {
        set_edges(call, graph, from, to, count, false)
    }

    fn cudaGraphInstantiate | cudaGraphInstantiateWithFlags | cuGraphInstantiateWithFlags(
        call, exec: Out<u64>, graph: u64, flags: u64,
    ) {
        instantiate(call, exec, graph, flags)
    }
    fn cuGraphInstantiate | cuGraphInstantiate_v2(call, exec: Out<u64>, graph: u64) {
        instantiate(call, exec, graph, 0)
    }
    fn cudaGraphInstantiateWithParams | cuGraphInstantiateWithParams(
        call, exec: Out<u64>, graph: u64, parameters: Out<InstantiateParameters>,
    ) {
        let asked = parameters.input().get()?;
        let result = instantiate(call, exec, graph, asked.flags);
        parameters.set(InstantiateParameters { failed_node: 0, result: result.is_err().into(), ..asked }).and(result)
    }
    fn cudaGraphExecDestroy | cuGraphExecDestroy(call, exec: u64) {
        call.lock()?.destroy_exec(exec)
    }
    fn cudaGraphExecGetFlags | cuGraphExecGetFlags(call, exec: u64, flags: Out<u64>) {
        flags.set(call.lock()?.exec_flags(exec)?)
    }
    fn cudaGraphExecUpdate | cuGraphExecUpdate_v2(call, exec: u64, graph: u64, info: Out<UpdateResult>) {
        let failure = call.lock()?.update_exec(exec, graph)?;
        let (result, failed_node) = failure.map_or((0, 0), |(reason, node)| (reason as u32, node));
        info.set(UpdateResult { result, failed_node, failed_edge_from: 0 })?;
        failure.map_or(Ok(()), |_| Err(Code::GRAPH_UPDATE_FAILURE.into()))
    }
    // There is nothing to upload ahead of a launch.
    fn cudaGraphUpload | cuGraphUpload(call, exec: u64, stream: u64) {
        let mut session = call.enter()?;
        session.exec_flags(exec).and(session.describe_stream(stream)).map(drop)
    }
    fn cudaGraphLaunch | cuGraphLaunch(call, exec: u64, stream: u64) {
        call.enter()?.launch_graph(exec, stream)
    }

    fn cudaUserObjectCreate | cuUserObjectCreate(
        call, object: Out<u64>, pointer: u64, destroy: HostFunction, references: u32, flags: u32,
    ) {
        let destroy = destroy.ok_or_else(|| Error::bad_argument("destroy"))?;
        Error::require(flags == NO_DESTRUCTOR_SYNC, "flags")?;
        object.make(|| call.lock()?.create_user_object(move || destroy(pointer), references))
    }
    fn cudaUserObjectRetain | cuUserObjectRetain(call, object: u64, count: u32) {
        call.lock()?.retain_user_object(object, None, count)
    }
    fn cudaUserObjectRelease | cuUserObjectRelease(call, object: u64, count: u32) {
        call.lock()?.release_user_object(object, None, count)
    }
    fn cudaGraphRetainUserObject | cuGraphRetainUserObject(call, graph: u64, object: u64, count: u32, flags: u32) {
        let mut session = call.lock()?;
        session.retain_user_object(object, Some(graph), count)?;
        if flags == MOVE_REFERENCES { session.release_user_object(object, None, count) } else { Ok(()) }
    }
    fn cudaGraphReleaseUserObject | cuGraphReleaseUserObject(call, graph: u64, object: u64, count: u32) {
        call.lock()?.release_user_object(object, Some(graph), count)
    }

    fn cudaGraphNodeSetEnabled | cuGraphNodeSetEnabled(call, exec: u64, node: u64, is_enabled: u32) {
        *call.lock()?.is_step_enabled(exec, node)? = is_enabled != 0;
        Ok(())
    }
    fn cudaGraphNodeGetEnabled | cuGraphNodeGetEnabled(call, exec: u64, node: u64, is_enabled: Out<u32>) {
        is_enabled.set((*call.lock()?.is_step_enabled(exec, node)?).into())
    }
}
