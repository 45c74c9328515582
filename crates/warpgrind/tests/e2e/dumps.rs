//! `warpgrind explain` on the core dumps in `tests/dumps`, which an H200 wrote.

use crate::explain::explain_bytes;
use crate::harness::*;
use object::{Object, ObjectSection, ObjectSymbol};
use regex_lite::Regex;
use std::fs;
use std::ops::Range;

fn dump(name: &str) -> Vec<u8> {
    fs::read(fixture(&format!("dumps/{name}.core"))).unwrap()
}

/// The header and the contents of each section whose name starts with `prefix`.
fn sections(dump: &[u8], prefix: &str) -> Vec<[Range<usize>; 2]> {
    let table = u64::from_le_bytes(dump[0x28..0x30].try_into().unwrap()) as usize;
    let file = object::File::parse(dump).unwrap();
    let places = file.sections().filter(|section| section.name().unwrap().starts_with(prefix)).map(|section| {
        let (header, (start, size)) = (table + 64 * section.index().0, section.file_range().unwrap());
        [header..header + 64, start as usize..(start + size) as usize]
    });
    places.collect()
}

fn without(mut dump: Vec<u8>, prefix: &str) -> Vec<u8> {
    for [header, _] in sections(&dump, prefix) {
        dump[header].fill(0);
    }
    dump
}

#[test]
fn a_dump_is_explained_as_cuda_gdb_tells_it() {
    for name in ["misaligned", "triton"] {
        let (answer, account) = (explain_bytes(&dump(name), &[]), fixture(&format!("dumps/{name}.gdb.txt")));
        let account = fs::read_to_string(account).unwrap();
        let told = |pattern| Regex::new(pattern).unwrap().captures(&account).unwrap()[1].to_owned();
        let triple = |pattern| told(pattern).replace(',', ", ");
        let kernel = told(r"at PC \w+ +(\w+)");
        let extents = [r"<<<(\(.*?\)),", r"\),(\(.*?\))>>>"].map(|pattern| {
            let short = triple(pattern).replace(", 1)", ")").replace(", 1)", ")");
            if short.contains(',') { short } else { short.replace(['(', ')'], "") }
        });
        let parts = [
            format!("{} in `{kernel}`", told("CUDA Exception: Warp (.*)").to_lowercase()),
            format!("thread {} of block {}", triple(r"thread (\(.*?\))"), triple(r"block (\(.*?\))")),
            format!("/{}", told(r"at PC .*\((.*:\d+)\)")),
            format!("at {}, which is {:#x} ", told(r"at PC (\w+)"), told(r"\+ (\d+) in").parse::<u32>().unwrap()),
            format!("{kernel}<<<{}, {}>>>", extents[0], extents[1]),
            format!("is 0x{}{}. - Argument 2", told(r"0x210.*?:\s+\w+\s+0x0*(\w+)"), told(r"0x210.*?:\s+0x(\w+)")),
        ];
        assert_has(&answer, &parts.each_ref().map(String::as_str));
    }
    assert_has(&explain_bytes(&dump("triton"), &[]), &["Argument 2 is 0x1000000001. - Argument 3 is 1.5."]);
}

#[test]
fn the_source_gives_the_line_and_the_names_of_the_arguments() {
    let (mut dump, folder) = (dump("misaligned"), scratch());
    let recorded = b"/tmp/dumps-work";
    while let Some(at) = dump.windows(recorded.len()).position(|it| it == recorded) {
        dump[at..at + recorded.len()].copy_from_slice(b"./././././././.");
    }
    fs::write(folder.path().join("core"), dump).unwrap();
    let done = finish(warpgrind().current_dir(fixture("dumps")).arg("explain").arg(folder.path().join("core")));
    let parts = ["*>(bytes + offset);", "`int* out`", "`int offset`, is 13.", "`double weight`, is 2.5."];
    assert_has(&done.stdout, &parts);
}

