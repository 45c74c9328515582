//! Runs kernels and their instrumented kernels on the virtual GPU, with that back end's own checks off.

use checks::{CheckedLaunch, Selection};
use findings::{DeviceFrame, DevicePlace, ObjectKind};
use std::path::Path;
use std::sync::{Arc, LazyLock};
use toolchain::Toolchain;
use vgpu::{AddressSpace, Gpu, GpuOptions, LaunchRequest, Object, Progress};
use warpgrind_instrument::abi::{self, Entry, Policy, Row};
use warpgrind_instrument::{InstrumentedKernel, Link, Options, instrument, survey};

const SOURCE: &str = include_str!("kernels.cu");
/// `out` and `in` have this many numbers, and `in[i]` is `3 * i`.
pub const CELLS: usize = 64;
const BYTES: u64 = 4 * CELLS as u64;
const PADDING: usize = 512;

pub static KERNELS: LazyLock<Arc<ptx::Module>> = LazyLock::new(|| compile("kernels", "-lineinfo"));

pub fn compile(name: &str, flag: &str) -> Arc<ptx::Module> {
    let output = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("instrumented-{name}{flag}.ptx"));
    let source = &format!("{}/tests/instrumented/{name}.cu", env!("CARGO_MANIFEST_DIR"));
    let status =
        Toolchain::required().tool("nvcc").args(["-arch=sm_90", "-ptx", flag, source, "-o"]).arg(&output).status();
    assert!(status.unwrap().success());
    Arc::new(ptx::parse(&std::fs::read_to_string(output).unwrap()).unwrap())
}

pub fn line_of(mark: &str) -> u32 {
    SOURCE.lines().position(|line| line.ends_with(&format!("// {mark}"))).unwrap() as u32 + 1
}

pub fn own_line(place: &DevicePlace) -> u32 {
    let is_own = |frame: &&DeviceFrame| frame.file.as_ref().is_some_and(|file| file.ends_with(".cu"));
    place.frames.iter().find(is_own).map_or(0, |frame| frame.line)
}

#[derive(Clone)]
pub struct Launch {
    pub module: Arc<ptx::Module>,
    pub kernel: &'static str,
    pub blocks: u32,
    pub threads: u32,
    pub n: i32,
    pub options: Options,
    /// That of both pointers, unless the options trust them.
    pub policy: Policy,
    /// What the host says the size of `out` is.
    pub out_bytes: u64,
    /// `in` starts with a pointer to `out`.
    pub in_points_to_out: bool,
    pub in_is_freed: bool,
    /// Otherwise it is zero.
    pub is_out_poisoned: bool,
    pub tag: u32,
    /// How often the instrumented kernel runs, with the same argument.
    pub runs: u32,
}

pub struct Outcome {
    pub out: Vec<i32>,
    /// The line and the thread of each entry of the log, in order of thread.
    pub faults: Vec<(u32, u32)>,
    pub entries: Vec<Entry>,
    pub in_address: u64,
    /// For how many ticks threads had only waited, when one last said so.
    pub quiet: u32,
    pub instrumented: InstrumentedKernel,
}

struct Machine {
    memory: Arc<AddressSpace>,
    program: Arc<vgpu::Module>,
    buffers: [Arc<Object>; 2],
}

pub fn launch(kernel: &'static str, threads: u32, n: i32) -> Launch {
    let options = Options { memory: true, hang: true, ..Options::default() };
    let (module, policy) = (KERNELS.clone(), Policy::Origin);
    Launch {
        module,
        kernel,
        threads,
        n,
        options,
        policy,
        out_bytes: BYTES,
        in_points_to_out: false,
        in_is_freed: false,
        is_out_poisoned: false,
        blocks: 1,
        tag: 0,
        runs: 1,
    }
}

fn contents(object: &Object) -> Vec<u8> {
    let mut bytes = vec![0; object.size() as usize];
    object.read(0, &mut bytes);
    bytes
}

