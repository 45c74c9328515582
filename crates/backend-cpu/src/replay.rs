//! Captures a launch of the virtual GPU, and runs any capture on it.

use super::code::{self, Parsing};
use super::contexts::{HEAP_LIMIT, STACK_LIMIT};
use super::handles::{FunctionHandle, StreamHandle};
use super::launch::{KernelCall, Launch};
use super::work::{Task, Work};
use super::{Runtime, Session};
use capture::{Capture, Found, Region, VirtualGpu};
use findings::{FatalError, HostStack, MemoryObject, ObjectKind};
use host::Call;
use ptx::VariableId;
use rules::LaunchMode;
use rules::{Api, Error, Result};
use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use vgpu::{AddressSpace, Journal, Module, Object};

const _: () = assert!(Journal::PIECE == capture::PIECE_BYTES);

/// A launch that may be captured.
pub(super) struct Candidate {
    pub journal: Arc<Journal>,
    pub number: u64,
    pub stack: HostStack,
    pub limits: [u64; 2],
}

/// Memory as it was before a launch.
struct Before<'a> {
    memory: &'a AddressSpace,
    journal: &'a Journal,
    variables: BTreeMap<u64, VariableId>,
}

impl Before<'_> {
    /// The object, and whether it was freed already.
    fn object(&self, address: u64) -> Option<(Arc<Object>, bool)> {
        let found = self.memory.find(address)?;
        let is_freed = found.is_freed();
        if is_freed && let Some(freed_by_launch) = self.journal.freed_block(address) {
            return Some((freed_by_launch, false));
        }
        Some((found, is_freed))
    }
}

impl capture::Memory for Before<'_> {
    fn find(&self, address: u64, is_argument: bool) -> Option<Found> {
        let (object, is_freed) = match self.object(address) {
            None if is_argument => self.object(self.memory.nearest(address)?.address())?,
            found => found?,
        };
        Some(Found {
            variable: self.variables.get(&object.address()).copied(),
            object: object.description().clone(),
            is_freed,
        })
    }

    fn is_host_memory(&self, address: u64) -> bool {
        self.memory.is_host_memory(address)
    }

    fn read(
        &self,
        object: &MemoryObject,
        offset: u64,
        data: &mut [u8],
        defined: &mut [u8],
    ) -> std::result::Result<(), String> {
        let live = self.object(object.address).filter(|(_, is_freed)| !is_freed);
        self.journal.read_before(&live.ok_or("another thread has freed it")?.0, offset, data, defined);
        Ok(())
    }
}

fn unusable(detail: impl std::fmt::Display) -> Error {
    FatalError::BadCapture { detail: detail.to_string() }.into()
}

impl Runtime {
    /// Captures a launch that was chosen by number. Returns the candidate if its failure is to decide.
    pub(super) fn capture_if_chosen(&self, launch: &Launch, candidate: Candidate) -> Option<Candidate> {
        let chosen = self.reporter.settings.capture?.launch;
        if chosen == Some(candidate.number) {
            self.capture(launch, &candidate);
        }
        if chosen.is_none() { Some(candidate) } else { None }
    }

    pub(super) fn capture(&self, launch: &Launch, candidate: &Candidate) {
        use capture::Memory;
        let (kernel, settings) = (&launch.kernel, &self.reporter.settings);
        let placed = |id| Some((kernel.variable(id)?.address(), id));
        let variables = (0..kernel.code().variables.len() as u32).map(VariableId).filter_map(placed).collect();
        let memory = Before { memory: &self.memory, journal: &candidate.journal, variables };
        let reached = capture::reached_variables(kernel.code(), kernel.id()).into_iter().filter_map(placed);
        let [stack_limit, heap_limit] = candidate.limits;
        self.reporter.save_capture(candidate.number, |cap| {
            let (model, seed, max_steps) = (settings.model.clone(), settings.seed, settings.max_steps);
            let texts = launch.code.as_ref().and_then(|code| code.texts(self.model.architecture()).ok());
            let mut capture = Capture {
                device: format!("the virtual GPU ({model})"),
                virtual_gpu: Some(VirtualGpu { model, seed, max_steps, heap_limit }),
                ptx: texts
                    .ok_or("it is the replay of a capture already")?
                    .into_iter()
                    .map(Arc::unwrap_or_clone)
                    .collect(),
                number: candidate.number,
                shape: launch.shape(),
                cluster: launch.cluster,
                cooperative: launch.call.mode.cooperative,
                resident_blocks: launch.resident_blocks,
                stack_limit,
                arguments: launch.arguments.clone(),
                stack: candidate.stack.clone(),
                ..Capture::default()
            };
            let roots = reached.filter_map(|(address, _)| memory.find(address, false)).collect();
            capture.gather(&memory, roots, cap).map_err(|error| error.to_string())?;
            Ok(capture)
        });
    }

