//! The control flow of a kernel and all that it calls. A function returns to all of its callers, so this has more paths
//! than can run.

use ptx::{Control, Function, FunctionId, Instruction, Module, Operand, Statement, Symbol, Targets};

/// A statement of some function.
pub type Node = usize;

pub struct Graph<'a> {
    /// The node of each function's first statement. After its last comes one for its return.
    starts: Vec<Node>,
    instructions: Vec<Option<&'a Instruction>>,
    successors: Vec<Vec<Node>>,
    predecessors: Vec<Vec<Node>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

/// A straight run of instructions ends wherever lanes can part, meet or leave: before a label, and after these.
pub fn ends_basic_block(it: &Instruction) -> bool {
    it.guard.is_some() || it.transfers_control() || it.opcode.category() == ptx::Category::Barrier
}

impl<'a> Graph<'a> {
    pub const ENTRY: Node = 0;

    /// Of the module's first `count` functions. An indirect call may reach any of `pointees`.
    pub fn of(module: &'a Module, count: usize, pointees: &[FunctionId]) -> Graph<'a> {
        Graph::new(&module.functions[..count], Some(pointees))
    }

    /// Of one function, whose calls lead straight on. A node is a position in its body.
    pub fn within(function: &'a Function) -> Graph<'a> {
        Graph::new(std::slice::from_ref(function), None)
    }

    /// Calls are followed only if there are `pointees`.
    fn new(functions: &'a [Function], pointees: Option<&[FunctionId]>) -> Graph<'a> {
        let (mut starts, mut instructions) = (Vec::new(), Vec::new());
        for function in functions {
            starts.push(instructions.len());
            instructions.extend(function.body.iter().flatten().map(Statement::instruction).chain([None]));
        }
        starts.push(instructions.len());
        let mut edges = Vec::new();
        for (index, function) in functions.iter().enumerate() {
            let (body, start) = (function.body.as_deref().unwrap_or_default(), starts[index]);
            let mut labels = vec![start; function.labels.len()];
            for (position, statement) in body.iter().enumerate() {
                if let Statement::Label(label) = statement {
                    labels[label.index()] = start + position;
                }
            }
            for (node, statement) in (start..).zip(body) {
                let Some(instruction) = statement.instruction() else {
                    edges.push((node, node + 1));
                    continue;
                };
                edges.extend(instruction.guard.map(|_| (node, node + 1)));
                match (instruction.effects().control, instruction.operands.last()) {
                    (Control::Branch, Some(Operand::Label(label))) => edges.push((node, labels[label.index()])),
                    (Control::Branch, Some(Operand::Targets(targets))) => {
                        if let Targets::Labels(targets) = &function[*targets] {
                            edges.extend(targets.iter().map(|label| (node, labels[label.index()])));
                        }
                    }
                    (Control::Call, _) if let Some(pointees) = pointees => {
                        let callees = match instruction.call().map(|call| call.callee) {
                            Some(Operand::Symbol { symbol: Symbol::Function(id), .. }) => std::slice::from_ref(id),
                            _ => pointees,
                        };
                        for callee in callees.iter().map(|callee| callee.index()) {
                            edges.extend([(node, starts[callee]), (starts[callee + 1] - 1, node + 1)]);
                        }
                    }
                    (Control::Return, _) => edges.push((node, start + body.len())),
                    (Control::Exit, _) => {}
                    (Control::Next | Control::Branch | Control::Call, _) => edges.push((node, node + 1)),
                }
            }
        }
        let [mut successors, mut predecessors] = [(); 2].map(|()| vec![Vec::new(); instructions.len()]);
        for (from, to) in edges {
            successors[from].push(to);
            predecessors[to].push(from);
        }
        Graph { starts, instructions, successors, predecessors }
    }

    pub fn node(&self, function: FunctionId, position: usize) -> Node {
        self.starts[function.index()] + position
    }

    pub fn node_count(&self) -> usize {
        self.instructions.len()
    }

    pub fn instructions(&self) -> impl Iterator<Item = (Node, &'a Instruction)> {
        self.instructions.iter().enumerate().filter_map(|(node, instruction)| Some((node, (*instruction)?)))
    }

    /// For each node, whether it is among `seeds` or a path leads there from one. Paths end where `stops` holds.
    pub fn flood(
        &self,
        seeds: impl IntoIterator<Item = Node>,
        direction: Direction,
        stops: impl Fn(Node) -> bool,
    ) -> Vec<bool> {
        let mut reached = vec![false; self.instructions.len()];
        let mut pending: Vec<_> = seeds.into_iter().collect();
        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut reached[node], true) && !stops(node) {
                pending.extend(self.next(node, direction));
            }
        }
        reached
    }

    /// The nodes that `roots` lead to by way of those that are inside, each after all that it leads to.
    pub fn postorder(
        &self,
        roots: impl IntoIterator<Item = Node, IntoIter: DoubleEndedIterator>,
        direction: Direction,
        is_inside: impl Fn(Node) -> bool,
    ) -> Vec<Node> {
        let (mut seen, mut postorder) = (rustc_hash::FxHashSet::default(), Vec::new());
        let mut pending: Vec<_> = roots.into_iter().rev().map(|root| (root, false)).collect();
        while let Some((node, is_done)) = pending.pop() {
            if is_done {
                postorder.push(node);
            } else if is_inside(node) && seen.insert(node) {
                pending.push((node, true));
                pending.extend(self.next(node, direction).iter().map(|&next| (next, false)));
            }
        }
        postorder
    }

    pub fn next(&self, node: Node, direction: Direction) -> &[Node] {
        if direction == Direction::Forward { &self.successors[node] } else { &self.predecessors[node] }
    }
}
