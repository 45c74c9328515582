//! Paths need not be UTF-8, and text from the program cannot steer a terminal or a page.

use crate::command_line::scenarios;
use crate::harness::*;
use serde_json::Value;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use toolchain::Toolchain;

/// Concealing, a window's title, a carriage return, C1's form of the first, and two changes of direction.
const STEERING: &str = "\x1b[8m\x1b]0;title\x07\r\u{9b}8m\u{202e}\u{2066}";

fn latin(name: &[u8]) -> &OsStr {
    OsStr::from_bytes(name)
}

#[test]
fn every_path_may_be_in_latin_1() {
    let root = scratch();
    let folder = root.path().join(latin(b"caf\xe9"));
    fs::create_dir(&folder).unwrap();
    fs::copy(fixture("programs/scenarios.cu"), folder.join(latin(b"sc\xe8ne.cu"))).unwrap();
    fs::write(folder.join(latin(b"r\xe8gles")), b"# Une r\xe8gle.\nkind=leak\n").unwrap();
    fs::write(folder.join(latin(b"\xe9tapes")), "run\n").unwrap();
    fs::write(folder.join(latin(b"\xe9chec")), "CUDA error: an illegal memory access was encountered\n").unwrap();
    let toolchain = Toolchain::required();
    let mut nvcc = Command::new(&toolchain.nvcc);
    nvcc.current_dir(&folder).args([&b"-w"[..], b"-g", b"-lineinfo", b"sc\xe8ne.cu", b"-o", b"sc\xe8ne"].map(latin));
    assert!(nvcc.args(toolchain.link_flags(root.path()).unwrap()).status().unwrap().success());

    let run = |line: &[u8]| {
        let mut command = warpgrind();
        command.current_dir(&folder).env("TMPDIR", &folder).env("HOME", &folder).env_remove("XDG_CACHE_HOME");
        command.env("WARPGRIND_OPTIONS", latin(b"--backend cpu --suppressions r\xe8gles --error-exitcode 5"));
        finish(command.args(line.split(|&byte| byte == b' ').map(latin)))
    };
    let plain = scenarios().check(&[], &["overrun"]).stderr;
    let found = run(b"./sc\xe8ne overrun \xff");
    let report = |text: &str| text[..text.find("to stop there").unwrap()].replace("scenarios", "sc\u{fffd}ne");
    assert_eq!((found.code, report(&found.stderr)), (5, report(&plain)));

    assert_eq!(
        run(b"--json \xe9.json --sarif \xe9.sarif --capture \xe9.wgc --log-file \xe9.log ./sc\xe8ne overrun").code,
        5
    );
    assert_has(&fs::read_to_string(folder.join(latin(b"\xe9.sarif"))).unwrap(), &["\"sc%E8ne.cu\""]);
    let lines: [(&[u8], i32, &str); 7] = [
        (b"report \xe9.json", 86, "error[out-of-bounds]"),
        (b"replay \xe9.wgc", 5, "error[out-of-bounds]"),
        (b"debug --batch -x \xe9tapes ./sc\xe8ne overrun", 0, "error[out-of-bounds]"),
        (b"profile ./sc\xe8ne clean", 0, "sc\u{fffd}ne.cu:"),
        (b"occupancy --json \xe9.occupancy sc\xe8ne", 0, "fill"),
        (b"explain \xe9chec", 0, "cudaErrorIllegalAddress"),
        (b"./sc\xe8ne held", 0, "no findings; "),
    ];
    for (line, code, words) in lines {
        let done = run(line);
        assert_eq!(done.code, code, "{}\n{}{}", latin(line).display(), done.stdout, done.stderr);
        assert_has(&(done.stdout + &done.stderr), &[words]);
    }
}

/// Adds to every string that is not a word of a fixed list.
fn spoil(value: &mut Value) {
    match value {
        Value::String(text) => *text += STEERING,
        Value::Array(items) => items.iter_mut().for_each(spoil),
        Value::Object(fields) => {
            let fixed = ["backend", "kind", "severity", "status", "role", "set", "route", "space", "access", "bound"];
            for (name, field) in fields {
                if !field.is_string() || !fixed.contains(&name.as_str()) {
                    spoil(field);
                }
            }
        }
        _ => {}
    }
}

#[track_caller]
fn assert_harmless(what: &str, text: &str) {
    let own_colours = regex_lite::Regex::new("\x1b\\[(0|1|3[0-7]|9[0-7])m").unwrap();
    let text = own_colours.replace_all(text, "");
    let line = text.split('\n').find(|line| line.contains(['\x1b', '\x07', '\r', '\u{9b}', '\u{202e}', '\u{2066}']));
    assert!(line.is_none() && !text.is_empty(), "{what}: {line:?}");
}

#[test]
fn no_string_of_a_report_can_steer_any_output() {
    let (program, folder) = (scenarios(), scratch());
    let run = |words: &[&str]| {
        let done =
            finish(warpgrind().current_dir(&folder).env_remove("NO_COLOR").env("CLICOLOR_FORCE", "1").args(words));
        assert_ne!(done.code, 2, "{}", done.stderr);
        done.stdout + &done.stderr
    };
    for scenario in ["overrun", "race", "held"] {
        run(&["profile", "--checks", "all", "--json", "plain.json", program.path.to_str().unwrap(), scenario]);
        let mut report: Value = serde_json::from_slice(&fs::read(folder.path().join("plain.json")).unwrap()).unwrap();
        spoil(&mut report);
        fs::write(folder.path().join("odd.json"), report.to_string()).unwrap();
        for option in ["--json", "--sarif", "--junit", "--html", "--csv", "--log-file", "--write-suppressions"] {
            assert_harmless(option, &run(&["report", "--set", "full", option, "-", "odd.json"]));
        }
        assert_harmless("diff", &run(&["report", "--diff", "plain.json", "odd.json"]));
        assert_harmless("sanitizer", &run(&["--tool", "memcheck", "--xml", "--save", "-", "--read", "odd.json"]));
        run(&["report", "--json", "again.json", "--write-suppressions", "known", "odd.json"]);
        assert_eq!(read_report(&folder.path().join("again.json")), read_report(&folder.path().join("odd.json")));
        assert!(!run(&["report", "--suppressions", "known", "odd.json"]).contains("error["));
    }
}

#[test]
fn nor_can_a_source_line_a_name_or_a_log() {
    let folder = scratch();
    let comment = STEERING.replace('\r', "");
    let kernel = format!("__global__ void k(int *p) {{ p[threadIdx.x] = 1; /* {comment} */ }}");
    let source = format!("{kernel}\nint main() {{ int *p; cudaMalloc(&p, 4); k<<<1, 2>>>(p); }}\n");
    fs::write(folder.path().join("odd.cu"), source).unwrap();
    let program = build(folder.path().join("odd.cu").to_str().unwrap(), &[]);
    let (program, name) = (program.path.to_str().unwrap(), format!("./{STEERING}"));
    let log = format!("a.cu:1: void k{STEERING}(): block: [0,0,0], thread: [0,0,0] Assertion `{STEERING}` failed.");
    let lines: [&[&str]; 7] = [
        &[program, STEERING],
        &["debug", "--batch", "-ex", "run", "-ex", "list", "-ex", "backtrace", "-ex", STEERING, program],
        &[&name],
        &["doctor", &name],
        &["report", &name],
        &["explain", &name],
        &["explain", &log],
    ];
    for words in lines {
        let done = finish(warpgrind().env_remove("NO_COLOR").env("CLICOLOR_FORCE", "1").args(words));
        assert_harmless(&format!("{words:?}"), &(done.stdout + &done.stderr));
    }
}
