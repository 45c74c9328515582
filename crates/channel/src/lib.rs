//! The shared memory through which checked processes report to warpgrind.
//!
//! It is one file, which each process maps before `main` and then closes. The mapping goes on working when the program
//! removes the file, changes its user, or closes or uses up its descriptors.
//!
//! Each mapping also keeps a shared `flock` on the file. A forked child inherits both, and the system drops both
//! however a process ends, so the lock tells whether any process of the run is left.

mod mutex;
mod processes;
mod ring;

pub use processes::{Process, ProcessTable, Stage};
pub use ring::Ring;

use findings::Counter;
use memmap2::MmapRaw;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

const COUNTERS: usize = 32;

/// Any bytes are a valid value, and all fields may be changed through a shared reference.
#[repr(C)]
struct Layout {
    run: AtomicU64,
    counters: [AtomicU64; COUNTERS],
    processes: ProcessTable,
    messages: Ring,
}

pub struct Channel(MmapRaw);

impl Channel {
    /// Makes a new file that only its owner can open. `run` tells it from the files of other runs.
    pub fn create(path: &Path, run: u64) -> io::Result<(Channel, File)> {
        let mut file = File::options().read(true).write(true).create_new(true).mode(0o600).open(path)?;
        // In a sparse file, a store would fault once the disk is full.
        file.write_all(&vec![0; size_of::<Layout>()])?;
        let channel = Channel(MmapRaw::map_raw(&file)?);
        channel.layout().run.store(run, Ordering::Relaxed);
        channel.messages().initialize()?;
        Ok((channel, file))
    }

    /// Fails unless `path` is the file of this `run`.
    pub fn join(path: &Path, run: u64) -> io::Result<Channel> {
        // Once the run is over, a path through /proc can lead to any file.
        if fs::metadata(path)?.len() != size_of::<Layout>() as u64 {
            return Err(io::ErrorKind::NotFound.into());
        }
        let file = File::options().read(true).write(true).open(path)?;
        let channel = Channel(memmap2::MmapOptions::new().len(size_of::<Layout>()).map_raw(&file)?);
        if channel.layout().run.load(Ordering::Relaxed) != run {
            return Err(io::ErrorKind::NotFound.into());
        }
        if file.lock_shared().is_err() {
            channel.count(Counter::ProcessesUntracked);
        }
        Ok(channel)
    }

    fn layout(&self) -> &Layout {
        // SAFETY: the mapping is aligned to a page and has the size of `Layout`, which is made for shared memory.
        unsafe { &*self.0.as_ptr().cast() }
    }

    /// Adds one to a counter, and returns what it held.
    pub fn count(&self, counter: Counter) -> u64 {
        self.layout().counters[counter as usize].fetch_add(1, Ordering::Relaxed)
    }

    pub fn counter(&self, counter: Counter) -> u64 {
        self.layout().counters[counter as usize].load(Ordering::Relaxed)
    }

    pub fn processes(&self) -> &ProcessTable {
        &self.layout().processes
    }

    /// Enters the calling process in the table, or counts it as untracked if that is full. Async-signal-safe.
    pub fn enter(&self, stage: Stage, path: &[&[u8]]) {
        if !self.processes().enter(stage, path) {
            self.count(Counter::ProcessesUntracked);
        }
    }

    pub fn messages(&self) -> &Ring {
        &self.layout().messages
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Barrier;
    use std::thread;

    fn both_ends() -> (Channel, File, Channel) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("channel");
        let (reader, file) = Channel::create(&path, 7).unwrap();
        assert!(Channel::join(&path, 8).is_err());
        (reader, file, Channel::join(&path, 7).unwrap())
    }

    #[test]
    fn messages_of_any_length_from_many_writers_arrive_whole() {
        let (reader, _, writer) = both_ends();
        let lengths = [0, 1, 1000, ring::BYTES - 2, ring::BYTES, 3 * ring::BYTES + 5];
        let mut bytes = Vec::new();
        reader.messages().as_reader(|| {
            thread::scope(|scope| {
                let send = |letter| {
                    for &length in lengths.iter() {
                        writer.messages().send(&vec![letter; length]);
                    }
                };
                let writers = [b'a', b'b', b'c'].map(|letter| scope.spawn(move || send(letter)));
                while !writers.iter().all(|writer| writer.is_finished()) {
                    reader.messages().receive(&mut bytes);
                }
            })
        });
        reader.messages().receive(&mut bytes);
        let mut found = Vec::new();
        Ring::take_messages(&mut bytes, |message| {
            assert!(message.iter().all(|&byte| byte == message[0]));
            found.push(message.len());
        });
        found.sort();
        assert_eq!(found, lengths.map(|length| [length; 3]).concat());
    }

    #[test]
    fn a_writer_does_not_wait_for_a_reader_that_is_gone() {
        let (reader, _, writer) = both_ends();
        let begun = Barrier::new(2);
        thread::scope(|scope| {
            scope.spawn(|| reader.messages().as_reader(|| begun.wait()));
            begun.wait();
            writer.messages().send(&vec![b'a'; 2 * ring::BYTES]);
        });
        let mut bytes = Vec::new();
        reader.messages().receive(&mut bytes);
        writer.messages().send(b"next");
        reader.messages().receive(&mut bytes);
        let mut found = Vec::new();
        Ring::take_messages(&mut bytes, |message| found.push(message.to_vec()));
        assert_eq!(found, [b"next"], "the message that was cut off is dropped");
    }

    #[test]
    fn the_file_is_locked_for_as_long_as_it_is_mapped() {
        let (_, file, writer) = both_ends();
        assert!(file.try_lock().is_err());
        drop(writer);
        assert!(file.try_lock().is_ok());
    }

    #[test]
    fn a_full_table_of_processes_is_counted() {
        let (reader, _, writer) = both_ends();
        for _ in 0..=processes::SLOTS {
            writer.enter(Stage::UsesCuda, &[b"/bin/", b"app"]);
        }
        assert_eq!(reader.counter(Counter::ProcessesUntracked), 1);
        assert!(reader.processes().list().iter().all(|process| process.path == Path::new("/bin/app")));
        writer.processes().leave(Stage::UsesCuda);
        assert!(reader.processes().list().is_empty());
    }
}
