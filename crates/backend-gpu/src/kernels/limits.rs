//! What a kernel allows of a launch, and why the driver refused one.

use super::images::Architectures;
use super::{Kernel, Kernels};
use crate::contexts::Context;
use crate::{Handle, Request};
use findings::{HostProblem, Resources};
use rules::{Code, Error, FunctionAttribute as Attribute, KernelLimits, blame_attribute, check_launch, launched_shape};
use std::sync::Arc;

impl Kernels {
    pub(crate) fn explain_refusal(
        &self,
        context: &Context,
        kernel: Option<&Kernel>,
        request: &Request,
        code: Code,
    ) -> Error {
        let launch = request.shape(kernel.map_or("", |kernel| &kernel.name));
        let unknown = KernelLimits { max_dynamic_shared: launch.dynamic_shared, ..KernelLimits::default() };
        let limits = kernel.and_then(|kernel| self.limits(context, kernel)).unwrap_or(unknown);
        match check_launch(&context.model, &limits, &launch, request.mode) {
            Err((_, limit)) if !code.is_sticky() => {
                let fits = |other: &&Arc<Context>| {
                    let limits = kernel.filter(|kernel| kernel.is_portable && other.device != context.device);
                    let limits = limits.and_then(|kernel| self.contexts.within(other, || self.limits(other, kernel)));
                    limits.is_some_and(|limits| check_launch(&context.model, &limits, &launch, request.mode).is_ok())
                };
                let set_on = self.contexts.all().iter().find(fits).map(|other| other.device);
                code.because(HostProblem::LaunchConfig {
                    launch,
                    limit: blame_attribute(limit, context.device, set_on),
                })
            }
            _ => code.into(),
        }
    }

    /// The runtime refuses some launches without asking the driver.
    pub fn explain_runtime_refusal(&self, request: &Request, code: Code) -> Error {
        let kernel = self.known_kernel(request.function);
        self.contexts
            .current()
            .map_or(code.into(), |context| self.explain_refusal(&context, kernel.as_deref(), request, code))
    }

    /// The request with the grid and the block that will run.
    pub(crate) fn as_launched(&self, context: &Context, kernel: &Kernel, request: Request) -> Request {
        let Some(directives) = self.directives(context, kernel) else { return request };
        let (grid, block) = launched_shape(directives, request.grid, request.block);
        Request { grid, block, ..request }
    }

    /// The resources that the driver does not tell. A library's machine code is too large to be read for them.
    pub(crate) fn assembled_resources(&self, context: &Context, kernel: &Kernel) -> Resources {
        let Some((directives, (_, image))) = self.directives(context, kernel).zip(kernel.source.as_ref()) else {
            return Resources::default();
        };
        let assembled = image.resources_of(&kernel.name, context.model.architecture());
        let (barriers, spill_instructions) = assembled.map_or((0, 0), |it| (it.barriers, it.spill_instructions));
        let max_threads = directives.maxntid.map(|size| size.iter().product());
        Resources { barriers, spill_instructions, max_threads, ..Resources::default() }
    }

    fn function_of(&self, kernel: &Kernel) -> Option<Handle> {
        if kernel.is_portable { self.driver.function_of_kernel(kernel.handle).ok() } else { Some(kernel.handle) }
    }

    fn directives<'a>(&self, context: &Context, kernel: &'a Kernel) -> Option<&'a ptx::Directives> {
        let find = || {
            let (_, image) = kernel.source.as_ref()?;
            let source = self.driver.attribute(self.function_of(kernel)?, Attribute::PtxArchitecture).ok()? as u32;
            let architectures = Architectures { device: context.model.architecture(), source };
            let module = Some(image)
                .filter(|it| it.may_have_ptx(architectures))?
                .module_of(&kernel.name, architectures)
                .ok()??;
            Some(module[module.function_named(&kernel.name)?].directives.clone())
        };
        kernel.directives.get_or_init(|| self.contexts.within(context, find)).as_ref()
    }

    fn limits(&self, context: &Context, kernel: &Kernel) -> Option<KernelLimits> {
        let (function, directives) = (self.function_of(kernel)?, self.directives(context, kernel));
        let attribute = |attribute| self.driver.attribute(function, attribute).map_or(0, |value| value as u32);
        let cluster = Attribute::CLUSTER_SIZE.map(attribute);
        let mut limits = KernelLimits {
            registers: Some(attribute(Attribute::Registers)),
            barriers: 0,
            static_shared: attribute(Attribute::StaticShared).into(),
            max_dynamic_shared: attribute(Attribute::MaxDynamicShared).into(),
            max_threads: None,
            required_block: directives.and_then(|directives| directives.reqntid),
            required_cluster: if cluster.contains(&0) { None } else { Some(cluster) },
            max_cluster: directives.and_then(|directives| directives.maxclusterrank),
            allows_large_clusters: attribute(Attribute::LargeClusters) != 0,
        };
        // The driver gives one limit for both. What the registers do not explain comes from `__launch_bounds__`.
        let max_threads = attribute(Attribute::MaxThreads);
        if max_threads < rules::largest_block(&context.model, &limits) {
            limits.max_threads = Some(max_threads);
        }
        Some(limits)
    }
}
