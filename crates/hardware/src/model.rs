//! What a device says about itself.

use std::collections::BTreeMap;

/// The id of a device attribute. The Runtime and the Driver API agree on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attribute(pub u32);

impl Attribute {
    pub const THREADS_PER_BLOCK: Attribute = Attribute(1);
    pub const BLOCK_DIMENSIONS: [Attribute; 3] = [Attribute(2), Attribute(3), Attribute(4)];
    pub const GRID_DIMENSIONS: [Attribute; 3] = [Attribute(5), Attribute(6), Attribute(7)];
    pub const SHARED_PER_BLOCK: Attribute = Attribute(8);
    pub const REGISTERS_PER_BLOCK: Attribute = Attribute(12);
    pub const CLOCK_KHZ: Attribute = Attribute(13);
    pub const TEXTURE_ALIGNMENT: Attribute = Attribute(14);
    pub const MULTIPROCESSORS: Attribute = Attribute(16);
    pub const HAS_WATCHDOG: Attribute = Attribute(17);
    pub const PCI_BUS: Attribute = Attribute(33);
    pub const MEMORY_CLOCK_KHZ: Attribute = Attribute(36);
    pub const MEMORY_BUS_BITS: Attribute = Attribute(37);
    pub const L2_BYTES: Attribute = Attribute(38);
    pub const THREADS_PER_MULTIPROCESSOR: Attribute = Attribute(39);
    pub const TEXTURE_PITCH_ALIGNMENT: Attribute = Attribute(51);
    pub const LINEAR_TEXTURE_WIDTH: Attribute = Attribute(69);
    /// The width, the height and the pitch.
    pub const PITCHED_TEXTURE_SIZE: [Attribute; 3] = [Attribute(70), Attribute(71), Attribute(72)];
    pub const MAJOR: Attribute = Attribute(75);
    pub const MINOR: Attribute = Attribute(76);
    pub const SHARED_PER_MULTIPROCESSOR: Attribute = Attribute(81);
    pub const REGISTERS_PER_MULTIPROCESSOR: Attribute = Attribute(82);
    pub const DOUBLE_SLOWDOWN: Attribute = Attribute(87);
    pub const COOPERATIVE_LAUNCH: Attribute = Attribute(95);
    pub const SHARED_PER_BLOCK_OPT_IN: Attribute = Attribute(97);
    pub const BLOCKS_PER_MULTIPROCESSOR: Attribute = Attribute(106);
    pub const RESERVED_SHARED_PER_BLOCK: Attribute = Attribute(111);
    pub const CLUSTER_LAUNCH: Attribute = Attribute(120);
    pub const TENSOR_MAPS: Attribute = Attribute(127);
    pub const PCI_DEVICE_ID: Attribute = Attribute(139);
    pub const PCI_SUBSYSTEM_ID: Attribute = Attribute(140);
    /// One more than the highest id of CUDA 13.0.
    const COUNT: usize = 148;
}

/// What occupancy and peak rates follow from, each with its name in a report and the most that is believed of one.
const FIGURES: [(Attribute, &str, u32); 15] = [
    (Attribute::MAJOR, "major", 99),
    (Attribute::MINOR, "minor", 9),
    (Attribute::MULTIPROCESSORS, "multiprocessors", 1 << 16),
    (Attribute::CLOCK_KHZ, "clock_khz", 1 << 30),
    (Attribute::MEMORY_CLOCK_KHZ, "memory_clock_khz", 1 << 30),
    (Attribute::MEMORY_BUS_BITS, "memory_bus_bits", 1 << 20),
    (Attribute::DOUBLE_SLOWDOWN, "double_slowdown", 1 << 10),
    (Attribute::THREADS_PER_BLOCK, "threads_per_block", 1 << 14),
    (Attribute::THREADS_PER_MULTIPROCESSOR, "threads_per_multiprocessor", 1 << 14),
    (Attribute::BLOCKS_PER_MULTIPROCESSOR, "blocks_per_multiprocessor", 1 << 10),
    (Attribute::REGISTERS_PER_BLOCK, "registers_per_block", 1 << 20),
    (Attribute::REGISTERS_PER_MULTIPROCESSOR, "registers_per_multiprocessor", 1 << 20),
    (Attribute::SHARED_PER_BLOCK_OPT_IN, "shared_bytes_per_block", 1 << 22),
    (Attribute::SHARED_PER_MULTIPROCESSOR, "shared_bytes_per_multiprocessor", 1 << 22),
    (Attribute::RESERVED_SHARED_PER_BLOCK, "reserved_shared_bytes_per_block", 1 << 16),
];

