//! Which global memory a launch may share: among its own threads, and with other work.

use super::Launcher;
use crate::contexts::{Context, Stream, Tag};
use crate::history::Record;
use crate::kernels::Loaded;
use crate::memory::Object;
use host::order::{Access, Bytes};
use instrument::{InstrumentedKernel, Memory, Survey};
use std::ops::Range;
use std::sync::Arc;

/// An argument that the kernel reads or writes through.
pub struct Target {
    memory: Memory,
    writes: bool,
    value: u64,
    /// The allocation, and within it the tensor, if there is one.
    object: Arc<Object>,
    bytes: Range<u64>,
}

pub struct Sharing {
    targets: Vec<Target>,
    /// Whether the launch is compared with other streams and the host.
    pub is_traced: bool,
}

impl Sharing {
    /// Whether the kernel writes through one argument where another points too.
    pub fn has_aliases(&self) -> bool {
        self.targets.iter().filter(|one| one.writes).any(|one| {
            self.targets.iter().any(|other| one.memory != other.memory && one.bytes.start == other.bytes.start)
        })
    }

    pub fn is_visible_to_host(&self) -> bool {
        self.targets.iter().any(|target| target.object.is_guarded())
    }

    pub fn may_write_host_memory(&self, instrumented: &InstrumentedKernel) -> bool {
        !instrumented.is_fully_followed()
            || !instrumented.omitted.is_empty()
            || instrumented.global_uses.iter().any(|(memory, writes)| *writes && memory.is_unknown())
            || self.targets.iter().any(|target| target.writes && target.object.is_guarded())
    }

    /// Whether the launch may meet the host or another launch at flags, so that streams do not tell the whole order.
    pub fn may_signal(&self, instrumented: &InstrumentedKernel) -> bool {
        instrumented.waits
            || instrumented.has_system_fence
            || (self.is_visible_to_host() && instrumented.has_volatile_globals)
    }

    /// The first byte of each target, which stands for all that the launch does to it.
    pub fn estimated_accesses(&self) -> Vec<Access> {
        let first_byte = |target: &Target| {
            let offset = target.value - target.object.bytes().start;
            Access::plain(&target.object.description, target.writes, Some(offset..offset + 1))
        };
        self.targets.iter().map(first_byte).collect()
    }

    /// The targets by their objects.
    fn by_object(&self) -> impl Iterator<Item = &[Target]> {
        self.targets.chunk_by(|one, next| Arc::ptr_eq(&one.object, &next.object))
    }
}

fn focus(targets: &[Target]) -> Vec<u64> {
    targets.iter().map(|target| target.value - target.object.bytes().start).collect()
}

impl Launcher {
    pub(super) fn sharing(&self, survey: &Survey, arguments: &[u8]) -> Sharing {
        let target = |(memory, writes): &(Memory, bool)| {
            let &Memory::Argument { parameter, offset } = memory else { return None };
            let start = survey.parameters[parameter as usize].start + offset as usize;
            let value = u64::from_le_bytes(*arguments[start..].first_chunk()?);
            let object = self.objects.around(value).filter(|object| !object.is_freed())?;
            let bytes = self.objects.all.read().pooled.around(value).unwrap_or(&object).bytes();
            Some(Target { memory: memory.clone(), writes: *writes, value, object, bytes })
        };
        let mut targets: Vec<_> = survey.global_uses.iter().filter_map(target).collect();
        targets.sort_by_key(|target| target.value);
        Sharing { targets, is_traced: false }
    }

    /// The global memory that needs cells, of all that the launch records.
    pub(super) fn recorded_ranges(&self, context: &Context, loaded: &Loaded, sharing: &Sharing) -> Vec<Range<u64>> {
        let recorded = &loaded.recorded_memory;
        let variables = recorded.iter().filter_map(|memory| match memory {
            Memory::GlobalVariable { name, size } => loaded.address_of(name).map(|start| start..start + size),
            _ => None,
        });
        let targets = sharing.targets.iter().filter(|target| recorded.contains(&target.memory));
        let mut ranges: Vec<_> = targets.map(|target| target.object.bytes()).chain(variables).collect();
        if loaded.instrumented.global_uses.iter().any(|(memory, writes)| *writes && memory.is_unknown()) {
            let objects = self.objects.all.read();
            ranges.extend(
                objects.live().filter(|object| object.context == Some(context.id)).map(|object| object.bytes()),
            );
        }
        ranges
    }

    /// Reads what unordered launches have left in the cells that this one is about to overwrite.
    pub(super) fn preserve_traces(&self, stream: Stream, sharing: &Sharing) {
        if !sharing.is_traced {
            return;
        }
        let timeline = self.streams.timeline.lock();
        let clock = timeline.clock(stream);
        for targets in sharing.by_object() {
            let writes = targets.iter().any(|target| target.writes);
            for access in timeline.races.unordered(targets[0].object.bytes().start, &clock) {
                if let (Bytes::Traced(trace), true) = (&access.bytes, writes || access.writes) {
                    trace.preserve(&focus(targets));
                }
            }
        }
    }

    /// What the launch may do to the objects among its arguments.
    pub(super) fn accesses_of(
        &self,
        context: &Arc<Context>,
        (record, tag): (&Arc<Record>, Tag),
        instrumented: &InstrumentedKernel,
        sharing: &Sharing,
    ) -> Vec<Access> {
        let accesses = |targets: &[Target]| {
            let reaches = |memory: &Memory| {
                (memory.is_unknown() && memory.may_be_global()) || targets.iter().any(|it| it.memory == *memory)
            };
            let all_attributes = instrumented.recorded().filter(|attributes| reaches(&attributes.memory));
            Some(self.traced_accesses(
                context,
                (record, tag),
                targets[0].object.for_ordering()?,
                focus(targets),
                all_attributes,
            ))
        };
        sharing.by_object().filter_map(accesses).flatten().collect()
    }
}
