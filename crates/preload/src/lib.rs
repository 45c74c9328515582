//! The library that is preloaded into the checked program: the C ABI, attaching, and signals.
