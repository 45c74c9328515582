//! Vector clocks over chains of operations.
//!
//! A chain is any sequence in which each operation is ordered after the one before. Streams come and go and graphs
//! branch, but there are only as many chains as operations were ever unordered at one time.

use std::sync::Arc;

const FANOUT: usize = 16;

/// An operation's chain, and its number there, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub chain: usize,
    pub number: u64,
}

/// A set of operations that holds all that are ordered before its members.
///
/// It is a trie that shares its unchanged parts, so that many unordered operations do not each pay for all chains.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Clock(Option<Arc<Node>>);

/// It has the numbers of the first chains, and deals the others out to its children in turn.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Node {
    numbers: [u64; FANOUT],
    children: [Clock; FANOUT],
}

static EMPTY: Node = Node { numbers: [0; _], children: [const { Clock(None) }; _] };

impl Clock {
    fn node(&self) -> &Node {
        self.0.as_deref().unwrap_or(&EMPTY)
    }

    fn node_mut(&mut self) -> &mut Node {
        Arc::make_mut(self.0.get_or_insert_default())
    }

    pub fn get(&self, chain: usize) -> u64 {
        match chain.checked_sub(FANOUT) {
            None => self.node().numbers[chain],
            Some(rest) => self.node().children[rest % FANOUT].get(rest / FANOUT),
        }
    }

    fn set(&mut self, chain: usize, number: u64) {
        match chain.checked_sub(FANOUT) {
            None => self.node_mut().numbers[chain] = number,
            Some(rest) => self.node_mut().children[rest % FANOUT].set(rest / FANOUT, number),
        }
    }

    pub fn holds(&self, stamp: Stamp) -> bool {
        self.get(stamp.chain) >= stamp.number
    }

    pub fn includes(&self, other: &Clock) -> bool {
        let (mine, theirs) = (self.node(), other.node());
        std::ptr::eq(mine, theirs)
            || mine.numbers.iter().zip(&theirs.numbers).all(|(mine, theirs)| mine >= theirs)
                && mine.children.iter().zip(&theirs.children).all(|(mine, it)| it.0.is_none() || mine.includes(it))
    }

    /// An operation's clock without the operation itself.
    pub fn before(&self, stamp: Stamp) -> Clock {
        let mut clock = self.clone();
        clock.set(stamp.chain, stamp.number - 1);
        clock
    }

    pub fn add(&mut self, stamp: Stamp) {
        if !self.holds(stamp) {
            self.set(stamp.chain, stamp.number);
        }
    }

    pub fn join(&mut self, other: &Clock) {
        if other.0.is_none() {
            return;
        }
        if other.includes(self) {
            // Later comparisons then find shared parts.
            self.clone_from(other);
        } else if !self.includes(other) {
            let (mine, theirs) = (self.node_mut(), other.node());
            for (mine, &theirs) in mine.numbers.iter_mut().zip(&theirs.numbers) {
                *mine = theirs.max(*mine);
            }
            for (mine, theirs) in mine.children.iter_mut().zip(&theirs.children) {
                mine.join(theirs);
            }
        }
    }

    /// The last operation of each chain of which this clock holds more than `other`.
    pub fn beyond(&self, other: &Clock) -> Vec<Stamp> {
        let (mine, theirs) = (self.node(), other.node());
        if self.0.is_none() || std::ptr::eq(mine, theirs) {
            return Vec::new();
        }
        let own = (0..FANOUT).filter(|&chain| mine.numbers[chain] > theirs.numbers[chain]);
        let mut stamps: Vec<Stamp> = own.map(|chain| Stamp { chain, number: mine.numbers[chain] }).collect();
        for child in 0..FANOUT {
            for Stamp { chain: rest, number } in mine.children[child].beyond(&theirs.children[child]) {
                stamps.push(Stamp { chain: FANOUT + rest * FANOUT + child, number });
            }
        }
        stamps
    }

    /// A chain that has been begun, and of which both clocks hold the same operations.
    fn common_chain(&self, other: &Clock) -> Option<usize> {
        let (mine, theirs) = (self.0.as_deref()?, other.node());
        let in_child = |child: usize| {
            mine.children[child].common_chain(&theirs.children[child]).map(|rest| FANOUT + rest * FANOUT + child)
        };
        let own = (0..FANOUT).find(|&chain| mine.numbers[chain] != 0 && mine.numbers[chain] == theirs.numbers[chain]);
        own.or_else(|| (0..FANOUT).find_map(in_child))
    }
}

/// Hands out stamps.
#[derive(Debug, Default)]
pub struct Chains {
    issued: Clock,
    count: usize,
}

impl Chains {
    /// Stamps a new operation that is ordered after `clock`, and adds it to the clock.
    pub fn issue(&mut self, clock: &mut Clock) -> Stamp {
        let chain = clock.common_chain(&self.issued).unwrap_or(self.count);
        self.count = self.count.max(chain + 1);
        let stamp = Stamp { chain, number: self.issued.get(chain) + 1 };
        self.issued.add(stamp);
        clock.add(stamp);
        stamp
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clocks_agree_with_reachability() {
        const COUNT: usize = 900;
        let (mut chains, mut random) = (Chains::default(), 12345u64);
        let mut operations: Vec<(Stamp, Clock, Vec<bool>)> = Vec::new();
        for index in 0..COUNT {
            let (mut clock, mut ancestors) = (Clock::default(), Vec::from_iter((0..COUNT).map(|it| it == index)));
            for _ in 0..index % 4 {
                random = random.wrapping_mul(6364136223846793005).wrapping_add(1);
                let (_, before, theirs) = &operations[(random >> 33) as usize % index];
                clock.join(before);
                for (mine, theirs) in ancestors.iter_mut().zip(theirs) {
                    *mine |= theirs;
                }
            }
            operations.push((chains.issue(&mut clock), clock, ancestors));
        }
        assert!((FANOUT + FANOUT * FANOUT..COUNT / 2).contains(&chains.count), "{}", chains.count);
        for (own, clock, ancestors) in &operations {
            let before = clock.before(*own);
            assert_eq!(clock.beyond(&before), [*own]);
            for ((stamp, theirs, _), &is_ancestor) in operations.iter().zip(ancestors) {
                assert_eq!((clock.holds(*stamp), clock.includes(theirs)), (is_ancestor, is_ancestor));
                assert_eq!(before.holds(*stamp), is_ancestor && stamp != own);
            }
        }
    }
}
