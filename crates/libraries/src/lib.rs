//! cuBLAS, cuBLASLt and cuFFT: what each call touches, and its result on the CPU.
//!
//! A call's arguments become [`Work`], which lists *jobs*: some [`View`]s to read, some to write, and the function
//! between them. Everything is computed in double precision, and rounded once when it is stored.

#![forbid(unsafe_code)]

mod blas;
mod fft;
mod functions;
mod lt;
mod matrix;
mod numbers;
mod observers;
mod view;
mod work;

pub use functions::{Function, Library, Service};
pub use observers::{Observer, RealLibrary};
pub use view::View;
pub use work::{Footprint, Memory, Work};

use rules::transfers::Transfer;

/// Why a call does not do its work.
#[derive(Clone, Debug)]
pub enum Failure {
    /// The real library returns this status, because of this parameter.
    Status(u32, &'static str),
    /// A call of CUDA's has failed, or an array is not where it should be.
    Cuda(rules::Error),
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

impl From<rules::Error> for Failure {
    fn from(error: rules::Error) -> Failure {
        Failure::Cuda(error)
    }
}

fn require(condition: bool, status: u32, parameter: &'static str) -> Result {
    if condition { Ok(()) } else { Err(Failure::Status(status, parameter)) }
}

fn unsupported<T>(what: &'static str) -> Result<T> {
    Err(rules::Error::Unsupported(what).into())
}

/// The checked program, during one call.
pub trait Reader {
    /// False if the address is not the host's.
    fn read(&self, address: u64, into: &mut [u8]) -> bool;
    /// Whether it lies in memory that CUDA has allocated.
    fn is_allocated(&self, address: u64) -> bool;
    /// For a mistake that the real library lets pass.
    fn report_invalid(&self, parameter: &str);
    fn report_overlap(&self, result: &str);
}

/// What a call that is served may do to the program besides.
pub trait Program: Reader {
    fn write(&self, address: u64, from: &[u8]) -> bool;
    /// Waits for the device, if it can.
    fn synchronize(&self);
    /// Fails if there is no context to work in.
    fn enter(&self) -> Result;
    fn submit(&self, stream: u64, work: Work) -> Result;
    /// Without a stream it is synchronous.
    fn copy(&self, transfer: Transfer, stream: Option<u64>) -> Result;
}
