//! Builds the library that is preloaded into checked programs, and lists the files that the binary carries.
//!
//! `cargo install` installs only binaries, so the library travels inside ours. It is optimised in every build, and has
//! a target folder of its own that all profiles and clippy share.

use std::env;
use std::error::Error;
use std::fmt::Write;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

const LIBRARY: &str = "libwarpgrind_preload.so";
/// Names a library that is already built, to embed instead.
const PREBUILT: &str = "WARPGRIND_PREBUILT_PRELOAD";
/// Names the Cargo profile of the library, in place of `release`.
const PROFILE: &str = "WARPGRIND_PRELOAD_PROFILE";

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    let library = match env::var_os(PREBUILT) {
        Some(path) => {
            watch(Path::new(&path));
            PathBuf::from(path)
        }
        None => build_preload(&out)?,
    };

    let mut files = vec![(LIBRARY.to_owned(), fs::read(library)?)];
    files.extend(stubs::files().into_iter().map(|(name, bytes)| (format!("stubs/{name}"), bytes)));
    let mut hasher = DefaultHasher::new();
    files.hash(&mut hasher);

    fs::create_dir_all(out.join("stubs"))?;
    let mut code = format!("const LIBRARY: &str = {LIBRARY:?};\nconst DIGEST: &str = \"{:016x}\";\n", hasher.finish());
    code.push_str("static FILES: &[(&str, &[u8])] = &[\n");
    for (name, bytes) in files {
        fs::write(out.join(&name), bytes)?;
        writeln!(code, "    ({name:?}, include_bytes!({:?})),", out.join(&name))?;
    }
    Ok(fs::write(out.join("embedded.rs"), code + "];\n")?)
}

fn build_preload(out: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let workspace = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..");
    let (target, host) = (env::var("TARGET")?, env::var("HOST")?);
    // OUT_DIR is TARGET_DIR/PROFILE/build/PACKAGE/out.
    let mut folder = out.ancestors().nth(4).unwrap_or(out).join("preload");
    let mut cargo = Command::new(env::var("CARGO")?);
    println!("cargo::rerun-if-env-changed={PROFILE}");
    let profile = env::var(PROFILE).unwrap_or_else(|_| "release".into());
    cargo.args(["build", "--profile", &profile, "--package", "warpgrind-preload", "--target-dir"]).arg(&folder);
    if target != host {
        cargo.args(["--target", &target]);
        folder.push(target);
    }
    // Under `cargo clippy` the wrapper would make this build differ from all others.
    if !cargo.current_dir(&workspace).env_remove("RUSTC_WORKSPACE_WRAPPER").status()?.success() {
        return Err("the preloaded library did not build".into());
    }

    let library = folder.join(profile).join(LIBRARY);
    let dependencies = fs::read_to_string(library.with_extension("d"))?.replace("\\ ", "\0");
    for file in dependencies.split_whitespace().skip(1) {
        watch(Path::new(&file.replace('\0', " ")));
    }
    for file in ["Cargo.toml", "Cargo.lock"].iter() {
        watch(&workspace.join(file));
    }
    Ok(library)
}

fn watch(file: &Path) {
    println!("cargo::rerun-if-changed={}", file.display());
}