impl Machine {
    fn new(launch: &Launch) -> Machine {
        static MEMORY: LazyLock<Arc<AddressSpace>> = LazyLock::new(|| AddressSpace::new().unwrap());
        let memory = MEMORY.clone();
        let program = vgpu::Module::load(launch.module.clone(), &memory, &mut |_, _| None).unwrap();
        let fresh = if launch.is_out_poisoned { abi::POISON as i32 } else { 0 };
        let buffers = [(fresh, 0), (0, 3)].map(|(first, step)| {
            let cells = (0..(CELLS + PADDING / 4) as i32).flat_map(|i| (first + step * i).to_le_bytes());
            holding(&memory, &cells.collect::<Vec<_>>())
        });
        if launch.in_points_to_out {
            buffers[1].write(0, &buffers[0].address().to_le_bytes());
        }
        Machine { memory, program, buffers }
    }

    fn arguments(&self, launch: &Launch) -> Vec<u8> {
        [self.buffers[0].address(), self.buffers[1].address(), launch.n as u32 as u64].map(u64::to_le_bytes).concat()
    }

    fn run(&self, module: &Arc<vgpu::Module>, launch: &Launch, ours: &[u8]) -> Vec<i32> {
        let kernel = module.kernel(launch.kernel).unwrap();
        let mut arguments = [&self.arguments(launch), ours].concat();
        arguments.truncate(kernel.parameters().last().unwrap().end);
        let request = LaunchRequest {
            kernel,
            grid: [launch.blocks, 1, 1],
            block: [launch.threads, 1, 1],
            cluster: [1; 3],
            dynamic_shared: 128,
            arguments,
            cooperative: false,
            resident_blocks: 4,
            stack_limit: 1 << 16,
            journal: None,
            is_stepped: false,
            reach: Default::default(),
            device: None,
        };
        // A slow clock lets the watchdog's milliseconds pass quickly.
        let options = GpuOptions {
            workers: 1,
            seed: 0,
            max_steps: Some(1 << 26),
            keep_going: false,
            stays_blocked: false,
            fast_paths: true,
            stats: false,
            multiprocessors: 1,
            clock_khz: 1000,
        };
        let unchecked = Selection::default();
        let mut running = CheckedLaunch::new(&Gpu::new(self.memory.clone(), options), request, unchecked);
        while let Progress::Waiting { proven, .. } = running.run() {
            assert!(!proven, "the kernel waits for ever");
        }
        let outcome = running.finish();
        assert!(outcome.failure.is_none() && outcome.defects.is_empty(), "{:?} {:?}", outcome.failure, outcome.defects);
        contents(&self.buffers[0]).as_chunks().0[..CELLS].iter().map(|cell| i32::from_le_bytes(*cell)).collect()
    }

    fn address_of(&self, link: &Link) -> u64 {
        match link {
            Link::Variable(name) => self.program.variable(name).unwrap().address(),
            Link::Function { variable, offset } => u64::from_le_bytes(
                *contents(&self.program.variable(variable).unwrap())[*offset as usize..].first_chunk().unwrap(),
            ),
        }
    }
}

fn holding(memory: &AddressSpace, bytes: &[u8]) -> Arc<Object> {
    let object = memory.allocate(ObjectKind::Device, bytes.len() as u64, None).unwrap();
    object.write(0, bytes);
    object
}

impl Launch {
    pub fn untrusted(self, policy: Policy) -> Launch {
        Launch { options: Options { untrusted_arguments: u64::MAX, ..self.options }, policy, ..self }
    }

    pub fn keep_going(self) -> Launch {
        Launch { options: Options { keep_going: true, ..self.options }, ..self }
    }

    /// What the kernel itself leaves in `out`.
    pub fn original(&self) -> Vec<i32> {
        let machine = Machine::new(self);
        machine.run(&machine.program, self, &[])
    }

