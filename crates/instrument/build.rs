//! Hashes the sources that decide what this crate makes, for `FINGERPRINT`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::Path;

fn hash(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_file() {
        std::fs::read(path)?.hash(hasher);
        return Ok(());
    }
    let mut children = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    children.sort();
    children.iter().try_for_each(|child| hash(child, hasher))
}

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for sources in ["src", "../hardware/src", "../ptx/src", "../ptx-analysis/src", "../rules/src"] {
        hash(Path::new(sources), &mut hasher)?;
        println!("cargo::rerun-if-changed={sources}");
    }
    println!("cargo::rustc-env=SOURCES_HASH={:016x}", hasher.finish());
    Ok(())
}
