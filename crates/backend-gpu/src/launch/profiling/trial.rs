//! A *trial*: the run of a counted kernel, alone on the device, after which memory is as it was before.

use super::counts::LaunchCounts;
use super::reach::{self, Extent, Reach};
use super::{failed, uncounted};
use crate::contexts::{Channel, Context};
use crate::history::Record;
use crate::kernels::{Loaded, Races, Variant, registers_for};
use crate::launch::{LaunchCall, Launcher};
use crate::{Destination, Handle, Owner, Status};
use findings::{Check, ObjectKind, UncheckedReason, UncheckedSubject, Uncounted};
use instrument::counting::{self, Buffer, Counting, Counts, Escape};
use instrument::{Survey, abi};
use rules::Code;
use rules::limits::gpu::SPARE_BYTES;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// How long a trial may take: in any case, if it may be waiting for others, and once its counts are worthless.
const TIME_LIMIT: Duration = Duration::from_secs(120);
const TIME_LIMIT_OF_POLLING: Duration = Duration::from_secs(10);
const TIME_LIMIT_AFTER_ESCAPE: Duration = Duration::from_millis(200);
/// If threads have only polled for so many of the device's ticks, they wait for something that a trial holds back.
const MAX_QUIET: u32 = 500;

pub enum Failure {
    OfLaunch(Uncounted),
    /// It would be the same for other launches, or it takes too long to find out.
    OfKernel(Uncounted),
}

impl From<Code> for Failure {
    fn from(code: Code) -> Failure {
        Failure::OfLaunch(match code {
            Code::OUT_OF_MEMORY => failed("leaves the device no room for a copy of the memory that it writes"),
            _ => failed(&format!("met error {} with its counters", code.0)),
        })
    }
}

impl From<UncheckedReason> for Failure {
    fn from(reason: UncheckedReason) -> Failure {
        Failure::OfLaunch(uncounted(reason))
    }
}

pub fn unfollowed_memory() -> Uncounted {
    Uncounted::Visible("writes to memory that warpgrind cannot restore".into())
}

enum Ending {
    Counted(Counts),
    Escaped(Escape),
    Stopped(Uncounted),
}

struct Trial<'a> {
    launcher: &'a Launcher,
    context: &'a Context,
    channel: &'a Channel,
    record: &'a Arc<Record>,
    loaded: &'a Loaded,
    counting: &'a Counting,
    call: &'a dyn LaunchCall,
}

