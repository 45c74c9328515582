//! Gives the stand-in for the shared runtime the functions that a later CUDA has added.
//!
//! The loader refuses a program that is bound at once if one symbol is missing, whether it is called or not. So the
//! stand-in has spare functions, which take those names. A call of one is refused.

use object::{Object, ObjectSection, ObjectSymbol, ReadCache};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

const RUNTIME: &str = "libcudart.so";
const SPARE: &str = "spare_";

fn unknown_names(path: &Path, names: impl Fn(&object::File<&ReadCache<File>>) -> Vec<String>) -> Vec<String> {
    let file = Some(path).filter(|path| path.is_file()).and_then(|path| File::open(path).ok()).map(ReadCache::new);
    let mut names = file.as_ref().and_then(|it| object::File::parse(it).ok()).map_or(Vec::new(), |file| names(&file));
    names.retain(|name| name.trim_start_matches('_').starts_with("cuda"));
    if !names.is_empty() {
        let known: BTreeSet<_> = stubs::runtime_functions().collect();
        names.retain(|name| !known.contains(&**name));
    }
    names
}

/// The functions that the program takes from the shared runtime, and that we do not know.
pub fn imported_by(program: &Path) -> Vec<String> {
    unknown_names(program, |file| {
        let imports = file.imports().into_iter().flatten().map_while(Result::ok);
        let of_runtime = imports.filter(|import| import.library().starts_with(RUNTIME.as_bytes()));
        let name = |import: object::Import| match import.name() {
            object::NameOrOrdinal::Name(name) => String::from_utf8(name.into()).ok(),
            object::NameOrOrdinal::Ordinal(_) => None,
        };
        of_runtime.filter_map(name).collect()
    })
}

/// Those that the program imports, and those of the shared runtimes beside the archives. The libraries that a program
/// will load are not known, but they were probably built against one of those runtimes.
pub fn needed(program: Option<&Path>, archives: &[PathBuf]) -> BTreeSet<String> {
    let folders = archives.iter().filter_map(|archive| fs::read_dir(archive.parent()?).ok());
    let files = folders.flatten().flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with(RUNTIME));
    let exported = files.flat_map(|runtime| {
        unknown_names(&runtime.path(), |file| {
            let defined = file.dynamic_symbols().filter(|symbol| symbol.is_definition());
            defined.filter_map(|symbol| symbol.name().ok()).map(String::from).collect()
        })
    });
    program.into_iter().flat_map(imported_by).chain(exported).collect()
}

/// The stand-in, with as many of the names as fit into its spare ones. `None` if it has no spare functions.
pub fn added_to(stand_in: &[u8], names: &BTreeSet<String>) -> Option<Vec<u8>> {
    let file = object::File::parse(stand_in).ok()?;
    let table = file.section_by_name(".hash")?;
    let (mut bytes, mut names) = (stand_in.to_vec(), names.iter());
    // The System V hash table: two counts, the first symbol of each bucket, and each symbol's successor.
    let bucket_count = u32::from_ne_bytes(*table.data().ok()?.first_chunk()?);
    let mut links = vec![0u32; table.size() as usize / 4 - 2];
    for symbol in file.dynamic_symbols() {
        let mut name = symbol.name().ok()?;
        if name.starts_with(SPARE)
            && let Some(new) = names.find(|new| new.len() <= name.len())
        {
            let start = name.as_ptr().addr() - stand_in.as_ptr().addr();
            bytes[start..][..name.len()].fill(0);
            bytes[start..][..new.len()].copy_from_slice(new.as_bytes());
            name = new;
        }
        let (bucket, index) = ((object::elf::hash(name.as_bytes()) % bucket_count) as usize, symbol.index().0);
        links[bucket_count as usize + index] = std::mem::replace(&mut links[bucket], index as u32);
    }
    let links: Vec<u8> = links.into_iter().flat_map(u32::to_ne_bytes).collect();
    bytes[table.file_range()?.0 as usize + 8..][..links.len()].copy_from_slice(&links);
    Some(bytes)
}
