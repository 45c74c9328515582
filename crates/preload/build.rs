//! Lists the modules of the Python package that the library carries.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let root = env::current_dir()?.join("python");
    println!("cargo::rerun-if-changed=python/_warpgrind");
    let mut table = String::from("&[\n");
    let mut folders = vec![root.join("_warpgrind")];
    while let Some(folder) = folders.pop() {
        let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        for path in paths {
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "py") {
                let name = path.strip_prefix(&root).expect("the file is in the package");
                writeln!(table, "    ({name:?}, concat!(include_str!({path:?}), \"\\0\")),").expect("a string grows");
            }
        }
    }
    fs::write(Path::new(&env::var("OUT_DIR").expect("Cargo sets it")).join("python_sources.rs"), table + "]\n")
}