impl Launcher {
    /// `record` has its arguments, and no instrumented kernel yet.
    pub(super) fn try_counted_kernel(
        &self,
        context: &Context,
        record: Record,
        survey: &Survey,
        call: &dyn LaunchCall,
    ) -> Result<LaunchCounts, Failure> {
        let (kernel, request) = (record.kernel.clone(), record.request);
        if let Some(effect) = &survey.footprint.lasting_effect {
            return Err(Failure::OfKernel(effect.clone()));
        } else if self.contexts.is_capturing() {
            return Err(Failure::OfLaunch(failed("is launched while a graph is being captured")));
        }
        let (owner, image) = kernel.source.as_ref().ok_or(UncheckedReason::NoPtx)?;
        let architectures = self.with_prepared(context, &kernel, &request, |prepared| Ok(prepared.architectures))?;
        let module = image.module_of(&kernel.name, architectures).ok().flatten().ok_or(UncheckedReason::NoPtx)?;
        let variables = self.contexts.within(context, || reach::variables(self.driver, *owner, &module));
        let reach_of = |record: &Record, extent| {
            self.reach(context, (record, survey), &variables, extent).map_err(Failure::OfLaunch)
        };
        // What the arguments rule out needs no compiling.
        reach_of(&record, Extent::Named)?;

        let loaded = self.counted_kernel(context, &record)?;
        let counting = loaded.instrumented.counting.as_ref().expect("in a profile all variants count");
        let pointers = self.objects.pointers(&context.model, survey, &record.arguments, kernel.name.starts_with("_Z"));
        let maps =
            loaded.instrumented.tensor_maps.iter().map(|&it| self.tensor_maps.bind(&record.arguments[it..])).collect();
        let record = &Arc::new(Record { instrumented: Some((loaded.clone(), pointers)), maps, ..record });
        let channel = self.contexts.channel(context)?;
        if let Some(frame) = loaded.instrumented.recursive_frame {
            self.contexts.grow_stack(context, channel, frame)?;
        }
        self.log.prepare_for_launch();
        let table = self.contexts.table(context, channel, &context.shadows.lock())?;
        let trial = Trial { launcher: self, context, channel, record, loaded: &loaded, counting, call };
        let run = || {
            let writes_anywhere = survey.footprint.uses.iter().any(|(memory, writes)| *writes && memory.is_unknown());
            let fits = |reach: &Reach| trial.has_room(reach.saved_bytes());
            let everything = || reach_of(record, Extent::Everything).ok().filter(fits);
            let mut reach =
                writes_anywhere.then(everything).flatten().map_or_else(|| reach_of(record, Extent::Named), Ok)?;
            let mut ending = trial.run(&reach, table)?;
            // A pointer among the arguments may lead to another object than the one that it points into.
            if matches!(ending, Ending::Escaped(Escape::Unsaved))
                && !writes_anywhere
                && let Some(all) = everything()
            {
                (ending, reach) = (trial.run(&all, table)?, all);
            }
            match ending {
                Ending::Counted(counts) => Ok(LaunchCounts::read(&counts, counting, &reach, record, module.clone())),
                Ending::Escaped(Escape::Visible) => Err(Failure::OfLaunch(reach::visible_memory())),
                Ending::Escaped(Escape::Unsaved) => Err(Failure::OfLaunch(unfollowed_memory())),
                Ending::Stopped(why) => Err(Failure::OfKernel(why)),
            }
        };
        let outcome = self.contexts.alone(|| self.contexts.within(context, run));
        self.log.collect(self.driver.query(channel.stream).err().filter(|code| code.is_sticky()));
        outcome?
    }

    /// One variant serves all arguments.
    fn counted_kernel(&self, context: &Context, record: &Record) -> Result<Arc<Loaded>, UncheckedReason> {
        let (kernel, request) = (&record.kernel, &record.request);
        let register_limit = Some(registers_for(request.threads())).filter(|&limit| limit < registers_for(1));
        let (untrusted_arguments, races) = (u64::MAX, Races::None);
        let variant = Variant {
            untrusted_arguments,
            register_limit,
            races,
            checks_indices: false,
            proof: 0,
            private: 0,
            is_inside: false,
        };
        let loaded = self
            .with_prepared(context, kernel, request, |it| self.kernels.loaded_variant(context, kernel, it, variant))?;
        if !loaded.is_listed.swap(true, Relaxed) {
            self.list_gaps(kernel, &loaded.instrumented);
            let others = [Check::Init, Check::Race, Check::Sync, Check::Numeric];
            self.reporter.unchecked(UncheckedSubject::Program, UncheckedReason::NotInProfile, &others);
        }
        Ok(loaded)
    }
}

