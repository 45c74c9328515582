//! Proves, for one launch, which accesses to global memory stay in bounds, and which objects no two threads share.
//!
//! A kernel's addresses, and the branches that lead to them, are written down once as *terms* of the indices and the
//! arguments. With a launch's shape and arguments filled in, a term has a range, and is mostly linear in the indices.

mod evaluate;
mod private;

use crate::Memory;
use evaluate::Evaluation;
use findings::Dim3;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// An index into [`Formulas::terms`].
pub type TermId = usize;

/// An exact integer. That of a register has the register's bits as its low ones, and that of a predicate is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Term {
    Constant(i64),
    /// A signed number among the kernel's arguments.
    Argument {
        offset: usize,
        bytes: usize,
    },
    /// The position along an axis of the block or, from 3 on, of the grid; and how many there are.
    Index(usize),
    Extent(usize),
    /// An offset from a variable's address.
    InVariable(i64),
    /// Data, which may differ from one use to the next.
    Unknown,
    /// The number that so many low bits stand for, with a sign or without.
    Narrow {
        value: TermId,
        bits: u32,
        is_signed: bool,
    },
    Apply(Operator, TermId, TermId),
    /// A predicate, and the results if it holds and if not.
    Select(TermId, TermId, TermId),
    /// A loop's variable: its start, and what each round adds.
    Counter(TermId, TermId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    ShiftLeft,
    ShiftRight,
    Min,
    Max,
    And,
    Or,
    Xor,
    Less,
    Equal,
}

/// An access of the kernel itself that may go to global memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Formula {
    pub memory: Memory,
    pub line: u32,
    pub address: TermId,
    pub size: u32,
    pub writes: bool,
    /// Predicates that have these values wherever it happens. No data and no loop changes them.
    pub conditions: Vec<(TermId, bool)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Formulas {
    /// Each names only earlier ones.
    pub terms: Vec<Term>,
    pub accesses: Vec<Formula>,
    /// The objects that would be recorded, and all of whose accesses are among those.
    pub objects: Vec<Memory>,
}

/// What the formulas tell of one launch.
pub struct Reach {
    /// One bit for each of [`Formulas::objects`], set if no thread writes bytes that another touches.
    pub private: u32,
    /// For each access, the addresses that it may touch. Empty if it does not happen, and absent if they are not known.
    pub bytes: Vec<Option<Range<u64>>>,
}

impl Formulas {
    /// The bytes of the arguments that [`Formulas::reach`] depends on.
    pub fn inputs<'a>(&self, arguments: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        self.terms.iter().filter_map(|term| match *term {
            Term::Argument { offset, bytes } => arguments.get(offset..offset + bytes),
            _ => None,
        })
    }

    pub fn reach(&self, grid: Dim3, block: Dim3, arguments: &[u8]) -> Reach {
        let mut anywhere = Evaluation::new(&self.terms, grid, block, arguments);
        let mut places = Vec::with_capacity(self.accesses.len());
        for alike in self.accesses.chunk_by(|one, next| one.conditions == next.conditions) {
            let mut there = anywhere.assuming(&alike[0].conditions);
            places.extend(alike.iter().map(|access| Some(private::Place::of(access, there.as_mut()?))));
        }
        let is_private = |object: &Memory| {
            let of_object = places.iter().flatten().filter(|place| place.access.memory == *object);
            private::are_private(of_object.collect())
        };
        let private = self.objects.iter().rev().fold(0, |all, object| all << 1 | u32::from(is_private(object)));
        let bytes = |place: &Option<private::Place<'_>>| {
            let Some(place) = place else { return Some(0..0) };
            let bytes = place.bytes.as_ref()?;
            Some(bytes.start.try_into().ok()?..bytes.end.try_into().ok()?)
        };
        Reach { private, bytes: places.iter().map(bytes).collect() }
    }
}
