//! The front end against NVIDIA's own tools, which must be on PATH.

mod containers;
mod damage;
mod deferred;
mod grammar;
mod linking;
mod round_trip;
mod tools;
