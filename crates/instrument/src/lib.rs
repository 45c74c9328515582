//! Rewrites a kernel so that it checks itself. Nothing here knows the driver.
//!
//! An instrumented kernel is a module of its own, with the kernel and all that it calls. It reaches the variables of
//! the program's module by address, and takes one more argument, which holds the bounds of the pointers among the
//! others. A check is a comparison and a branch; all else happens out of line, in `support.ptx`. [`abi`] is what the
//! host and the kernel agree on. [`proof`] and [`formulas`] tell which checks a launch does not need.

pub mod abi;
mod analysis;
pub mod counting;
mod extract;
pub mod formulas;
mod kernel;
pub mod parking;
pub mod proof;
pub mod race;
mod rewrite;
mod survey;
pub mod tensor_maps;

pub use kernel::*;
pub use race::{AccessAttributes, Memory, ReleaseScope, SyncContext};
use rules::race::Strength;
pub use survey::Survey;

use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Changes with the version and with the sources of this crate, so that a cache never serves an outdated instrumented
/// kernel.
pub const FINGERPRINT: &str = concat!(env!("CARGO_PKG_VERSION"), "-", env!("SOURCES_HASH"));

/// The bytes that any index of 32 bits reaches.
pub const INDEX_REACH: u64 = 1 << 31;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Options {
    /// Check memory accesses and the depth of recursion.
    pub memory: bool,
    /// Watch every loop. Loops that wait for other threads are always watched, since those threads may be stopped.
    pub hang: bool,
    /// Report uses of undefined values.
    pub init: bool,
    pub race: bool,
    /// Count a profile, print nothing, and write only to saved objects. See [`counting`]. It needs `memory` and
    /// `keep_going`, and rules out `race`.
    pub counts: bool,
    /// Check barriers and the masks of warp operations.
    pub sync: bool,
    /// Report wrong numbers.
    pub numeric: bool,
    /// Among those, indices that wrap. Only an object of more than [`INDEX_REACH`] bytes needs one that can.
    pub indices: bool,
    /// Record every access to global memory, since arguments overlap or other work may run beside the launch.
    pub record_all_global: bool,
    /// Follow undefined values however long that takes to compile. Otherwise a large instrumented kernel only notes
    /// that it met one.
    pub follow_in_large: bool,
    /// Skip a bad access and go on. Otherwise its thread ends.
    pub keep_going: bool,
    /// One bit for each of [`InstrumentedKernel::arguments`]. Every launch will pass aligned pointers and
    /// [`abi::Policy::Origin`] for the others. A failed check is then final, which makes for better machine code.
    pub untrusted_arguments: u64,
    /// The most registers with which as many blocks are resident as of the original.
    pub resident_registers: Option<u32>,
    /// The most that are worth their cost in resident blocks, if that is known.
    pub preferred_registers: Option<u32>,
    /// The most registers with which the launch fits at all.
    pub register_limit: Option<u32>,
    /// Call the code that is out of line by the standard convention, which costs registers. With its own convention
    /// ptxas runs out of predicates in some large kernels.
    pub standard_calls: bool,
    /// Variables that the instrumented kernel has its own copy of, because the host cannot find them in the program's
    /// module.
    pub private_variables: Vec<String>,
    /// One lane records an atomic for all of its warp that have the same address.
    pub merges_atomics: bool,
    /// What holds for every launch of the instrumented kernel.
    pub proof: proof::Proof,
    /// The objects of which no thread writes a byte that another touches.
    pub private_objects: Vec<Memory>,
    /// The lines of the PTX whose accesses through an argument stay within its bounds. That argument is aligned.
    pub inside_arguments: BTreeSet<u32>,
}

/// Why a kernel can have no instrumented kernel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("its module's PTX does not define it")]
    NoSuchKernel,
    #[error("it calls `{0}`, which has no PTX")]
    ExternalCall(String),
    #[error("it launches kernels")]
    ChildLaunch,
    #[error("it uses the address of `{0}`, which no variable of its module holds")]
    FunctionAddress(String),
    #[error("it uses the texture or surface reference `{0}`")]
    TextureReference(String),
    #[error("its arguments leave no room for ours")]
    TooManyArguments,
    #[error("`{0}` has a form that cannot be rewritten")]
    Instruction(String),
}

pub fn instrument(module: &ptx::Module, kernel: &str, options: &Options) -> Result<InstrumentedKernel, Refusal> {
    rewrite::rewrite(extract::extract(module, kernel)?, options)
}

/// Of the options, only `memory`, `race`, `keep_going` and `counts` matter.
pub fn survey(module: &ptx::Module, kernel: &str, options: &Options) -> Result<Survey, Refusal> {
    rewrite::survey(extract::extract(module, kernel)?, options)
}
