//! What the driver's tensor maps say. Their bytes are opaque, so the calls that made them are remembered.

use crate::ObjectTable;
use crate::memory::Object;
use host::{Call, Reporter};
use parking_lot::Mutex;
use rules::limits::gpu::MAX_REMEMBERED_MAPS;
use rules::tensor_map::{TensorMap, layout};
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub struct TensorMaps {
    pub(crate) reporter: &'static Reporter,
    pub(crate) objects: &'static ObjectTable,
    /// The newer and the older generation. A map that is used moves to the newer.
    pub(crate) known: Mutex<[FxHashMap<layout::Bytes, TensorMap>; 2]>,
}

/// A map among a launch's arguments, and the object that it points into.
#[derive(Clone, Default)]
pub(crate) struct BoundMap {
    pub map: Option<TensorMap>,
    pub object: Option<Arc<Object>>,
    /// As of the launch.
    room: Option<u64>,
}

impl BoundMap {
    pub fn describe(&self) -> impl IntoIterator<Item = u8> + use<> {
        instrument::tensor_maps::describe(self.map.as_ref(), self.room)
    }

    /// Whether the kernel can tell if a copy leaves the object.
    pub fn is_checked(&self) -> bool {
        self.map.is_some_and(|map| {
            self.room.is_none_or(|room| map.bytes() <= room) || instrument::tensor_maps::has_plain_box(&map)
        })
    }

    pub fn was_freed(&self) -> bool {
        self.room == Some(0)
    }
}

fn key(bytes: &layout::Bytes) -> layout::Bytes {
    let mut key = *bytes;
    key[layout::CLEARED_BYTE] &= !layout::CLEARED_BIT;
    key
}

impl TensorMaps {
    /// The call has turned `map` into these bytes.
    pub fn made(&self, call: &Call, bytes: &layout::Bytes, map: TensorMap) {
        if self.objects.holding(map.address).is_some_and(|object| map.overstates(object.bytes().end - map.address)) {
            self.reporter.note_overstating_map(map.shape(), call.stack());
        }
        self.remember(bytes, map);
    }

    fn remember(&self, bytes: &layout::Bytes, map: TensorMap) {
        let [newer, older] = &mut *self.known.lock();
        if newer.len() == MAX_REMEMBERED_MAPS {
            *older = std::mem::take(newer);
        }
        newer.insert(key(bytes), map);
    }

    pub fn find(&self, bytes: &layout::Bytes) -> Option<TensorMap> {
        let key = key(bytes);
        let map = self.known.lock().iter().find_map(|generation| generation.get(&key).copied())?;
        self.remember(bytes, map);
        Some(map)
    }

    /// `bytes` start with the map.
    pub(crate) fn bind(&self, bytes: &[u8]) -> BoundMap {
        let Some(map) = bytes.first_chunk().and_then(|bytes| self.find(bytes)) else { return BoundMap::default() };
        let object = self.objects.holding(map.address);
        let room = object.as_ref().map(|object| if object.is_freed() { 0 } else { object.bytes().end - map.address });
        BoundMap { map: Some(map), object, room }
    }

    /// Rewrites the known maps among `bytes` in the virtual GPU's layout.
    pub(crate) fn translate(&self, bytes: &mut [u8]) {
        let known = self.known.lock();
        if known[0].is_empty() {
            return;
        }
        for start in (0..bytes.len()).step_by(layout::ALIGNMENT) {
            if let Some(place) = bytes[start..].first_chunk_mut()
                && let Some(map) = known.iter().find_map(|generation| generation.get(&key(place)))
            {
                *place = map.to_bytes();
            }
        }
    }
}
