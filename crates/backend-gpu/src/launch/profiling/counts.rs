//! What a trial has counted, by instruction, and how that becomes a profile by place.

use super::reach::Reach;
use crate::history::Record;
use findings::{
    AccessKind, Counters, DeviceFrame, DevicePlace, Launch, LaunchProfile, MemoryObject, ObjectKind, WarpAccess,
};
use hardware::access::Request;
use hardware::tally::{AccessSums, Attributes, Sample, Span};
use hardware::work::{BasicBlockTally, Work, product_wavefronts};
use instrument::counting::{Counting, Counts, Instance, Row, Subject};
use ptx::{FunctionId, Instruction, LocationId, Module};
use ptx_analysis::{PlaceNumbers, Places};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// All that one launch has counted.
pub struct LaunchCounts {
    pub module: Arc<Module>,
    pub launch: Launch,
    /// One for each function and chain of calls that has run.
    pub functions: Vec<FunctionCounts>,
    /// The bytes of each object, by its address.
    pub touched: FxHashMap<u64, u64>,
}

/// Positions are those of statements in the function's body.
pub struct FunctionCounts {
    pub function: FunctionId,
    /// The frames of the calls that led here, innermost first.
    pub callers: Vec<DeviceFrame>,
    /// The position in the kernel of the outermost of those calls.
    pub root: Option<usize>,
    pub runs: Vec<(Range<usize>, BasicBlockTally)>,
    pub accesses: Vec<CountedAccess>,
    /// For local memory and bulk copies, which have no lane patterns to show.
    pub plain: Vec<(usize, Counters)>,
}

pub struct CountedAccess {
    pub position: usize,
    pub kind: AccessKind,
    pub attributes: Attributes,
    pub sums: AccessSums,
    pub sample: Sample,
}

fn instruction_at(function: &ptx::Function, position: usize) -> Option<&Instruction> {
    function.body.as_ref()?.get(position)?.instruction()
}

/// For each statement. Line 0 is code that the compiler made up, and the line before is the best to blame.
fn locations(function: &ptx::Function) -> Vec<Option<LocationId>> {
    let mut latest = function.instructions().find_map(|it| it.location);
    let own = function.body.iter().flatten().map(|it| it.instruction()?.location.filter(|&it| function[it].line != 0));
    own.map(|location| {
        latest = location.or(latest);
        latest
    })
    .collect()
}

struct Reader<'a> {
    counts: &'a Counts,
    counting: &'a Counting,
    reach: &'a Reach,
    record: &'a Record,
    module: &'a Module,
    /// One for each object in reach.
    spans: Vec<Span>,
}

impl Reader<'_> {
    fn function_of(&self, instance: &Instance) -> Option<FunctionId> {
        self.module.function_named(&self.counting.functions[instance.function].name)
    }

    /// Innermost first.
    fn calls(&self, instance: &Instance) -> impl Iterator<Item = (usize, usize)> {
        std::iter::successors(instance.caller, |&(caller, _)| self.counting.instances[caller].caller)
    }

    fn callers(&self, instance: &Instance) -> Vec<DeviceFrame> {
        let frames = |(caller, position): (usize, usize)| {
            let function = &self.module[self.function_of(&self.counting.instances[caller])?];
            Some(ptx_analysis::frames(self.module, function, locations(function)[position]))
        };
        self.calls(instance).filter_map(frames).flatten().collect()
    }

    fn read(&mut self, instance: &Instance) -> Option<FunctionCounts> {
        let (id, counts) = (self.function_of(instance)?, self.counts);
        let function = &self.module[id];
        let (mut runs, mut accesses, mut plain) = (Vec::new(), Vec::new(), Vec::new());
        for (row, &Row { position, subject }) in
            (instance.first_row..).zip(&self.counting.functions[instance.function].rows)
        {
            let instruction = instruction_at(function, position);
            match subject {
                Subject::Run { start } => {
                    runs.extend(counts.run(row).map(|it| (start..position + usize::from(instruction.is_some()), it)))
                }
                Subject::Local { kind, size } => plain.extend(counts.local(row, kind, size).map(|it| (position, it))),
                Subject::Bulk { map } => {
                    let Some(counters) = counts.bulk(row) else { continue };
                    map.inspect(|&offset| self.add_tensor(offset, counters.global_sectors));
                    plain.push((position, counters));
                }
                Subject::Access { is_global, kind, size, is_result_used } => {
                    let attributes =
                        instruction.and_then(|it| Attributes::of(it, is_global, kind, size, is_result_used));
                    if let Some((sums, attributes)) = counts.access(row).zip(attributes) {
                        let sample = self.sample(counts.sample(row, is_global), is_global, attributes);
                        accesses.push(CountedAccess { position, kind, attributes, sums, sample });
                    }
                }
            }
        }
        (!runs.is_empty()).then(|| FunctionCounts {
            function: id,
            callers: self.callers(instance),
            root: self.calls(instance).last().map(|(_, position)| position),
            runs,
            accesses,
            plain,
        })
    }

    /// The kernel does not know which part of a tensor it has copied.
    fn add_tensor(&mut self, offset: usize, sectors: u64) {
        let offsets = self.record.instrumented.iter().flat_map(|(loaded, _)| &loaded.instrumented.tensor_maps);
        let map = offsets.zip(&self.record.maps).find(|(it, _)| **it == offset).and_then(|(_, bound)| bound.map);
        if let Some(map) = map
            && let Some((object, span)) =
                self.reach.objects().zip(&mut self.spans).find(|it| it.0.contains(map.address))
        {
            let end = map.address.saturating_add(map.bytes()).min(object.address + object.size);
            *span = span.join(Span { address: 0, start: map.address, end, sectors });
        }
    }

    fn sample(
        &self,
        addresses: [Option<u64>; 32],
        is_global: bool,
        Attributes { route, size, .. }: Attributes,
    ) -> Sample {
        let lowest = addresses.iter().flatten().min().copied().unwrap_or(0);
        let object = if is_global { self.global_object(lowest) } else { self.shared_variable(lowest) };
        let start = object.as_ref().map_or(0, |object| Counts::sampled(object.address));
        let offsets = &addresses.map(|address| address.unwrap_or(0) as u32);
        let mask = addresses.iter().rev().fold(0, |mask, address| mask << 1 | u32::from(address.is_some()));
        let request = Request { route, size, mask, offsets };
        let access = WarpAccess { route, size, offsets: addresses.map(|address| Some(address? - start)) };
        Sample { access, object, stride: request.stride_over_gaps(request.cost()) }
    }

    fn global_object(&self, sampled: u64) -> Option<MemoryObject> {
        let object = self.reach.objects().find(|it| sampled.wrapping_sub(Counts::sampled(it.address)) < it.size)?;
        let (parameters, arguments) =
            (&self.record.instrumented.as_ref()?.0.instrumented.parameters, &self.record.arguments);
        let points_into = |bytes: &Range<usize>| {
            let words = &arguments.as_chunks::<8>().0[(bytes.start.div_ceil(8)).min(bytes.end / 8)..bytes.end / 8];
            words.iter().any(|word| object.contains(u64::from_le_bytes(*word)))
        };
        Some(MemoryObject {
            argument: parameters.iter().position(points_into).map(|index| index as u32),
            ..object.clone()
        })
    }

    fn shared_variable(&self, address: u64) -> Option<MemoryObject> {
        let variable = |(index, (name, size)): (usize, &(String, Option<u64>))| {
            let kind = if size.is_some() { ObjectKind::SharedVariable } else { ObjectKind::DynamicShared };
            let size = size.unwrap_or(self.record.request.dynamic_shared.into());
            Some(MemoryObject {
                name: Some(name.clone()),
                ..MemoryObject::new(kind, self.counts.shared_address(index)?, size)
            })
        };
        self.counting.shared_variables.iter().enumerate().filter_map(variable).find(|it| it.contains(address))
    }
}

