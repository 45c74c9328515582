//! Runs one form on the virtual GPU, as record.py does on a real one.

use crate::Form;
use findings::ObjectKind;
use std::sync::{Arc, LazyLock};
use warpgrind_vgpu::observer::{Observer, Tracking};
use warpgrind_vgpu::*;

pub const POOL_BYTES: usize = 2048;
pub const UNPARSED: &str = "it does not parse: ";

static MEMORY: LazyLock<Arc<AddressSpace>> = LazyLock::new(|| AddressSpace::new().unwrap());

struct Nobody;

impl Observer for Nobody {}

fn upload(bytes: &[u8]) -> Arc<Object> {
    MEMORY.allocate(ObjectKind::Device, bytes.len() as u64, None).inspect(|object| object.write(0, bytes)).unwrap()
}

fn image(description: &str, texels: &[u8]) -> Arc<Object> {
    let words: Vec<&str> = description.split(' ').collect();
    let (kind, bits) = words[0].split_at(1);
    let [channels, width, height, depth, mode] = [1, 2, 3, 4, 5].map(|index| words[index].parse::<u32>().unwrap());
    let channel_bytes = bits.parse::<u32>().unwrap() / 8;
    let pitch = width * channels * channel_bytes;
    let mode = [AddressMode::Wrap, AddressMode::Clamp, AddressMode::Mirror, AddressMode::Border][mode as usize];
    let texture = Texture {
        address: upload(&texels[..(pitch * height.max(1) * depth.max(1)) as usize]).address(),
        kind: [ChannelKind::Signed, ChannelKind::Unsigned, ChannelKind::Float]["suf".find(kind).unwrap()],
        channels,
        channel_bytes,
        size: [width, height, depth],
        pitch,
        sampler: Sampler {
            address_modes: [mode; 3],
            filters_linearly: words.contains(&"linear"),
            normalized_coordinates: words.contains(&"normalized"),
            normalized_reads: words.contains(&"unit"),
            border: if words.contains(&"coloured") { [0.3, 0.6, 0.9, 1.0].map(f32::to_bits) } else { [0; 4] },
        },
    };
    upload(&texture.to_bytes())
}

pub fn run(form: &Form) -> Result<Vec<u8>, String> {
    let text = include_str!("kernel.ptx").replace("RESULT_BYTES", &form.result_bytes.to_string());
    let code = ptx::parse(&text.replace("BODY", form.body)).map_err(|error| format!("{UNPARSED}{error}"))?;
    let module = Module::load(Arc::new(code), &MEMORY, &mut |_, _| None).unwrap();
    let mut results = vec![0; form.threads as usize * form.result_bytes];
    let (inputs, outputs) = (upload(&form.inputs), upload(&results));
    let handle = if form.image == "none" { 0 } else { image(form.image, &form.inputs[2 * POOL_BYTES..]).address() };
    let options = GpuOptions {
        workers: 1,
        seed: 0,
        max_steps: Some(200_000),
        keep_going: false,
        stays_blocked: false,
        fast_paths: true,
        stats: false,
        multiprocessors: 1,
        clock_khz: 1_000_000,
    };
    let request = LaunchRequest {
        kernel: module.kernel("form").unwrap(),
        grid: [1; 3],
        block: [form.threads, 1, 1],
        cluster: [1; 3],
        dynamic_shared: 0,
        arguments: [inputs.address(), outputs.address(), handle].map(u64::to_le_bytes).concat(),
        cooperative: false,
        resident_blocks: 1,
        stack_limit: 1024,
        journal: None,
        is_stepped: false,
        reach: Default::default(),
        device: None,
    };
    let tracking = Tracking { origins: true, undefined_memory: true, endless_loops: true, ..Tracking::default() };
    let mut launch = Launch::new(&Gpu::new(MEMORY.clone(), options), request, tracking, Box::new(|_| Nobody));
    if launch.run() != Progress::Finished {
        return Err("the kernel waits for ever".into());
    }
    outputs.read(0, &mut results);
    launch.finish().failure.map_or(Ok(results), |failure| Err(format!("{failure:?}")))
}
