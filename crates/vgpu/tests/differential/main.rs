//! Replays what a real GPU computed for each instruction form. docs/instructions.md tells how to record it.

mod launch;
mod mutations;
mod newer;
mod page;
mod parts;

use launch::{POOL_BYTES, run};
use std::process::Command;

const FORMS: &str = include_str!("forms.tsv");
const BYTES: &[u8] = include_bytes!("bytes.bin");

#[derive(Clone)]
struct Form {
    threads: u32,
    result_bytes: usize,
    inputs: Vec<u8>,
    expected: &'static [u8],
    tolerance: &'static str,
    image: &'static str,
    body: &'static str,
}

fn forms(family: &str) -> impl Iterator<Item = Form> {
    FORMS.lines().filter_map(move |line| line.strip_prefix(family)?.strip_prefix('\t')).map(|line| {
        let fields: Vec<&str> = line.split('\t').collect();
        let [threads, result_bytes, pools, results, tolerance, image, body] = fields[..] else { panic!("{line}") };
        let stored = |offset: &str, length: usize| &BYTES[offset.parse().unwrap()..][..length];
        let (threads, result_bytes): (u32, usize) = (threads.parse().unwrap(), result_bytes.parse().unwrap());
        let mut inputs = pools.split_whitespace().map(|offset| stored(offset, POOL_BYTES)).collect::<Vec<_>>().concat();
        inputs.resize(3 * POOL_BYTES, 0);
        let expected = stored(results, threads as usize * result_bytes);
        Form { threads, result_bytes, inputs, expected, tolerance, image, body }
    })
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn float(ty: &str, bits: u64) -> f64 {
    use rustc_apfloat::{Float, FloatConvert, StatusAnd, ieee};
    match ty {
        "f64" => f64::from_bits(bits),
        "f32" => f32::from_bits(bits as u32).into(),
        "bf16" => f32::from_bits((bits as u32) << 16).into(),
        _ => {
            let double: StatusAnd<ieee::Double> = ieee::Half::from_bits((bits & 0xffff).into()).convert(&mut false);
            f64::from_bits(double.value.to_bits() as u64)
        }
    }
}

/// A tolerance is a type and the binary logarithms of a relative and an absolute error.
fn agrees(tolerance: &str, ours: u64, theirs: u64) -> bool {
    let [ty, relative, absolute] = tolerance.split(' ').collect::<Vec<_>>()[..] else { return ours == theirs };
    let [relative, absolute] = [relative, absolute].map(|exponent| exponent.parse::<f64>().unwrap().exp2());
    let shifts: &[u32] = if ty.ends_with("x2") { &[0, 16] } else { &[0] };
    shifts.iter().all(|shift| {
        let [ours, theirs] = [ours, theirs].map(|bits| float(ty.trim_end_matches("x2"), bits >> shift));
        let is_close = theirs.is_finite() && (ours - theirs).abs() <= relative * theirs.abs() + absolute;
        ours == theirs || is_close || ours.is_nan() && theirs.is_nan()
    })
}

fn mismatch(form: &Form) -> Option<String> {
    let actual = match run(form) {
        Ok(actual) => actual,
        Err(failure) => return Some(failure),
    };
    let size = form.result_bytes.min(if form.result_bytes > 8 || form.image != "none" { 4 } else { 8 });
    let wrong: Vec<String> = (actual.chunks(size).map(number).zip(form.expected.chunks(size).map(number)).enumerate())
        .filter(|&(_, (ours, theirs))| !agrees(form.tolerance, ours, theirs))
        .map(|(index, (ours, theirs))| format!("{index}: {ours:x} for {theirs:x}"))
        .collect();
    (!wrong.is_empty()).then(|| format!("{} wrong, as at {}", wrong.len(), wrong[..wrong.len().min(6)].join(", ")))
}

fn replay(family: &str) {
    assert_ne!(forms(family).count(), 0);
    let describe = |form: Form| mismatch(&form).map(|what| format!("{} ({})\n    {what}\n", form.body, form.image));
    let mismatches: String = forms(family).filter_map(describe).collect();
    assert!(mismatches.is_empty(), "\n{mismatches}");
}

macro_rules! families {
    ($($family:ident),*) => {
        mod matches_hardware {
            $(#[test]
            fn $family() {
                super::replay(stringify!($family));
            })*
        }
    };
}

families!(
    arithmetic,
    conversion,
    approximate,
    atomic,
    video,
    warp,
    mma,
    wmma,
    sparse_mma,
    wgmma,
    asynchronous,
    texture
);

#[test]
fn the_narrower_simd_paths_match_too() {
    for level in ["avx2", "plain"] {
        let mut again = Command::new(std::env::current_exe().unwrap());
        let output = again.arg("matches_hardware").env("WARPGRIND_SIMD", level).output().unwrap();
        assert!(output.status.success(), "{level}: {}", String::from_utf8_lossy(&output.stdout));
    }
}
