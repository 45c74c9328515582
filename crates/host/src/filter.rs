//! Which launches `--kernel`, `--launch-skip` and `--launch-count` choose.

use findings::Settings;
use regex_lite::Regex;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

pub struct LaunchFilter {
    pattern: Option<Regex>,
    chosen: Range<u64>,
    matched: AtomicU64,
}

impl LaunchFilter {
    pub fn new(settings: &Settings) -> Result<LaunchFilter, regex_lite::Error> {
        let pattern = settings.kernel.as_deref().map(Regex::new).transpose()?;
        let end = settings.launch_skip.saturating_add(settings.launch_count.unwrap_or(u64::MAX));
        Ok(LaunchFilter { pattern, chosen: settings.launch_skip..end, matched: 0.into() })
    }

    pub fn takes_all(&self) -> bool {
        self.pattern.is_none() && self.chosen == (0..u64::MAX)
    }

    /// Ask this once for each kernel.
    pub fn matches(&self, mangled: &str) -> bool {
        let Some(pattern) = &self.pattern else { return true };
        let demangled = cpp_demangle::Symbol::new(mangled).ok().and_then(|name| name.demangle().ok());
        // `^name$` should find a kernel whatever its parameters are.
        let bare = demangled.as_deref().and_then(|name| name.trim_start_matches("void ").split(['(', '<']).next());
        [Some(mangled), demangled.as_deref(), bare].into_iter().flatten().any(|name| pattern.is_match(name))
    }

    /// Ask this once for each launch of a kernel that matches.
    pub fn takes_next(&self) -> bool {
        self.chosen.contains(&self.matched.fetch_add(1, Ordering::Relaxed))
    }
}
