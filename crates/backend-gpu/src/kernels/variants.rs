//! Makes, caches and loads the instrumented variants of a kernel.

use super::images::Architectures;
use super::proofs::Proofs;
use super::reaches::Reaches;
use super::{Kernel, Kernels};
use crate::contexts::{Channel, Context};
use crate::log::KnownRace;
use crate::{Handle, Owner, Status};
use findings::{Check, Stats, UncheckedReason, UncheckedSubject};
use instrument::{InstrumentedKernel, Link, Memory, Options, Refusal, Survey, abi};
use parking_lot::Mutex;
use rules::FunctionAttribute as Attribute;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// The registers of one lane in one of a multiprocessor's four partitions, and the unit in which they are given out.
const LANE_REGISTERS: u32 = 512;
const REGISTER_UNIT: u32 = 8;

/// A kernel with up to so many registers runs best with so many more. One with more is left to the compiler.
const LIGHT_REGISTERS: u32 = 40;
const SPARE_REGISTERS: u32 = 8;
/// See [`Prepared::affordable`].
const MAX_SPECIAL_VARIANTS: usize = 6;

pub type Made<T> = Result<T, UncheckedReason>;

/// A kernel in one context.
pub struct Prepared {
    pub function: Handle,
    pub max_threads: u32,
    /// How many of its launches have recorded all accesses in case other work races with them.
    pub traced_launches: u32,
    pub registers: u32,
    pub(crate) architectures: Architectures,
    survey: Option<Made<Arc<Survey>>>,
    pub(super) proofs: Proofs,
    pub reaches: Reaches,
    private_variables: Vec<String>,
    standard_calls: bool,
    /// The driver has refused an instrumented kernel with all checks.
    is_too_complex: bool,
    rewritten: FxHashMap<Variant, Made<Arc<InstrumentedKernel>>>,
    loaded: FxHashMap<Variant, Made<(Arc<Loaded>, u64)>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Variant {
    pub untrusted_arguments: u64,
    pub register_limit: Option<u32>,
    pub races: Races,
    /// An argument points into an object so large that an index of 32 bits can wrap.
    pub checks_indices: bool,
    /// The latest version of the kernel's proof.
    pub proof: u32,
    /// These two are what [`Reaches`] has proved.
    pub private: u32,
    pub is_inside: bool,
}

/// Which accesses an instrumented kernel records.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Races {
    None,
    /// Those that could race if its arguments point to different objects.
    Within,
    /// All in global memory as well.
    WithOthers,
}

pub struct Loaded {
    pub instrumented: Arc<InstrumentedKernel>,
    pub module: Handle,
    pub function: Handle,
    pub max_threads: u32,
    /// The address of [`abi::SITES_SYMBOL`].
    pub sites: u64,
    /// One for each of the instrumented kernel's links.
    addresses: Vec<u64>,
    pub recorded_memory: FxHashSet<Memory>,
    pub races: Mutex<Vec<KnownRace>>,
    /// Whether the user has been told what it does not check.
    pub is_listed: AtomicBool,
    pub(crate) architectures: Architectures,
}

impl Loaded {
    pub fn address_of(&self, variable: &str) -> Option<u64> {
        let index =
            self.instrumented.links.iter().position(|link| matches!(link, Link::Variable(name) if name == variable))?;
        Some(self.addresses[index])
    }
}

impl Prepared {
    /// The variant itself, or a more general one once the kernel has been compiled often.
    pub fn affordable(&self, variant: Variant) -> Variant {
        let is_like = |known: &Variant| Variant { register_limit: None, ..*known } == variant;
        if self.loaded.len() < MAX_SPECIAL_VARIANTS || self.loaded.keys().any(is_like) {
            return variant;
        }
        let untrusted_arguments = if variant.untrusted_arguments == 0 { 0 } else { u64::MAX };
        Variant { untrusted_arguments, is_inside: false, ..variant }
    }

    pub fn has_variant(&self, function: Handle) -> bool {
        self.loaded.values().flatten().any(|(loaded, _)| loaded.function == function)
    }
}

/// The most registers with which a block of this many threads fits.
pub fn registers_for(threads: u32) -> u32 {
    registers_for_warps(threads.div_ceil(32).div_ceil(4))
}

fn registers_for_warps(warps_in_a_partition: u32) -> u32 {
    (LANE_REGISTERS / warps_in_a_partition.max(1) / REGISTER_UNIT * REGISTER_UNIT).min(255)
}

/// The most registers with which as many warps are resident as with `registers`.
fn resident_registers(registers: u32, threads_in_a_multiprocessor: u32) -> u32 {
    let warps = LANE_REGISTERS / registers.max(1).next_multiple_of(REGISTER_UNIT);
    registers_for_warps(warps.min(threads_in_a_multiprocessor / 32 / 4))
}

