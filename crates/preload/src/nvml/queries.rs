//! What NVML can tell of a virtual GPU: the facts that CUDA gives too.

use super::{Result, Status, code_of, serve};
use crate::abi::{Out, Text};
use crate::api::CUDA_13;
use crate::process;
use hardware::{Attribute, Card, DeviceModel};
use std::sync::LazyLock;

/// The oldest driver that runs CUDA 13.0.
const DRIVER_VERSION: &str = "580.65.06";
/// Handles count up from here, so that none is null.
const FIRST_HANDLE: u64 = 0x1000;
/// The version of `nvmlMemory_v2_t`, above its size.
const MEMORY_V2: u32 = 2 << 24 | 40;
const P2P_NOT_SUPPORTED: u32 = 5;
const NO_MIG_INSTANCE: u32 = u32::MAX;

static MODEL: LazyLock<DeviceModel> = LazyLock::new(|| {
    DeviceModel::named(&process::virtual_gpus_reporter().settings.model).expect("the parent has checked the name")
});

#[repr(transparent)]
#[derive(Clone, Copy)]
struct Device(u64);

impl Device {
    fn of(card: Card) -> Device {
        Device(FIRST_HANDLE + u64::from(card.0))
    }

    fn card(self) -> Result<Card> {
        cards().find(|&card| Device::of(card).0 == self.0).ok_or(Status::InvalidArgument)
    }

    fn model(self) -> Result<&'static DeviceModel> {
        self.card().map(|_| &*MODEL)
    }

    /// Each process has virtual GPUs of its own, so this is all that is in use.
    fn used_memory(self) -> Result<Option<u64>> {
        let card = self.card()?;
        Ok(process::started_runtime().and_then(|runtime| runtime.used_memory(card)))
    }
}

/// NVML lists them all, whatever `CUDA_VISIBLE_DEVICES` says.
fn cards() -> impl Iterator<Item = Card> {
    (0..process::virtual_gpus_reporter().settings.gpu_count).map(Card)
}

fn set<T: Copy>(out: Out<T>, value: T) -> Result {
    Ok(out.set(value)?)
}

fn set_text(out: Out<u8>, room: u32, text: &str) -> Result {
    if !out.is_null() && text.len() >= room as usize {
        return Err(Status::InsufficientSize);
    }
    Ok(out.set_text(text, i32::MAX)?)
}

/// `nvmlPciInfo_t` in its second version. The first lacks the last word, and the third adds a longer address.
fn pci_info(card: Card) -> Vec<u8> {
    let [device, subsystem] = [Attribute::PCI_DEVICE_ID, Attribute::PCI_SUBSYSTEM_ID].map(|id| MODEL.limit(id));
    let mut bytes = format!("{:\0<16}", card.bus_id()).into_bytes();
    bytes.extend([0, card.bus(), 0, device, subsystem].into_iter().flat_map(u32::to_ne_bytes));
    bytes
}

/// The list is empty, or holds this process. Later versions add two words to its record.
fn list_processes(device: Device, count: Out<u32>, list: Out<u8>, last_words: &[u32]) -> Result {
    let (used, room) = (device.used_memory()?, count.input().get()?);
    count.set(used.is_some().into())?;
    let Some(used) = used else { return Ok(()) };
    if room == 0 {
        return Err(Status::InsufficientSize);
    }
    list.cast().set([u64::from(std::process::id()), used])?;
    Ok(list.skip(16).cast().set_all(last_words)?)
}

/// It needs no initialisation.
pub extern "C" fn own_version(text: Out<u8>, room: u32) -> u32 {
    code_of(set_text(text, room, &format!("{}.{DRIVER_VERSION}", CUDA_13 / 1000)))
}

/// Defines `pub fn entries()`, which has each name with its function.
macro_rules! queries {
    ($(fn $($name:ident)|+ ($($argument:ident: $type:ty),*) $body:block)*) => {
        pub fn entries() -> Vec<(&'static str, *const ())> {
            let mut entries = Vec::new();
            $({
                extern "C" fn entry($($argument: $type),*) -> u32 {
                    serve(|| $body)
                }
                entries.extend([$((stringify!($name), entry as *const ())),+]);
            })*
            entries
        }
    };
}

