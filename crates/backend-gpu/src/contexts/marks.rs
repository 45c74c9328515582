//! Tells which launches without checks a context has begun and not ended.
//!
//! After each one, its stream writes a number to a word of host memory. That word can still be read once a fault has
//! ended the context, or while a kernel is stuck. A launch that may have to wait for other work has a mark before it too.

use super::Stream;
use crate::history::Record;
use crate::{Driver, Status};
use findings::{HostStack, Launch};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Acquire};
use std::time::{Duration, Instant};

/// How many streams can have marked work pending at once.
const LANES: usize = 4096;
/// How long a launch waits for another thread's launch on the same stream, which may itself be waiting for the device.
const PATIENCE: Duration = Duration::from_millis(100);
/// The driver queues about 1,000 items for a stream, and marks take room there too. A program may fill that queue behind
/// a kernel that waits for the host. So only this many launches are marked while a stream stands still.
const MAX_AHEAD: u32 = 32;
/// How long the next launch waits for the stream to move, before it and those after it go without marks.
const PATIENCE_WITH_DEVICE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub enum Marked {
    Kernel(Arc<Record>),
    /// With the stack of its launch.
    Graph(Arc<HostStack>),
}

impl Marked {
    pub fn launch(&self) -> Launch {
        match self {
            Marked::Kernel(record) => record.launch(None),
            Marked::Graph(stack) => Launch::of_graph(HostStack::clone(stack)),
        }
    }

    pub fn is(&self, other: &Marked) -> bool {
        match (self, other) {
            (Marked::Kernel(a), Marked::Kernel(b)) => Arc::ptr_eq(a, b),
            (Marked::Graph(a), Marked::Graph(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

pub struct Marks {
    words: &'static [AtomicU64],
    /// Of the first word, on the device.
    address: u64,
    lanes: Mutex<Lanes>,
}

#[derive(Default)]
struct Lanes {
    all: Vec<Arc<Lane>>,
    by_stream: FxHashMap<Stream, Arc<Lane>>,
}

/// The marks of one stream.
struct Lane {
    word: &'static AtomicU64,
    address: u64,
    /// Held from before a launch until its mark is queued, so that the marks keep the order of the launches.
    turn: Mutex<Latest>,
    /// Each runs while the word holds its number.
    pending: Mutex<VecDeque<(u32, Marked)>>,
}

#[derive(Default)]
struct Latest {
    mark: u32,
    /// The number of the program's call that queued it.
    call: Option<u64>,
    /// What the word held at the latest launch, and how many launches have found that there.
    reached: u64,
    ahead: u32,
}

impl Lane {
    /// Drops the work that has ended, and returns that which is running.
    fn running(&self) -> Option<Marked> {
        let (reached, mut pending) = (self.word.load(Acquire) as u32, self.pending.lock());
        while pending.front().is_some_and(|(number, _)| (reached.wrapping_sub(*number) as i32) > 0) {
            pending.pop_front();
        }
        pending.front().filter(|(number, _)| *number == reached).map(|(_, work)| work.clone())
    }

    fn has_room(&self, latest: &mut Latest) -> bool {
        let has_moved = || self.word.load(Acquire) != latest.reached;
        if latest.ahead == MAX_AHEAD {
            let start = Instant::now();
            while !has_moved() && start.elapsed() < PATIENCE_WITH_DEVICE {
                std::thread::sleep(Duration::from_micros(20));
            }
        }
        if has_moved() {
            (latest.reached, latest.ahead) = (self.word.load(Acquire), 0);
        }
        latest.ahead = latest.ahead.saturating_add(1);
        latest.ahead <= MAX_AHEAD
    }

    fn is_idle(&self) -> bool {
        self.running().is_none() && self.pending.lock().is_empty()
    }
}

impl Marks {
    pub(super) fn open(driver: &dyn Driver) -> Status<Marks> {
        let (words, address) = driver.allocate_mapped((LANES * size_of::<AtomicU64>()) as u64)?;
        Ok(Marks { words, address, lanes: Mutex::default() })
    }

    fn lane(&self, stream: Stream) -> Option<Arc<Lane>> {
        let mut lanes = self.lanes.lock();
        if let Some(known) = lanes.by_stream.get(&stream) {
            return Some(known.clone());
        }
        let is_spare = |lane: &&Arc<Lane>| Arc::strong_count(lane) == 1 && lane.is_idle();
        if lanes.all.len() == LANES {
            lanes.by_stream.retain(|_, lane| !lane.is_idle());
        }
        let lane = match lanes.all.iter().find(is_spare) {
            Some(spare) => spare.clone(),
            None => {
                let index = lanes.all.len();
                let (word, address) = (self.words.get(index)?, self.address + (index * size_of::<AtomicU64>()) as u64);
                lanes.all.push(Arc::new(Lane { word, address, turn: Mutex::default(), pending: Mutex::default() }));
                lanes.all[index].clone()
            }
        };
        lanes.by_stream.insert(stream, lane.clone());
        Some(lane)
    }

    /// Its work goes on, and another stream may get its handle.
    pub fn stream_destroyed(&self, stream: Stream) {
        self.lanes.lock().by_stream.remove(&stream);
    }

    /// Runs `launch` between marks, or returns `None` and does not run it. `call` counts the program's calls.
    pub fn around(
        &self,
        driver: &dyn Driver,
        (stream, call): (Stream, u64),
        work: Marked,
        launch: impl FnOnce() -> Status,
    ) -> Option<Status> {
        let lane = self.lane(stream)?;
        let mut latest = lane.turn.try_lock_for(PATIENCE)?;
        if !lane.has_room(&mut latest) {
            return None;
        }
        let queue_mark = |latest: &mut Latest| {
            driver.write_in_order(stream.handle, lane.address, latest.mark.wrapping_add(1))?;
            latest.mark = latest.mark.wrapping_add(1);
            Status::Ok(())
        };
        // With no call since the stream's latest mark, that mark is the last thing that this launch waits for.
        if latest.call.take().is_none_or(|earlier| earlier + 1 != call) {
            queue_mark(&mut latest).ok()?;
        }
        lane.running();
        lane.pending.lock().push_back((latest.mark, work));
        let status = launch();
        let may_have_run = match status {
            Ok(()) => true,
            Err(code) => code.is_sticky() && crate::waits_for_launches(),
        };
        // A mark that a failed context refuses would never have been reached.
        match if may_have_run { queue_mark(&mut latest) } else { status } {
            Ok(()) => latest.call = Some(call),
            Err(code) if may_have_run && code.is_sticky() => {}
            Err(_) => _ = lane.pending.lock().pop_back(),
        }
        Some(status)
    }

    /// The work that each stream has begun and not ended. It makes no call of the driver.
    pub fn running(&self) -> Vec<Marked> {
        self.lanes.lock().all.iter().filter_map(|lane| lane.running()).collect()
    }

    pub fn has_pending(&self) -> bool {
        !self.lanes.lock().all.iter().all(|lane| lane.is_idle())
    }
}
