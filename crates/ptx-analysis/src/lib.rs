//! Questions about PTX whose answers show a race to be harmless. Both back ends ask them, and only once they have
//! seen a race.

#![forbid(unsafe_code)]

mod arithmetic;
mod reader;
mod second_look;

pub use reader::{Launch, is_read_discarded, is_read_unprepared};
pub use second_look::{SecondLook, second_look, second_look_at_line};
