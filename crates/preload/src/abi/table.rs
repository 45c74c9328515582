//! Which of our functions stands for a CUDA function of a given name.

use super::last_error::RuntimeCopy;
use super::{FromWords, public_name, serve};
use crate::arch::{REFUSAL_BYTES, REFUSALS, refusals};
use findings::FatalError;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

#[derive(Clone, Copy)]
pub struct Entry {
    pub name: &'static str,
    /// For the legacy and for the per-thread default stream.
    pub addresses: [usize; 2],
    /// Set for a copy or a fill, which a real GPU follows by the same declaration.
    pub transfer: Option<FromWords>,
    /// The name and the type of each parameter, if the function returns a status.
    #[cfg(test)]
    pub parameters: Option<&'static [(&'static str, &'static str)]>,
}

/// This returns a constant of its copy of the runtime and needs no driver, so it is left as it is.
const SELF_SUFFICIENT: &str = "cudaRuntimeGetVersion";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Runtime11,
    Runtime12,
    Runtime13,
    Driver,
}

static ENTRIES: LazyLock<FxHashMap<&str, Entry>> =
    LazyLock::new(|| crate::api::entries().into_iter().map(|entry| (entry.name, entry)).collect());

/// The number of each function that CUDA has.
static NUMBERS: LazyLock<FxHashMap<&str, usize>> = LazyLock::new(|| all_names().zip(0..REFUSALS).collect());

/// For each public name, its symbols and the versions from which they apply.
static VERSIONS: LazyLock<FxHashMap<&str, Vec<(u32, &str)>>> = LazyLock::new(|| {
    let mut versions: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for (symbol, since) in stubs::driver_functions() {
        versions.entry(public_name(symbol)).or_default().extend(since.map(|since| (since, symbol)));
    }
    versions
});

fn all_names() -> impl Iterator<Item = &'static str> {
    stubs::runtime_functions().chain(stubs::driver_functions().map(|(name, _)| name))
}

/// `None` if CUDA has no such function, or it needs none of ours. For one that we lack, it is code that refuses
/// it by name.
pub fn address_of(symbol: &str, flavor: Flavor) -> Option<usize> {
    let refusal = refusal_of(symbol).filter(|_| symbol != SELF_SUFFICIENT)?;
    let legacy_name = symbol.strip_suffix("_ptsz").or_else(|| symbol.strip_suffix("_ptds"));
    let name = legacy_name.unwrap_or(symbol);
    let majors: &[u32] = match flavor {
        Flavor::Runtime11 => &[11, 12],
        Flavor::Runtime12 => &[12],
        Flavor::Runtime13 | Flavor::Driver => &[],
    };
    let older = majors.iter().find_map(|major| ENTRIES.get(&*format!("{name}__{major}")));
    Some(match older.or_else(|| ENTRIES.get(name)) {
        Some(entry) => entry.addresses[usize::from(legacy_name.is_some())],
        None => refusal,
    })
}

/// Whether it is a function of CUDA's that we serve in no version.
pub fn is_refused(symbol: &str) -> bool {
    refusal_of(symbol).is_some_and(|refusal| address_of(symbol, Flavor::Runtime11) == Some(refusal))
}

/// `symbol` has its revision, but no suffix for the per-thread default stream.
pub fn transfer_of(symbol: &str) -> Option<FromWords> {
    ENTRIES.get(symbol)?.transfer
}

/// The symbol that `cuGetProcAddress` selects for a version of CUDA. The outer `None` means that the driver has no such
/// function in any version.
pub fn symbol_in_version(name: &str, version: u32) -> Option<Option<&'static str>> {
    let revisions = VERSIONS.get(name)?.iter().filter(|&&(since, _)| since <= version);
    Some(revisions.max().map(|&(_, symbol)| symbol))
}

pub fn refusal_of(symbol: &str) -> Option<usize> {
    Some((refusals as *const () as usize).next_multiple_of(REFUSAL_BYTES) + NUMBERS.get(symbol)? * REFUSAL_BYTES)
}

pub extern "C" fn refuse(number: u32, copy: RuntimeCopy) -> u32 {
    let name = all_names().nth(number as usize).map_or("", public_name);
    serve(name, false, Some(copy), &|_| Err(FatalError::UnsupportedCall { name: name.into(), detail: None }.into()))
}

