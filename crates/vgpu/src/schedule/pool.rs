//! The threads that help the launching thread.

use parking_lot::{Condvar, Mutex};
use std::collections::VecDeque;
use std::sync::Arc;

type Job = Box<dyn FnOnce() + Send>;

/// Threads start when first needed. Nobody waits for a job to be taken, so a launch ends even if none can start.
#[derive(Default)]
pub(crate) struct Pool(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    threads: usize,
    is_closed: bool,
}

impl Pool {
    pub fn offer(&self, jobs: impl ExactSizeIterator<Item = Job>) {
        let mut state = self.0.state.lock();
        while state.threads < jobs.len() {
            let shared = self.0.clone();
            let thread = std::thread::Builder::new().name(format!("warpgrind-{}", state.threads + 1));
            if with_signals_blocked(|| thread.spawn(move || shared.serve())).is_err() {
                return;
            }
            state.threads += 1;
        }
        state.jobs.extend(jobs);
        self.0.has_work.notify_all();
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        self.0.has_work.notify_all();
    }
}

impl Shared {
    fn serve(&self) {
        let mut state = self.state.lock();
        while !state.is_closed {
            match state.jobs.pop_front() {
                Some(job) => parking_lot::MutexGuard::unlocked(&mut state, job),
                None => self.has_work.wait(&mut state),
            }
        }
    }
}

/// A new thread inherits the mask, so the program's signals never land on one of ours.
fn with_signals_blocked<R>(start: impl FnOnce() -> R) -> R {
    let swap_mask = |mask: Option<libc::sigset_t>| {
        // SAFETY: a signal set is plain data, and both pointers are to locals that outlive the calls.
        unsafe {
            let (mut all, mut old) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &mask.unwrap_or(all), &mut old);
            old
        }
    };
    let old = swap_mask(None);
    let result = start();
    swap_mask(Some(old));
    result
}
