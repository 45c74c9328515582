//! The places in kernels and the sites of launches that processes have named. Each is located once.

use crate::diagnose::Scene;
use crate::source::expression::Focus;
use crate::source::is_library_file;
use findings::{DevicePlace, HostStack, Launch, Location, Role};
use std::collections::HashMap;

pub struct Place {
    pub raw: DevicePlace,
    pub location: Location,
    /// One of its frames is a line of the user's own.
    pub is_own: bool,
}

#[derive(Default)]
pub struct Places {
    pub all: Vec<Place>,
    indexes: HashMap<DevicePlace, usize>,
    /// By process, and that process's number for the place.
    numbered: HashMap<(usize, u32), usize>,
    /// The user's lines that launch kernels.
    pub sites: Vec<Location>,
    site_indexes: HashMap<(Option<String>, Option<u32>), usize>,
    /// By process and stack.
    stacks: HashMap<(usize, Vec<u64>), Option<usize>>,
}

fn is_own(location: &Location) -> bool {
    location.frame.line.is_some() && location.frame.file.as_deref().is_some_and(|file| !is_library_file(file))
}

impl Places {
    pub fn learn(&mut self, scene: Scene, process: usize, new_places: Vec<(u32, DevicePlace)>) {
        for (number, place) in new_places {
            let index = *self.indexes.entry(place).or_insert_with_key(|raw| {
                let location = scene.device(Role::Access, raw, Focus::Statement);
                self.all.push(Place { raw: raw.clone(), is_own: is_own(&location), location });
                self.all.len() - 1
            });
            self.numbered.insert((process, number), index);
        }
    }

    pub fn index(&self, process: usize, number: u32) -> Option<usize> {
        self.numbered.get(&(process, number)).copied()
    }

    /// An index into `sites`, if the line is known.
    pub fn site(&mut self, scene: Scene, process: usize, launch: &Launch) -> Option<usize> {
        // A script's line is the one wanted, and a framework's binaries take seconds to open.
        let mut addresses = launch.stack.0.to_vec();
        let is_scripts = |address: &u64| scene.addresses.script_frames.contains_key(address);
        if addresses.iter().any(is_scripts) {
            addresses.retain(is_scripts);
        }
        *self.stacks.entry((process, addresses)).or_insert_with_key(|(_, addresses)| {
            let mut stack = HostStack::default();
            stack.0 = addresses[..].into();
            let location = Some(scene.launch_site(&stack, &launch.shape.kernel)).filter(is_own)?;
            Some(*self.site_indexes.entry((location.frame.file.clone(), location.frame.line)).or_insert_with(|| {
                self.sites.push(location);
                self.sites.len() - 1
            }))
        })
    }
}
