//! Under `warpgrind ctest`, the first process of each test finds the test's name and leaves it to its children.

use findings::{ListedTest, Settings, TEST_VARIABLE, TESTS_FILE};
use std::{env, fs};

pub fn name_test(settings: &Settings) {
    if settings.lists_tests
        && env::var_os(TEST_VARIABLE).is_none()
        && let Some(name) = own_test(settings)
    {
        // SAFETY: this runs before the program's first constructor, so there is one thread.
        unsafe { env::set_var(TEST_VARIABLE, name) };
    }
}

/// Tests that run the same command in the same folder and environment cannot be told apart, so all are named.
fn own_test(settings: &Settings) -> Option<String> {
    let tests: Vec<ListedTest> = serde_json::from_slice(&fs::read(settings.channel.join(TESTS_FILE)).ok()?).ok()?;
    let (line, folder) = (fs::read("/proc/self/cmdline").ok()?, env::current_dir().ok()?);
    let words: Vec<String> = String::from_utf8_lossy(&line).split_terminator('\0').map(Into::into).collect();
    // A script's interpreter comes before the script.
    let is_run =
        |test: &&ListedTest| words.ends_with(&test.command) && test.folder.canonicalize().is_ok_and(|it| it == folder);
    let fit = |test: &ListedTest| {
        let is_set = |(name, value): &&(String, String)| env::var(name).unwrap_or_default() == *value;
        let set = test.environment.iter().filter(is_set).count();
        (test.command.len(), set == test.environment.len(), set)
    };
    let candidates: Vec<_> = tests.iter().filter(is_run).collect();
    let best = candidates.iter().map(|test| fit(test)).max()?;
    let names: Vec<_> = candidates.iter().filter(|test| fit(test) == best).map(|test| test.name.as_str()).collect();
    Some(names.join(" or "))
}