queries! {
    fn nvmlSystemGetDriverVersion(text: Out<u8>, room: u32) {
        set_text(text, room, DRIVER_VERSION)
    }
    fn nvmlSystemGetCudaDriverVersion | nvmlSystemGetCudaDriverVersion_v2(version: Out<i32>) {
        set(version, CUDA_13)
    }
    fn nvmlDeviceGetCount | nvmlDeviceGetCount_v2(count: Out<u32>) {
        set(count, cards().count() as u32)
    }
    fn nvmlDeviceGetHandleByIndex | nvmlDeviceGetHandleByIndex_v2(index: u32, device: Out<Device>) {
        set(device, cards().nth(index as usize).map(Device::of).ok_or(Status::InvalidArgument)?)
    }
    fn nvmlDeviceGetHandleByUUID(uuid: Text, device: Out<Device>) {
        let uuid = format!("GPU-{}", uuid.get()?.trim_start_matches("GPU-"));
        set(device, cards().find(|card| card.uuid_text() == uuid).map(Device::of).ok_or(Status::NotFound)?)
    }
    fn nvmlDeviceGetHandleByPciBusId | nvmlDeviceGetHandleByPciBusId_v2(id: Text, device: Out<Device>) {
        let id = Some(id.get()?).filter(|id| id.contains(':')).ok_or(Status::InvalidArgument)?;
        set(device, cards().find(|card| card.has_bus_id(id)).map(Device::of).ok_or(Status::NotFound)?)
    }
    fn nvmlDeviceGetIndex | nvmlDeviceGetMinorNumber(device: Device, index: Out<u32>) {
        set(index, device.card()?.0)
    }
    fn nvmlDeviceGetName(device: Device, text: Out<u8>, room: u32) {
        set_text(text, room, &device.model()?.name)
    }
    fn nvmlDeviceGetUUID(device: Device, text: Out<u8>, room: u32) {
        set_text(text, room, &device.card()?.uuid_text())
    }
    fn nvmlDeviceGetPciInfo(device: Device, info: Out<u8>) {
        Ok(info.set_all(&pci_info(device.card()?)[..32])?)
    }
    fn nvmlDeviceGetPciInfo_v2(device: Device, info: Out<u8>) {
        Ok(info.set_all(&pci_info(device.card()?))?)
    }
    fn nvmlDeviceGetPciInfo_v3(device: Device, info: Out<u8>) {
        let card = device.card()?;
        Ok(info.set_all(&[pci_info(card), format!("0000{:\0<28}", card.bus_id()).into_bytes()].concat())?)
    }
    fn nvmlDeviceGetCudaComputeCapability(device: Device, major: Out<u32>, minor: Out<u32>) {
        set(major, device.model()?.limit(Attribute::MAJOR))?;
        set(minor, MODEL.limit(Attribute::MINOR))
    }
    fn nvmlDeviceGetArchitecture(device: Device, family: Out<u32>) {
        // `nvmlDeviceArchitecture_t`: Maxwell, Turing, Ampere, Ada and Hopper, or else unknown.
        let families = [(50, 3), (75, 6), (80, 7), (89, 8), (90, 9)];
        let architecture = device.model()?.architecture();
        set(family, families.iter().find(|it| it.0 == architecture).map_or(u32::MAX, |it| it.1))
    }
    fn nvmlDeviceGetMemoryInfo(device: Device, info: Out<[u64; 3]>) {
        let used = device.used_memory()?.unwrap_or(0);
        set(info, [MODEL.memory, MODEL.memory - used, used])
    }
    fn nvmlDeviceGetMemoryInfo_v2(device: Device, info: Out<u8>) {
        let used = device.used_memory()?.unwrap_or(0);
        if info.input().cast::<u32>().get()? != MEMORY_V2 {
            return Err(Status::FunctionNotFound);
        }
        set(info.skip(8).cast(), [MODEL.memory, 0, MODEL.memory - used, used])
    }
    fn nvmlDeviceGetMemoryBusWidth(device: Device, bits: Out<u32>) {
        set(bits, device.model()?.limit(Attribute::MEMORY_BUS_BITS))
    }
    fn nvmlDeviceGetMaxClockInfo(device: Device, clock: u32, megahertz: Out<u32>) {
        // `nvmlClockType_t`: graphics, multiprocessors and memory. The last is the video engine's.
        let clocks = [Attribute::CLOCK_KHZ, Attribute::CLOCK_KHZ, Attribute::MEMORY_CLOCK_KHZ];
        set(megahertz, device.model()?.limit(*clocks.get(clock as usize).ok_or(Status::NotSupported)?) / 1000)
    }
    // The default mode, no instance of MIG, and one GPU on each board.
    fn nvmlDeviceGetComputeMode | nvmlDeviceIsMigDeviceHandle | nvmlDeviceGetMultiGpuBoard(
        device: Device, answer: Out<u32>
    ) {
        device.card()?;
        set(answer, 0)
    }
    // As in CUDA, all cards reach each other.
    fn nvmlDeviceGetP2PStatus(device: Device, peer: Device, capability: u32, status: Out<u32>) {
        // `nvmlGpuP2PCapsIndex_t`: reading and writing come first.
        let answer = if device.card()? == peer.card()? { P2P_NOT_SUPPORTED } else { 0 };
        if capability <= 1 { set(status, answer) } else { Err(Status::NotSupported) }
    }
    fn nvmlDeviceGetComputeRunningProcesses(device: Device, count: Out<u32>, list: Out<u8>) {
        list_processes(device, count, list, &[])
    }
    fn nvmlDeviceGetComputeRunningProcesses_v2 | nvmlDeviceGetComputeRunningProcesses_v3(
        device: Device, count: Out<u32>, list: Out<u8>
    ) {
        list_processes(device, count, list, &[NO_MIG_INSTANCE; 2])
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_stand_in_has_every_query() {
        for (name, _) in super::entries() {
            assert!(stubs::nvml_functions().any(|it| it == name), "{name}");
        }
    }
}