/// A counted kernel always keeps within bounds and can be stopped, so that it does no harm. It has no other checks.
fn for_counting(options: Options) -> Options {
    let Options { untrusted_arguments, resident_registers, register_limit, standard_calls, private_variables, .. } =
        options;
    let fitted = Options {
        untrusted_arguments,
        resident_registers,
        register_limit,
        standard_calls,
        private_variables,
        ..Options::default()
    };
    Options { counts: true, memory: true, hang: true, keep_going: true, ..fitted }
}

fn failed(what: &str, cause: impl std::fmt::Debug) -> UncheckedReason {
    UncheckedReason::NotInstrumented(format!("{what}: {cause:?}"))
}

impl Kernels {
    pub(crate) fn prepare(&self, context: &Context, kernel: &Kernel) -> Status<Prepared> {
        self.contexts.within(context, || {
            let function =
                if kernel.is_portable { self.driver.function_of_kernel(kernel.handle)? } else { kernel.handle };
            let attribute = |attribute| self.driver.attribute(function, attribute).map(|value| value as u32);
            Ok(Prepared {
                function,
                max_threads: attribute(Attribute::MaxThreads)?,
                registers: attribute(Attribute::Registers)?,
                architectures: Architectures {
                    device: context.model.architecture(),
                    source: attribute(Attribute::PtxArchitecture)?,
                },
                traced_launches: 0,
                is_too_complex: false,
                survey: None,
                proofs: Proofs::default(),
                reaches: Reaches::default(),
                private_variables: Vec::new(),
                standard_calls: false,
                rewritten: FxHashMap::default(),
                loaded: FxHashMap::default(),
            })
        })
    }

    pub(crate) fn survey(&self, kernel: &Kernel, prepared: &mut Prepared) -> Made<Arc<Survey>> {
        let survey = prepared.survey.get_or_insert_with(|| {
            let settings = &self.reporter.settings;
            let [memory, race] = [Check::Memory, Check::Race].map(|check| settings.has(check));
            let options = Options { memory, race, keep_going: settings.keep_going, ..Options::default() };
            let options = if settings.profile { for_counting(options) } else { options };
            let make = |module: &ptx::Module| instrument::survey(module, &kernel.name, &options);
            self.cached(kernel, prepared.architectures, &options, "surveying kernels", make).map(Arc::new)
        });
        survey.clone()
    }

    /// Rewrites the PTX, and compiles nothing.
    fn rewritten(
        &self,
        context: &Context,
        kernel: &Kernel,
        prepared: &mut Prepared,
        variant: Variant,
    ) -> Made<Arc<InstrumentedKernel>> {
        if let Some(known) = prepared.rewritten.get(&variant) {
            return known.clone();
        }
        let settings = &self.reporter.settings;
        let threads = context.model.limit(hardware::Attribute::THREADS_PER_MULTIPROCESSOR);
        let has = |check| settings.has(check) && !prepared.is_too_complex;
        let is_light = prepared.registers <= LIGHT_REGISTERS;
        let objects = prepared.survey.iter().flatten().flat_map(|survey| &survey.formulas.objects).enumerate();
        let options = Options {
            init: has(Check::Init),
            race: has(Check::Race) && variant.races != Races::None,
            sync: has(Check::Sync),
            numeric: has(Check::Numeric),
            indices: variant.checks_indices,
            counts: false,
            follow_in_large: !settings.has(Check::Race),
            record_all_global: variant.races == Races::WithOthers,
            memory: settings.has(Check::Memory),
            hang: settings.has(Check::Hang),
            keep_going: settings.keep_going,
            merges_atomics: settings.fast_paths,
            untrusted_arguments: variant.untrusted_arguments,
            resident_registers: Some(resident_registers(prepared.registers, threads)),
            preferred_registers: is_light.then(|| resident_registers(prepared.registers + SPARE_REGISTERS, threads)),
            register_limit: variant.register_limit,
            standard_calls: prepared.standard_calls,
            private_variables: prepared.private_variables.clone(),
            proof: prepared.proofs.in_use(),
            private_objects: objects
                .filter(|(bit, _)| variant.private >> bit & 1 == 1)
                .map(|it| it.1.clone())
                .collect(),
            inside_arguments: if variant.is_inside { prepared.reaches.inside() } else { Default::default() },
        };
        let options = if settings.profile { for_counting(options) } else { options };
        let make = |module: &ptx::Module| instrument::instrument(module, &kernel.name, &options);
        let instrumented = self.cached(kernel, prepared.architectures, &options, "adding checks to kernels", make);
        prepared.rewritten.entry(variant).or_insert(instrumented.map(Arc::new)).clone()
    }