    pub fn checked(&self) -> Outcome {
        let machine = Machine::new(self);
        let formulas = survey(&self.module, self.kernel, &self.options).unwrap().formulas;
        let private = formulas.reach([self.blocks, 1, 1], [self.threads, 1, 1], &machine.arguments(self)).private;
        let objects = formulas.objects.into_iter().enumerate();
        let private_objects = objects.filter(|(bit, _)| private >> bit & 1 == 1).map(|(_, it)| it).collect();
        let options = Options { private_objects, ..self.options.clone() };
        let instrumented = instrument(&self.module, self.kernel, &options).unwrap();
        let bounds = [(0, self.out_bytes), (1, BYTES)]
            .map(|(at, size)| machine.buffers[at].address()..machine.buffers[at].address() + size);
        let is_freed = [false, self.in_is_freed];

        let mut rows = [0, 1].map(|at| Row {
            bytes: bounds[at].clone(),
            reach: bounds[at].end + PADDING as u64,
            poisoned: true,
            freed: is_freed[at],
            isolated: true,
        });
        rows.sort_by_key(|row| row.bytes.start);
        let zeroed = |bytes| machine.memory.allocate(ObjectKind::Device, bytes, None).unwrap();
        let (state, arena, cells) = (zeroed(2 * abi::STATE_TABLES), zeroed(abi::ARENA_BYTES), zeroed(4 * BYTES));
        let shadows =
            rows.iter().zip([0, 2 * BYTES]).map(|(row, offset)| (row.bytes.clone(), cells.address() + offset));
        state.write(abi::STATE_TABLES, &abi::table(rows.iter().cloned(), shadows));
        state.write(abi::STATE_BUDGET, &5u32.to_le_bytes());
        state.write(abi::STATE_STACK_LIMIT, &2048u32.to_le_bytes());
        let log = zeroed(abi::LOG_BYTES);
        let module =
            vgpu::Module::load(Arc::new(ptx::parse(&instrumented.ptx).unwrap()), &machine.memory, &mut |_, _| None)
                .unwrap();
        let addresses: Vec<_> = instrumented.links.iter().map(|link| machine.address_of(link)).collect();
        module
            .variable(abi::LINKS_SYMBOL)
            .unwrap()
            .write(0, &abi::links(state.address(), log.address(), arena.address(), &addresses));

        let passed = |at: usize| (if is_freed[at] { abi::NO_BOUNDS } else { bounds[at].clone() }, self.policy);
        let pointers: Vec<_> =
            instrumented.arguments.iter().map(|argument| passed(argument.parameter as usize)).collect();
        let ours = abi::launch_argument(7, abi::STATE_TABLES as u32, self.tag, &pointers);
        let out = (0..self.runs).fold(Vec::new(), |_, _| machine.run(&module, self, &ours));

        let entry = |index: u64| {
            let mut words = [[0; 8]; abi::ENTRY_BYTES as usize / 8];
            log.read(index * abi::ENTRY_BYTES, words.as_flattened_mut());
            Entry::read(words.map(u64::from_le_bytes))
        };
        let mut entries: Vec<_> = (0..abi::LOG_ENTRIES).map_while(entry).collect();
        entries.sort_by_key(|entry| entry.thread);
        assert!(entries.iter().all(|entry| entry.launch == 7));
        let tallies = abi::take_tallies(&mut contents(&module.variable(abi::SITES_SYMBOL).unwrap()));
        let counts = tallies.iter().zip(&instrumented.sites).filter(|(_, site)| site.attributes().is_none());
        let logged = entries.iter().filter(|entry| instrumented.sites[entry.site as usize].attributes().is_none());
        assert_eq!(counts.map(|(tally, _)| tally.count).sum::<u64>(), logged.count() as u64);
        let faults = entries.iter().map(|entry| (own_line(&instrumented.place(entry)), entry.thread)).collect();
        let mut quiet = [0; 4];
        log.read(abi::LOG_QUIET, &mut quiet);
        Outcome {
            out,
            faults,
            entries,
            quiet: u32::from_le_bytes(quiet),
            in_address: machine.buffers[1].address(),
            instrumented,
        }
    }
}
