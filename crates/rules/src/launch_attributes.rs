//! The attributes of a launch, which streams and kernel nodes have too, and those of a function.

use crate::options::Enumeration;
use crate::{Error, Result};
use crate::{LaunchMode, Portability};
use std::collections::BTreeMap;

/// A `cudaLaunchAttributeValue`.
pub type AttributeValue = [u32; 16];

const MEMORY_DOMAINS: u8 = 4;
/// The default domain is number 0, and the remote one number 1.
const DEFAULT_DOMAIN_MAP: u32 = 0x100;

/// The values that have been set, by `cudaLaunchAttributeID`.
#[derive(Clone, Default)]
pub struct LaunchAttributes(BTreeMap<u32, AttributeValue>);

fn value_of(first_word: u32) -> AttributeValue {
    std::array::from_fn(|index| if index == 0 { first_word } else { 0 })
}

impl LaunchAttributes {
    const COOPERATIVE: u32 = 2;
    const SYNCHRONIZATION_POLICY: u32 = 3;
    const CLUSTER_DIMENSION: u32 = 4;
    const CLUSTER_POLICY: u32 = 5;
    const MAY_START_EARLY: u32 = 6;
    const PROGRAMMATIC_EVENT: u32 = 7;
    const PRIORITY: u32 = 8;
    const MEMORY_DOMAIN_MAP: u32 = 9;
    const MEMORY_DOMAIN: u32 = 10;
    const COMPLETION_EVENT: u32 = 12;
    const DEVICE_UPDATABLE: u32 = 13;
    const CARVEOUT: u32 = 14;
    const NVLINK_SCHEDULING: u32 = 16;
    const CLUSTER_SIZE_MODE: u32 = 17;
    const SHARED_MEMORY_MODE: u32 = 18;

    pub fn cooperative() -> LaunchAttributes {
        LaunchAttributes([(Self::COOPERATIVE, value_of(1))].into())
    }

    pub fn with_priority(priority: i32) -> LaunchAttributes {
        LaunchAttributes([(Self::PRIORITY, value_of(priority as u32))].into())
    }

    /// Takes the values on trust, for a launch that the real driver will judge.
    pub fn unchecked(values: impl IntoIterator<Item = (u32, AttributeValue)>) -> LaunchAttributes {
        LaunchAttributes(values.into_iter().collect())
    }

    /// `known` has the attributes that their holder can have.
    pub fn set(&mut self, known: &Enumeration, id: u32, value: AttributeValue) -> Result {
        let number = i64::from(value[0] as i32);
        let valid = match known.check(id)? {
            Self::DEVICE_UPDATABLE if value[0] != 0 => {
                return Err(Error::Unsupported("kernel nodes that the device updates"));
            }
            Self::SYNCHRONIZATION_POLICY => 1..=4,
            Self::CLUSTER_POLICY => 0..=3,
            Self::MEMORY_DOMAIN_MAP => {
                let [default, remote, ..] = value[0].to_le_bytes();
                let why = format_args!("it maps to domains {default} and {remote}, but there are {MEMORY_DOMAINS}");
                Error::require(default.max(remote) < MEMORY_DOMAINS, "value", why)?;
                number..=number
            }
            Self::MEMORY_DOMAIN | Self::NVLINK_SCHEDULING => 0..=1,
            Self::CARVEOUT => -1..=100,
            Self::CLUSTER_SIZE_MODE => 0..=2,
            Self::SHARED_MEMORY_MODE => 0..=4,
            _ => number..=number,
        };
        let why = format_args!("it is {number}, but attribute {id} takes {} to {}", valid.start(), valid.end());
        Error::require(valid.contains(&number), "value", why)?;
        self.0.insert(id, value);
        Ok(())
    }

    pub fn get(&self, known: &Enumeration, id: u32) -> Result<AttributeValue> {
        let default = match known.check(id)? {
            Self::SYNCHRONIZATION_POLICY => u32::MAX,
            Self::MEMORY_DOMAIN_MAP => DEFAULT_DOMAIN_MAP,
            _ => 0,
        };
        Ok(self.0.get(&id).copied().unwrap_or_else(|| value_of(default)))
    }

    /// These attributes, and for the others those of `base`.
    pub fn over(&self, base: &LaunchAttributes) -> LaunchAttributes {
        LaunchAttributes(base.0.iter().chain(&self.0).map(|(&id, &value)| (id, value)).collect())
    }

    fn first_word(&self, id: u32) -> u32 {
        self.0.get(&id).map_or(0, |value| value[0])
    }

    pub fn mode(&self) -> LaunchMode {
        let cluster = self.0.get(&Self::CLUSTER_DIMENSION).map(|&[x, y, z, ..]| [x, y, z]);
        LaunchMode {
            cooperative: self.first_word(Self::COOPERATIVE) != 0,
            cluster: cluster.filter(|&cluster| cluster != [0; 3]),
            cluster_size: Portability::numbered(self.first_word(Self::CLUSTER_SIZE_MODE)),
            shared_memory: Portability::numbered(self.first_word(Self::SHARED_MEMORY_MODE)),
        }
    }

    pub fn priority(&self) -> i32 {
        self.first_word(Self::PRIORITY) as i32
    }

    pub fn may_start_early(&self) -> bool {
        self.first_word(Self::MAY_START_EARLY) != 0
    }

    /// The events that the launch records, each with the flags for that.
    pub fn events(&self) -> impl Iterator<Item = (u64, u32)> {
        let values = [Self::PROGRAMMATIC_EVENT, Self::COMPLETION_EVENT].into_iter().filter_map(|id| self.0.get(&id));
        values.map(|&[low, high, flags, ..]| (u64::from(high) << 32 | u64::from(low), flags))
    }
}

/// `CUfunction_attribute`, as far as a back end needs to name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionAttribute {
    MaxThreads = 0,
    StaticShared = 1,
    LocalBytes = 3,
    Registers = 4,
    /// The architecture of the PTX that the function was compiled from.
    PtxArchitecture = 5,
    MaxDynamicShared = 8,
    Carveout = 9,
    ClusterWidth = 11,
    ClusterHeight = 12,
    ClusterDepth = 13,
    LargeClusters = 14,
    ClusterScheduling = 15,
    SharedMemoryMode = 17,
}

impl FunctionAttribute {
    /// How many the Driver API numbers.
    pub const COUNT: usize = 18;
    pub const CLUSTER_SIZE: [FunctionAttribute; 3] = [Self::ClusterWidth, Self::ClusterHeight, Self::ClusterDepth];
    pub const SETTABLE: [FunctionAttribute; 8] = [
        Self::MaxDynamicShared,
        Self::Carveout,
        Self::ClusterWidth,
        Self::ClusterHeight,
        Self::ClusterDepth,
        Self::LargeClusters,
        Self::ClusterScheduling,
        Self::SharedMemoryMode,
    ];
}
