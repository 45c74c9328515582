//! What `doctor` asks the preloaded library about a program that is not run.

use serde::{Deserialize, Serialize};

/// If it is set, the library reads a [`Survey`] from standard input, writes the [`SurveyAnswer`], and exits.
pub const SURVEY_VARIABLE: &str = "WARPGRIND_SURVEY";

#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    /// The functions that the program refers to, which need not be CUDA's.
    pub symbols: Vec<String>,
    /// The files of the shared libraries that it links.
    pub libraries: Vec<String>,
    /// For each module, the PTX of the objects that it is linked from.
    pub modules: Vec<Vec<String>>,
}

/// What the virtual GPU would refuse.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SurveyAnswer {
    /// Those of which no call is served.
    pub libraries: Vec<String>,
    pub calls: Vec<String>,
    /// A kernel's mangled name, and something in it that cannot run.
    pub in_kernels: Vec<(String, String)>,
    /// Why some modules cannot be loaded.
    pub bad_modules: Vec<String>,
}