impl LaunchCounts {
    pub fn read(
        counts: &Counts,
        counting: &Counting,
        reach: &Reach,
        record: &Record,
        module: Arc<Module>,
    ) -> LaunchCounts {
        let spans = (0..reach.objects().len()).map(|index| counts.span(index)).collect();
        let mut reader = Reader { counts, counting, reach, record, module: &module, spans };
        let functions = counting.instances.iter().filter_map(|instance| reader.read(instance)).collect();
        let touched = reach.objects().zip(&reader.spans).map(|(object, span)| (object.address, span.bytes())).collect();
        LaunchCounts { module, launch: record.launch(None), functions, touched }
    }

    pub fn profile(
        self,
        places: &mut Places,
        next: &PlaceNumbers,
        resources: &findings::Resources,
        model: &hardware::DeviceModel,
    ) -> LaunchProfile {
        let (module, mut counters, mut profiles) = (&*self.module, BTreeMap::<u32, Counters>::new(), Vec::new());
        let mut all_numbers = Vec::new();
        for FunctionCounts { function, callers, runs, accesses, plain, .. } in &self.functions {
            let (function, mut numbers) = (&module[*function], BTreeMap::new());
            let locations = locations(function);
            for (positions, tally) in runs {
                for (position, it) in
                    positions.clone().filter_map(|position| Some((position, instruction_at(function, position)?)))
                {
                    let frames =
                        [ptx_analysis::frames(module, function, locations[position]), callers.clone()].concat();
                    let place = DevicePlace {
                        frames,
                        ptx_line: it.ptx_line,
                        instruction: module.show(function, it).to_string(),
                    };
                    let counters =
                        counters.entry(*numbers.entry(position).or_insert(places.number(place, next))).or_default();
                    Work::of(it).count(tally, counters);
                    let wavefronts = product_wavefronts(it, tally.enabled_threads / u64::from(hardware::WARP));
                    counters.shared_wavefronts += wavefronts;
                    counters.shared_wavefronts_ideal += wavefronts;
                }
            }
            // A thread that has ended within a run has left it uncounted.
            for CountedAccess { position, kind, attributes, sums, sample } in accesses {
                let Some(&place) = numbers.get(position) else { continue };
                counters.entry(place).or_default().add(&sums.counters(attributes.route));
                profiles.extend(
                    sums.profile(*attributes, *kind, sample.clone()).map(|it| findings::AccessProfile { place, ..it }),
                );
            }
            for (place, counted) in
                plain.iter().filter_map(|(position, counted)| Some((*numbers.get(position)?, counted)))
            {
                counters.entry(place).or_default().add(counted);
            }
            all_numbers.push(numbers);
        }
        hardware::tally::merge(&mut profiles);
        let mut profile = LaunchProfile {
            launch: self.launch.clone(),
            resources: resources.clone(),
            is_unoptimised: module.target.debug,
            new_places: std::mem::take(&mut places.unsent),
            counters: counters.into_iter().map(|(place, counters)| (place, counters.values())).collect(),
            accesses: profiles,
            bytes_touched: self.touched.values().sum(),
            forecast: None,
        };
        super::demands::add(&self, &all_numbers, model, &mut profile);
        profile
    }
}
