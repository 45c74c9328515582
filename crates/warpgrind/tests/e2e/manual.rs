//! Runs the commands that the manual shows.
//!
//! In a `console` block, each `$` line is run, and the lines after it must appear in its output, in order. In an `sh`
//! block, each line that calls warpgrind is run among stand-ins for the reader's files, and must be able to do its job.

use crate::harness::*;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

/// The built cases that the manual runs, by its names for them.
const CASES: [(&str, &str, &[&str]); 8] = [
    ("tile_overrun_hidden", "tile_overrun_hidden", &[]),
    ("edge_filter_mapped", "edge_filter_mapped", &[]),
    ("random_fill_short", "random_fill_short", &["-l:libcurand.so.10"]),
    ("random_fill_fixed", "random_fill_short", &["-l:libcurand.so.10", "-DFIXED"]),
    ("pair_forces_race", "pair_forces_race", &[]),
    ("countdown_never_ends", "countdown_never_ends", &[]),
    ("too_many_registers", "too_many_registers", &[]),
    ("module_table_tail", "module_table_tail", &[]),
];

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(fixture("../../../docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut pages: Vec<_> = docs.filter(|path| path.extension().is_some_and(|it| it == "md")).collect();
    pages.sort();
    [
        vec![fixture("../../../README.md"), fixture("../../../ARCHITECTURE.md"), fixture("../../../CONTRIBUTING.md")],
        pages,
    ]
    .concat()
}

fn blocks(language: &str) -> Vec<String> {
    let of_page = |page: PathBuf| {
        let text = fs::read_to_string(page).unwrap();
        let blocks = text.split("```").skip(1).step_by(2);
        blocks
            .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
            .collect::<Vec<_>>()
    };
    pages().into_iter().flat_map(of_page).collect()
}

/// Gives the exit code, and both outputs as one.
fn shell(folder: &Path, line: &str) -> (i32, String) {
    let paths = env::split_paths(&env::var_os("PATH").unwrap()).collect::<Vec<_>>();
    let first = [folder.join("bin"), Path::new(WARPGRIND).parent().unwrap().to_owned()];
    let mut command = Command::new("sh");
    command.args(["-c", &format!("exec 2>&1; {line}")]).current_dir(folder).stdin(Stdio::null());
    command.envs(warpgrind().get_envs().filter_map(|(name, value)| Some((name, value?))));
    let done = finish(command.env("PATH", env::join_paths(first.into_iter().chain(paths)).unwrap()));
    (done.code, done.stdout)
}

#[test]
fn transcripts_are_true() {
    let folder = scratch();
    let built_in = CASES.map(|(name, case, flags)| {
        let program = build(&format!("cases/{case}.cu"), flags);
        symlink(program.path, folder.path().join(name)).unwrap();
        format!("{}/", program.folder.display())
    });
    for entry in ["cases", "logs", "dumps"].into_iter().flat_map(|part| fs::read_dir(fixture(part)).unwrap().flatten())
    {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let transcripts = format!("\n{}", blocks("console").concat());
    assert!(transcripts.matches("\n$ ").count() >= 10);
    for step in transcripts.split("\n$ ").skip(1) {
        let (line, shown) = step.split_once('\n').unwrap_or((step, ""));
        // A reader builds in the current folder, so sees no path.
        let output = built_in.iter().fold(shell(folder.path(), line).1, |output, path| output.replace(path, ""));
        let mut rest = output.lines();
        for expected in shown.lines().filter(|&shown| shown != "...") {
            assert!(rest.any(|found| found == expected), "`{line}` does not print\n{expected}\nbut\n{output}");
        }
    }
}

#[test]
fn examples_run() {
    let (scratch, app) = (scratch(), build("../../../examples/saxpy.cu", &[]));
    let folder = scratch.path();
    for (name, original) in [
        ("app", app.path.clone()),
        ("solver", app.path.clone()),
        ("app.cu", fixture("../../../examples/saxpy.cu")),
        ("main.cu", fixture("../../../examples/saxpy.cu")),
        ("job.log", fixture("logs/fortran_module_read.txt")),
    ] {
        fs::copy(original, folder.join(name)).unwrap();
    }
    ["kernels.cu", "util.cpp"].iter().for_each(|name| fs::write(folder.join(name), "").unwrap());
    fs::create_dir(folder.join("bin")).unwrap();
    // Other tests drive the real ones.
    let log = fixture("logs/kernel_log.txt");
    let stand_ins = [("python", "./app"), ("pytest", "./app"), ("dmesg", &format!("cat '{}'", log.display()))];
    for (name, script) in stand_ins {
        fs::write(folder.join("bin").join(name), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(folder.join("bin").join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let earlier_runs = "mkdir -p .local/share/bash-completion/completions .local/share/man/man1; \
        warpgrind profile --json before.json ./app; cp before.json after.json; cp before.json warpgrind.rank0.json; \
        warpgrind --capture launch-3.wgc ./app";
    assert_eq!(shell(folder, earlier_runs).0, 86);

    let blocks = blocks("sh").concat();
    let lines = blocks.lines().filter(|line| line.starts_with("warpgrind ") || line.contains("| warpgrind "));
    let outcomes: Vec<_> = lines.map(|line| (line, shell(folder, &line.replace("~/", "./")))).collect();
    let failures: Vec<_> = outcomes.iter().filter(|(_, (code, _))| ![0, 86].contains(code)).collect();
    assert!(outcomes.len() >= 25 && failures.is_empty(), "{failures:#?}");
}

#[test]
fn links_lead_to_files() {
    let link = regex_lite::Regex::new(r"\]\(([^)#:]+)[)#]").unwrap();
    for page in pages() {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            assert!(page.with_file_name(&found[1]).exists(), "{} links to {}", page.display(), &found[1]);
        }
    }
}
