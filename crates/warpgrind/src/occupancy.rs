//! `warpgrind occupancy`: how many blocks fit on a multiprocessor, and why no more.

use crate::files::{self, Claims, Form};
use crate::options::OccupancyOptions;
use crate::output::terminal;
use crate::profile::figures::percent;
use crate::profile::table::aligned;
use crate::source::names;
use crate::text::{counted, listed, visible_json};
use crate::verdict::Exit;
use crate::{binary, compile};
use anyhow::{Context, Result, anyhow, ensure};
use findings::{Resource, Resources, Settings};
use hardware::occupancy::{Bound, KernelLimits, Occupancy, Units, best_block_sizes, largest_block};
use hardware::{Attribute, DeviceModel, WARP};
use ptx::KernelResources;
use std::io::Write;
use std::path::Path;

/// Among equally good sizes, this is the usual choice.
const USUAL_BLOCK: u32 = 256;

struct Subject {
    /// Absent for figures from the command line.
    symbol: Option<String>,
    resources: Resources,
    /// The architecture of its machine code, if that is not one for the model.
    foreign: Option<u32>,
}

pub fn occupancy(options: &OccupancyOptions) -> Result<Exit> {
    let settings = Settings { model: options.model.to_lowercase(), ..Settings::default() };
    let model = DeviceModel::named(&settings.model).context("there is no such model")?;
    let most = Units::of(&model).most_registers;
    ensure!(options.registers.is_none_or(|count| count <= most), "a thread has at most {most} registers on this model");
    let mut claims = Claims::default();
    if let Some(file) = &options.file {
        claims.input(file, "the file to read");
    }
    let json_file = options.json.as_ref().map(|name| claims.output("--json", name, Form::Occupancy)).transpose()?;
    let mut subjects = match &options.file {
        Some(file) => kernels_in(file, options, &settings, &model)?,
        None => vec![Subject { symbol: None, resources: Resources::default(), foreign: None }],
    };
    for Subject { resources, .. } in &mut subjects {
        resources.registers = options.registers.or(resources.registers);
        resources.shared_bytes = resources.shared_bytes.saturating_add(options.shared.unwrap_or(0));
    }

    let results: Vec<_> =
        subjects.iter().map(|subject| Calculation::new(&model, subject, options.block_size)).collect();
    let kernels: Vec<_> = results.iter().map(Calculation::json).collect();
    let json = visible_json(&format!("{:#}\n", serde_json::json!({"device": settings.model, "kernels": kernels})));
    let [major, minor, count] =
        [Attribute::MAJOR, Attribute::MINOR, Attribute::MULTIPROCESSORS].map(|it| model.limit(it));
    let mut text = format!("{}: compute capability {major}.{minor}, {count} multiprocessors\n", model.name);
    text.extend(results.iter().map(Calculation::text));
    match json_file {
        Some(file) if file.is_standard_output() => text = json,
        Some(file) => file.write(json.as_bytes())?,
        None => {}
    }
    anstream::stdout().write_all(text.as_bytes())?;
    Ok(Exit::Code(0))
}

fn kernels_in(
    file: &Path,
    options: &OccupancyOptions,
    settings: &Settings,
    model: &DeviceModel,
) -> Result<Vec<Subject>> {
    let (scratch, words) = (files::scratch_folder()?, [file.as_os_str().to_owned()]);
    let mut built = file.to_owned();
    if compile::source_count(&words) > 0 && file.is_file() {
        let mut flags = options.compile.clone();
        flags.nvcc_flags.push("-c".into());
        let result = compile::build(&words, &flags, settings, scratch.path());
        built = result.map_err(|failure| anyhow!("{}; {}", failure.message, failure.help.join("; ")))?;
    }
    let kernels = binary::kernel_resources(&built, model.architecture());
    let kernels = kernels.with_context(|| format!("cannot read the kernels of {}", file.display()))?;
    let filter = options.kernel.as_deref().map(regex_lite::Regex::new).transpose()?;
    let is_wanted =
        |name: &str| filter.as_ref().is_none_or(|it| it.is_match(name) || it.is_match(&names::demangle(name)));
    let subject = |(kernel, foreign)| {
        let KernelResources { name, registers, shared_bytes, frame_bytes, barriers, max_threads, spill_instructions } =
            kernel;
        let registers = Some(registers);
        let resources = Resources { registers, barriers, shared_bytes, frame_bytes, spill_instructions, max_threads };
        Subject { symbol: Some(name), resources, foreign }
    };
    let subjects: Vec<_> = kernels.into_iter().filter(|(kernel, _)| is_wanted(&kernel.name)).map(subject).collect();
    ensure!(!subjects.is_empty(), "no kernel of {} matches --kernel", file.display());
    Ok(subjects)
}