    /// Runs a capture in a process that does nothing else, and ends the process.
    pub fn replay(&'static self, file: &Path) -> ! {
        let call = Call::new("replay", Api::Runtime, false, self.reporter.platform);
        let replay = || {
            let capture = Capture::read(File::open(file).map_err(unusable)?).map_err(unusable)?;
            self.enter(&call)?.replay(capture)
        };
        match replay() {
            Ok(()) => platform::flush_and_exit(0),
            Err(Error::Stop(fatal)) => self.reporter.stop(*fatal, HostStack::default()),
            Err(error) => {
                self.reporter.stop(FatalError::Internal { detail: format!("{error:?}") }, HostStack::default())
            }
        }
    }
}

impl Session<'_> {
    fn replay(&mut self, capture: Capture) -> Result {
        let module = self.restore(&capture)?;
        let Capture { shape, arguments, stack, .. } = capture;
        let kernel = module.kernel(&shape.kernel).ok_or_else(|| unusable("its PTX lacks its kernel"))?;
        if kernel.parameter_bytes() != arguments.len() {
            return Err(unusable("its arguments do not fit its kernel"));
        }
        let call = KernelCall {
            function: FunctionHandle::default(),
            grid: shape.grid,
            block: shape.block,
            dynamic_shared: shape.dynamic_shared,
            mode: LaunchMode {
                cooperative: capture.cooperative,
                cluster: Some(capture.cluster),
                ..LaunchMode::default()
            },
            is_from_cuda_12: false,
        };
        let launch = Launch {
            asked: call,
            call,
            matches_filter: self.runtime.filter.matches(&shape.kernel),
            name: shape.kernel.into(),
            profiled: super::counting::Profiled::new(&kernel, None),
            kernel,
            context: self.context,
            code: None,
            arguments,
            argument_addresses: Default::default(),
            cluster: capture.cluster,
            resident_blocks: capture.resident_blocks,
            may_use_heap: false,
            starts_early: false,
            thread: Default::default(),
            launched_by: Arc::default(),
        };
        let (context, stream) = (self.context, self.stream(StreamHandle::DEFAULT)?);
        self.state.contexts[context].limits[STACK_LIMIT] = capture.stack_limit;
        let mut clock = self.begin_on(stream)?;
        let task = Task { stack, ..Task::new(Work::Launch(Arc::new(launch)), self.call) };
        self.enqueue(stream, &mut clock, Arc::new(task), None);
        self.end_on(stream, &clock);
        self.wait_ignoring_fault(&clock);
        self.flush_printed(context);
        Ok(())
    }

    /// Puts every object at the address that it had, so that pointers keep their meaning.
    fn restore(&mut self, capture: &Capture) -> Result<Arc<Module>> {
        let texts: Vec<_> = capture.ptx.iter().cloned().map(Arc::new).collect();
        let (memory, code) = (&self.runtime.memory, Arc::new(code::assemble(&texts, Parsing::AtOnce)?));
        let gpu = self.runtime.gpu(&mut self.state.devices[0]);
        let heap_limit = self.state.contexts[self.context].limits[HEAP_LIMIT];
        gpu.set_heap_limit(capture.virtual_gpu.as_ref().map_or(heap_limit, |gpu| gpu.heap_limit));
        memory
            .set_host_memory(capture.host_pointers.iter().map(|&start| start..start.saturating_add(1 << 32)).collect());
        let mut objects = Vec::new();
        for Region { object, is_freed, .. } in &capture.regions {
            let fresh = Object::device(MemoryObject { freed: None, ..object.clone() });
            let fresh = memory.insert(fresh.ok_or_else(|| unusable("this machine has no room for its memory"))?);
            if *is_freed {
                memory.free(object.address, object.freed.clone());
            } else if object.kind == ObjectKind::DeviceHeap {
                gpu.adopt_heap_object(fresh.clone());
            }
            objects.push(fresh);
        }
        let regions = || capture.regions.iter().zip(&objects).filter(|(region, _)| !region.is_freed);
        let variables: BTreeMap<_, _> = regions().filter_map(|(it, object)| Some((it.variable?, object))).collect();
        let module = Module::load_into(code.clone(), memory, &mut |id, variable, kind| match variables.get(&id.0) {
            Some(&object) if object.size() == variable.size => Some(object.clone()),
            _ => memory.allocate_named(kind, Some(variable.name.clone()), variable.size, None),
        });
        let module = module.map_err(unusable)?;
        for (region, object) in regions() {
            let initializer = region.variable.and_then(|id| code.variables.get(id as usize)?.initializer.as_ref());
            let mut targets = initializer.iter().flat_map(|it| &it.relocations).map(|relocation| relocation.target);
            // A real GPU's addresses of functions mean nothing here, so its virtual tables are made afresh.
            if capture.virtual_gpu.is_none() && targets.any(|target| matches!(target, ptx::Symbol::Function(_))) {
                continue;
            }
            object.fill(0, initializer.map_or(0, |it| object.size().min(it.bytes.len() as u64)), 0);
            object.define(0, region.defined_prefix);
            for piece in &region.pieces {
                match capture.contents(piece) {
                    (data, Some(defined)) => object.write_partly_defined(piece.offset, data, defined),
                    (data, None) => object.write(piece.offset, data),
                }
            }
        }
        Ok(module)
    }
}
