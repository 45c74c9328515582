//! Remembers which launches have left an object partly undefined, for the check of its copies to the host.

use super::Runtime;
use super::launch::Launch;
use super::work::Task;
use findings::ObjectKind;
use host::unwritten::{Download, Downloads, Writer};
use parking_lot::Mutex;
use rules::transfers::Transfer;
use rules::unwritten::Words;
use rustc_hash::FxHashMap;
use std::sync::{Arc, Weak};
use vgpu::Object;

#[derive(Default)]
pub(super) struct Unfilled {
    /// By the object's address.
    writers: Mutex<FxHashMap<u64, Writers>>,
    downloads: Downloads,
}

#[derive(Default)]
struct Writers {
    object: Weak<Object>,
    /// The latest launch for each kernel and pointer, the earliest first.
    latest: Vec<Writer>,
}

impl Unfilled {
    /// `outputs` are as [`vgpu::LaunchState::unfilled_outputs`] gives them.
    pub fn note(&self, outputs: &[(usize, Weak<Object>)], launch: &Launch, described: impl Fn() -> findings::Launch) {
        for (offset, object) in outputs.iter().filter_map(|(offset, object)| Some((*offset, object.upgrade()?))) {
            let Some((index, bytes)) = (0..).zip(launch.kernel.parameters()).find(|(_, bytes)| bytes.contains(&offset))
            else {
                continue;
            };
            let (pointer, module) = ((index, (offset - bytes.start) as u32), launch.kernel.code().clone());
            let writer = Writer { launch: described(), pointer, module: Arc::new(move || Some(module.clone())) };
            let mut all = self.writers.lock();
            if all.len() == all.capacity() {
                all.retain(|_, writers| writers.object.strong_count() > 0);
            }
            let writers = all.entry(object.address()).or_default();
            if writers.object.as_ptr() != Arc::as_ptr(&object) {
                *writers = Writers { object: Arc::downgrade(&object), latest: Vec::new() };
            }
            writers.latest.retain(|it| (&*it.launch.shape.kernel, it.pointer) != (&*launch.name, pointer));
            writers.latest.push(writer);
        }
    }
}

impl Runtime {
    pub(super) fn check_download(&self, transfer: &Transfer, source: &Arc<Object>, task: &Task) {
        let (object, from) = (source.description(), &transfer.from);
        let Some(words) = Words::of(from, transfer.extent).filter(|_| object.kind == ObjectKind::Device) else {
            return;
        };
        let start = from.address - object.address;
        self.temporaries.check_download(self.reporter, source, start..start + from.span(transfer.extent));
        let writers = || {
            let all = self.unfilled.writers.lock();
            let known = all.get(&object.address).filter(|writers| writers.object.as_ptr() == Arc::as_ptr(source));
            Some(known.map_or_else(Vec::new, |writers| writers.latest.clone()))
        };
        let download = Download { call: task.call, stack: &|| task.stack.clone(), object, transfer, words };
        let is_unwritten = |word| source.is_unwritten_word(start + words.offset(from, word));
        self.unfilled.downloads.check(self.reporter, download, is_unwritten, writers);
    }
}
