//! Running as one rank of an MPI or Slurm job.

use std::env;
use std::fs::File;
use std::os::unix::process::parent_id;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// The variables for a process's rank and for the size of its job: Open MPI, MPICH and Intel MPI, MVAPICH, Slurm.
const LAUNCHERS: [(&str, &str); 4] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

const WAIT_AFTER_SUCCESS: Duration = Duration::from_secs(60);
/// The others may be waiting for a rank that has failed, and would never end.
const WAIT_AFTER_FAILURE: Duration = Duration::from_secs(3);

pub struct Rank {
    pub number: u32,
    /// The ranks on one node have one launcher as their parent. Each holds a shared lock on its /proc entry.
    running: Option<File>,
}

impl Rank {
    pub fn from_environment() -> Option<Rank> {
        let read = |variable| env::var(variable).ok()?.parse::<u32>().ok();
        let (number, _) =
            LAUNCHERS.iter().find_map(|&(rank, size)| read(rank).zip(read(size))).filter(|&(_, size)| size > 1)?;
        let running = File::open(format!("/proc/{}", parent_id())).ok().filter(|file| file.lock_shared().is_ok());
        Some(Rank { number, running })
    }

    /// A launcher kills the whole job when one rank exits with a failing code, so the others get time to finish.
    pub fn wait_for_the_others(self, program_succeeded: bool) {
        let Some(running) = self.running.filter(|file| file.unlock().is_ok()) else { return };
        let deadline = Instant::now() + if program_succeeded { WAIT_AFTER_SUCCESS } else { WAIT_AFTER_FAILURE };
        while running.try_lock().is_err() && Instant::now() < deadline {
            sleep(Duration::from_millis(20));
        }
    }
}
