//! The order that a context's legacy stream gives to its other streams.

use super::Clock;
use rules::streams::StreamKind;

/// All work of one context so far.
#[derive(Default)]
pub struct ContextWork {
    legacy: Clock,
    /// Includes the legacy stream's.
    blocking: Clock,
    all: Clock,
}

impl ContextWork {
    pub fn all(&self) -> &Clock {
        &self.all
    }

    /// Adds what new work on a stream of this kind comes after, besides that stream's own.
    pub fn order_before(&self, kind: StreamKind, clock: &mut Clock) {
        match kind {
            StreamKind::Legacy => clock.join(&self.blocking),
            StreamKind::Blocking => clock.join(&self.legacy),
            StreamKind::NonBlocking => {}
        }
    }

    /// Adds what a wait for a stream of this kind covers, besides that stream's own work.
    pub fn await_with(&self, kind: StreamKind, clock: &mut Clock) {
        if kind == StreamKind::Legacy {
            clock.join(&self.blocking);
        }
    }

    pub fn add(&mut self, kind: StreamKind, work: &Clock) {
        self.all.join(work);
        if kind != StreamKind::NonBlocking {
            self.blocking.join(work);
        }
        if kind == StreamKind::Legacy {
            self.legacy.join(work);
        }
    }
}
