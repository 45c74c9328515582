//! Finds the object behind each pointer among a launch's arguments.

use super::{Object, ObjectTable};
use hardware::{Attribute, DeviceModel};
use instrument::Survey;
use instrument::abi::{NO_BOUNDS, NULL_PAGE_BYTES, Policy};
use std::ops::Range;
use std::sync::Arc;

const READS_PAGEABLE_MEMORY: Attribute = Attribute(88);

pub struct Pointer {
    pub value: u64,
    /// That which it points into, or just past.
    pub object: Option<Arc<Object>>,
    pub bounds: Range<u64>,
    pub policy: Policy,
}

impl ObjectTable {
    /// One for each of [`Survey::arguments`].
    pub(crate) fn pointers(
        &self,
        model: &DeviceModel,
        survey: &Survey,
        arguments: &[u8],
        is_cpp: bool,
    ) -> Vec<Pointer> {
        let pointer = |argument: &instrument::PointerArgument| {
            let start = survey.parameters[argument.parameter as usize].start + argument.offset as usize;
            let value = arguments[start..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
            self.pooled(value, is_cpp).or_else(|| self.allocated(value)).unwrap_or_else(|| self.unknown(model, value))
        };
        survey.arguments.iter().map(pointer).collect()
    }

    /// Tensors lie side by side, so a pointer into one has to be taken at its word, views included.
    fn pooled(&self, value: u64, is_cpp: bool) -> Option<Pointer> {
        let objects = self.all.read();
        let object = objects.pooled.around(value)?;
        // C++ passes the ends of ranges, and the end of one tensor can be the start of the next.
        let before = if is_cpp && value == object.bytes().start { objects.pooled.ending_at(value) } else { None };
        let bounds = before.unwrap_or(object).bytes().start..object.bytes().end;
        Some(Pointer { value, object: Some(object.clone()), bounds, policy: Policy::Origin })
    }

    /// A pointer that is not at the start of its object may be another object's base less an offset, as Fortran
    /// passes them. So it has no origin, and its bounds only spare the device a search.
    fn allocated(&self, value: u64) -> Option<Pointer> {
        let object = self.around(value)?;
        let is_origin = value == object.bytes().start && self.all.read().is_isolated(&object);
        let bounds = if object.is_freed() { NO_BOUNDS } else { object.bytes() };
        Some(Pointer {
            value,
            object: Some(object),
            bounds,
            policy: if is_origin { Policy::Origin } else { Policy::Address },
        })
    }

    fn is_unreadable_host(&self, model: &DeviceModel, address: u64) -> bool {
        model.limit(READS_PAGEABLE_MEMORY) == 0 && self.driver.is_host_memory(address)
    }

    /// Whether an address in no known object is null, or in host memory that the device cannot use.
    pub(crate) fn is_out_of_reach(&self, model: &DeviceModel, address: u64) -> bool {
        address < NULL_PAGE_BYTES || (self.driver.range(address).is_none() && self.is_unreadable_host(model, address))
    }

    fn unknown(&self, model: &DeviceModel, value: u64) -> Pointer {
        let mapping = if value >= NULL_PAGE_BYTES { self.driver.range(value) } else { None };
        let is_out_of_reach = mapping.is_none() && value >= NULL_PAGE_BYTES && self.is_unreadable_host(model, value);
        let policy = if is_out_of_reach { Policy::KnownObjects } else { Policy::Address };
        Pointer { value, object: None, bounds: mapping.unwrap_or(NO_BOUNDS), policy }
    }
}
