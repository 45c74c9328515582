//! cuRAND's host API. Its generators for the CPU give the numbers that those for the GPU do, so one of them stands in
//! for each, and its numbers are delivered in stream order. On a real GPU, the library does the work.

use super::wrappers;
use crate::abi::{Out, Served, report_failure};
use crate::process::Process;
use host::Call;
use parking_lot::Mutex;
use rules::Api;
use std::collections::BTreeMap;

const LAUNCH_FAILURE: u32 = 201;

/// The stream of each generator that the program takes for one on the device.
static STREAMS: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());

fn is_on_a_real_gpu() -> bool {
    crate::process::reporter().settings.backend == findings::Backend::Gpu
}

/// `fill` has the library write `count` numbers of `size` bytes at an address.
fn generate(
    name: &'static str,
    generator: u64,
    output: u64,
    [count, size]: [u64; 2],
    fill: impl Fn(u64) -> u32,
) -> u32 {
    let Some(stream) = STREAMS.lock().get(&generator).copied() else { return fill(output) };
    let len = count.saturating_mul(size);
    if is_on_a_real_gpu() {
        return crate::gpu::libraries::fill(name, stream, [output, len], || fill(output)).unwrap_or(LAUNCH_FAILURE);
    }
    let _paused = crate::process::reporter().pause_host_clock();
    let call = Call::new(name, Api::Library, false, &Process);
    let deliver = || {
        call.enter()?.check_library_output(output, len)?;
        let mut bytes = vec![0; len.max(1) as usize];
        let status = fill(bytes.as_mut_ptr() as u64);
        bytes.truncate(len as usize);
        if status == 0 {
            call.enter()?.deliver(output, bytes, backend_cpu::StreamHandle(stream)).map(|()| 0)
        } else {
            Ok(status)
        }
    };
    crate::python::with_lines_noted(&call, || {
        deliver().unwrap_or_else(|error| {
            report_failure(&call, error);
            LAUNCH_FAILURE
        })
    })
}

/// Passes a call on with another address for its output.
macro_rules! generate {
    ($name:ident::<$number:ty>($generator:ident, $output:ident, $count:ident $(, $rest:ident)*)) => {
        generate(stringify!($name), $generator, $output, [$count, size_of::<$number>() as u64], |output| {
            original::$name($generator, output, $count $(, $rest)*)
        })
    };
}

wrappers! {
    fn curandCreateGeneratorHost(generator: Out<u64>, kind: u32);
    fn curandCreateGenerator(generator: Out<u64>, kind: u32) {
        let create =
            if is_on_a_real_gpu() { original::curandCreateGenerator } else { original::curandCreateGeneratorHost };
        let status = create(generator, kind);
        if let (0, Ok(generator)) = (status, generator.input().get()) {
            STREAMS.lock().insert(generator, 0);
        }
        status
    };
    fn curandDestroyGenerator(generator: u64) {
        STREAMS.lock().remove(&generator);
        original::curandDestroyGenerator(generator)
    };
    fn curandSetStream(generator: u64, stream: u64) {
        let replaced = STREAMS.lock().get_mut(&generator).map(|kept| *kept = stream);
        if replaced.is_some() && !is_on_a_real_gpu() { 0 } else { original::curandSetStream(generator, stream) }
    };
    fn curandGenerate(generator: u64, output: u64, count: u64) {
        generate!(curandGenerate::<u32>(generator, output, count))
    };
    fn curandGenerateLongLong(generator: u64, output: u64, count: u64) {
        generate!(curandGenerateLongLong::<u64>(generator, output, count))
    };
    fn curandGenerateUniform(generator: u64, output: u64, count: u64) {
        generate!(curandGenerateUniform::<f32>(generator, output, count))
    };
    fn curandGenerateUniformDouble(generator: u64, output: u64, count: u64) {
        generate!(curandGenerateUniformDouble::<f64>(generator, output, count))
    };
    fn curandGenerateNormal(generator: u64, output: u64, count: u64, mean: f32, deviation: f32) {
        generate!(curandGenerateNormal::<f32>(generator, output, count, mean, deviation))
    };
    fn curandGenerateNormalDouble(generator: u64, output: u64, count: u64, mean: f64, deviation: f64) {
        generate!(curandGenerateNormalDouble::<f64>(generator, output, count, mean, deviation))
    };
    fn curandGenerateLogNormal(generator: u64, output: u64, count: u64, mean: f32, deviation: f32) {
        generate!(curandGenerateLogNormal::<f32>(generator, output, count, mean, deviation))
    };
    fn curandGenerateLogNormalDouble(generator: u64, output: u64, count: u64, mean: f64, deviation: f64) {
        generate!(curandGenerateLogNormalDouble::<f64>(generator, output, count, mean, deviation))
    };
    fn curandGeneratePoisson(generator: u64, output: u64, count: u64, lambda: f64) {
        generate!(curandGeneratePoisson::<u32>(generator, output, count, lambda))
    };
}
