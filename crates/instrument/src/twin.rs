//! What the host must know to load a twin, to launch it and to read its log.

use crate::abi::Entry;
use findings::{AccessKind, DeviceFrame, DevicePlace, MemorySpace, ObjectKind};
use serde::{Deserialize, Serialize};
use std::ops::Range;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Twin {
    /// A module whose one kernel has the original's name.
    pub ptx: String,
    /// The bytes of each of the original's parameters. Ours comes after them.
    pub parameters: Vec<Range<usize>>,
    /// The words among the arguments that are used as pointers, in the order that [`crate::abi::launch_argument`] takes.
    pub arguments: Vec<PointerArgument>,
    /// What [`crate::abi::links`] needs the addresses of.
    pub links: Vec<Link>,
    /// Indexed by [`crate::abi::Entry::site`].
    pub sites: Vec<Site>,
    /// The calls of functions that were not inlined.
    pub calls: Vec<CallSite>,
    /// The mnemonics of memory accesses that pass through unchecked.
    pub unchecked: Vec<String>,
    /// Whether a launch needs a [`crate::abi::table`].
    pub searches_table: bool,
    /// The largest frame of a recursive function, if there is one.
    pub recursive_frame: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallSite {
    pub callee: String,
    pub frames: Vec<DeviceFrame>,
}

impl Twin {
    /// Where an entry was logged, with as many of the calls that led there as are known. A function that is called
    /// from one place has that caller. Of the others, the entry names the innermost call.
    pub fn place(&self, entry: &Entry) -> DevicePlace {
        let mut place = self.sites[entry.site as usize].place.clone();
        let mut named = (entry.call as usize).checked_sub(1).and_then(|index| self.calls.get(index));
        for _ in 0..self.calls.len() {
            let function = place.frames.last().map_or("", |frame| &frame.function);
            let mut calls = self.calls.iter().filter(|call| call.callee == function);
            let only = calls.next().filter(|_| calls.next().is_none());
            let Some(call) = only.or_else(|| named.take_if(|call| call.callee == function)) else { break };
            place.frames.extend(call.frames.iter().cloned());
        }
        place
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PointerArgument {
    pub parameter: u32,
    /// Within the parameter, which may be a structure.
    pub offset: u32,
    /// What [`crate::Options::trust_arguments`] assumes of the pointer.
    pub alignment: u32,
}

/// An address in the program's module.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Link {
    Variable(String),
    /// The address of a function, which the variable holds at this offset.
    Function {
        variable: String,
        offset: u64,
    },
}

/// An instruction that can write to the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub place: DevicePlace,
    pub kind: SiteKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SiteKind {
    /// `space` is absent for a generic access of unknown origin.
    Access {
        kind: AccessKind,
        space: Option<MemorySpace>,
        size: u32,
        origin: Origin,
    },
    /// A backward branch. The loop `polls` if it reads what other threads write, and changes nothing itself.
    Loop {
        polls: bool,
    },
    RecursiveCall,
    /// A call through a pointer.
    IndirectCall,
    Assert {
        expression: String,
        file: String,
        line: u32,
        function: String,
    },
    Trap,
}

/// What an access is judged against.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// An index into [`Twin::arguments`].
    Argument(u32),
    /// A variable, dynamic shared memory, or a local frame with its function's name.
    Named { kind: ObjectKind, name: Option<String> },
    /// Whatever holds the address.
    Unknown,
}
