//! Which nodes lie on every path to a node, by the algorithm of Cooper, Harvey and Kennedy.

use crate::graph::{Direction, Graph, Node};

/// For each node, its immediate dominator. A root has none, nor has a node that paths from two roots first meet at, or
/// that no path reaches.
pub struct Dominators(Vec<Option<Node>>);

impl Dominators {
    /// Of the paths that start at a root and pass no other. Backward, these are the post-dominators.
    pub fn of(graph: &Graph<'_>, roots: impl IntoIterator<Item = Node>, direction: Direction) -> Dominators {
        let against = if direction == Direction::Forward { Direction::Backward } else { Direction::Forward };
        // It stands for the parent of all roots.
        let top = graph.node_count();
        let (mut parents, mut pending) = (vec![None; top], Vec::new());
        for root in roots {
            parents[root] = Some(top);
            pending.push((root, false));
        }
        let is_root: Vec<_> = parents.iter().map(Option::is_some).collect();
        let (mut order, mut rank, mut is_seen) = (Vec::new(), vec![usize::MAX; top + 1], vec![false; top]);
        while let Some((node, is_finished)) = pending.pop() {
            if is_finished {
                rank[node] = order.len();
                order.push(node);
            } else if !std::mem::replace(&mut is_seen[node], true) {
                pending.push((node, true));
                pending.extend(graph.next(node, direction).iter().filter(|&&it| !is_root[it]).map(|&it| (it, false)));
            }
        }
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &node in order.iter().rev().filter(|&&node| !is_root[node]) {
                let common_ancestor = |mut one: Node, mut other: Node| {
                    while one != other {
                        let lower = if rank[one] < rank[other] { &mut one } else { &mut other };
                        *lower = parents[*lower].unwrap_or(top);
                    }
                    one
                };
                let earlier = graph.next(node, against).iter().copied().filter(|&it| parents[it].is_some());
                let parent = earlier.reduce(common_ancestor);
                has_changed |= std::mem::replace(&mut parents[node], parent) != parent;
            }
        }
        Dominators(parents.into_iter().map(|parent| parent.filter(|&parent| parent != top)).collect())
    }

    pub fn immediate(&self, node: Node) -> Option<Node> {
        self.0[node]
    }

    /// The node itself, and then its dominators from the nearest on.
    pub fn chain(&self, node: Node) -> impl Iterator<Item = Node> {
        std::iter::successors(Some(node), |&node| self.0[node])
    }
}
