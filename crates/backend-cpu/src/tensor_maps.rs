//! Tensor maps are plain values. Only the calls that make doubtful ones are remembered.

use super::Session;
use rules::tensor_map::TensorMap;

impl Session<'_> {
    pub fn tensor_map_made(&self, map: &TensorMap) {
        if let Some(object) = self.runtime.memory.find(map.address)
            && map.overstates(object.address() + object.size() - map.address)
        {
            self.runtime.reporter.note_overstating_map(map.shape(), self.call.stack());
        }
    }
}