struct Calculation<'a> {
    model: &'a DeviceModel,
    subject: &'a Subject,
    limits: KernelLimits,
    /// All sizes that are as good as `best`.
    sizes: Vec<u32>,
    best: Option<u32>,
    occupancy: Occupancy,
}

impl<'a> Calculation<'a> {
    fn new(model: &'a DeviceModel, subject: &'a Subject, block_size: Option<u32>) -> Calculation<'a> {
        let limits = limits(&subject.resources);
        let sizes = best_block_sizes(model, &limits, 0);
        let best = sizes.iter().copied().min_by_key(|size| size.abs_diff(USUAL_BLOCK));
        let occupancy = Occupancy::of(model, &limits, block_size.or(best).unwrap_or(WARP), 0);
        Calculation { model, subject, limits, sizes, best, occupancy }
    }

    fn json(&self) -> serde_json::Value {
        let (symbol, resources) = (self.subject.symbol.as_deref(), &self.subject.resources);
        let bound = |it: &Bound| serde_json::json!({"resource": it.resource, "available": it.available, "per_block": it.per_block, "blocks": it.blocks});
        serde_json::json!({
            "name": symbol.map(names::demangle),
            "symbol": symbol,
            "registers": resources.registers,
            "shared_bytes": resources.shared_bytes,
            "frame_bytes": resources.frame_bytes,
            "spill_instructions": resources.spill_instructions,
            "block_size": self.occupancy.threads,
            "blocks_per_multiprocessor": self.occupancy.blocks(),
            "occupancy": f64::from(self.occupancy.warps()) / f64::from(self.model.most_warps()),
            "limited_by": self.occupancy.limited_by(),
            "bounds": self.occupancy.bounds.iter().map(bound).collect::<Vec<_>>(),
            "best_block_size": self.best,
        })
    }

    fn text(&self) -> String {
        let name = self
            .subject
            .symbol
            .as_ref()
            .map(|it| format!("{}: ", terminal::plain(&names::readable(&names::demangle(it)))));
        let mut rows = vec![["  resource", "available", "per block", "blocks", ""].map(String::from).to_vec()];
        rows.extend(self.occupancy.bounds.iter().map(|bound| {
            let mark = if bound.blocks == self.occupancy.blocks() { "* " } else { "  " };
            let [available, per_block, blocks] =
                [bound.available, bound.per_block, bound.blocks.into()].map(|it| it.to_string());
            vec![
                format!("{mark}{}", resource_name(bound.resource)),
                available,
                per_block,
                blocks,
                self.arithmetic(bound),
            ]
        }));
        let (needs, verdict) = (needs(&self.subject.resources), verdict(self.model, &self.occupancy));
        let remarks: String = self.remarks().iter().map(|remark| format!("  = {remark}\n")).collect();
        format!("\n{}{needs}\n{verdict}\n{}{remarks}", name.unwrap_or_default(), aligned(&rows, &[0, 4]))
    }

    fn arithmetic(&self, bound: &Bound) -> String {
        let (units, threads) = (Units::of(self.model), self.occupancy.threads);
        let (warps, registers) = (threads.div_ceil(WARP), self.limits.registers.unwrap_or(0));
        match bound.resource {
            Resource::Warps => format!("{threads} / 32, rounded up"),
            Resource::Registers if units.registers_by_block => {
                let warps = warps.next_multiple_of(units.warps);
                format!("{registers} × 32 × {warps} warps, rounded up to a multiple of {}", units.registers)
            }
            Resource::Registers => {
                format!(
                    "{} × ({registers} × 32, rounded up to a multiple of {})",
                    counted(warps, "warp"),
                    units.registers
                )
            }
            Resource::SharedMemory => {
                let reserved = self.model.limit(Attribute::RESERVED_SHARED_PER_BLOCK);
                let reserved = if reserved > 0 { format!(" + {reserved} reserved") } else { String::new() };
                format!("{}{reserved}, rounded up to a multiple of {}", self.limits.static_shared, units.shared_bytes)
            }
            Resource::Blocks | Resource::Barriers => String::new(),
        }
    }

    fn remarks(&self) -> Vec<String> {
        let (model, threads, shared) = (self.model, self.occupancy.threads, self.limits.static_shared);
        let [usual_shared, most_shared] =
            [Attribute::SHARED_PER_BLOCK, Attribute::SHARED_PER_BLOCK_OPT_IN].map(|it| u64::from(model.limit(it)));
        let largest = largest_block(model, &self.limits);
        let best = self.best.map(|best| {
            let others = listed(self.sizes.iter().filter(|&&size| size != best));
            let others = if others.is_empty() { others } else { format!("; as good: {others}") };
            format!(
                "best block size: {best} ({}){others}",
                percentage(model, &Occupancy::of(model, &self.limits, best, 0))
            )
        });
        let remarks = [
            (threads > largest)
                .then(|| format!("a launch would be refused: a block can have at most {largest} threads")),
            (shared > most_shared).then(|| format!("a block can have at most {most_shared} bytes of shared memory")),
            (shared > usual_shared && shared <= most_shared).then(|| {
                format!("more than {usual_shared} shared bytes need cudaFuncAttributeMaxDynamicSharedMemorySize")
            }),
            self.next_step(),
            best,
            self.subject.foreign.map(|sm| format!("these figures are of code for sm_{sm}; this model's may differ")),
        ];
        remarks.into_iter().flatten().collect()
    }

    /// What would make room for one more block, if one resource alone stands in the way.
    fn next_step(&self) -> Option<String> {
        let (now, limits) = (&self.occupancy, &self.limits);
        let blocks_with = |limits: KernelLimits| {
            Some(Occupancy::of(self.model, &limits, now.threads, 0).blocks()).filter(|&blocks| blocks > now.blocks())
        };
        let (change, blocks) = match now.limited_by()[..] {
            [Resource::Registers] => (1..limits.registers?).rev().find_map(|count| {
                Some((
                    counted(count, "register"),
                    blocks_with(KernelLimits { registers: Some(count), ..limits.clone() })?,
                ))
            })?,
            [Resource::SharedMemory] => {
                let unit = Units::of(self.model).shared_bytes;
                let most = limits.static_shared.min(self.model.limit(Attribute::SHARED_PER_BLOCK_OPT_IN).into());
                (0..=most / unit).rev().map(|units| units * unit).find_map(|bytes| {
                    Some((
                        counted(bytes, "shared byte"),
                        blocks_with(KernelLimits { static_shared: bytes, ..limits.clone() })?,
                    ))
                })?
            }
            _ => return None,
        };
        Some(format!("with at most {change}, there is room for {}", counted(blocks, "block")))
    }
}

