//! An access's place in the memory consistency model (PTX ISA, sections 8.4 and 8.5).

use crate::{Category, Instruction, Modifier, Space};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Weak,
    Volatile,
    Relaxed,
    Acquire,
    Release,
    AcquireRelease,
}

/// The threads for which an operation is atomic, or to which it releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Block,
    Cluster,
    Device,
    /// Includes the host and other devices. Within one launch it is the same as `Device`.
    System,
}

impl Order {
    pub fn named_by(modifier: Modifier) -> Option<Order> {
        match modifier {
            Modifier::Weak => Some(Order::Weak),
            Modifier::Volatile => Some(Order::Volatile),
            Modifier::Relaxed => Some(Order::Relaxed),
            Modifier::Acquire => Some(Order::Acquire),
            Modifier::Release => Some(Order::Release),
            Modifier::AcqRel => Some(Order::AcquireRelease),
            _ => None,
        }
    }

    pub fn is_strong(self) -> bool {
        self != Order::Weak
    }

    pub fn releases(self) -> bool {
        matches!(self, Order::Release | Order::AcquireRelease)
    }
}

impl Scope {
    pub fn named_by(modifier: Modifier) -> Option<Scope> {
        match modifier {
            Modifier::Cta => Some(Scope::Block),
            Modifier::Cluster => Some(Scope::Cluster),
            Modifier::Gpu | Modifier::Gl => Some(Scope::Device),
            Modifier::Sys | Modifier::Volatile => Some(Scope::System),
            _ => None,
        }
    }
}

impl Instruction {
    /// The order of a load, a store or an atomic.
    ///
    /// One that bypasses the first-level cache counts as relaxed. The ISA calls that a hint, but it is how code from
    /// before the memory model makes its flags, and the hardware keeps such accesses coherent.
    pub fn order(&self) -> Order {
        let bypasses_cache = || {
            matches!(self.space(), None | Some(Space::Global))
                && self.modifiers().any(|modifier| matches!(modifier, Modifier::Cg | Modifier::Cv | Modifier::Wt))
        };
        match (self.modifiers().find_map(Order::named_by), self.opcode.category()) {
            (Some(named), _) => named,
            (None, Category::Atomic) => Order::Relaxed,
            (None, Category::Load | Category::Store) if bypasses_cache() && !self.has(Modifier::Nc) => Order::Relaxed,
            (None, _) => Order::Weak,
        }
    }

    /// The scope of a strong access or a fence.
    pub fn scope(&self) -> Scope {
        self.modifiers().find_map(Scope::named_by).unwrap_or(Scope::Device)
    }
}
