//! Sends events to the parent as they happen, so that a crash of the program loses none.

use crate::HostClock;
use crate::{Call, Platform};
use channel::{Channel, Stage};
use findings::{
    Check, Counter, DeviceDefect, DeviceProblem, Event, FatalError, HostDefect, HostProblem, HostStack, Kind, Launch,
    Limit, Message, Settings, Severity, TensorShape, UncheckedItem, UncheckedReason, UncheckedSubject,
};
use parking_lot::Mutex;
use rules::Code;
use rules::problems;
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};
use std::mem::discriminant;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

/// The exit code with which warpgrind says that it could not do its job.
pub const CANNOT_CHECK: i32 = 87;

/// An overrun through an older map is blamed on the copy, and not on the call that made the map.
const REMEMBERED_MAPS: usize = 4096;

pub struct Reporter {
    pub settings: Settings,
    /// Only under `profile`.
    pub host_clock: Option<HostClock>,
    pub platform: &'static dyn Platform,
    /// `None` once the run is over, or where this process may not open it. Whoever started it has then said so.
    channel: Option<Channel>,
    executable: PathBuf,
    /// The id of the process that has used CUDA. A forked child sees its parent's here.
    cuda_process: AtomicU32,
    found_error: AtomicBool,
    sent: Mutex<Sent>,
    has_forgotten_frees: AtomicBool,
    /// A closed library has failed to start, so its later calls write nothing, unseen.
    has_lost_library: AtomicBool,
    overstating_maps: Mutex<VecDeque<(TensorShape, HostStack)>>,
    error_listener: OnceLock<ErrorListener>,
    pub(crate) shutdown: crate::shutdown::Shutdown,
}

