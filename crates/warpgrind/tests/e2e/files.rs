//! No output costs the user a file, and what is private stays so.

use crate::command_line::scenarios;
use crate::harness::*;
use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tempfile::TempDir;

const REPORTS: [&str; 7] = ["--json", "--sarif", "--junit", "--html", "--csv", "--log-file", "--write-suppressions"];

/// Each way to write a file, with FILE for its name.
fn writers() -> Vec<String> {
    let mut lines = Vec::new();
    for option in REPORTS {
        lines.push(format!("$W {option} FILE ./app race"));
        lines.push(format!("$W profile {option} FILE ./app clean"));
        lines.push(format!("$W report {option} FILE saved.json"));
    }
    let others = [
        "$W --tool racecheck --log-file FILE ./app race",
        "$W --tool memcheck -q --prefix '>>' --log-file FILE ./app overrun",
        "$W --log-file FILE ./notes.txt",
        "$W --save FILE ./app race",
        "$W --xml --save FILE ./app race",
        "$W --capture FILE ./app race",
        "$W debug --batch -ex run --json FILE ./app clean",
        "$W occupancy --json FILE --registers 32",
    ];
    lines.extend(others.map(str::to_owned));
    lines
}

/// `$W` is warpgrind.
fn shell(folder: &Path, line: &str) -> Finished {
    let mut shell = Command::new("bash");
    shell.current_dir(folder).env("W", WARPGRIND).env("WARPGRIND_OPTIONS", "--backend cpu").stdin(Stdio::null());
    finish(shell.args(["-c", line]))
}

fn project() -> TempDir {
    let folder = scratch();
    let copy = format!("cp {:?} app; echo mine > notes.txt; $W --json saved.json ./app race", scenarios().path);
    assert_eq!(shell(folder.path(), &copy).code, 86);
    folder
}

/// Everything below `folder`, with what changes when it is written.
fn listing(folder: &Path) -> BTreeMap<PathBuf, (u64, u64, i64, i64)> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let file = entry.metadata().unwrap();
        all.insert(entry.path(), (file.ino(), file.len(), file.mtime(), file.mtime_nsec()));
        if file.is_dir() {
            all.extend(listing(&entry.path()));
        }
    }
    all
}

#[track_caller]
fn assert_refused(folder: &Path, line: &str, words: &str) {
    let (before, done) = (listing(folder), shell(folder, line));
    assert_eq!(done.code, 2, "{line}\n{}", done.stderr);
    assert_has(&done.stderr, &[words]);
    assert_eq!(listing(folder), before, "{line}");
}

#[test]
fn no_output_replaces_a_file_of_another_kind() {
    let folder = project();
    let own = [
        ("train.py", "import torch\n"),
        ("config.json", "{\"version\": 1, \"kernels\": [], \"runs\": []}\n"),
        ("index.html", "<!doctype html>\n<title>warpgrind</title>\n"),
        ("Makefile", "warpgrind: app\n\twarpgrind ./app\n"),
        ("rules.supp", "# Known.\nkind=leak function=Pool::*\n"),
        ("diary.md", "It said:\nwarpgrind: no findings; 1 of 1 launch checked on the GPU\n"),
    ];
    for (name, text) in own {
        fs::write(folder.path().join(name), text).unwrap();
        for writer in writers() {
            assert_refused(folder.path(), &writer.replace("FILE", name), &format!("would overwrite {name}"));
        }
    }
    assert_refused(folder.path(), "$W --log-file ./app 1024", "would overwrite ./app");
    assert_refused(folder.path(), "$W report --html *.json", "would overwrite config.json");
}

#[test]
fn a_pattern_after_json_does_not_lose_its_first_report() {
    let folder = project();
    let folder = folder.path();
    shell(folder, "$W --json clean.json ./app clean");
    assert_refused(folder, "$W report --json *.json", "clean.json, which is the report of another run");
    shell(folder, "$W --seed 2 --json run1.json ./app race; mv saved.json run2.json; mv clean.json run3.json");
    assert_refused(folder, "$W report --json *.json", "run1.json, which is the report of another run");
    shell(folder, "mkdir a b; cp run2.json a/r.json; $W --seed 3 --json b/r.json ./app race");
    assert_refused(folder, "$W report --json */r.json", "a/r.json, which is the report of another run");
    for inputs in ["run1.json", "run1.json", "run*.json", "run*.json"] {
        assert_eq!(shell(folder, &format!("$W report --json all.json {inputs}")).code, 86, "{inputs}");
    }
    assert_eq!(read_report(&folder.join("all.json")).merged, Some(3));
}

#[test]
fn each_output_replaces_its_own_kind_and_keeps_the_mode() {
    let folder = project();
    let file = folder.path().join("out");
    for writer in writers() {
        fs::write(&file, "").unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
        for _ in 0..2 {
            let (before, done) = (listing(folder.path()), shell(folder.path(), &writer.replace("FILE", "out")));
            assert!(done.code != 2 && !done.stderr.contains("cannot write"), "{writer}\n{}", done.stderr);
            assert_ne!(listing(folder.path())[&file], before[&file], "{writer}");
            assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o640, "{writer}");
        }
    }
}

