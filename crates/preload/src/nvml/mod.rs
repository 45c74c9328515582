//! NVIDIA's management library, NVML, for the virtual GPU.
//!
//! Its queries are how frameworks count devices before a fork, so none of them starts CUDA.

mod queries;

use crate::attach::{self, ElfFile};
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// `nvmlReturn_t`, other than success.
#[derive(Clone, Copy)]
enum Status {
    Uninitialized = 1,
    InvalidArgument = 2,
    NotSupported = 3,
    NotFound = 6,
    InsufficientSize = 7,
    FunctionNotFound = 13,
}

type Result<T = ()> = std::result::Result<T, Status>;

/// The pointers of `abi` fail only for being null.
impl From<rules::Error> for Status {
    fn from(_: rules::Error) -> Status {
        Status::InvalidArgument
    }
}

/// How many initialisations have not been shut down.
static USERS: AtomicU32 = AtomicU32::new(0);

pub fn attach(file: &ElfFile) -> std::io::Result<()> {
    let served = queries::entries();
    let address_of = |name: &str| match name {
        "nvmlInit" | "nvmlInit_v2" | "nvmlInitWithFlags" => initialize as *const (),
        "nvmlShutdown" => shut_down as *const (),
        "nvmlErrorString" => error_string as *const (),
        "nvmlSystemGetNVMLVersion" => queries::own_version as *const (),
        _ => served.iter().find(|entry| entry.0 == name).map_or(not_supported as *const (), |entry| entry.1),
    };
    attach::redirect(file.functions(&["nvml"]).iter().map(|it| (it, address_of(it.name) as usize)).collect())
}

fn code_of(result: Result) -> u32 {
    result.err().map_or(0, |status| status as u32)
}

fn serve(body: impl FnOnce() -> Result) -> u32 {
    code_of(if USERS.load(Relaxed) == 0 { Err(Status::Uninitialized) } else { body() })
}

/// Its flags only say what to do when there is no GPU.
extern "C" fn initialize() -> u32 {
    USERS.fetch_add(1, Relaxed);
    0
}

extern "C" fn shut_down() -> u32 {
    code_of(USERS.fetch_update(Relaxed, Relaxed, |users| users.checked_sub(1)).map(drop).or(Err(Status::Uninitialized)))
}

/// Real cards give this answer too, for a sensor or a feature that they lack, so programs expect it.
extern "C" fn not_supported() -> u32 {
    serve(|| Err(Status::NotSupported))
}

extern "C" fn error_string(code: u32) -> *const c_char {
    let text: &CStr = match code {
        0 => c"Success",
        1 => c"Uninitialized",
        2 => c"Invalid Argument",
        3 => c"Not Supported",
        6 => c"Not Found",
        7 => c"Insufficient Size",
        13 => c"Function Not Found",
        _ => c"Unknown Error",
    };
    text.as_ptr()
}
