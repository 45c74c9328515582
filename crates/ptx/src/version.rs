//! Which PTX a release of CUDA understands.

/// The first version that has `.pragma "frequency"`. [`with_version_at_most`] takes the hint out for an older one.
pub const FREQUENCY_VERSION: (u32, u32) = (9, 0);

/// The newest version of PTX for a release such as (12, 9), after the ISA's release notes.
pub fn newest_version((major, minor): (u32, u32)) -> (u32, u32) {
    match (major, minor) {
        // CUDA 12.6 brought no new one.
        (12, 6..) => (8, minor - 1),
        _ => (major.saturating_sub(4), minor),
    }
}

/// The version that a module's text declares.
pub fn declared_version(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.split_once(".version")?.1.split_whitespace().next()?.split_once('.')?;
    major.parse().ok().zip(minor.parse().ok())
}

/// The text with its version lowered to `newest`, if it declares a later one. A compiler of that version then takes it,
/// unless it really uses something newer.
pub fn with_version_at_most(text: &str, newest: (u32, u32)) -> String {
    match declared_version(text) {
        Some((major, minor)) if (major, minor) > newest => {
            let text =
                text.replacen(&format!(".version {major}.{minor}"), &format!(".version {}.{}", newest.0, newest.1), 1);
            let text =
                if newest < FREQUENCY_VERSION { text.replace(".pragma \"frequency", "// frequency") } else { text };
            // Before 9.1, nvcc had no such form, and used plain accesses for a volatile local variable.
            if newest < (9, 1) { text.replace(".volatile.local", ".local") } else { text }
        }
        _ => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_older_version_has_no_frequencies() {
        let text = ".version 9.0\n.pragma \"frequency 1\";\n.pragma \"nounroll\";";
        assert_eq!(super::with_version_at_most(text, (8, 8)), ".version 8.8\n// frequency 1\";\n.pragma \"nounroll\";");
    }

    #[test]
    fn an_older_version_has_no_volatile_local_accesses() {
        let text = ".version 9.5\nld.volatile.local.u32 %r1, [%rd1];\nld.volatile.global.u32 %r2, [%rd2];";
        let lowered = ".version 9.0\nld.local.u32 %r1, [%rd1];\nld.volatile.global.u32 %r2, [%rd2];";
        assert_eq!(super::with_version_at_most(text, (9, 0)), lowered);
        assert_eq!(super::with_version_at_most(text, (9, 1)), text.replace("9.5", "9.1"));
    }
}