impl Trial<'_> {
    fn has_room(&self, bytes: u64) -> bool {
        self.launcher.driver.free_memory().is_ok_and(|free| free >= bytes + SPARE_BYTES)
    }

    /// Unless the context fails, the saved objects are afterwards as they were.
    fn run(&self, reach: &Reach, table: u32) -> Status<Ending> {
        let (driver, stream) = (self.launcher.driver, self.channel.stream);
        let blocks = self.record.request.grid.into_iter().map(u64::from).product();
        let buffer = Buffer::new(self.counting, reach.objects().len(), blocks);
        let (buffer_bytes, bytes) = (buffer.bytes(), buffer.bytes() + reach.saved_bytes());
        if !self.has_room(bytes) {
            return Err(Code::OUT_OF_MEMORY);
        }
        let address = driver.allocate(bytes)?;
        let copy_all = |is_restoring: bool| {
            for (object, offset) in reach.saved() {
                let [theirs, ours] = [object.start, address + buffer_bytes + offset];
                let [to, from] = if is_restoring { [theirs, ours] } else { [ours, theirs] };
                driver.copy(stream, to, from, object.end - object.start)?;
            }
            driver.wait(stream)
        };
        let run = || {
            driver.fill(stream, address, 0, buffer_bytes / 4)?;
            driver.write(stream, address + buffer.objects, &Buffer::table(reach.rows()))?;
            let header = driver.variable(Owner::Module(self.loaded.module), counting::SYMBOL)?;
            driver.write(stream, header, &buffer.header(address))?;
            copy_all(false)?;
            let ending = self.launch(buffer, address, table);
            copy_all(true).and(ending)
        };
        let ending = run();
        driver.free(ObjectKind::Device, address).and(ending)
    }

    fn launch(&self, buffer: Buffer, address: u64, table: u32) -> Status<Ending> {
        let Trial { launcher, channel, record, loaded, .. } = *self;
        let Destination::Stream(stream) = record.request.destination else { return Err(Code::NOT_SUPPORTED) };
        // What it logs may yet turn out to mean nothing.
        let _unread = channel.reading.lock();
        channel.clear_stop(launcher.driver)?;
        launcher.start_instrumented(self.context, record, (table, 0), self.call)?;
        let stopped = self.wait(stream, address)?;
        launcher.history.lock().unconfirmed.retain(|other| !Arc::ptr_eq(other, record));
        let mut bytes = vec![0; buffer.bytes() as usize];
        launcher.driver.read(channel.stream, address, &mut bytes)?;
        let ending = match (Escape::read(&bytes), stopped) {
            (Some(escape), _) => Ending::Escaped(escape),
            (None, Some(why)) => Ending::Stopped(why),
            (None, None) => Ending::Counted(Counts { buffer, bytes }),
        };
        if !matches!(ending, Ending::Counted(_)) || !launcher.reporter.settings.has(Check::Memory) {
            launcher.log.discard(channel, loaded);
        }
        Ok(ending)
    }

    /// Waits for the kernel, and returns why its loops were ended, if they were.
    fn wait(&self, stream: Handle, escapes: u64) -> Status<Option<Uncounted>> {
        let (driver, start, mut stopped) = (self.launcher.driver, Instant::now(), None);
        let is_polling = self.loaded.instrumented.waits;
        // The launch itself then gets the same budget, and is ended as a hang if it passes that too.
        let contexts = self.launcher.contexts;
        let budgets = [contexts.display_budget(self.context), contexts.budget(self.context).map(|(time, _)| time)];
        let limit = budgets.into_iter().flatten().fold(TIME_LIMIT, Duration::min);
        loop {
            match driver.query(stream) {
                Err(Code::NOT_READY) => {}
                status => return status.map(|()| stopped),
            }
            let elapsed = start.elapsed();
            std::thread::sleep((elapsed / 16).min(Duration::from_millis(20)));
            if stopped.is_some() || elapsed < TIME_LIMIT_AFTER_ESCAPE {
                continue;
            }
            let mut words = [0; abi::ESCAPE_BYTES as usize];
            driver.read(self.channel.stream, escapes, &mut words)?;
            if self.channel.quiet().0 > MAX_QUIET || is_polling && elapsed > TIME_LIMIT_OF_POLLING {
                stopped = Some(Uncounted::Visible("waits for the host or for another kernel".into()));
            } else if elapsed > limit || Escape::read(&words).is_some() {
                stopped = Some(failed(&format!("takes over {limit:?} with its counters")));
            }
            if stopped.is_some() {
                // Threads that end for this reason log nothing.
                self.channel.set(driver, abi::STATE_STOP, abi::STOP_FAULT as u32)?;
            }
        }
    }
}
