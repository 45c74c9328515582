//! Which of our functions stands for a CUDA function of a given name.

use super::public_name;
use crate::process;
use findings::Obstacle;
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

/// More than CUDA has functions.
const REFUSALS: usize = 2048;
const REFUSAL_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub struct Entry {
    pub name: &'static str,
    /// For the legacy and for the per-thread default stream.
    pub addresses: [usize; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Runtime12,
    Runtime13,
    Driver,
}

static ENTRIES: LazyLock<FxHashMap<&str, Entry>> =
    LazyLock::new(|| crate::api::entries().into_iter().map(|entry| (entry.name, entry)).collect());

/// The number of each function that CUDA has.
static NUMBERS: LazyLock<FxHashMap<&str, usize>> = LazyLock::new(|| all_names().zip(0..REFUSALS).collect());

fn all_names() -> impl Iterator<Item = &'static str> {
    stubs::runtime_functions().chain(stubs::driver_functions().map(|(name, _)| name))
}

/// `None` if CUDA has no such function. For one that we lack, it is code that stops the run by its name.
pub fn address_of(symbol: &str, flavor: Flavor) -> Option<usize> {
    let number = *NUMBERS.get(symbol)?;
    let twin_of = symbol.strip_suffix("_ptsz").or_else(|| symbol.strip_suffix("_ptds"));
    let name = twin_of.unwrap_or(symbol);
    let older = (flavor == Flavor::Runtime12).then(|| ENTRIES.get(&*format!("{name}__12"))).flatten();
    Some(match older.or_else(|| ENTRIES.get(name)) {
        Some(entry) => entry.addresses[usize::from(twin_of.is_some())],
        None => (refusals as *const () as usize).next_multiple_of(REFUSAL_BYTES) + number * REFUSAL_BYTES,
    })
}

/// One entry point for each number, which passes that number to [`refuse`].
#[unsafe(naked)]
extern "C" fn refusals() {
    std::arch::naked_asm!(
        ".set .Lnumber, 0",
        ".rept {count}",
        ".balign {bytes}",
        "mov edi, offset .Lnumber",
        "jmp {refuse}",
        ".set .Lnumber, .Lnumber + 1",
        ".endr",
        count = const REFUSALS,
        bytes = const REFUSAL_BYTES,
        refuse = sym refuse,
    )
}

extern "C" fn refuse(number: u32) -> ! {
    let name = all_names().nth(number as usize).map_or("", public_name);
    crate::python::with_lines_noted(name, || process::stop(Obstacle::UnsupportedCall { name: name.into(), detail: None }))
}
