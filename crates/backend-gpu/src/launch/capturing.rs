//! Saves the launch that `--capture-launch` names, just before it runs.

use super::{LaunchCall, Launcher};
use crate::contexts::Context;
use crate::kernels::Kernel;
use crate::{Destination, Driver, Handle, ObjectTable, Request, Status, TensorMaps};
use capture::{Capture, Found};
use findings::{HostStack, MemoryObject, ObjectKind};
use hardware::Attribute;
use ptx::{MemoryEffect, Space, VariableId};
use rules::tensor_map::layout;
use rules::{Code, FunctionAttribute, KernelLimits};

struct DeviceMemory<'a> {
    driver: &'a dyn Driver,
    objects: &'a ObjectTable,
    stream: Handle,
    variables: Vec<(VariableId, MemoryObject)>,
    tensor_maps: &'a TensorMaps,
}

fn describe(kind: ObjectKind, name: Option<String>, address: u64, size: u64) -> MemoryObject {
    MemoryObject { name, ..MemoryObject::new(kind, address, size) }
}

fn refused(code: Code) -> String {
    format!("the driver answered with error {}", code.0)
}

impl DeviceMemory<'_> {
    /// Reads a little more than `data`, since a map may straddle its edges.
    fn read_with_maps(&self, object: &MemoryObject, address: u64, data: &mut [u8]) -> Status {
        let margin = layout::ALIGNMENT as u64;
        let start = (address - address % margin - margin).max(object.address);
        let end = (address + data.len() as u64 + 2 * margin).min(object.address + object.size);
        let mut bytes = vec![0; (end - start) as usize];
        self.driver.read(self.stream, start, &mut bytes)?;
        let first_aligned = (start.next_multiple_of(margin).min(end) - start) as usize;
        self.tensor_maps.translate(&mut bytes[first_aligned..]);
        data.copy_from_slice(&bytes[(address - start) as usize..][..data.len()]);
        Ok(())
    }
}

impl capture::Memory for DeviceMemory<'_> {
    fn find(&self, address: u64, is_argument: bool) -> Option<Found> {
        let holds = |object: &MemoryObject| object.contains(address);
        if let Some((id, object)) = self.variables.iter().find(|(_, object)| holds(object)) {
            return Some(Found { object: object.clone(), variable: Some(*id), is_freed: false });
        }
        let (pooled, has_pools) = {
            let objects = self.objects.all.read();
            (objects.pooled.around(address).cloned(), objects.has_pools)
        };
        // A pool's own allocation would overlap the tensors in it.
        if let Some(object) = if has_pools { pooled } else { self.objects.around(address) } {
            return Some(Found { object: object.describe(), variable: None, is_freed: object.is_freed() });
        }
        if !is_argument {
            return None;
        }
        let range = self.driver.range(address)?;
        let is_pool = self.objects.all.read().pooled.reaches_into(range.clone());
        let object = describe(ObjectKind::Device, None, range.start, range.end - range.start);
        if is_pool { None } else { Some(Found { object, variable: None, is_freed: false }) }
    }

    fn is_host_memory(&self, address: u64) -> bool {
        self.driver.is_host_memory(address)
    }

    fn read(&self, object: &MemoryObject, offset: u64, data: &mut [u8], defined: &mut [u8]) -> Result<(), String> {
        self.read_with_maps(object, object.address + offset, data).map_err(refused)?;
        for run in crate::memory::poisoned_runs(data) {
            defined[run].fill(0);
        }
        Ok(())
    }
}

impl Launcher {
    pub(super) fn capture_if_chosen(
        &self,
        (context, kernel): (&Context, &Kernel),
        request: &Request,
        launcher: &dyn LaunchCall,
        number: u64,
        stack: impl FnOnce() -> HostStack,
    ) {
        if self.reporter.settings.capture.as_ref().is_some_and(|asked| asked.launch == Some(number)) {
            self.reporter.save_capture(number, |cap| {
                Ok(Capture { number, stack: stack(), ..self.capture(context, kernel, request, launcher, cap)? })
            });
        }
    }

    fn capture(
        &self,
        context: &Context,
        kernel: &Kernel,
        request: &Request,
        launcher: &dyn LaunchCall,
        cap: u64,
    ) -> Result<Capture, String> {
        if request.destination == Destination::GraphNode || self.contexts.is_capturing() {
            return Err("a graph is being built, so it does not run yet".into());
        }
        let (owner, image) = kernel.source.as_ref().ok_or("its kernel has no PTX")?;
        let prepared = self.kernels.prepare(context, kernel).map_err(refused)?;
        let module = image.module_of(&kernel.name, prepared.architectures)?.ok_or("its kernel has no PTX")?;
        let id = module.function_named(&kernel.name).ok_or("its kernel has no PTX")?;
        if module[id].instructions().any(|it| it.effects().memory == MemoryEffect::Image) {
            return Err("it uses textures or surfaces, whose handles only the driver understands".into());
        }
        let static_shared =
            self.driver.attribute(prepared.function, FunctionAttribute::StaticShared).map_err(refused)?;
        let limits = KernelLimits {
            registers: Some(prepared.registers),
            static_shared: static_shared as u64,
            ..Default::default()
        };
        let threads = request.threads();
        let resident =
            rules::blocks_per_multiprocessor(&context.model, &limits, threads, request.dynamic_shared.into());
        let asked_stack = context.stack_limit.lock().map(|limit| limit.asked);
        let mut capture = Capture {
            device: context.model.name.clone(),
            ptx: image.texts(prepared.architectures).map_err(|error| error.to_string())?,
            shape: request.shape(&kernel.name),
            cluster: request.mode.cluster.or(module[id].directives.reqnctapercluster).unwrap_or([1; 3]),
            cooperative: request.mode.cooperative,
            resident_blocks: resident.max(1) * context.model.limit(Attribute::MULTIPROCESSORS),
            stack_limit: asked_stack.map_or_else(|| self.driver.stack_limit(), Ok).map_err(refused)?,
            arguments: launcher.arguments(&module[id].parameter_layout()).ok_or("it was given no arguments")?,
            ..Capture::default()
        };
        self.tensor_maps.translate(&mut capture.arguments);
        // Variables that the driver does not list, such as string literals, keep their initial values.
        let locate = |id: VariableId| {
            let variable = &module[id];
            let kind = match variable.space {
                Space::Const => ObjectKind::ConstantVariable,
                Space::Global => ObjectKind::GlobalVariable,
                _ => return None,
            };
            let address = self.driver.variable(*owner, &variable.name).ok()?;
            Some((id, describe(kind, Some(variable.name.clone()), address, variable.size)))
        };
        let variables = (0..module.variables.len() as u32).map(VariableId).filter_map(locate).collect();
        let memory = DeviceMemory {
            driver: self.driver,
            objects: self.objects,
            stream: self.contexts.channel(context).map_err(refused)?.stream,
            variables,
            tensor_maps: self.tensor_maps,
        };
        let roots = capture::reached_variables(&module, id).into_iter().filter_map(locate);
        let roots = roots.map(|(id, object)| Found { object, variable: Some(id), is_freed: false }).collect();
        self.streams.timeline.lock().races.set_managed_open(true);
        self.driver.synchronize().map_err(refused)?;
        capture.gather(&memory, roots, cap).map_err(|error| error.to_string())?;
        Ok(capture)
    }
}
