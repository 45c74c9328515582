//! CTest does not tell a test its name. So it is asked for its tests first, and each finds itself in that list.

use anyhow::{Context, Result, ensure};
use findings::{ListedTest, Settings, TESTS_FILE};
use serde::Deserialize;
use serde_json::Value;
use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;

/// The options that say where the tests are. Others may have CTest do work even while it only lists them.
const PLACES: [&str; 4] = ["--test-dir", "--preset", "--build-config", "-C"];

#[derive(Deserialize)]
struct Listing {
    tests: Vec<Test>,
}

#[derive(Deserialize)]
struct Test {
    name: String,
    /// Absent if the test's program is not built.
    #[serde(default)]
    command: Vec<String>,
    #[serde(default)]
    properties: Vec<Property>,
}

#[derive(Deserialize)]
struct Property {
    name: String,
    value: Value,
}

impl Test {
    fn property(&self, name: &str) -> Option<&Value> {
        self.properties.iter().find(|property| property.name == name).map(|property| &property.value)
    }

    fn listed(self) -> Option<ListedTest> {
        let strings =
            |name| self.property(name).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
        let modified = strings("ENVIRONMENT_MODIFICATION").filter_map(|change| change.split_once("=set:"));
        let variables = strings("ENVIRONMENT").filter_map(|variable| variable.split_once('=')).chain(modified);
        let environment = variables.map(|(name, value)| (name.into(), value.into())).collect();
        let folder = self.property("WORKING_DIRECTORY")?.as_str()?.into();
        let Test { name, command, .. } = self;
        if command.is_empty() { None } else { Some(ListedTest { name, command, folder, environment }) }
    }
}

pub fn is_ctest(command: &[OsString]) -> bool {
    Path::new(&command[0]).file_name().is_some_and(|name| name == "ctest" || name == "ctest3")
}

fn listing_command(command: &[OsString]) -> Vec<OsString> {
    let mut words = vec![command[0].clone(), "--show-only=json-v1".into()];
    let mut arguments = command[1..].iter();
    while let Some(word) = arguments.next() {
        if PLACES.iter().any(|option| word == option) {
            words.extend([word].into_iter().chain(arguments.next()).cloned());
        } else if PLACES.iter().any(|option| word.as_encoded_bytes().starts_with(option.as_bytes())) {
            words.push(word.clone());
        }
    }
    words
}

/// Writes the tests into the channel's folder.
pub fn list_tests(command: &[OsString], settings: &Settings) -> Result<()> {
    // CTest may run the test programs to discover their tests, and those need the stand-ins for CUDA.
    let output = super::process::command(&listing_command(command), settings)?.stdin(Stdio::null()).output()?;
    ensure!(output.status.success(), "`ctest --show-only` ended with {}", output.status);
    let listing: Listing = serde_json::from_slice(&output.stdout).context("its list of tests cannot be read")?;
    let tests: Vec<_> = listing.tests.into_iter().filter_map(Test::listed).collect();
    Ok(std::fs::write(settings.channel.join(TESTS_FILE), serde_json::to_vec(&tests)?)?)
}