#[test]
fn an_output_is_never_an_input_or_another_output() {
    let folder = project();
    let folder = folder.path();
    let prepare = "$W report saved.json --write-suppressions known; ln saved.json hard.json; touch empty.cu";
    shell(folder, prepare);
    symlink("saved.json", folder.join("soft.json")).unwrap();
    symlink("future", folder.join("dangling")).unwrap();
    symlink("loop", folder.join("loop")).unwrap();
    for name in ["saved.json", "./hard.json", "soft.json", "new/../saved.json", "'%q{NAME}'.json", "$PWD/saved.json"] {
        let named = |line: &str| format!("NAME=saved {}", line.replace("FILE", name));
        assert_refused(folder, &named("$W report saved.json --json FILE"), "one of the reports to read");
        assert_refused(folder, &named("$W --read saved.json --save FILE"), "the file of --read");
        assert_refused(folder, &named("$W --json FILE ./app --config=saved.json"), "in the program's command");
        assert_refused(folder, &named("$W --json saved.json --save FILE ./app"), "--json and --save would both write");
    }
    for names in ["x x", "dangling future", "a/x a/b/../x", "%p ./%p", "a a/x"] {
        let line = format!("$W --json {} ./app", names.replace(' ', " --html "));
        assert_refused(folder, &line, "--json and --html would both write");
    }
    assert_refused(folder, "$W --suppressions known --write-suppressions known ./app", "the file of --suppressions");
    assert_refused(folder, "$W --json launch-0.wgc --capture-launch 0 ./app", "--json and --capture");
    assert_refused(folder, "$W --json empty.cu empty.cu", "which is the program");
    assert_refused(folder, "$W occupancy --json empty.cu empty.cu", "the file to read");
    assert_refused(folder, "$W --json loop ./app", "cannot write loop");
    assert_refused(folder, "$W --json notes.txt/x ./app", "is not a folder");
}

#[test]
fn a_usage_error_writes_nothing() {
    let folder = project();
    let mistakes = [
        ("$W OUT ./missing", "there is no program"),
        ("$W OUT missing.cu", "there is no source"),
        ("$W OUT --backend gpu --seed 1 ./app", "for the virtual GPU"),
        ("$W OUT --suppressions missing ./app", "cannot read the suppressions"),
        ("$W OUT --csv notes.txt ./app", "would overwrite"),
        ("$W profile OUT ./missing", "there is no program"),
        ("$W debug OUT ./missing", "there is no program"),
        ("$W replay OUT notes.txt", "cannot replay"),
        ("$W report OUT notes.txt", "cannot read the report"),
        ("$W report --diff OUT notes.txt", "two reports"),
        ("$W occupancy --json new/x notes.txt", "cannot read the kernels"),
    ];
    for (line, words) in mistakes {
        let line = line.replace("OUT", "--json saved.json --html new/page.html --log-file log");
        assert_refused(folder.path(), &line, words);
    }
}

#[test]
fn streams_and_links_are_written_through() {
    let folder = project();
    let lines = [
        "$W --json - --log-file /dev/null --csv /dev/null true",
        "$W --json /dev/stdout true > out; cat out",
        "$W --json >(cat) true; wait $!",
        "mkfifo pipe; cat pipe & $W --json pipe true; wait; test -p pipe",
        "ln -s deep/target link; $W --json link true && $W --json link true; test -L link && cat deep/target",
    ];
    for line in lines {
        let done = shell(folder.path(), line);
        assert_eq!((done.code, done.stdout.matches("\"tool_version\"").count()), (0, 1), "{line}\n{}", done.stderr);
    }
    for line in ["$W --log-file both echo mine > both", "echo mine > both; $W --log-file /dev/fd/3 true 3>> both"] {
        assert_has(&shell(folder.path(), &format!("{line}; cat both")).stdout, &["mine\nwarpgrind: "]);
    }
}

#[test]
fn a_file_that_the_program_writes_meanwhile_is_kept() {
    let folder = scratch();
    let done = shell(folder.path(), "$W --json results sh -c 'echo mine > results'");
    assert_eq!((done.code, fs::read_to_string(folder.path().join("results")).unwrap().as_str()), (87, "mine\n"));
    assert_has(&done.stderr, &["cannot write results: it is not a JSON report"]);
}

#[test]
fn the_programs_data_and_the_library_are_closed_to_others() {
    let folder = project();
    let start = "umask 0; mkdir tmp; export TMPDIR=$PWD/tmp XDG_CACHE_HOME=$PWD/cache";
    let look = "sh -c './app race; find tmp cache/warpgrind -mindepth 1 -printf \"mode %m %p\\n\"'";
    let runs = [
        format!("$W --capture launch.wgc {look}; find launch.wgc -printf 'mode %m %p\\n'"),
        format!("$W debug --batch -ex run -ex continue -ex continue --args {}", look.replace("race", "clean")),
        format!("XDG_CACHE_HOME=/dev/null $W {look}"),
    ];
    let done = shell(folder.path(), &format!("{start}; {}", runs.join("; ")));
    let modes: Vec<&str> = done.stdout.lines().filter(|line| line.starts_with("mode ")).collect();
    let open: Vec<_> =
        modes.iter().filter(|line| !line.starts_with("mode 600") && !line.starts_with("mode 700")).collect();
    assert!(open.is_empty(), "{open:#?}");
    assert_has(&modes.join("\n"), &["launch.wgc", findings::CHANNEL_FILE, inspect::protocol::SOCKET_FILE, "/stubs/"]);
}
