use findings::{DeviceDefect, DeviceProblem, Limit};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use std::sync::{Arc, LazyLock};
use vgpu::{AddressSpace, Gpu, GpuOptions, LaunchRequest, Module, Object, Progress};
use warpgrind_checks::{CheckedLaunch, Outcome, Selection};

static MEMORY: LazyLock<Arc<AddressSpace>> = LazyLock::new(|| AddressSpace::new().unwrap());

pub const BUFFER_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub blocks: u32,
    pub threads: u32,
    pub workers: usize,
    pub seed: u64,
    pub fast_paths: bool,
    /// Whether the check `init` is on.
    pub init: bool,
}

impl Run {
    pub fn new(blocks: u32, threads: u32) -> Run {
        Run { blocks, threads, workers: 1, seed: 0, fast_paths: true, init: false }
    }

    /// Runs `body` with `%data` pointing at zeroed global memory, `tile` in shared memory, `%t` the thread and `%b`
    /// the block. Line 1 of `body` is PTX line 1.
    pub fn check(&self, body: &str) -> (Outcome, Arc<Object>) {
        self.check_with("", body)
    }

    /// Like [`Self::check`], with one line of `declarations` before the kernel.
    pub fn check_with(&self, declarations: &str, body: &str) -> (Outcome, Arc<Object>) {
        let text = format!(
            ".version 8.0 .target sm_90 .address_size 64 {declarations} .visible .entry kernel(.param .u64 data) {{ \
             .reg .pred %p<4>; .reg .b32 %r<8>, %t, %b; .reg .b64 %rd<4>, %data; .shared .align 16 .b8 tile[{BUFFER_BYTES}]; \
             ld.param.u64 %data, [data]; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; {body}\nret; }}"
        );
        let module = Module::load(Arc::new(ptx::parse(&text).unwrap()), &MEMORY, &mut |_, _| None).unwrap();
        let data = MEMORY.allocate(findings::ObjectKind::Device, 8 << 20, None).unwrap();
        data.fill(0, BUFFER_BYTES, 0);
        let options = GpuOptions {
            workers: self.workers,
            seed: self.seed,
            max_steps: None,
            keep_going: false,
            stays_blocked: false,
            fast_paths: self.fast_paths,
            stats: true,
            multiprocessors: 4,
            clock_khz: 1_000_000,
        };
        let request = LaunchRequest {
            kernel: module.kernel("kernel").unwrap(),
            grid: [self.blocks, 1, 1],
            block: [self.threads, 1, 1],
            cluster: [1; 3],
            dynamic_shared: 0,
            arguments: data.address().to_le_bytes().into(),
            cooperative: false,
            resident_blocks: 16,
            stack_limit: 1024,
            journal: None,
            is_stepped: false,
            reach: Default::default(),
            device: None,
        };
        let mut launch = CheckedLaunch::new(
            &Gpu::new(MEMORY.clone(), options),
            request,
            Selection { init: self.init, ..Selection::ALL },
        );
        while let Progress::Waiting { proven, .. } = launch.run() {
            if proven {
                launch.give_up();
            }
        }
        MEMORY.free(data.address(), None);
        (launch.finish(), data)
    }
}

/// The PTX lines of each race: the blamed access, and then the other.
pub fn races(outcome: &Outcome) -> Vec<[u32; 2]> {
    assert_eq!(outcome.failure, None);
    let lines = |defect: &DeviceDefect| match &defect.problem {
        DeviceProblem::Race(race) => race.accesses.each_ref().map(|access| access.place.ptx_line),
        other => panic!("{other:?} is no race"),
    };
    outcome.defects.iter().map(lines).collect()
}

pub fn limits(outcome: &Outcome) -> Vec<Limit> {
    outcome.gaps.iter().map(|gap| gap.limit).collect()
}

/// Tries the same cases in every run. The variable `ROUNDS` asks for another number of them.
pub fn runner(cases: u32) -> TestRunner {
    let cases = std::env::var("ROUNDS").map_or(cases, |rounds| rounds.parse().unwrap());
    TestRunner::new(Config { cases, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })
}