/// The other files hold only what differs from this one.
const H100: &str = include_str!("../data/models/h100.tsv");

#[derive(Clone, Debug)]
pub struct DeviceModel {
    pub name: String,
    pub memory: u64,
    attributes: Vec<i32>,
}

impl DeviceModel {
    /// One of [`findings::MODELS`].
    pub fn named(name: &str) -> Option<DeviceModel> {
        let differences = match name {
            "h100" => "",
            "h200" => include_str!("../data/models/h200.tsv"),
            "a100" => include_str!("../data/models/a100.tsv"),
            "t4" => include_str!("../data/models/t4.tsv"),
            "rtx4090" => include_str!("../data/models/rtx4090.tsv"),
            "rtx5090" => include_str!("../data/models/rtx5090.tsv"),
            "940mx" => include_str!("../data/models/940mx.tsv"),
            "c1060" => include_str!("../data/models/c1060.tsv"),
            "gtx280" => concat!(include_str!("../data/models/c1060.tsv"), include_str!("../data/models/gtx280.tsv")),
            _ => return None,
        };
        let mut model = DeviceModel::from_attributes(String::new(), 0, |_| 0);
        for line in H100.lines().chain(differences.lines()).filter(|line| !line.starts_with('#')) {
            match line.split('\t').collect::<Vec<_>>()[..] {
                [_, "NAME", name] => model.name = name.into(),
                [_, "MEMORY_MIB", size] => model.memory = size.parse::<u64>().ok()? << 20,
                [id, _, value] => model.attributes[id.parse::<usize>().ok()?] = value.parse().ok()?,
                _ => return None,
            }
        }
        Some(model)
    }

    /// Describes a real device by asking it.
    pub fn from_attributes(name: String, memory: u64, ask: impl FnMut(Attribute) -> i32) -> DeviceModel {
        DeviceModel { name, memory, attributes: (0..Attribute::COUNT as u32).map(Attribute).map(ask).collect() }
    }

    /// Enough for [`DeviceModel::from_figures`].
    pub fn figures(&self) -> BTreeMap<String, u32> {
        FIGURES.iter().map(|&(attribute, name, _)| (name.to_owned(), self.limit(attribute))).collect()
    }

    /// Good for occupancy and [`crate::Rates`] only. `None` if a figure is missing or absurd.
    pub fn from_figures(name: &str, figures: &BTreeMap<String, u32>) -> Option<DeviceModel> {
        let mut model = DeviceModel::from_attributes(name.into(), 0, |_| 0);
        for (attribute, name, most) in FIGURES {
            let least = u32::from(![Attribute::MINOR, Attribute::RESERVED_SHARED_PER_BLOCK].contains(&attribute));
            model.attributes[attribute.0 as usize] =
                *figures.get(name).filter(|it| (least..=most).contains(it))? as i32;
        }
        Some(model)
    }

    pub fn attribute(&self, attribute: Attribute) -> Option<i32> {
        self.attributes.get(attribute.0 as usize).copied().filter(|_| attribute.0 != 0)
    }

    /// An attribute that is known to exist and is not negative.
    pub fn limit(&self, attribute: Attribute) -> u32 {
        self.attributes[attribute.0 as usize] as u32
    }

    /// On one multiprocessor.
    pub fn most_warps(&self) -> u32 {
        self.limit(Attribute::THREADS_PER_MULTIPROCESSOR) / crate::WARP
    }

    /// 90 for compute capability 9.0.
    pub fn architecture(&self) -> u32 {
        self.limit(Attribute::MAJOR) * 10 + self.limit(Attribute::MINOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_model_loads_with_its_compute_capability() {
        let architectures = findings::MODELS.map(|name| DeviceModel::named(name).unwrap().architecture());
        assert_eq!(architectures, [90, 90, 80, 75, 89, 120, 50, 13, 13]);
    }

    #[test]
    fn figures_give_back_occupancy_and_rates() {
        use crate::occupancy::{KernelLimits, Occupancy};
        let kernel = KernelLimits { registers: Some(40), static_shared: 9000, barriers: 3, ..Default::default() };
        let derived = |it: &DeviceModel| format!("{:?} {:?}", Occupancy::of(it, &kernel, 96, 0), crate::Rates::of(it));
        for model in findings::MODELS.map(|name| DeviceModel::named(name).unwrap()) {
            let mut figures = model.figures();
            assert_eq!(derived(&DeviceModel::from_figures("", &figures).unwrap()), derived(&model));
            figures.insert("multiprocessors".into(), 0);
            assert!(DeviceModel::from_figures("", &figures).is_none());
        }
    }
}
