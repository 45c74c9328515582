//! The parts of a GPU that work takes turns at.

use findings::Bound;
use std::ops::{Index, IndexMut};

/// An amount of the first eight is in instructions of a warp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Issue,
    Fma,
    /// The half of the FMA pipe that can multiply integers.
    Multiplier,
    Alu,
    Fp64,
    /// Conversions to or from double.
    Fp64Conversion,
    Special,
    Texture,
    /// In multiply-adds of half precision.
    Tensor,
    /// In wavefronts.
    LoadStore,
    /// In different addresses of a warp.
    Constant,
    /// In flits from a multiprocessor to the L2 cache: one for a line's address, and one for each sector written.
    Requests,
    /// In sectors that come back.
    Responses,
    /// In bytes, as is the next.
    Dram,
    Bus,
    /// In cycles at the most contended place.
    Atomics,
    /// In cycles that a block waits.
    Latency,
}

impl Unit {
    pub const ALL: [Unit; 17] = {
        use Unit::*;
        [
            Issue,
            Fma,
            Multiplier,
            Alu,
            Fp64,
            Fp64Conversion,
            Special,
            Texture,
            Tensor,
            LoadStore,
            Constant,
            Requests,
            Responses,
            Dram,
            Bus,
            Atomics,
            Latency,
        ]
    };

    pub fn bound(self) -> Bound {
        match self {
            Unit::Issue => Bound::Issue,
            Unit::Fma => Bound::Fp32,
            Unit::Multiplier | Unit::Alu => Bound::Integer,
            Unit::Fp64 | Unit::Fp64Conversion => Bound::Fp64,
            Unit::Special => Bound::Special,
            Unit::Tensor => Bound::Tensor,
            Unit::Texture | Unit::LoadStore | Unit::Constant => Bound::L1,
            Unit::Requests | Unit::Responses => Bound::L2,
            Unit::Dram => Bound::Dram,
            Unit::Bus => Bound::Bus,
            Unit::Atomics => Bound::Atomics,
            Unit::Latency => Bound::Latency,
        }
    }

    /// Each scheduler has its own, so that a lone warp gets only a part of the multiprocessor's rate.
    pub fn is_per_scheduler(self) -> bool {
        use Unit::*;
        matches!(self, Issue | Fma | Multiplier | Alu | Fp64 | Fp64Conversion | Special | Tensor)
    }
}

/// A number for each unit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amounts([f64; Unit::ALL.len()]);

impl Amounts {
    pub fn of(pairs: &[(Unit, f64)]) -> Amounts {
        let mut amounts = Amounts::default();
        for &(unit, amount) in pairs {
            amounts[unit] += amount;
        }
        amounts
    }

    pub fn from_fn(amount: impl FnMut(Unit) -> f64) -> Amounts {
        Amounts(Unit::ALL.map(amount))
    }

    pub fn add_scaled(&mut self, other: &Amounts, factor: f64) {
        for (sum, more) in self.0.iter_mut().zip(other.0) {
            *sum += more * factor;
        }
    }

    pub fn scaled(&self, factor: f64) -> Amounts {
        Amounts(self.0.map(|amount| amount * factor))
    }
}

impl Index<Unit> for Amounts {
    type Output = f64;

    fn index(&self, unit: Unit) -> &f64 {
        &self.0[unit as usize]
    }
}

impl IndexMut<Unit> for Amounts {
    fn index_mut(&mut self, unit: Unit) -> &mut f64 {
        &mut self.0[unit as usize]
    }
}
