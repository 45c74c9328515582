//! Starts the program with the preloaded library, and passes signals on to it.

use findings::{Backend, SETTINGS_VARIABLE, Settings, TEST_VARIABLE};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::iterator::{Handle, SignalsInfo};
use signal_hook::low_level::siginfo::Cause;
use std::ffi::{OsStr, OsString};
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;
use std::{env, io, thread};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wakeup {
    Nothing,
    /// We were asked to stop. The program has been asked too, and decides.
    Interrupted,
    Ended(ExitStatus),
}

pub struct Process {
    pub id: u32,
    wakeups: Receiver<Wakeup>,
    signals: Handle,
}

pub fn is_interruption(signal: i32) -> bool {
    [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGKILL].contains(&signal)
}

pub fn command(words: &[OsString], settings: &Settings) -> io::Result<Command> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env(SETTINGS_VARIABLE, serde_json::to_string(settings)?);
    for (variable, item) in settings.list_items() {
        let mut first = item.to_owned();
        if variable == "LD_PRELOAD"
            && let Some(runtime) = &settings.simulated_runtime
        {
            first.extend([":".as_ref(), runtime.as_os_str()]);
        }
        prepend(&mut command, variable, &first);
    }
    // Our own value chose among real GPUs. One that the program sets chooses among the virtual ones.
    if settings.backend == Backend::Cpu && env::var_os(hardware::VISIBLE_DEVICES).is_some() {
        let all: Vec<_> = (0..settings.gpu_count).map(|card| card.to_string()).collect();
        command.env(hardware::VISIBLE_DEVICES, all.join(","));
    }
    command.env_remove(TEST_VARIABLE);
    Ok(command)
}

impl Process {
    pub fn start(words: &[OsString], settings: &Settings) -> io::Result<Process> {
        let mut child = super::dispositions::spawn(&mut command(words, settings)?)?;
        let (id, pid) = (child.id(), Pid::from_child(&child));

        let mut signals =
            SignalsInfo::<WithOrigin>::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM])?;
        let handle = signals.handle();
        let (ended, wakeups) = channel();
        let interrupted = ended.clone();
        // Once the program has ended, its id may be another process's.
        let is_running = Arc::new(AtomicBool::new(true));
        let is_still_running = is_running.clone();
        thread::spawn(move || {
            for origin in &mut signals {
                // The terminal sends its keys to the program as well.
                let from_terminal = origin.cause == Cause::Kernel && [SIGINT, SIGQUIT].contains(&origin.signal);
                let from_program = origin.process.is_some_and(|sender| sender.pid == pid.as_raw_pid());
                let is_passed_on = !from_terminal && !from_program && is_still_running.load(Ordering::Relaxed);
                if is_passed_on && let Some(signal) = Signal::from_named_raw(origin.signal) {
                    let _ = kill_process(pid, signal);
                }
                if is_interruption(origin.signal) {
                    let _ = interrupted.send(Wakeup::Interrupted);
                }
            }
        });
        thread::spawn(move || {
            let status = child.wait().unwrap_or_default();
            is_running.store(false, Ordering::Relaxed);
            ended.send(Wakeup::Ended(status))
        });
        Ok(Process { id, wakeups, signals: handle })
    }

    pub fn wait(&self, limit: Duration) -> Wakeup {
        self.wakeups.recv_timeout(limit).unwrap_or(Wakeup::Nothing)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signals.close();
    }
}

fn prepend(command: &mut Command, variable: &str, first: &OsStr) {
    let rest = env::var_os(variable).filter(|rest| !rest.is_empty());
    let parts: Vec<&OsStr> = [first].into_iter().chain(rest.as_deref()).collect();
    command.env(variable, parts.join(":".as_ref()));
}
