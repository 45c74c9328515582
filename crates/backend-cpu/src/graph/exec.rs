//! Instantiated graphs. A launch queues each node after its dependencies, so that branches can race.

use super::user_objects::References;
use crate::Session;
use crate::allocations::describe;
use crate::handles::Handled;
use crate::work::{Task, Work};
use findings::{HandleKind, ObjectKind, StreamName};
use host::order::Clock;
use rules::options::AUTO_FREE_ON_LAUNCH;
use rules::{Code, Error, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

/// A node of an instantiated graph. Each stands after its dependencies.
#[derive(Clone)]
pub struct Step {
    node: u64,
    task: Arc<Task>,
    dependencies: Vec<usize>,
    is_enabled: bool,
}

pub(super) struct Exec {
    steps: Arc<[Step]>,
    /// The graph that it was made from.
    graph: u64,
    flags: u32,
    /// Launches of one graph never overlap.
    last_launch: Clock,
    references: References,
}

impl Handled for Exec {
    const KIND: HandleKind = HandleKind::GraphExec;
    const REFUSAL: Code = Code::INVALID_VALUE;
}

/// As `cudaGraphExecUpdateResult` numbers them.
#[derive(Clone, Copy, Debug)]
pub enum UpdateFailure {
    TopologyChanged = 2,
    NodeTypeChanged = 3,
    AttributesChanged = 8,
}

/// For each old step, the new one that takes its place. A failure names the new node at fault, or 0.
///
/// The steps on which none depends are paired in the order in which they were made, and the others by their edges.
fn pair_steps(old: &[Step], new: &[Step]) -> std::result::Result<Vec<usize>, u64> {
    let exits = |steps: &[Step]| {
        let inner: FxHashSet<usize> = steps.iter().flat_map(|step| step.dependencies.iter().copied()).collect();
        let mut exits: Vec<usize> = (0..steps.len()).filter(|index| !inner.contains(index)).collect();
        exits.sort_by_key(|&index| steps[index].node);
        exits
    };
    let (old_exits, new_exits) = (exits(old), exits(new));
    if old.len() != new.len() {
        return Err(0);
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

impl Session<'_> {
    /// The graph as it is now, sorted so that the oldest node that can come next does. A cycle is refused.
    fn snapshot(&self, graph: u64) -> Result<Arc<[Step]>> {
        let (members, nodes) = (self.graph_nodes(graph)?, &self.state.graphs.nodes);
        let mut dependents: FxHashMap<u64, Vec<u64>> = FxHashMap::default();
        self.graph_edges(graph)?.into_iter().for_each(|(from, to, _)| dependents.entry(from).or_default().push(to));
        let mut missing: FxHashMap<u64, usize> =
            members.iter().map(|&node| (node, nodes[node].dependencies.nodes.len())).collect();
        let mut ready: BTreeSet<u64> = members.iter().copied().filter(|node| missing[node] == 0).collect();
        let (mut steps, mut places) = (Vec::new(), FxHashMap::default());
        while let Some(node) = ready.pop_first() {
            let dependencies = nodes[node].dependencies.nodes.iter().map(|dependency| places[dependency]).collect();
            places.insert(node, steps.len());
            steps.push(Step { node, task: nodes[node].task.clone(), dependencies, is_enabled: true });
            for dependent in dependents.remove(&node).unwrap_or_default() {
                let count = missing.entry(dependent).and_modify(|count| *count -= 1).or_default();
                ready.extend((*count == 0).then_some(dependent));
            }
        }
        Error::require(steps.len() == members.len(), "graph").map(|()| steps.into())
    }

    pub fn instantiate(&mut self, graph: u64, flags: u32) -> Result<u64> {
        self.forbid_during_capture()?;
        let steps = self.snapshot(graph)?;
        if self.state.graphs.execs.iter().any(|(_, exec)| exec.graph == graph) {
            self.state.graphs.require_no_memory_nodes(graph)?;
        }
        self.state.has_concurrency = true;
        let references = self.state.graphs.graphs[graph].references.clone();
        Ok(self.state.graphs.execs.add(Exec { steps, graph, flags, last_launch: Clock::default(), references }))
    }

    pub fn destroy_exec(&mut self, exec: u64) -> Result {
        self.forbid_during_capture()?;
        let Exec { last_launch, references, .. } =
            self.state.graphs.execs.destroy(exec, self.call, self.runtime.reporter)?;
        self.release_after(&last_launch, references);
        Ok(())
    }

    fn release_after(&mut self, work: &Clock, references: References) {
        if !references.is_empty() {
            self.wait_unseen(work);
        }
    }

    /// The graph as the work of a node in another.
    pub fn as_child(&self, graph: u64) -> Result<Work> {
        self.state.graphs.require_no_memory_nodes(graph)?;
        if !self.state.graphs.graphs[graph].references.is_empty() {
            return Err(Error::Unsupported("a child graph that holds user objects"));
        }
        self.snapshot(graph).map(Work::Child)
    }

    pub fn exec_flags(&self, exec: u64) -> Result<u32> {
        self.state.graphs.execs.get(exec).map(|exec| exec.flags & AUTO_FREE_ON_LAUNCH)
    }

    /// There is nothing to upload ahead of a launch, so this only checks its arguments.
    pub fn upload_graph(&mut self, exec: u64, stream: u64) -> Result {
        self.uncaptured_stream(stream)?;
        self.state.graphs.execs.get(exec).map(drop)
    }

    /// Takes the parameters of a graph of the same shape. A failure names the node of that graph, or 0.
    pub fn update_exec(&mut self, exec: u64, graph: u64) -> Result<Option<(UpdateFailure, u64)>> {
        let new = self.snapshot(graph)?;
        let references = self.state.graphs.graphs[graph].references.clone();
        let exec = self.state.graphs.execs.get_mut(exec)?;
        let partners = match pair_steps(&exec.steps, &new) {
            Ok(partners) => partners.into_iter().map(|index| &new[index]),
            Err(node) => return Ok(Some((UpdateFailure::TopologyChanged, node))),
        };
        for (old, new) in exec.steps.iter().zip(partners.clone()) {
            if old.task.work.node_type() != new.task.work.node_type() {
                return Ok(Some((UpdateFailure::NodeTypeChanged, new.node)));
            } else if old.task.work.launch_mode().cooperative != new.task.work.launch_mode().cooperative {
                return Ok(Some((UpdateFailure::AttributesChanged, new.node)));
            }
        }
        Arc::make_mut(&mut exec.steps).iter_mut().zip(partners).for_each(|(old, new)| old.task = new.task.clone());
        let (old, last_launch) = (std::mem::replace(&mut exec.references, references), exec.last_launch.clone());
        self.release_after(&last_launch, old);
        Ok(None)
    }

    fn step(&mut self, exec: u64, node: u64) -> Result<&mut Step> {
        let steps = Arc::make_mut(&mut self.state.graphs.execs.get_mut(exec)?.steps);
        steps.iter_mut().find(|step| step.node == node).ok_or_else(|| Error::bad_argument("node"))
    }

    pub fn step_work(&mut self, exec: u64, node: u64) -> Result<Work> {
        Ok(self.step(exec, node)?.task.work.clone())
    }

    pub fn set_step_work(&mut self, exec: u64, node: u64, work: Work) -> Result {
        let old = self.step(exec, node)?.task.clone();
        self.step(exec, node)?.task = self.successor(&old, work)?;
        Ok(())
    }

    pub fn is_step_enabled(&mut self, exec: u64, node: u64) -> Result<&mut bool> {
        let step = self.step(exec, node)?;
        Error::require(matches!(step.task.work, Work::Launch(_) | Work::Copy(_) | Work::Fill(_)), "node")?;
        Ok(&mut step.is_enabled)
    }

    pub fn launch_graph(&mut self, handle: u64, stream: u64) -> Result {
        let stream = self.uncaptured_stream(stream)?;
        let Exec { steps, flags, last_launch, .. } = self.state.graphs.execs.get(handle)?;
        let (steps, flags, last_launch) = (steps.clone(), *flags, last_launch.clone());
        let context = self.state.streams[stream].context;
        let mut clock = self.begin_on(stream)?;
        clock.join(&last_launch);
        for step in &*steps {
            if let Work::Allocate { address, .. } = step.task.work
                && self.state.allocations.contains_key(&address)
            {
                Error::require(flags & AUTO_FREE_ON_LAUNCH != 0, "graphExec")?;
                self.enqueue_task(context, &mut clock, &Arc::new(Task::new(Work::Free { address }, self.call)));
            }
        }
        self.enqueue_steps(context, &mut clock, &steps);
        self.state.graphs.execs[handle].last_launch = clock.clone();
        self.end_on(stream, &clock);
        Ok(())
    }

    /// Queues the steps after `clock`, and adds them all to it.
    fn enqueue_steps(&mut self, context: u64, clock: &mut Clock, steps: &[Step]) {
        let mut clocks: Vec<Clock> = Vec::with_capacity(steps.len());
        for step in steps {
            let mut own = clock.clone();
            step.dependencies.iter().for_each(|&dependency| own.join(&clocks[dependency]));
            if step.is_enabled {
                self.enqueue_task(context, &mut own, &step.task);
            }
            clocks.push(own);
        }
        clocks.iter().for_each(|own| clock.join(own));
    }

    fn enqueue_task(&mut self, context: u64, clock: &mut Clock, task: &Arc<Task>) {
        match task.work {
            Work::Nothing => return,
            Work::Child(ref steps) => return self.enqueue_steps(context, clock, steps),
            Work::Wait(event) => return clock.join(self.state.recorded_work(event).unwrap_or(&Clock::default())),
            Work::Record(event) => {
                let time = Arc::new(OnceLock::new());
                self.enqueue_task(context, clock, &Arc::new(Task::new(Work::Timestamp(time.clone()), self.call)));
                return self.state.set_recorded_work(event, clock.clone(), time);
            }
            Work::Allocate { address, size } => {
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
        self.enqueue(context, clock, StreamName::Graph, task.clone(), Some(self.call.stack()));
    }
}
