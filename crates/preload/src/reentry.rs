//! Tells whether a thread is inside warpgrind, where it may hold locks.
//!
//! A signal handler of the program's can interrupt it there, and call a function that we wrap.

use std::cell::Cell;

thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });

pub fn inside<T>(work: impl FnOnce() -> T) -> T {
    let was_inside = IS_INSIDE.replace(true);
    let result = work();
    IS_INSIDE.set(was_inside);
    result
}

pub fn is_inside() -> bool {
    IS_INSIDE.get()
}