    /// What `make` gives for the kernel's module and `inputs`. The driver has a cache of its own for the machine code.
    pub(super) fn cached<T: Serialize + DeserializeOwned>(
        &self,
        kernel: &Kernel,
        architectures: Architectures,
        inputs: &impl Hash,
        activity: &'static str,
        make: impl FnOnce(&ptx::Module) -> Result<T, Refusal>,
    ) -> Made<T> {
        let image = kernel.source.as_ref().map(|(_, image)| image).filter(|image| image.may_have_ptx(architectures));
        let (image, name) = (image.ok_or(UncheckedReason::NoPtx)?, kernel.name.as_str());
        let path = self.reporter.settings.cache.as_ref().map(|cache| {
            let mut hasher = DefaultHasher::new();
            (instrument::FINGERPRINT, image.fingerprint(), architectures, name, activity, inputs).hash(&mut hasher);
            cache.join("instrumented").join(format!("{:016x}.json", hasher.finish()))
        });
        if let Some(known) = path.as_ref().and_then(|path| serde_json::from_slice(&std::fs::read(path).ok()?).ok()) {
            return Ok(known);
        }
        let module = self.reporter.timed(Some(name), "reading PTX", || image.module_of(name, architectures));
        let module = module.map_err(UncheckedReason::NotInstrumented)?.ok_or(UncheckedReason::NoPtx)?;
        let made = self.reporter.timed(Some(name), activity, || make(&module)).map_err(|refusal| match refusal {
            Refusal::NoSuchKernel => UncheckedReason::NoPtx,
            other => UncheckedReason::NotInstrumented(other.to_string()),
        })?;
        // Without a cache the next run is only slower.
        if let Some(path) = path
            && let Err(error) = store(&path, &made)
        {
            log::warn!("{} cannot be cached: {error}", path.display());
        }
        Ok(made)
    }

    /// Compiles an instrumented kernel if need be, and gives it the attributes that the original has now.
    pub(crate) fn loaded_variant(
        &self,
        context: &Context,
        kernel: &Arc<Kernel>,
        prepared: &mut Prepared,
        variant: Variant,
    ) -> Made<Arc<Loaded>> {
        if !prepared.loaded.contains_key(&variant) {
            let load = || self.contexts.within(context, || self.load(context, kernel, prepared, variant));
            let loaded = self.contexts.while_idle(context, load)?;
            if let Ok(loaded) = &loaded {
                self.add_variant_handle(loaded.function, kernel);
            }
            prepared.loaded.insert(variant, loaded.map(|loaded| (Arc::new(loaded), u64::MAX)));
        }
        let (loaded, version) =
            prepared.loaded.get_mut(&variant).expect("inserted above").as_mut().map_err(|reason| reason.clone())?;
        let current = self.known.read().attributes_version;
        if std::mem::replace(version, current) != current {
            for attribute in Attribute::SETTABLE {
                let [wanted, has] = [prepared.function, loaded.function].map(|it| self.driver.attribute(it, attribute));
                if wanted != has
                    && let Ok(wanted) = wanted
                {
                    // If this fails, so does the launch, which then falls back to the original.
                    let _ = self.driver.set_attribute(loaded.function, attribute, wanted);
                }
            }
        }
        Ok(loaded.clone())
    }

