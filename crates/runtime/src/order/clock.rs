//! Vector clocks over chains of operations.
//!
//! A chain is any sequence in which each operation is ordered after the one before. Streams come and go and graphs
//! branch, but there are only as many chains as operations were ever unordered at one time.

/// An operation's chain, and its number there, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub chain: usize,
    pub number: u64,
}

/// A set of operations that holds all that are ordered before its members.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Clock(Vec<u64>);

impl Clock {
    pub fn get(&self, chain: usize) -> u64 {
        self.0.get(chain).copied().unwrap_or(0)
    }

    pub fn holds(&self, stamp: Stamp) -> bool {
        self.get(stamp.chain) >= stamp.number
    }

    pub fn includes(&self, other: &Clock) -> bool {
        other.0.iter().enumerate().all(|(chain, &number)| self.get(chain) >= number)
    }

    /// Whether all that is ordered before the operation with this stamp and clock is in the set.
    pub fn includes_all_before(&self, stamp: Stamp, clock: &Clock) -> bool {
        clock.0.iter().enumerate().all(|(chain, &number)| self.get(chain) + u64::from(chain == stamp.chain) >= number)
    }

    /// An operation's clock without the operation itself.
    pub fn before(&self, stamp: Stamp) -> Clock {
        let mut clock = self.clone();
        clock.0[stamp.chain] = stamp.number - 1;
        clock
    }

    pub fn add(&mut self, stamp: Stamp) {
        self.widen(stamp.chain + 1);
        self.0[stamp.chain] = self.0[stamp.chain].max(stamp.number);
    }

    pub fn join(&mut self, other: &Clock) {
        self.widen(other.0.len());
        self.0.iter_mut().zip(&other.0).for_each(|(mine, &theirs)| *mine = theirs.max(*mine));
    }

    fn widen(&mut self, chains: usize) {
        self.0.resize(self.0.len().max(chains), 0);
    }
}

/// Hands out stamps.
#[derive(Debug, Default)]
pub struct Chains {
    issued: Clock,
}

impl Chains {
    /// Stamps a new operation that is ordered after `clock`, and adds it to the clock.
    pub fn issue(&mut self, clock: &mut Clock) -> Stamp {
        let chains = self.issued.0.len();
        let chain = (0..chains).find(|&chain| clock.get(chain) == self.issued.get(chain)).unwrap_or(chains);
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
        let (mut chains, mut random) = (Chains::default(), 12345u64);
        let mut operations: Vec<(Stamp, Clock, u128)> = Vec::new();
        for index in 0..128 {
            let (mut clock, mut ancestors) = (Clock::default(), 1u128 << index);
            for _ in 0..index.min(2) {
                random = random.wrapping_mul(6364136223846793005).wrapping_add(1);
                let (_, before, theirs) = &operations[(random >> 33) as usize % index];
                clock.join(before);
                ancestors |= theirs;
            }
            operations.push((chains.issue(&mut clock), clock, ancestors));
        }
        for (_, clock, ancestors) in &operations {
            for (index, (stamp, ..)) in operations.iter().enumerate() {
                assert_eq!(clock.holds(*stamp), ancestors >> index & 1 == 1);
            }
        }
    }
}
