//! Advice on where managed memory should live. It is checked and remembered, and moves nothing.

use super::Session;
use super::work::Work;
use crate::{Error, Result, rules};
use findings::{AccessKind, ObjectKind};
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Location {
    Device(u32),
    Host,
}

/// For a whole allocation, where hardware keeps it by the page.
#[derive(Default)]
pub(super) struct Advice {
    is_read_mostly: bool,
    preferred: Option<Location>,
    accessed_by: BTreeSet<Location>,
    last_prefetch: Option<Location>,
}

impl Location {
    pub const HOST_ID: i32 = -1;
    pub const INVALID_ID: i32 = -2;

    fn id(location: Option<Location>) -> i32 {
        match location {
            Some(Location::Device(device)) => device as i32,
            Some(Location::Host) => Location::HOST_ID,
            None => Location::INVALID_ID,
        }
    }
}

impl Session<'_> {
    /// `advice` is a `cudaMemoryAdvise`, and `location` is looked at only where it matters.
    pub fn advise(&mut self, address: u64, size: u64, advice: u32, location: Result<Location>) -> Result {
        self.with_advice(address, size, |kept| {
            match advice {
                1 | 2 => kept.is_read_mostly = advice == 1,
                3 => kept.preferred = Some(location?),
                4 => kept.preferred = None,
                5 => _ = kept.accessed_by.insert(location?),
                6 => _ = kept.accessed_by.remove(&location?),
                _ => return Err(Error::bad_argument("advice")),
            }
            Ok(())
        })?
    }

    pub fn prefetch(&mut self, address: u64, size: u64, location: Location, stream: u64) -> Result {
        self.with_advice(address, size, |advice| advice.last_prefetch = Some(location))?;
        self.submit(stream, Work::Nothing)
    }

    pub fn attach_to_stream(&mut self, address: u64, stream: u64) -> Result {
        self.with_advice(address, 0, |_| ())?;
        self.submit(stream, Work::Nothing)
    }

    /// `attribute` is a `cudaMemRangeAttribute`.
    pub fn range_attribute(&mut self, address: u64, size: u64, attribute: u32) -> Result<Vec<i32>> {
        self.with_advice(address, size, |advice| match attribute {
            1 => Ok(vec![advice.is_read_mostly.into()]),
            2 | 6 => Ok(vec![Location::id(advice.preferred)]),
            3 => Ok(advice.accessed_by.iter().map(|&location| Location::id(Some(location))).collect()),
            4 | 8 => Ok(vec![Location::id(advice.last_prefetch)]),
            _ => Err(Error::Unsupported("this attribute")),
        })?
    }

    fn with_advice<T>(&mut self, address: u64, size: u64, action: impl FnOnce(&mut Advice) -> T) -> Result<T> {
        let object =
            self.runtime.memory.find(address).filter(|object| object.description().kind == ObjectKind::Managed);
        let object = object.ok_or_else(|| Error::bad_argument("devPtr"))?;
        // A hint that fails loses nothing, so it is no memory error.
        let problem = rules::judge_range(object.description(), object.is_freed(), AccessKind::Read, address, size);
        Error::require(problem.is_none(), "count")?;
        Ok(match self.state.allocations.get_mut(&object.address()) {
            Some(allocation) => action(&mut allocation.advice),
            None => action(&mut Advice::default()),
        })
    }
}