    fn load(&self, context: &Context, kernel: &Kernel, prepared: &mut Prepared, variant: Variant) -> Made<Loaded> {
        let owner = kernel.source.as_ref().ok_or(UncheckedReason::NoPtx)?.0;
        let channel = self.contexts.channel(context).map_err(|_| UncheckedReason::Resources)?;
        let mut instrumented = self.rewritten(context, kernel, prepared, variant)?;
        let missing = instrumented.links.iter().filter_map(|link| match link {
            Link::Variable(name) if self.driver.variable(owner, name).is_err() => Some(name.clone()),
            _ => None,
        });
        let missing: Vec<_> = missing.collect();
        if !missing.is_empty() {
            prepared.private_variables.extend(missing);
            prepared.rewritten.clear();
            instrumented = self.rewritten(context, kernel, prepared, variant)?;
        }
        let recorded_memory: FxHashSet<_> =
            instrumented.recorded().map(|attributes| attributes.memory.clone()).collect();
        let arena = if recorded_memory.iter().any(Memory::may_be_shared) { channel.arena(self.driver) } else { Ok(0) };
        let (arena, addresses) =
            (arena.map_err(|_| UncheckedReason::NoShadow)?, self.link_addresses(channel, owner, &instrumented.links)?);
        let links = abi::links(channel.state, channel.log_address, arena, &addresses);
        let start = std::time::Instant::now();
        let load = || self.driver.load(&instrumented.ptx);
        let module = self.reporter.timed(Some(&kernel.name), "compiling checked kernels", load);
        log::info!("{}: {} bytes of PTX took {:?}: {module:?}", kernel.name, instrumented.ptx.len(), start.elapsed());
        let module = match module {
            Err(_) if !std::mem::replace(&mut prepared.standard_calls, true) => {
                prepared.rewritten.clear();
                return self.load(context, kernel, prepared, variant);
            }
            Err(_) if !self.reporter.settings.profile && !std::mem::replace(&mut prepared.is_too_complex, true) => {
                let checks = [Check::Init, Check::Race, Check::Sync, Check::Numeric];
                self.reporter.unchecked(
                    UncheckedSubject::Kernel(kernel.name.clone()),
                    UncheckedReason::KernelShape,
                    &checks,
                );
                prepared.rewritten.clear();
                return self.load(context, kernel, prepared, variant);
            }
            loaded => loaded.map_err(|log| failed("the driver refused the rewritten PTX", log))?,
        };
        let mut stats = Stats::default();
        match prepared.loaded.is_empty() {
            true => {
                stats = prepared.proofs.stats(&instrumented);
                let inside = Some(prepared.reaches.inside().len() as u64).filter(|_| variant.is_inside);
                stats.proofs.extend(inside.map(|count| ("global accesses stay in bounds".into(), count)));
            }
            false => stats.add_slow_path("compiled again, for a launch that needs other checks", 1),
        }
        self.reporter.add_stats(Some(&kernel.name), stats);
        let connect = || {
            let function = self.driver.function(module, &kernel.name)?;
            self.driver.write(
                channel.stream,
                self.driver.variable(Owner::Module(module), abi::LINKS_SYMBOL)?,
                &links,
            )?;
            let max_threads = self.driver.attribute(function, Attribute::MaxThreads)? as u32;
            let sites = self.driver.variable(Owner::Module(module), abi::SITES_SYMBOL)?;
            Status::Ok(Loaded {
                instrumented,
                module,
                function,
                max_threads,
                sites,
                addresses,
                recorded_memory,
                races: Mutex::default(),
                is_listed: false.into(),
                architectures: prepared.architectures,
            })
        };
        connect().map_err(|code| failed("the rewritten kernel did not load", code))
    }

    fn link_addresses(&self, channel: &Channel, owner: Owner, links: &[Link]) -> Made<Vec<u64>> {
        let mut functions = FxHashSet::default();
        let address = |link: &Link| {
            let (Link::Variable(name) | Link::Function { variable: name, .. }) = link;
            let address =
                self.driver.variable(owner, name).map_err(|_| failed("the driver does not find the variable", name))?;
            let Link::Function { offset, .. } = link else { return Ok(address) };
            let mut pointer = [0; 8];
            self.driver.read(channel.stream, address + offset, &mut pointer).map_err(|_| UncheckedReason::Resources)?;
            // Two functions with one address: the program has overwritten a pointer.
            if !functions.insert(pointer) {
                return Err(failed("a pointer to a function has changed", name));
            }
            Ok(u64::from_le_bytes(pointer))
        };
        links.iter().map(address).collect()
    }
}

/// Another process never sees half of the file.
fn store(path: &std::path::Path, contents: &impl Serialize) -> std::io::Result<()> {
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    let unfinished = path.with_extension(std::process::id().to_string());
    std::fs::write(&unfinished, serde_json::to_vec(contents)?)?;
    std::fs::rename(unfinished, path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use hardware::DeviceModel;
    use rules::{KernelLimits, blocks_per_multiprocessor, largest_block};

    #[test]
    fn register_limits_agree_with_the_occupancy_rules() {
        let limits = |registers| KernelLimits { registers: Some(registers), ..KernelLimits::default() };
        for model in ["h100", "rtx4090", "t4"].map(|name| DeviceModel::named(name).unwrap()) {
            for (registers, threads) in
                (8..=255).flat_map(|registers| [32, 96, 256, 700, 1024].map(|it| (registers, it)))
            {
                let allowed =
                    resident_registers(registers, model.limit(hardware::Attribute::THREADS_PER_MULTIPROCESSOR));
                let resident = |registers| blocks_per_multiprocessor(&model, &limits(registers), threads, 0);
                assert!(allowed >= registers && resident(allowed) == resident(registers), "{registers} for {threads}");
                assert_eq!(registers <= registers_for(threads), largest_block(&model, &limits(registers)) >= threads);
            }
        }
    }
}
