//! What the host must know of a kernel to choose its instrumented kernel.

use crate::formulas::Formulas;
use crate::{Memory, PointerArgument};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The first three are those of every [`crate::InstrumentedKernel`] with the same checks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Survey {
    pub parameters: Vec<Range<usize>>,
    pub arguments: Vec<PointerArgument>,
    pub global_uses: Vec<(Memory, bool)>,
    pub formulas: Formulas,
    /// The bytes of the arguments that [`crate::proof::owners`] depends on, for the formulas' objects.
    pub steering_arguments: Vec<Range<usize>>,
    /// Empty without [`crate::Options::counts`].
    pub footprint: crate::counting::Footprint,
}
