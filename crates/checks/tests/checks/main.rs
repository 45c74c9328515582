//! Runs small PTX kernels under the checks, with no CUDA toolchain.

mod caps;
mod fast_paths;
mod faults;
mod harness;
mod random_programs;
mod random_races;
mod workers;