#[test]
fn a_dump_says_what_it_lacks() {
    let answer = explain_bytes(&without(dump("misaligned"), ".cudbg.param"), &[]);
    assert_has(&answer, &["faults.cu:22", "The arguments are not known", "skip_constbank_memory"]);
    let answer = explain_bytes(&without(dump("misaligned"), ".cudbg.lntbl"), &[]);
    assert_has(&answer, &["a misaligned address in `unpack`", "faults.cu:22", "threads had exited", "is 13."]);
    let mut dump = dump("triton");
    let [_, cubin] = sections(&dump, ".cudbg.relfimg").pop().unwrap();
    let stripped = without(dump[cubin.clone()].to_vec(), ".debug_line");
    dump[cubin].copy_from_slice(&stripped);
    assert_has(&explain_bytes(&dump, &[]), &["It is in `fill`.", "built without -lineinfo", "0xb0 into"]);
}

#[test]
fn a_dump_without_an_exception_tells_where_the_threads_are() {
    let mut dump = dump("triton");
    for (table, row_bytes, exception) in [(".cudbg.lntbl", 56, 32), (".cudbg.smtbl", 48, 8)] {
        for [_, rows] in sections(&dump, table) {
            dump[rows].chunks_mut(row_bytes).for_each(|row| row[exception] = 0);
        }
    }
    let parts = ["no exception; `fill` was running", "torch_fault.py:10", "128 threads are there"];
    assert_has(&explain_bytes(&dump, &[]), &parts);
}

#[test]
fn a_huge_dump_is_not_read_whole_and_a_truncated_one_is_refused() {
    let (folder, mut dump) = (scratch(), dump("misaligned"));
    let (path, length) = (folder.path().join("core"), dump.len() as u64);
    let [header, _] = sections(&dump, ".cudbg.global").remove(0);
    dump[header][24..40].copy_from_slice(&[length, 1 << 40].map(u64::to_le_bytes).concat());
    fs::write(&path, dump).unwrap();
    for (size, code) in [(length + (1 << 40), 0), (length, 2), (length / 2, 2), (20, 2)] {
        fs::File::options().write(true).open(&path).unwrap().set_len(size).unwrap();
        let done = finish(warpgrind().arg("explain").arg(&path));
        assert_eq!((done.code, done.stderr.contains("it is cut short")), (code, code != 0), "{done:?}");
    }
}

/// No recorded dump has optimised C++, so one kernel of a cubin is given an address as the driver would.
#[test]
fn optimised_code_has_its_inlined_and_called_functions() {
    let cubin = fs::read(build_plain("dumps/faults.cu", &["-cubin", "-arch=sm_90", "-lineinfo"]).path).unwrap();
    let places = |kernel: &str| {
        let (file, mut loaded) = (object::File::parse(&*cubin).unwrap(), cubin.clone());
        let [_, symbols] = sections(&cubin, ".symtab").remove(0);
        for symbol in file.symbols().filter(|symbol| symbol.name().unwrap().contains(kernel)) {
            let value = symbols.start + 24 * symbol.index().0 + 8;
            loaded[value..value + 8].copy_from_slice(&(0x10000 + symbol.address()).to_le_bytes());
        }
        let cubin = ptx::Cubin::parse(&loaded).unwrap();
        let spelt = |it: ptx::CodeFrame| format!("{}:{} ", it.function, it.source.unwrap().1);
        let frames = (0x10000..0x10400).step_by(16).map(|address| cubin.frames_at(address).unwrap());
        frames.map(|frames| frames.into_iter().map(spelt).collect::<String>() + "\n").collect::<String>()
    };
    assert_has(&places("unpack"), &["_Z9load_wordPKci:22 _Z6unpackPiPKcid:27 \n"]);
    assert_has(&places("everywhere"), &["\n_Z3putPVii:31 \n", "\neverywhere:36 \n"]);
    let parameters = ptx::Cubin::parse(&cubin).unwrap().parameters("_ZN4demo7scatterIfEEvPT_xifbs5Shape").unwrap();
    let bytes: Vec<_> = parameters.into_iter().map(|parameter| parameter.bytes).collect();
    assert_eq!(bytes, [0..8, 8..16, 16..20, 20..24, 24..25, 26..28, 32..48]);
}
