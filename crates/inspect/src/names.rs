//! Turns mangled names into those that the user wrote.

use cpp_demangle::{DemangleOptions, Symbol};

const NUMBA_ARRAY: &str = "_cudapy_";

/// The qualified name with its template arguments, but no parameters or return type.
pub fn demangle(name: &str) -> String {
    if let Some(name) = from_gcc(name) {
        return name;
    }
    // With `-rdc=true`, nvcc puts a file's hash before the names of its static functions and variables.
    let mangled = name.strip_prefix("__nv_static_").and_then(|rest| rest.find("_Z").map(|at| &rest[at..]));
    let options = DemangleOptions::new().no_params().no_return_type();
    Some(mangled.unwrap_or(name))
        .filter(|name| name.starts_with("_Z"))
        .and_then(|name| Symbol::new(name.as_bytes()).ok()?.demangle_with_options(&options).ok())
        .map_or_else(|| name.to_owned(), |plain| without_internal_namespaces(&plain))
}

/// gfortran writes `__MODULE_MOD_NAME` and `MAIN__`, and GCC names an offloaded region after its function.
fn from_gcc(symbol: &str) -> Option<String> {
    let name = symbol.split("$_omp_fn$").next()?.split("._omp_fn.").next()?;
    match name.strip_prefix("__").and_then(|name| name.split_once("_MOD_")) {
        Some((module, name)) => Some(format!("{module}::{name}")),
        None if name == "MAIN__" => Some("MAIN".into()),
        None => (name != symbol).then(|| demangle(name)),
    }
}

fn without_internal_namespaces(name: &str) -> String {
    // Numba keeps its compiler's options in ABI tags.
    let untagged: String = name
        .split("[abi:")
        .enumerate()
        .map(|(index, part)| match part.split_once(']') {
            Some((_, rest)) if index > 0 => rest,
            _ => part,
        })
        .collect();
    let is_internal =
        |part: &str| part.starts_with("_INTERNAL_") || matches!(part, "(anonymous namespace)" | "__main__");
    let parts = untagged.split("::").filter(|part| !is_internal(part));
    parts.collect::<Vec<_>>().join("::")
}

/// `ns::reduce<float, 3>` becomes `ns::reduce`.
pub fn without_templates(name: &str) -> String {
    let mut depth = 0;
    let outside = |letter: &char| {
        let before = depth;
        depth += i32::from(*letter == '<') - i32::from(*letter == '>' && depth > 0);
        before == 0 && depth == 0
    };
    name.chars().filter(outside).collect()
}

/// `ns::reduce<float, 3>` becomes `reduce`.
pub fn last_name(name: &str) -> &str {
    let mut depth = 0;
    let mut span = 0..name.len();
    for (at, byte) in name.bytes().enumerate() {
        match byte {
            b'<' | b'(' => {
                if depth == 0 {
                    span.end = span.end.min(at);
                }
                depth += 1;
            }
            b'>' | b')' => depth -= 1,
            b':' if depth == 0 => span = at + 1..name.len(),
            _ => {}
        }
    }
    &name[span]
}

/// The name for a message: template arguments stay only while they are short.
pub fn readable(name: &str) -> String {
    const LONGEST: usize = 60;
    if name.len() <= LONGEST { name.to_owned() } else { without_templates(name) }
}

/// The name of a variable as it was declared, without its function or namespace.
pub fn variable(mangled: &str) -> String {
    // warpgrind has Numba end a shared array's symbol with its name.
    if let Some((_, name)) = mangled.strip_prefix(NUMBA_ARRAY).and_then(|rest| rest.split_once("__")) {
        return name.to_owned();
    }
    last_name(&demangle(mangled)).to_owned()
}

/// Whether a variable's symbol was made up by the compiler, and tells nothing of its name in the source.
pub fn is_anonymous(mangled: &str) -> bool {
    mangled.strip_prefix(NUMBA_ARRAY).is_some_and(|rest| !rest.contains("__"))
}

/// Whether Numba has compiled the function. It gives each one a version in an ABI tag.
pub fn is_numbas(mangled: &str) -> bool {
    let has_version =
        |(at, _): (usize, &str)| matches!(mangled.as_bytes()[at..], [_, b'2'..=b'6', b'v', b'0'..=b'9', ..]);
    mangled.starts_with("_ZN") && mangled.match_indices('B').any(has_version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_names_of_the_source() {
        assert_eq!(demangle("_Z9potentialPd"), "potential");
        assert_eq!(demangle("_Z6reduceIfLi3EEvPT_"), "reduce<float, 3>");
        assert_eq!(demangle("f"), "f");
        assert_eq!(demangle("_ZN8__main__5scaleB2v1B4cw51Ef"), "scale");
        assert_eq!(demangle("__physics_MOD_step$_omp_fn$0"), "physics::step");
        assert_eq!(variable("__tables_MOD_radii"), "radii");
        assert_eq!(variable("_ZZ5blendPKfPfiE4tile"), "tile");
        assert_eq!(variable("_ZZ6reduceIfLi3EEvPT_E4sums"), "sums");
        assert_eq!(variable("_cudapy_smem_2__tile"), "tile");
        assert!(is_numbas("_ZN8__main__5scaleB2v1B4cw51Ef") && !is_numbas("_Z9potentialPd"));
        assert_eq!(without_templates("a::b<c<d>>::e<f>"), "a::b::e");
    }
}
