//! What each instruction does besides computing. Analyses ask here, and do not list opcodes of their own.
//!
//! The one match in [`Instruction::effects`] has no default, so a new [`Category`] does not compile without an entry.

use crate::{Category, Instruction, Modifier, Opcode, Operand, RegisterId, Scope, Space};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Effects {
    /// The first operand is a result, unless it is an address.
    pub has_result: bool,
    /// It does nothing but compute its result from its other operands.
    pub is_pure: bool,
    pub memory: MemoryEffect,
    pub synchronization: Synchronization,
    pub control: Control,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryEffect {
    None,
    /// These three touch one value or vector of the instruction's type.
    Load,
    Store,
    Atomic,
    /// It reads or updates an mbarrier.
    Mbarrier,
    /// `cp.async`, from its second address to its first.
    Copy,
    /// Each lane gives the address of a matrix's row.
    RowLoad,
    RowStore,
    /// A texture or a surface, through its handle.
    Image,
    /// Bytes that its operands do not spell out.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Synchronization {
    None,
    /// The lanes of a warp meet.
    Warp,
    /// Threads of the block or the cluster meet, at a barrier or an mbarrier.
    Barrier(Scope),
    Fence {
        scope: Scope,
        releases: bool,
    },
    /// A strong access. [`Instruction::order`] and [`Instruction::scope`] tell more.
    Access,
    /// It may order any threads.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Next,
    Branch,
    Call,
    Return,
    /// The thread ends.
    Exit,
}

const NOTHING: Effects = Effects {
    has_result: false,
    is_pure: false,
    memory: MemoryEffect::None,
    synchronization: Synchronization::None,
    control: Control::Next,
};
const RESULT: Effects = Effects { has_result: true, ..NOTHING };
const IN_WARP: Effects = Effects { synchronization: Synchronization::Warp, ..RESULT };

impl Instruction {
    pub fn effects(&self) -> Effects {
        use Category::*;
        match self.opcode.category() {
            Arithmetic | MultiplyAdd | SignOrExtreme | DotProduct | BitField | Logic | Shift | Comparison
            | Selection | Move | Conversion | AddressConversion | Video | VideoOnHalves | VideoOnBytes => {
                Effects { is_pure: !self.has(Modifier::Cc), ..RESULT }
            }
            Carry | ActiveMask | ImageQuery | CachePolicy => RESULT,
            Load => self.access(MemoryEffect::Load),
            Store => self.access(MemoryEffect::Store),
            Atomic => self.access(MemoryEffect::Atomic),
            Copy if self.has(Modifier::Mbarrier) => self.mbarrier(),
            Copy if self.addresses().next().is_none() || self.has(Modifier::Prefetch) => NOTHING,
            Copy if self.has(Modifier::Bulk) => Effects { memory: MemoryEffect::Unknown, ..NOTHING },
            Copy => Effects { memory: MemoryEffect::Copy, ..NOTHING },
            Mbarrier => self.mbarrier(),
            TensorMap if self.has(Modifier::CpFenceproxy) => Effects { memory: MemoryEffect::Unknown, ..IN_WARP },
            TensorMap | Discard => Effects { memory: MemoryEffect::Unknown, ..NOTHING },
            Texture | Surface => Effects { memory: MemoryEffect::Image, ..RESULT },
            Stack => Effects { has_result: self.opcode != Opcode::Stackrestore, ..NOTHING },
            Branch => Effects { control: Control::Branch, ..NOTHING },
            Call => {
                let has_result = matches!(self.operands.first(), Some(Operand::List(_)));
                Effects { has_result, control: Control::Call, ..NOTHING }
            }
            Return => Effects { control: Control::Return, ..NOTHING },
            Exit => Effects { control: Control::Exit, ..NOTHING },
            Barrier if self.has(Modifier::Warp) => Effects { has_result: false, ..IN_WARP },
            Barrier => Effects { has_result: self.has(Modifier::Red), synchronization: self.barrier(), ..NOTHING },
            // A proxy fence orders one thread's own accesses.
            Fence if self.has(Modifier::Proxy) => NOTHING,
            Fence => {
                let releases = !self.has(Modifier::Acquire);
                Effects { synchronization: Synchronization::Fence { scope: self.scope(), releases }, ..NOTHING }
            }
            WarpExchange => IN_WARP,
            // `wmma.load` and `wmma.store` have an address and a stride, and `wgmma` has descriptors.
            Matrix if self.addresses().next().is_some() || self.has(Modifier::MmaAsync) => {
                Effects { memory: MemoryEffect::Unknown, ..IN_WARP }
            }
            Matrix => IN_WARP,
            MatrixLoad => Effects { memory: MemoryEffect::RowLoad, ..IN_WARP },
            MatrixStore => Effects { memory: MemoryEffect::RowStore, ..IN_WARP },
            Breakpoint | Sleep | Hint => NOTHING,
            Multimem | ClusterLaunch | Unknown => {
                Effects { memory: MemoryEffect::Unknown, synchronization: Synchronization::Unknown, ..RESULT }
            }
        }
    }

    fn access(&self, memory: MemoryEffect) -> Effects {
        let synchronization = if self.order().is_strong() { Synchronization::Access } else { Synchronization::None };
        Effects { memory, synchronization, ..RESULT }
    }

    fn mbarrier(&self) -> Effects {
        let memory = if self.addresses().next().is_some() { MemoryEffect::Mbarrier } else { MemoryEffect::None };
        Effects { memory, synchronization: self.barrier(), ..RESULT }
    }

    fn barrier(&self) -> Synchronization {
        let spans_cluster = self.has(Modifier::Cluster) || self.spaces().any(|space| space == Space::SharedCluster);
        Synchronization::Barrier(if spans_cluster { Scope::Cluster } else { Scope::Block })
    }

    /// The operands in square brackets, other than those of textures and tensors.
    pub fn addresses(&self) -> impl Iterator<Item = crate::Address> + '_ {
        self.operands.iter().filter_map(|operand| if let Operand::Address(it) = operand { Some(*it) } else { None })
    }

    /// The operand that the instruction writes.
    pub fn result(&self) -> Option<&Operand> {
        match self.operands.first()? {
            Operand::Address(_) | Operand::TextureAddress(_) => None,
            result if self.effects().has_result => Some(result),
            _ => None,
        }
    }

    /// The operands that the instruction reads.
    pub fn inputs(&self) -> &[Operand] {
        &self.operands[usize::from(self.result().is_some())..]
    }

    /// Calls `visit` for each register that the instruction may write.
    pub fn for_each_result(&self, visit: &mut impl FnMut(RegisterId)) {
        if let Some(result) = self.result() {
            result.for_each_register(visit);
        }
    }

    /// Whether control may go anywhere but to the next instruction.
    pub fn transfers_control(&self) -> bool {
        self.effects().control != Control::Next
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Order;

    fn instruction(text: &str) -> Instruction {
        let text = format!(".version 8.0 .target sm_90 .entry k() {{ .reg .pred p; .reg .b32 a, b; {text}; }}");
        crate::parse(&text).unwrap().functions[0].instructions().next().unwrap().clone()
    }

    /// As the syntax in the PTX ISA gives them.
    #[test]
    fn only_destinations_are_results() {
        let with = ["add.u32 a, b, 1", "bar.red.popc.u32 a, 0, p", "atom.add.u32 a, [b], 1", "stacksave.u32 a"];
        let without = ["bar.sync a", "bar.warp.sync a", "red.add.u32 [b], a", "nanosleep.u32 a", "stackrestore.u32 a"];
        assert!(with.iter().all(|text| instruction(text).result().is_some()));
        assert!(without.iter().all(|text| instruction(text).result().is_none()));
    }

    #[test]
    fn an_opcode_that_is_not_known_may_do_anything() {
        let effects = instruction("tcgen05.commit [a]").effects();
        assert_eq!((effects.memory, effects.synchronization), (MemoryEffect::Unknown, Synchronization::Unknown));
    }

    #[test]
    fn accesses_that_bypass_the_first_cache_are_relaxed() {
        for (text, order) in [
            ("ld.global.cg.u32 a, [b]", Order::Relaxed),
            ("st.wt.u32 [b], a", Order::Relaxed),
            ("ld.global.cs.u32 a, [b]", Order::Weak),
            ("ld.global.cg.nc.u32 a, [b]", Order::Weak),
            ("cp.async.cg.shared.global [a], [b], 16", Order::Weak),
            ("atom.release.gpu.add.u32 a, [b], 1", Order::Release),
        ] {
            assert_eq!(instruction(text).order(), order, "{text}");
        }
    }
}