/// Is told the checks of each new error on the host.
type ErrorListener = Box<dyn Fn(&'static [Check]) + Send + Sync>;

/// What the parent knows of this process.
#[derive(Default)]
struct Sent {
    pid: u32,
    objects_generation: Option<u64>,
    script_frames: usize,
    ids: FxHashSet<u64>,
}

thread_local!(static EARLIER_TEST: RefCell<Option<String>> = const { RefCell::new(None) });

/// A defect that may be reported later, as one of the test that is running now.
pub struct Withheld {
    pub defect: HostDefect,
    test: Option<String>,
}

impl Withheld {
    pub fn new(defect: HostDefect) -> Withheld {
        Withheld { defect, test: current_test() }
    }

    pub fn report(self, reporter: &Reporter) {
        EARLIER_TEST.set(self.test);
        reporter.host_defect(self.defect);
        EARLIER_TEST.take();
    }
}

/// pytest gives the test as `FILE::NAME (PHASE)`.
fn current_test() -> Option<String> {
    let Ok(test) = std::env::var("PYTEST_CURRENT_TEST") else { return std::env::var(findings::TEST_VARIABLE).ok() };
    Some(test.rsplit_once(" (").map_or(&*test, |(name, _)| name).into())
}

impl Reporter {
    pub fn new(settings: Settings, platform: &'static dyn Platform) -> Reporter {
        let channel = settings.channel_paths().iter().find_map(|path| Channel::join(path, settings.run).ok());
        if let Some(channel) = &channel {
            channel.count(Counter::ProcessesAttached);
            channel.processes().leave(Stage::Starting);
        }
        Reporter {
            host_clock: settings.profile.then(HostClock::default),
            settings,
            platform,
            channel,
            executable: std::env::current_exe().unwrap_or_default(),
            cuda_process: 0.into(),
            found_error: false.into(),
            sent: Mutex::default(),
            has_forgotten_frees: false.into(),
            overstating_maps: Mutex::default(),
            has_lost_library: false.into(),
            error_listener: OnceLock::new(),
            shutdown: Default::default(),
        }
    }

    /// Tells that this process uses CUDA.
    pub fn started(&self, device: &str) {
        self.cuda_process.store(std::process::id(), Ordering::Relaxed);
        self.enter();
        *self.sent.lock() = Sent { pid: std::process::id(), ..Sent::default() };
        self.send(Event::Started { executable: self.executable.clone(), device: device.into() });
    }

    pub fn channel(&self) -> Option<&Channel> {
        self.channel.as_ref()
    }

    /// From now until [`Reporter::leave`], an end of this process counts as a kill. Async-signal-safe.
    pub fn enter(&self) {
        if let Some(channel) = &self.channel {
            channel.enter(Stage::UsesCuda, &[self.executable.as_os_str().as_bytes()]);
        }
    }

    /// Tells that this process ends of its own will. Returns whether it has used CUDA. Async-signal-safe.
    pub fn leave(&self) -> bool {
        let has_used_cuda = self.cuda_process.load(Ordering::Relaxed) == std::process::id();
        if has_used_cuda && let Some(channel) = &self.channel {
            channel.processes().leave(Stage::UsesCuda);
        }
        has_used_cuda
    }

    /// A debugger stops the program there.
    pub fn on_host_error(&self, listener: ErrorListener) {
        self.error_listener.get_or_init(|| listener);
    }

    /// A freed object or a destroyed handle is no longer remembered, so a use of it cannot be named.
    pub fn frees_are_forgotten(&self) {
        self.has_forgotten_frees.store(true, Ordering::Relaxed);
    }

    /// Adds one to a counter, and returns what it held.
    pub fn count(&self, counter: Counter) -> u64 {
        self.channel.as_ref().map_or(0, |channel| channel.count(counter))
    }

    pub fn found_error(&self) -> bool {
        self.found_error.load(Ordering::Relaxed)
    }

    /// Sends an event that holds no host stack.
    pub fn send(&self, event: Event) {
        let test = EARLIER_TEST.try_with(|test| test.borrow().clone()).ok().flatten().or_else(current_test);
        let message = serde_json::to_vec(&Message { pid: std::process::id(), event, test }).unwrap_or_default();
        if let Some(channel) = &self.channel {
            channel.messages().send(&message);
        }
    }

    /// Sends an event after whatever the parent needs to symbolise its stacks.
    pub fn send_with_stacks(&self, event: Event) {
        self.send_objects();
        self.send(event);
    }

    pub fn send_objects(&self) {
        let generation = Some(self.platform.objects_generation());
        let mut sent = self.sent();
        if std::mem::replace(&mut sent.objects_generation, generation) != generation {
            self.send(Event::Objects(self.platform.objects()));
        }
        for event in self.platform.script_frames(sent.script_frames) {
            sent.script_frames += 1;
            self.send(event);
        }
    }

    /// The call has made a tensor map that overruns its allocation, and is to blame if a copy goes through that.
    pub fn note_overstating_map(&self, tensor: TensorShape, call: HostStack) {
        let mut maps = self.overstating_maps.lock();
        if maps.len() == REMEMBERED_MAPS {
            maps.pop_front();
        }
        maps.push_back((tensor, call));
    }

    pub fn device_defect(&self, launch: &Launch, mut defect: DeviceDefect) {
        if let DeviceProblem::TensorOverrun { overrun, .. } | DeviceProblem::OversizedTensor(overrun) =
            &mut defect.problem
        {
            let maps = self.overstating_maps.lock();
            overrun.made = maps.iter().rfind(|(tensor, _)| *tensor == overrun.tensor).map(|(_, call)| call.clone());
        }
        if defect.problem.kind() == Kind::UninitializedRead && self.has_lost_library.load(Ordering::Relaxed) {
            return self.unchecked(UncheckedSubject::Program, UncheckedReason::AfterRefusal, &[Check::Init]);
        }
        if defect.problem.kind() == Kind::PrintfFormat && !self.settings.has(Check::Api) {
            return;
        }
        if problems::may_be_stale_in_kernel(&defect.problem) {
            self.list_forgotten_frees();
        }
        let ends_context = problems::fault_in_run(&defect.problem, self.settings.keep_going).is_some();
        let partner = match &defect.problem {
            DeviceProblem::Race(race) => Some((&race.accesses[1].place, race.excuse, defect.problem.kind())),
            _ => None,
        };
        let identity = (
            &launch.shape.kernel,
            &launch.stack,
            &defect.place,
            partner,
            discriminant(&defect.problem),
            defect.problem.severity(),
        );
        let id = FxBuildHasher.hash_one(identity);
        self.found_error.fetch_or(defect.problem.severity() == findings::Severity::Error, Ordering::Relaxed);
        self.once(id, defect.count, || Event::DeviceDefect { id, launch: launch.clone(), defect, ends_context });
    }

    pub fn host_defect(&self, defect: HostDefect) {
        if !problems::checks_of(&defect.problem).iter().any(|&check| self.settings.has(check)) {
            return;
        }
        if matches!(defect.problem, HostProblem::UnwrittenCopy(_)) && self.has_lost_library.load(Ordering::Relaxed) {
            return self.unchecked(UncheckedSubject::Program, UncheckedReason::AfterRefusal, &[Check::Init]);
        }
        if problems::may_be_stale_on_host(&defect.problem) {
            self.list_forgotten_frees();
        }
        let other = match &defect.problem {
            HostProblem::StreamRace(race) | HostProblem::ThreadRace { race, .. } => Some(&race.accesses[1].stack),
            HostProblem::PoolReuse(reuse) => reuse.freed.allocated.as_ref(),
            _ => None,
        };
        let id = FxBuildHasher.hash_one((
            &defect.stack,
            other,
            &defect.code,
            defect.is_error,
            discriminant(&defect.problem),
        ));
        self.found_error.fetch_or(defect.is_error, Ordering::Relaxed);
        // A leak is found only when the program has ended.
        let stops = defect.is_error && !matches!(defect.problem, HostProblem::Leak { .. });
        let checks = problems::checks_of(&defect.problem);
        let driver_log = if defect.code.is_some() { self.platform.driver_log() } else { Vec::new() };
        if self.once(id, 1, || Event::HostDefect { id, defect, driver_log })
            && stops
            && let Some(listener) = self.error_listener.get()
        {
            listener(checks);
        }
    }

    fn list_forgotten_frees(&self) {
        if self.has_forgotten_frees.load(Ordering::Relaxed) {
            self.limit_hit(UncheckedSubject::Program, Limit::ForgottenFrees, &[Check::Memory, Check::Api]);
        }
    }

    /// Reports a problem that no failing call goes with.
    pub fn host_error(&self, problem: HostProblem, stack: HostStack) {
        self.host_defect(HostDefect { problem, stack, call: None, code: None, is_error: true });
    }

    /// Reports a problem with a call that succeeds all the same.
    pub fn error_in_call(&self, call: &Call, problem: HostProblem) {
        let (stack, call) = (call.stack(), Some(call.name.into()));
        self.host_defect(HostDefect { problem, stack, call, code: None, is_error: true });
    }

    /// Reports a call that failed, unless failing is its normal answer.
    pub fn refused(&self, call: &Call, code: Code, problem: HostProblem) {
        log::debug!("{} is refused with error {}", call.name, code.0);
        if let Some(severity) = rules::calls::severity_of_refusal(call.class(), code, &problem) {
            let (name, code, is_error) =
                (Some(call.name.into()), Some(code.described(call.api)), severity == Severity::Error);
            self.host_defect(HostDefect { problem, stack: call.stack(), call: name, code, is_error });
        }
    }

    /// Lists the subject as unchecked for those of `checks` that the user asked for.
    pub fn unchecked(&self, subject: UncheckedSubject, reason: UncheckedReason, checks: &[Check]) {
        let checks: Vec<_> = checks.iter().copied().filter(|&check| self.settings.has(check)).collect();
        let item = UncheckedItem { subject, reason, checks };
        if !item.checks.is_empty() && self.is_new(&item) {
            log::info!("unchecked: {item:?}");
            self.send(Event::Unchecked(item));
        }
    }

    pub fn limit_hit(&self, subject: UncheckedSubject, limit: Limit, checks: &[Check]) {
        self.unchecked(subject, UncheckedReason::Limit(limit), checks);
    }

    /// Reports a call or a launch that warpgrind cannot serve. Returns only if the program may go on without it.
    pub fn cannot_serve(&self, fatal: FatalError, stack: HostStack) {
        let is_python = self.platform.is_python();
        let may_go_on = (is_python || self.settings.keep_going) && self.settings.replay.is_none();
        if !may_go_on || !problems::is_refusal(&fatal) {
            self.stop(fatal, stack);
        }
        // In Python the failure is an exception, so the calls that need the library are never made.
        if !is_python && matches!(fatal, FatalError::ClosedLibrary { .. } | FatalError::StrippedRuntime { .. }) {
            self.has_lost_library.store(true, Ordering::Relaxed);
        }
        let subject = match &fatal {
            FatalError::UnsupportedInstruction { what, .. } => what.clone(),
            other => format!("{other:?}"),
        };
        if self.is_new((subject, current_test())) {
            self.send_with_stacks(Event::Refusal { fatal, stack });
        }
    }

    /// Ends the process, since its result could no longer be trusted.
    pub fn stop(&self, fatal: FatalError, stack: HostStack) -> ! {
        self.send_with_stacks(Event::CannotCheck { fatal, stack });
        platform::flush_and_exit(CANNOT_CHECK)
    }

    /// False if it is a repeat.
    fn once(&self, id: u64, count: u64, event: impl FnOnce() -> Event) -> bool {
        let is_new = self.is_new(id);
        if is_new {
            self.send_with_stacks(event())
        } else {
            self.send(Event::Repeated { id, count })
        }
        is_new
    }

    fn is_new(&self, identity: impl Hash) -> bool {
        self.sent().ids.insert(FxBuildHasher.hash_one(identity))
    }

    /// A forked child starts afresh.
    fn sent(&self) -> parking_lot::MutexGuard<'_, Sent> {
        let mut sent = self.sent.lock();
        if sent.pid != std::process::id() {
            *sent = Sent { pid: std::process::id(), ..Sent::default() };
        }
        sent
    }
}
