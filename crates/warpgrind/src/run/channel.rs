//! The parent's end of the shared memory through which checked processes report.

use channel::{ProcessTable, Ring, Stage};
use findings::{CAPTURE_FILE, CHANNEL_FILE, Counter, Message, Settings};
use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(5);
/// Past this many unread bytes, the program waits for us.
const MAX_BACKLOG: usize = 256 << 20;

pub struct Channel {
    shared: Arc<channel::Channel>,
    file: File,
    /// What has left the ring and has not been handed over.
    backlog: Arc<Mutex<Vec<u8>>>,
    /// The start of a message whose end has not come yet.
    unfinished: Vec<u8>,
}

impl Channel {
    /// Makes the channel in `folder`, and tells `settings` how to reach it.
    pub fn create(folder: &Path, settings: &mut Settings) -> io::Result<Channel> {
        // An earlier run may have left these files, or have removed the folder.
        toolchain::create_private_folder(folder)?;
        for name in [CHANNEL_FILE, CAPTURE_FILE] {
            let _ = fs::remove_file(folder.join(name));
        }
        settings.run = RandomState::new().hash_one(());
        let (shared, file) = channel::Channel::create(&folder.join(CHANNEL_FILE), settings.run)?;
        settings.channel = folder.to_owned();
        settings.channel_link = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into();

        let channel = Channel { shared: Arc::new(shared), file, backlog: Arc::default(), unfinished: Vec::new() };
        let (shared, backlog) = (channel.shared.clone(), Arc::downgrade(&channel.backlog));
        let (begin, begun) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            shared.messages().as_reader(|| {
                let _ = begin.send(());
                keep_empty(shared.messages(), &backlog);
            })
        })?;
        begun.recv().map_err(io::Error::other)?;
        Ok(channel)
    }

    /// Hands over every whole message that has come since the last call.
    pub fn drain(&mut self, mut receive: impl FnMut(serde_json::Result<Message>)) {
        let mut backlog = self.backlog.lock().expect("the reader does not panic");
        self.shared.messages().receive(&mut backlog);
        self.unfinished.append(&mut backlog);
        drop(backlog);
        Ring::take_messages(&mut self.unfinished, |message| receive(serde_json::from_slice(message)));
    }

    pub fn counter(&self, counter: Counter) -> u64 {
        self.shared.counter(counter)
    }

    pub fn processes(&self) -> &ProcessTable {
        self.shared.processes()
    }

    /// Whether any process of the run still lives. `is_alive` is asked about those that have not joined the channel.
    pub fn has_users(&self, is_alive: impl Fn(u32) -> bool) -> bool {
        // While we hold the lock, no process can go from the table to holding the lock itself.
        if let Err(TryLockError::WouldBlock) = self.file.try_lock() {
            return true;
        }
        let found = self.processes().list().iter().any(|it| it.stage == Stage::Starting && is_alive(it.pid));
        let _ = self.file.unlock();
        found
    }
}

/// Lets the program go on while the main thread is busy or waits for its user. Ends with the channel.
fn keep_empty(ring: &Ring, backlog: &Weak<Mutex<Vec<u8>>>) {
    while let Some(backlog) = backlog.upgrade() {
        let has_moved =
            backlog.lock().is_ok_and(|mut backlog| backlog.len() < MAX_BACKLOG && ring.receive(&mut backlog));
        thread::sleep(if has_moved { POLL / 10 } else { POLL });
    }
}
