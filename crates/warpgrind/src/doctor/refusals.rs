//! What the virtual GPU would refuse in a program, if the program got there.

use super::Sheet;
use super::program::Program;
use crate::lists::unique;
use crate::source::names;
use crate::text::{counted, listed};
use crate::{binary, cache, newer_functions};
use anyhow::{Result, anyhow, ensure};
use findings::{SETTINGS_VARIABLE, SURVEY_VARIABLE, Settings, Survey, SurveyAnswer};
use object::{Architecture, Object, ObjectSection, ObjectSymbol};
use std::collections::{BTreeMap, HashMap};
use std::io::{Seek, Write};
use std::process::Command;

/// One line for each library, for the calls, and for each instruction.
pub fn find(program: &Program) -> Result<Vec<String>> {
    let bytes = std::fs::read(&program.path)?;
    let file = object::File::parse(&*bytes)?;
    let mut settings = Settings::default();
    let texts = binary::ptx_texts(&program.path, &settings).unwrap_or_default();
    let modules = if binary::has_linked_device_code(&file) && !texts.is_empty() {
        vec![texts]
    } else {
        texts.into_iter().map(|text| vec![text]).collect()
    };
    let imports = file.dynamic_symbols().filter(|symbol| symbol.is_undefined()).filter_map(|symbol| symbol.name().ok());
    let symbols = imports.map(String::from).chain(called_in_static_runtime(program, &file)).collect();
    let mut answer = ask(&Survey { symbols, libraries: program.binary.libraries.clone(), modules }, &mut settings)?;

    let mut lines = unique(answer.libraries.iter().map(|name| format!("the calls of {name}")));
    answer.calls.extend(newer_functions::imported_by(&program.path));
    answer.calls.sort();
    lines.extend(unique(answer.calls).chunks(3).map(|calls| listed(calls.iter().map(|call| format!("`{call}`")))));
    let mut users: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (kernel, what) in unique(answer.in_kernels) {
        users.entry(what).or_default().push(kernel);
    }
    for (what, kernels) in users {
        let others =
            if kernels.len() > 1 { format!(" and {}", counted(kernels.len() - 1, "other")) } else { "".into() };
        lines.push(format!("{what}, in `{}`{others}", names::readable(&names::demangle(&kernels[0]))));
    }
    lines.extend(unique(answer.bad_modules).iter().map(|why| format!("a module that cannot be loaded: {why}")));
    Ok(lines)
}

pub fn describe(refusals: &Result<Vec<String>>, sheet: &mut Sheet) {
    match refusals {
        Ok(lines) => {
            for (index, line) in lines.iter().enumerate() {
                sheet.fact(if index == 0 { "refused" } else { "" }, line);
            }
        }
        Err(error) => sheet.fact("refused", format!("unknown: {error:#}")),
    }
}

/// A static runtime has all of its functions, so only the program's calls and jumps tell which of them it uses.
fn called_in_static_runtime(program: &Program, file: &object::File) -> Vec<String> {
    const CALL_OR_JUMP: [u8; 2] = [0xe8, 0xe9];
    let functions: HashMap<u64, &str> = match program.stripped.as_ref().and_then(|it| it.source.as_ref()) {
        Some((_, functions)) => functions.iter().map(|function| (function.address, &*function.name)).collect(),
        None => {
            let named = file.symbols().filter_map(|symbol| Some((symbol.address(), symbol.name().ok()?)));
            named.filter(|&(address, name)| address != 0 && name.starts_with("cuda")).collect()
        }
    };
    let text = file.section_by_name(".text").filter(|_| file.architecture() == Architecture::X86_64);
    let Some(text) = text.filter(|_| !functions.is_empty()) else { return Vec::new() };
    let branches = text.data().unwrap_or_default().windows(5).zip(5..).filter(|(it, _)| CALL_OR_JUMP.contains(&it[0]));
    let targets = branches.map(|(it, end)| {
        text.address().wrapping_add_signed(end + i64::from(i32::from_le_bytes([it[1], it[2], it[3], it[4]])))
    });
    unique(targets.filter_map(|target| functions.get(&target)).map(|&name| name.to_owned()))
}

/// Any program can carry the preloaded library, which answers and exits before `main`.
fn ask(survey: &Survey, settings: &mut Settings) -> Result<SurveyAnswer> {
    let _libraries = cache::provide_libraries(settings, None).map_err(|explanation| anyhow!(explanation.message))?;
    let mut question = tempfile::tempfile()?;
    question.write_all(&serde_json::to_vec(survey)?)?;
    question.rewind()?;
    let mut command = Command::new(std::env::current_exe()?);
    command
        .arg("--version")
        .env("LD_PRELOAD", &settings.library)
        .env(SURVEY_VARIABLE, "1")
        .env_remove(SETTINGS_VARIABLE);
    let output = command.stdin(question).output()?;
    ensure!(output.status.success(), "warpgrind's library ended with {}", output.status);
    serde_json::from_slice(&output.stdout).map_err(|_| anyhow!("warpgrind's library did not load"))
}