/// Takes static and dynamic shared memory as one.
pub fn limits(resources: &Resources) -> KernelLimits {
    let &Resources { registers, barriers, max_threads, shared_bytes, .. } = resources;
    KernelLimits { registers, barriers, max_threads, static_shared: shared_bytes, ..KernelLimits::default() }
}

fn resource_name(resource: Resource) -> &'static str {
    match resource {
        Resource::Warps => "warps",
        Resource::Registers => "registers",
        Resource::SharedMemory => "shared memory",
        Resource::Blocks => "block slots",
        Resource::Barriers => "barriers",
    }
}

pub fn needs(resources: &Resources) -> String {
    let registers = resources.registers.map_or("registers unknown".into(), |count| counted(count, "register"));
    let local = match (resources.frame_bytes, resources.spill_instructions) {
        (0, _) => String::new(),
        (bytes, 0) => format!(", {} with no spills", counted(bytes, "local byte")),
        (bytes, spills) => format!(", {} with {}", counted(bytes, "local byte"), counted(spills, "spill instruction")),
    };
    format!("{registers}, {}{local}", counted(resources.shared_bytes, "shared byte"))
}

pub fn percentage(model: &DeviceModel, occupancy: &Occupancy) -> String {
    percent(occupancy.warps().into(), model.most_warps().into())
}

pub fn verdict(model: &DeviceModel, occupancy: &Occupancy) -> String {
    let (blocks, threads) = (counted(occupancy.blocks(), "block"), counted(occupancy.threads, "thread"));
    let warps = format!("{} of {} warps ({})", occupancy.warps(), model.most_warps(), percentage(model, occupancy));
    let limits = listed(occupancy.limited_by().into_iter().map(resource_name));
    format!("{blocks} of {threads} per multiprocessor: {warps}, limited by {limits}")
}
