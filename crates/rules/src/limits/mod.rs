//! Every cap that can lose a finding. Each names the [`findings::Limit`] or the [`findings::UncheckedReason`] that the
//! run reports when it hits the cap.

pub mod gpu;
pub mod host;
pub mod kernels;
