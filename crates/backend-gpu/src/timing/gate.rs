//! Holds a stream back while the host queues a launch between two events, so that the host's own time is not measured.

use crate::{Driver, Handle, Status};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

/// How many threads can each hold a stream back, without one letting another's go.
const WORDS: u64 = 64;
/// A call of the driver may wait for the very stream that is held back. So a gate opens after one or two of these.
const PATIENCE: Duration = Duration::from_millis(10);

/// A stream waits until a word of host memory has reached its ticket.
pub struct Gate {
    words: &'static [AtomicU64],
    /// Of the first word, on the device.
    address: u64,
    tickets: AtomicU64,
}

pub struct Ticket(u64);

impl Gate {
    pub fn new(driver: &dyn Driver) -> Status<Arc<Gate>> {
        let (words, address) = driver.allocate_mapped(platform::PAGE)?;
        let gate = Arc::new(Gate { words, address, tickets: 0.into() });
        let weak = Arc::downgrade(&gate);
        platform::spawn("warpgrind-gate", move || open_overdue(&weak));
        Ok(gate)
    }

    pub fn close(&self, driver: &dyn Driver, stream: Handle) -> Option<Ticket> {
        let ticket = self.tickets.fetch_add(1, SeqCst) + 1;
        driver.wait_for_value(stream, self.address + 8 * (ticket % WORDS), ticket as u32).ok()?;
        Some(Ticket(ticket))
    }

    /// Returns whether it was still closed.
    pub fn open(&self, Ticket(ticket): Ticket) -> bool {
        self.words[(ticket % WORDS) as usize].fetch_max(ticket, SeqCst) < ticket
    }
}

/// It never calls the driver, whose locks the waiting call may hold.
fn open_overdue(gate: &Weak<Gate>) {
    let mut overdue = 0_u64;
    while let Some(gate) = gate.upgrade() {
        for ticket in overdue.saturating_sub(WORDS - 1)..=overdue {
            gate.open(Ticket(ticket));
        }
        overdue = gate.tickets.load(SeqCst);
        std::thread::sleep(PATIENCE);
    }
}
