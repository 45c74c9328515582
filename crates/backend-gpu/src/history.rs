//! The launches that the device's log may name.

use crate::Handle;
use crate::kernels::{Kernel, Loaded};
use crate::memory::Pointer;
use findings::{Dim3, HostStack, Launch, LaunchShape};
use host::Reporter;
use instrument::{PointerArgument, abi};
use rules::limits::gpu::MAX_REMEMBERED_LAUNCHES;
use rules::{LaunchMode, libraries};
use std::collections::VecDeque;
use std::sync::Arc;

/// How many different kernels are named when the hardware reports a fault.
const SUSPECTED_KERNELS: usize = 8;

#[derive(Clone, Copy)]
pub struct Request {
    pub function: Handle,
    pub grid: Dim3,
    pub block: Dim3,
    pub dynamic_shared: u32,
    pub mode: LaunchMode,
    pub destination: Destination,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    Stream(Handle),
    GraphNode,
}

/// What a report needs to know of a launch.
pub(crate) struct Record {
    pub kernel: Arc<Kernel>,
    pub request: Request,
    pub number: u64,
    pub device: u32,
    pub stack: HostStack,
    pub is_captured: bool,
    /// Absent if the original ran.
    pub instrumented: Option<(Arc<Loaded>, Vec<Pointer>)>,
    /// Those of an instrumented kernel, without ours.
    pub arguments: Vec<u8>,
    /// One for each of its tensor maps.
    pub maps: Vec<crate::tensor_maps::BoundMap>,
}

#[derive(Default)]
pub(crate) struct History {
    pub seen: u64,
    /// What `seen` was after the latest launch whose writes are not known.
    pub seen_until_unchecked: u64,
    /// The latest instrumented kernels, the last of which has the id `next_id - 1`.
    recent: VecDeque<Arc<Record>>,
    next_id: u32,
    /// A graph may replay these at any time.
    captured: Vec<Arc<Record>>,
    /// The latest launch of each kernel that is not known to have ended well.
    pub unconfirmed: VecDeque<Arc<Record>>,
    pub graph_launch: Option<HostStack>,
    /// Whether a kernel has called `malloc`. Nobody tells where that memory is.
    pub uses_heap: bool,
    /// The graphs whose launch has waited for its own stream, which therefore cannot be held back for it.
    pub waiting_graphs: rustc_hash::FxHashSet<Handle>,
}

impl History {
    pub fn by_id(&self, id: u32) -> Option<&Arc<Record>> {
        match u64::from(id).checked_sub(abi::LAUNCH_CAPTURED) {
            Some(index) => self.captured.get(index as usize),
            None => {
                let age = u64::from(self.next_id.wrapping_sub(id)) % abi::LAUNCH_CAPTURED;
                self.recent.get(self.recent.len().checked_sub(age as usize)?)
            }
        }
    }

    /// Whether the log has to be read now, since half of what is remembered has been launched since the last time.
    pub fn is_turning_over(&self) -> bool {
        !self.recent.is_empty() && (self.next_id as usize).is_multiple_of(MAX_REMEMBERED_LAUNCHES / 2)
    }

    pub fn note_unchecked(&mut self) {
        self.seen_until_unchecked = self.seen;
    }

    /// The instrumented launches that are remembered, and that a graph may have made.
    pub fn remembered(&self) -> impl DoubleEndedIterator<Item = &Arc<Record>> {
        self.captured.iter().chain(&self.recent)
    }

    pub fn has_captured(&self) -> bool {
        !self.captured.is_empty()
    }

    /// Whether its kernel is known not to have run since.
    pub fn is_latest_of_kernel(&self, record: &Record) -> bool {
        let latest = self.recent.iter().rev().find(|other| Arc::ptr_eq(&other.kernel, &record.kernel));
        latest.is_some_and(|latest| latest.number == record.number && !record.is_captured)
    }

    /// Returns the id by which the device will name the launch.
    pub fn remember(&mut self, record: &Arc<Record>) -> Option<u32> {
        if record.is_captured {
            let index = self.captured.len() as u64;
            if index == abi::MAX_CAPTURED_LAUNCHES {
                return None;
            }
            self.captured.push(record.clone());
            return Some((abi::LAUNCH_CAPTURED + index) as u32);
        }
        if self.recent.len() == MAX_REMEMBERED_LAUNCHES {
            self.recent.pop_front();
        }
        self.recent.push_back(record.clone());
        let next_id = (u64::from(self.next_id) + 1) % abi::LAUNCH_CAPTURED;
        Some(std::mem::replace(&mut self.next_id, next_id as u32))
    }

    /// Keeps it as a possible cause of a fault that the hardware reports.
    pub fn add_unconfirmed(&mut self, record: &Arc<Record>) {
        self.unconfirmed.retain(|other| !Arc::ptr_eq(&other.kernel, &record.kernel));
        if self.unconfirmed.len() == SUSPECTED_KERNELS {
            self.unconfirmed.pop_front();
        }
        self.unconfirmed.push_back(record.clone());
    }
}

impl Request {
    pub(crate) fn threads(&self) -> u32 {
        self.block.into_iter().fold(1, u32::saturating_mul)
    }

    pub(crate) fn shape(&self, kernel: &str) -> LaunchShape {
        LaunchShape {
            kernel: kernel.into(),
            grid: self.grid,
            block: self.block,
            dynamic_shared: self.dynamic_shared.into(),
        }
    }
}

impl Record {
    /// The name of the installed library that launches the kernel, if one does.
    pub fn library(&self, reporter: &Reporter) -> Option<&str> {
        let find = || {
            let objects = reporter.platform.objects();
            let callers = self.stack.0.iter().flat_map(|call| objects.iter().find(|it| it.addresses.contains(call)));
            let caller = callers.map(|it| &it.path).find(|path| !libraries::name_of(path).starts_with("libcudart"))?;
            libraries::is_installed(caller).then(|| libraries::name_of(caller).to_owned())
        };
        self.kernel.library.get_or_init(find).as_deref()
    }

    pub fn launch(&self, graph_launch: Option<HostStack>) -> Launch {
        let shape = self.request.shape(&self.kernel.name);
        let graph_launch = if self.is_captured { graph_launch } else { None };
        let mut launch =
            Launch { number: self.number, shape, stack: self.stack.clone(), graph_launch, ..Launch::default() };
        if let Some((loaded, _)) = &self.instrumented {
            launch.argument_sizes = loaded.instrumented.parameters.iter().map(|bytes| bytes.len() as u32).collect();
            let known = self.pointers().filter(|(_, pointer)| pointer.object.is_some());
            let mut pointers: Vec<_> = known.map(|(it, pointer)| ((it.parameter, pointer.value), it.offset)).collect();
            pointers.sort_unstable_by_key(|&((parameter, _), offset)| (parameter, offset));
            (launch.pointers, launch.pointer_offsets) = pointers.into_iter().unzip();
        }
        launch
    }

    /// Empty if the original ran.
    pub fn pointers(&self) -> impl Iterator<Item = (&PointerArgument, &Pointer)> {
        self.instrumented.iter().flat_map(|(loaded, pointers)| loaded.instrumented.arguments.iter().zip(pointers))
    }

    /// What the instrumented kernel was made from.
    pub fn module(&self) -> Option<Arc<ptx::Module>> {
        let (loaded, _) = self.instrumented.as_ref()?;
        self.kernel.source.as_ref()?.1.module_of(&self.kernel.name, loaded.architectures).ok()?
    }
}
