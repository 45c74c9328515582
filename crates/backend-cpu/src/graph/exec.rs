//! Instantiated graphs. A launch queues each node after its dependencies, so that branches can race.

use super::conditionals::{Conditions, GraphLaunch};
use super::user_objects::References;
use crate::Session;
use crate::allocations::describe;
use crate::handles::{ExecHandle, GraphHandle, Handled, NodeHandle, StreamHandle};
use crate::work::{Task, Work};
use findings::{HandleKind, ObjectKind};
use host::order::Clock;
use rules::options::AUTO_FREE_ON_LAUNCH;
use rules::{Code, Error, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

/// A node of an instantiated graph. Each stands after its dependencies.
#[derive(Clone)]
pub struct Step {
    node: NodeHandle,
    pub(crate) task: Arc<Task>,
    pub(crate) dependencies: Vec<usize>,
    pub(crate) is_enabled: bool,
}

pub(super) struct Exec {
    steps: Arc<[Step]>,
    /// The index of each node's step.
    step_of: FxHashMap<NodeHandle, usize>,
    /// The graph that it was made from.
    graph: GraphHandle,
    flags: u32,
    /// Launches of one graph never overlap.
    last_launch: Clock,
    references: References,
    /// As each launch finds them.
    conditions: Conditions,
}

impl Handled for Exec {
    type Handle = ExecHandle;
    const KIND: HandleKind = HandleKind::GraphExec;
    const REFUSAL: Code = Code::INVALID_VALUE;
}

/// As `cudaGraphExecUpdateResult` numbers them.
#[derive(Clone, Copy, Debug)]
pub enum UpdateFailure {
    TopologyChanged = 2,
    NodeTypeChanged = 3,
    ParametersChanged = 5,
    AttributesChanged = 8,
}

/// For each old step, the new one that takes its place. A failure names the new node at fault, or null.
///
/// The steps on which none depends are paired in the order in which they were made, and the others by their edges.
fn pair_steps(old: &[Step], new: &[Step]) -> std::result::Result<Vec<usize>, NodeHandle> {
    let exits = |steps: &[Step]| {
        let inner: FxHashSet<usize> = steps.iter().flat_map(|step| step.dependencies.iter().copied()).collect();
        let mut exits: Vec<usize> = (0..steps.len()).filter(|index| !inner.contains(index)).collect();
        exits.sort_by_key(|&index| steps[index].node);
        exits
    };
    let (old_exits, new_exits) = (exits(old), exits(new));
    if old.len() != new.len() {
        return Err(NodeHandle::default());
    } else if old_exits.len() != new_exits.len() {
        return Err(new[new_exits[0]].node);
    }
    let mut partners = vec![None; old.len()];
    let mut unvisited: Vec<(usize, usize)> = old_exits.into_iter().zip(new_exits).collect();
    while let Some((mine, theirs)) = unvisited.pop() {
        let (before_mine, before_theirs) = (&old[mine].dependencies, &new[theirs].dependencies);
        match partners[mine].replace(theirs) {
            Some(earlier) if earlier == theirs => {}
            None if before_mine.len() == before_theirs.len() => {
                unvisited.extend(before_mine.iter().copied().zip(before_theirs.iter().copied()));
            }
            _ => return Err(new[theirs].node),
        }
    }
    Ok(partners.into_iter().map(|partner| partner.expect("each step leads to an exit")).collect())
}

/// The old steps with the work of the new ones. A failure names the new node at fault, or null.
fn updated(old: &[Step], new: &[Step]) -> std::result::Result<Arc<[Step]>, (UpdateFailure, NodeHandle)> {
    let partners = pair_steps(old, new).map_err(|node| (UpdateFailure::TopologyChanged, node))?;
    let update = |(old, partner): (&Step, usize)| {
        let Step { node, mut task, .. } = new[partner].clone();
        if old.task.work.node_type() != task.work.node_type() {
            return Err((UpdateFailure::NodeTypeChanged, node));
        } else if old.task.work.launch_mode().cooperative != task.work.launch_mode().cooperative {
            return Err((UpdateFailure::AttributesChanged, node));
        }
        if let Work::Conditional(before) = &old.task.work
            && let Work::Conditional(after) = &mut Arc::make_mut(&mut task).work
        {
            if (before.kind, before.bodies.len()) != (after.kind, after.bodies.len()) {
                return Err((UpdateFailure::ParametersChanged, node));
            }
            for (before, after) in before.bodies.iter().zip(&mut after.bodies) {
                *after = updated(before, after)?;
            }
        }
        Ok(Step { task, ..old.clone() })
    };
    old.iter().zip(partners).map(update).collect()
}

/// The node's step, among these or in the bodies within them.
fn nested_step(steps: &mut Arc<[Step]>, node: NodeHandle) -> Option<&mut Step> {
    Arc::make_mut(steps).iter_mut().find_map(|step| {
        if step.node == node {
            return Some(step);
        } else if step.task.work.body_graphs().is_empty() {
            return None;
        }
        let Work::Conditional(conditional) = &mut Arc::make_mut(&mut step.task).work else { return None };
        conditional.bodies.iter_mut().find_map(|body| nested_step(body, node))
    })
}

impl Session<'_> {
    /// The graph as it is now, sorted so that the oldest node that can come next does. A cycle is refused.
    fn snapshot(&self, graph: GraphHandle) -> Result<Arc<[Step]>> {
        let (members, nodes) = (self.graph_nodes(graph)?, &self.state.graphs.nodes);
        let mut dependents: FxHashMap<NodeHandle, Vec<NodeHandle>> = FxHashMap::default();
        for (from, to, _) in self.graph_edges(graph)? {
            dependents.entry(from).or_default().push(to);
        }
        let mut missing: FxHashMap<NodeHandle, usize> =
            members.iter().map(|&node| (node, nodes[node].dependencies.nodes.len())).collect();
        let mut ready: BTreeSet<NodeHandle> = members.iter().copied().filter(|node| missing[node] == 0).collect();
        let (mut steps, mut places) = (Vec::new(), FxHashMap::default());
        while let Some(node) = ready.pop_first() {
            let dependencies = nodes[node].dependencies.nodes.iter().map(|dependency| places[dependency]).collect();
            places.insert(node, steps.len());
            let mut task = nodes[node].task.clone();
            if let Work::Conditional(conditional) = &nodes[node].task.work {
                Arc::make_mut(&mut task).work = Work::Conditional(self.with_bodies(conditional)?);
            }
            if let Work::Launch(launch) = &nodes[node].task.work
                && launch.starts_early != nodes[node].dependencies.are_programmatic()
            {
                Arc::make_mut(&mut task).work = Work::Launch(launch.clone()).starting_early(!launch.starts_early);
            }
            steps.push(Step { node, task, dependencies, is_enabled: true });
            for dependent in dependents.remove(&node).unwrap_or_default() {
                let count = missing.entry(dependent).and_modify(|count| *count -= 1).or_default();
                if *count == 0 {
                    ready.insert(dependent);
                }
            }
        }
        Error::require(steps.len() == members.len(), "graph", "its edges form a cycle").map(|()| steps.into())
    }

    pub fn instantiate(&mut self, graph: GraphHandle, flags: u32) -> Result<ExecHandle> {
        self.forbid_during_capture()?;
        let steps = self.snapshot(graph)?;
        self.state.graphs.require_no_body(graph)?;
        let conditions = self.state.graphs.default_conditions(graph);
        Error::require(
            conditions.keys().all(|&it| self.state.graphs.is_tested(graph, it)),
            "graph",
            "it has a conditional handle that no node uses",
        )?;
        if let Err(error) = self.state.graphs.require_copyable(graph)
            && self.state.graphs.execs.iter().any(|(_, exec)| exec.graph == graph)
        {
            return Err(error);
        }
        self.state.may_run_concurrently = true;
        let references = self.state.graphs.graphs[graph].references.clone();
        let step_of = steps.iter().enumerate().map(|(index, step)| (step.node, index)).collect();
        Ok(self.state.graphs.execs.add(Exec {
            conditions,
            steps,
            step_of,
            graph,
            flags,
            last_launch: Clock::default(),
            references,
        }))
    }

    pub fn destroy_exec(&mut self, exec: ExecHandle) -> Result {
        self.forbid_during_capture()?;
        let Exec { last_launch, references, .. } =
            self.state.graphs.execs.destroy(exec, self.call, self.runtime.reporter)?;
        self.release_after(&last_launch, references);
        Ok(())
    }

    fn release_after(&mut self, work: &Clock, references: References) {
        if !references.is_empty() {
            self.wait_without_ordering(work);
        }
    }

    /// The graph as the work of a node in another.
    pub fn as_child(&self, graph: GraphHandle) -> Result<Work> {
        self.state.graphs.require_copyable(graph)?;
        self.embedded_steps(graph).map(Work::Child)
    }

    pub(super) fn embedded_steps(&self, graph: GraphHandle) -> Result<Arc<[Step]>> {
        if !self.state.graphs.graphs[graph].references.is_empty() {
            return Err(Error::Unsupported("a child graph that holds user objects"));
        }
        self.snapshot(graph)
    }

    pub fn exec_flags(&self, exec: ExecHandle) -> Result<u32> {
        self.state.graphs.execs.get(exec).map(|exec| exec.flags & AUTO_FREE_ON_LAUNCH)
    }

    /// There is nothing to upload ahead of a launch, so this only checks its arguments.
    pub fn upload_graph(&mut self, exec: ExecHandle, stream: StreamHandle) -> Result {
        self.uncaptured_stream(stream)?;
        self.state.graphs.execs.get(exec).map(drop)
    }

    /// Takes the parameters of a graph of the same shape. A failure names the node of that graph, or null.
    pub fn update_exec(&mut self, exec: ExecHandle, graph: GraphHandle) -> Result<Option<(UpdateFailure, NodeHandle)>> {
        let new = self.snapshot(graph)?;
        let references = self.state.graphs.graphs[graph].references.clone();
        let conditions = self.state.graphs.default_conditions(graph);
        let exec = self.state.graphs.execs.get_mut(exec)?;
        match updated(&exec.steps, &new) {
            Ok(steps) => (exec.steps, exec.conditions) = (steps, conditions),
            Err(failure) => return Ok(Some(failure)),
        }
        let (old, last_launch) = (std::mem::replace(&mut exec.references, references), exec.last_launch.clone());
        self.release_after(&last_launch, old);
        Ok(None)
    }

    fn step(&mut self, exec: ExecHandle, node: NodeHandle) -> Result<&mut Step> {
        let exec = self.state.graphs.execs.get_mut(exec)?;
        match exec.step_of.get(&node) {
            Some(&index) => Ok(&mut Arc::make_mut(&mut exec.steps)[index]),
            None => nested_step(&mut exec.steps, node)
                .ok_or_else(|| Error::bad_argument("node", "it was not in the graph when that was instantiated")),
        }
    }

    pub fn step_work(&mut self, exec: ExecHandle, node: NodeHandle) -> Result<Work> {
        Ok(self.step(exec, node)?.task.work.clone())
    }

    pub fn set_step_work(&mut self, exec: ExecHandle, node: NodeHandle, work: Work) -> Result {
        let old = self.step(exec, node)?.task.clone();
        self.step(exec, node)?.task = self.successor(&old, work)?;
        Ok(())
    }

    pub fn is_step_enabled(&mut self, exec: ExecHandle, node: NodeHandle) -> Result<&mut bool> {
        let step = self.step(exec, node)?;
        Error::require(
            matches!(step.task.work, Work::Launch(_) | Work::Copy(_) | Work::Fill(_)),
            "node",
            "only a kernel, a copy or a fill can be enabled or disabled",
        )?;
        Ok(&mut step.is_enabled)
    }

    pub fn launch_graph(&mut self, handle: ExecHandle, stream: StreamHandle) -> Result {
        let stream = self.uncaptured_stream(stream)?;
        let Exec { steps, flags, last_launch, conditions, .. } = self.state.graphs.execs.get(handle)?;
        let launch = &GraphLaunch::new(self.call.stack(), conditions.clone());
        let (steps, flags, last_launch) = (steps.clone(), *flags, last_launch.clone());
        let mut clock = self.begin_on(stream)?;
        self.spend_on_host(hardware::transfers::SUBMIT_SECONDS);
        clock.join(&last_launch);
        self.runtime.races.lock().graph_launched(self.runtime.reporter, &launch.stack, steps.is_empty());
        for step in &*steps {
            if let Work::Allocate { address, .. } = step.task.work
                && self.state.allocations.contains_key(&address)
            {
                if flags & AUTO_FREE_ON_LAUNCH == 0 {
                    let why = "what its last launch allocated is not freed, and it lacks `cudaGraphInstantiateFlagAutoFreeOnLaunch`";
                    return Err(Error::bad_argument("graphExec", why).involving(
                        "the allocation",
                        Some(&step.task.stack),
                        None,
                    ));
                }
                self.enqueue_task(stream, launch, &mut clock, &Arc::new(Task::new(Work::Free { address }, self.call)));
            }
        }
        self.enqueue_steps(stream, launch, &mut clock, &steps);
        self.state.graphs.execs[handle].last_launch = clock.clone();
        self.end_on(stream, &clock);
        self.tell_of_dropped_launches(&clock)
    }

    /// Queues the steps after `clock`, and adds them all to it.
    fn enqueue_steps(&mut self, stream: StreamHandle, launch: &Arc<GraphLaunch>, clock: &mut Clock, steps: &[Step]) {
        let mut clocks: Vec<Clock> = Vec::with_capacity(steps.len());
        for step in steps {
            debug_assert!(step.dependencies.iter().all(|&dependency| dependency < clocks.len()));
            let mut own = clock.clone();
            for &dependency in &step.dependencies {
                own.join(&clocks[dependency]);
            }
            if step.is_enabled {
                self.enqueue_task(stream, launch, &mut own, &step.task);
            }
            clocks.push(own);
        }
        for own in &clocks {
            clock.join(own);
        }
    }

    fn enqueue_task(&mut self, stream: StreamHandle, launch: &Arc<GraphLaunch>, clock: &mut Clock, task: &Arc<Task>) {
        let task = &self.checked_node(task, &launch.stack);
        match task.work {
            Work::Nothing => return,
            Work::Child(ref steps) => return self.enqueue_steps(stream, launch, clock, steps),
            Work::Wait(event) => return clock.join(self.state.recorded_work(event).unwrap_or(&Clock::default())),
            Work::Record(event) => {
                let time = Arc::new(OnceLock::new());
                self.enqueue_task(
                    stream,
                    launch,
                    clock,
                    &Arc::new(Task::new(Work::Timestamp(time.clone()), self.call)),
                );
                return self.state.set_recorded_work(event, clock.clone(), time);
            }
            Work::Allocate { address, size } => {
                let context = self.state.streams[stream].context;
                let pool = self.state.devices[self.state.contexts[context].device as usize].graph_pool;
                let description = describe(ObjectKind::Device, address, size, task.stack.clone());
                self.state.add_allocation(description, context, 0, Some(pool));
            }
            Work::Free { address } => {
                if let Err(Error::Refused(_, problem)) = self.check_free(address, &[ObjectKind::Device]) {
                    self.runtime.reporter.host_error(*problem, task.stack.clone());
                }
                self.state.remove_allocation(address);
            }
            _ => {}
        }
        self.enqueue(stream, clock, task.clone(), Some(launch.clone()));
    }
}
