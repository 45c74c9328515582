//! What one run of a launch needed of memory, and what came of it.

use super::images::{Images, Kept};
use checks::{Counted, Footprint};
use std::sync::{Arc, Weak};
use std::time::Duration;
use vgpu::{AddressSpace, Object, Reach, Usage, UsedObject, Version};

/// The bytes that are kept for each object of a launch, at most.
pub const PART_WEIGHT: u64 = 256;

/// What a launch without findings does, besides its writes.
pub struct Effects {
    pub footprints: Vec<Footprint>,
    pub has_waited_first: bool,
    pub counted: Option<Arc<Counted>>,
    /// As [`vgpu::LaunchState::unfilled_outputs`] gives them.
    pub unfilled: Vec<(usize, Weak<Object>)>,
    pub cycles: u64,
    pub time: Duration,
}

impl Effects {
    /// The bytes that it takes, roughly.
    pub(super) fn weight(&self) -> u64 {
        let profile = self.counted.as_ref().map_or(0, |it| it.bytes());
        (profile + self.footprints.iter().map(|footprint| footprint.bytes.memory_size()).sum::<usize>()) as u64
    }
}

pub(super) struct Memo {
    parts: Vec<Part>,
    pub cost: u64,
    pub effects: Arc<Effects>,
}

/// One object of the launch.
struct Part {
    object: Weak<Object>,
    address: u64,
    has_siblings: bool,
    /// With these contents, the launch does as it did and leaves the object as it is.
    settled: Option<Contents>,
    /// With the first contents, it does as it did and leaves the second.
    change: Option<(Arc<Kept>, Arc<Kept>)>,
}

enum Contents {
    /// The object had been freed, so the launch has not touched it.
    Any,
    Version(Version),
    Image(Arc<Kept>),
}

impl Contents {
    fn of(image: Option<Arc<Kept>>, version: Option<Version>) -> Option<Contents> {
        image.map(Contents::Image).or(version.map(Contents::Version))
    }

    fn are_held_by(&self, object: &Object, work: &mut u64) -> bool {
        match self {
            Contents::Any => true,
            Contents::Version(version) => object.version() == Some(*version),
            Contents::Image(kept) => kept.image.is_held_by(object, work),
        }
    }
}

impl Memo {
    /// Makes memory what the launch would make it, if the memo fits. The bytes that it handles are added to `work`.
    pub fn replay(&self, memory: &AddressSpace, reach: &Reach, work: &mut u64) -> bool {
        let mut changes = Vec::new();
        for part in &self.parts {
            let is_same = |it: &Arc<Object>| Arc::as_ptr(it) == part.object.as_ptr();
            let Some(object) = memory.find(part.address).filter(is_same) else { return false };
            if object.has_siblings() != part.has_siblings || !reach.includes(&object) {
                return false;
            }
            if part.settled.as_ref().is_some_and(|contents| contents.are_held_by(&object, work)) {
                continue;
            }
            match &part.change {
                // Others may be writing the rest of an object that has no version.
                Some((before, after)) if object.version().is_some() && before.image.is_held_by(&object, work) => {
                    changes.push((after, object));
                }
                _ => return false,
            }
        }
        for (after, object) in changes {
            after.image.restore(&object);
            *work += after.image.size();
        }
        true
    }
}

/// Memory as it was when a run began.
pub(super) struct Recording {
    start: Version,
    /// In the order of the objects' addresses.
    images: Vec<(Arc<Object>, Arc<Kept>)>,
}

impl Recording {
    pub fn start() -> Recording {
        Recording { start: Version::latest(), images: Vec::new() }
    }

    pub fn take_images(&mut self, objects: &[Arc<Object>], images: &mut Images) {
        // Where not all fit, the small ones are the likeliest to be counters and sums, which need them most.
        let mut objects: Vec<_> = objects.iter().collect();
        objects.sort_by_key(|object| object.size());
        self.images.extend(objects.into_iter().filter_map(|it| Some((it.clone(), images.of(it)?))));
        self.images.sort_by_key(|(object, _)| object.address());
    }

    /// `None` if no state of some object is known in which the launch would do the same.
    pub fn finish(self, usage: &Usage, effects: Effects, images: &mut Images) -> Option<Memo> {
        let parts = usage.objects.iter().map(|used| self.part(used, images)).collect::<Option<_>>()?;
        Some(Memo { parts, cost: usage.cost, effects: Arc::new(effects) })
    }

    fn image_of(&self, object: &Arc<Object>) -> Option<Arc<Kept>> {
        let (imaged, image) =
            &self.images[self.images.binary_search_by_key(&object.address(), |it| it.0.address()).ok()?];
        if Arc::ptr_eq(imaged, object) { Some(image.clone()) } else { None }
    }

    fn part(&self, used: &UsedObject, images: &mut Images) -> Option<Part> {
        let object = &used.object;
        // Another thread has changed it meanwhile, outside any stream.
        if used.before > Some(self.start) || object.version() != used.after {
            return None;
        }
        let (before, mut change) = (self.image_of(object), None);
        let settled = if object.is_freed() {
            Some(Contents::Any)
        } else if !used.was_written {
            Contents::of(before, used.before)
        } else {
            let after = before.as_ref().and_then(|before| images.after(before, object));
            let is_unchanged = before.as_ref().zip(after.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b));
            if !is_unchanged && used.after.is_some() {
                change = before.zip(after.clone());
            }
            Contents::of(after, used.after).filter(|_| is_unchanged || !used.may_be_read)
        };
        if settled.is_none() && change.is_none() {
            return None;
        }
        let (address, has_siblings) = (object.address(), object.has_siblings());
        Some(Part { object: Arc::downgrade(object), address, has_siblings, settled, change })
    }
}
