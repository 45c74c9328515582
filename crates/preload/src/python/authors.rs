//! Whose code a Python frame runs.

use std::path::Path;

/// The packages that launch kernels or run tests on behalf of others. They count however they were installed.
const FRAMEWORKS: &[&str] = &[
    "_pytest",
    "_warpgrind",
    "cupy",
    "cupyx",
    "jax",
    "numba",
    "numba_cuda",
    "pluggy",
    "tilelang",
    "torch",
    "triton",
    "tvm",
    "tvm_ffi",
    "warp",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Author {
    User,
    /// An installed package, such as a library of kernels or of models.
    Library,
    /// A framework, Python's own library, or code that one of them has generated.
    Framework,
}

/// `cache` is where the frameworks write the files that they generate.
pub fn author_of(file: &str, module: &str, cache: &Path) -> Author {
    let (path, package) = (Path::new(file), module.split('.').next().unwrap_or_default());
    if FRAMEWORKS.contains(&package) || path.starts_with(cache) {
        Author::Framework
    } else if file.starts_with('<') {
        // What is typed at a prompt or given with `-c` has no file either.
        if module == "__main__" { Author::User } else { Author::Framework }
    } else if file.contains("/site-packages/") || file.contains("/dist-packages/") {
        // A function that a package has generated may name the package's file, and no module.
        let folder = file.rsplit("-packages/").next().and_then(|inside| inside.split('/').next()).unwrap_or_default();
        if package == "cuda" || FRAMEWORKS.contains(&folder) { Author::Framework } else { Author::Library }
    } else if file.contains("/lib/python3") || file.contains("/lib64/python3") || is_entry_point(path) {
        Author::Framework
    } else {
        Author::User
    }
}

/// The few lines that pip writes for a package's command.
fn is_entry_point(path: &Path) -> bool {
    path.extension().is_none() && path.parent().is_some_and(|folder| folder.ends_with("bin"))
}

#[cfg(test)]
mod tests {
    use super::Author::*;

    #[test]
    fn tells_the_users_code_from_what_is_installed_or_generated() {
        for (file, module, expected) in [
            ("/home/user/train.py", "__main__", User),
            ("/home/user/src/editable/ops.py", "editable.ops", User),
            ("/home/user/bin/train.py", "__main__", User),
            ("/home/user/cuda.py", "cuda", User),
            ("<string>", "__main__", User),
            (
                "/opt/conda/envs/a/lib/python3.12/site-packages/liger_kernel/ops/rope.py",
                "liger_kernel.ops.rope",
                Library,
            ),
            ("/usr/lib/python3/dist-packages/einops/einops.py", "einops.einops", Library),
            (
                "/home/user/.venv/lib64/python3.11/site-packages/cuda/core/_launcher.py",
                "cuda.core._launcher",
                Framework,
            ),
            ("/home/user/triton/python/triton/runtime/jit.py", "triton.runtime.jit", Framework),
            ("/home/user/.venv/bin/pytest", "__main__", Framework),
            ("/usr/lib64/python3.11/contextlib.py", "contextlib", Framework),
            ("/cache/inductor/ab/cab.py", "", Framework),
            ("/venv/lib/python3.11/site-packages/torch/_functorch/codegen.py:codegen(wrapper)", "", Framework),
            ("<eval_with_key>.4", "", Framework),
            ("<string>", "", Framework),
            ("<frozen runpy>", "runpy", Framework),
        ] {
            assert_eq!(super::author_of(file, module, "/cache".as_ref()), expected, "{file}");
        }
    }
}
