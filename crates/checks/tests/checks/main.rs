//! Runs small PTX kernels under the checks, with no CUDA toolchain.

mod harness;
mod random_programs;
mod random_races;