/// Code that refuses a function of the runtime which is newer than our list.
pub fn refusal_by_name(symbol: &str) -> Option<usize> {
    static NAMES: Mutex<Vec<&str>> = Mutex::new(Vec::new());
    extern "C" fn refuse_newer(index: f64) -> u32 {
        let name = NAMES.lock()[index.to_bits() as usize];
        serve(name, false, None, &|_| Err(FatalError::UnsupportedCall { name: name.into(), detail: None }.into()))
    }
    let mut names = NAMES.lock();
    names.push(String::from(public_name(symbol)).leak());
    crate::attach::tagged_jump(names.len() as u64 - 1, refuse_newer as *const () as usize)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn every_entry_is_a_function_that_cuda_has_and_is_defined_once() {
        assert_eq!(crate::api::entries().len(), ENTRIES.len());
        let unknown: Vec<_> = ENTRIES
            .keys()
            .filter(|name| !NUMBERS.contains_key(name.trim_end_matches("__12").trim_end_matches("__11")))
            .collect();
        assert!(unknown.is_empty(), "{unknown:?}");
    }

    #[test]
    fn a_real_gpu_follows_every_copy_and_fill_that_the_virtual_one_serves() {
        use rules::calls::CallClass;
        for Entry { name, transfer, .. } in ENTRIES.values().filter(|entry| !entry.name.contains("cuda")) {
            let class = CallClass::of(public_name(name), rules::Api::Driver);
            assert_eq!(transfer.is_some(), class == CallClass::Transfer, "{name}");
        }
    }

    /// The number of parameters of each function that the toolkit's headers declare.
    fn declared_functions() -> FxHashMap<String, usize> {
        let mut nvcc = std::process::Command::new(&toolchain::Toolchain::required().nvcc);
        nvcc.args(["-E", "-x", "c++", "-include", "cuda.h", "-include", "cuda_runtime_api.h", "/dev/null"]);
        let text = String::from_utf8(nvcc.output().unwrap().stdout).unwrap();
        let declared = |statement: &str| {
            let (before, parameters) =
                statement.trim_end().strip_suffix(')')?.split_once(" cu").map(|(_, rest)| rest)?.split_once('(')?;
            let count = if matches!(parameters.trim(), "" | "void") { 0 } else { parameters.split(',').count() };
            Some((format!("cu{before}"), count))
        };
        let returns_a_status = |statement: &str| {
            Some(statement.split_once("CUresult ").or(statement.split_once("cudaError_t "))?.1.to_owned())
        };
        text.split(';').filter_map(returns_a_status).filter_map(|rest| declared(&format!(" {rest}"))).collect()
    }

    #[test]
    fn no_parameter_is_dropped_without_a_reason() {
        let (declared, mut compared, mut faults) = (declared_functions(), 0, Vec::new());
        let is_cuda_12 = toolchain::Toolchain::required().version.is_some_and(|(major, _)| major == 12);
        for (name, count) in &declared {
            let older = ENTRIES.get(&*format!("{name}__12")).filter(|_| is_cuda_12);
            let Some(parameters) = older.or(ENTRIES.get(&**name)).and_then(|entry| entry.parameters) else { continue };
            compared += 1;
            if parameters.len() != *count {
                faults.push(format!("{name} takes {} of its {count} parameters", parameters.len()));
            }
        }
        for Entry { name, parameters, .. } in ENTRIES.values() {
            for &(parameter, kind) in parameters.unwrap_or_default() {
                let is_unused = parameter.starts_with('_') && !["Hint", "Redundant", "Label"].contains(&kind);
                if is_unused || (parameter == "flags" && ["u32", "u64"].contains(&kind)) {
                    faults.push(format!("{name} has `{parameter}: {kind}`"));
                }
            }
        }
        assert!(compared > 400 && faults.is_empty(), "of {compared} functions: {faults:#?}");
    }

    #[test]
    fn the_page_of_supported_calls_is_up_to_date() {
        let have: BTreeSet<&str> = ENTRIES.keys().map(|name| public_name(name)).chain([SELF_SUFFICIENT]).collect();
        let mut page = include_str!("supported_calls.md").to_owned();
        for (title, is_runtime) in [("Runtime API", true), ("Driver API", false)] {
            let names = all_names().filter(|name| !name.starts_with('_') && name.starts_with("cuda") == is_runtime);
            let names: BTreeSet<&str> =
                names.map(public_name).filter(|name| !name.ends_with("GetExportTable")).collect();
            page += &format!("\n## {title}\n");
            for (heading, is_had) in [("Supported", true), ("Not supported", false)] {
                let list: Vec<_> = names
                    .iter()
                    .filter(|name| have.contains(*name) == is_had)
                    .map(|name| format!("`{name}`"))
                    .collect();
                let lines: Vec<_> = list.chunks(3).map(|line| line.join(", ")).collect();
                page += &format!("\n### {heading} ({})\n\n{}\n", list.len(), lines.join(",\n"));
            }
        }
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/supported-calls.md");
        snapbox::assert_data_eq!(page, snapbox::Data::read_from(path.as_ref(), None).raw());
    }
}
