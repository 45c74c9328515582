//! The manual's page for each kind of finding.

use findings::Kind;

macro_rules! page {
    ($name:literal) => {
        include_str!(concat!("../../../../docs/kinds/", $name, ".md"))
    };
}

/// Markdown.
pub fn page(kind: Kind) -> &'static str {
    match kind {
        Kind::OutOfBounds => page!("out-of-bounds"),
        Kind::Misaligned => page!("misaligned"),
        Kind::UseAfterFree => page!("use-after-free"),
        Kind::InvalidFree => page!("invalid-free"),
        Kind::InvalidPointer => page!("invalid-pointer"),
        Kind::HostAccess => page!("host-access"),
        Kind::StackOverflow => page!("stack-overflow"),
        Kind::UninitializedRead => page!("uninitialized-read"),
        Kind::SharedRace => page!("shared-race"),
        Kind::GlobalRace => page!("global-race"),
        Kind::StreamRace => page!("stream-race"),
        Kind::BarrierDivergence => page!("barrier-divergence"),
        Kind::WarpMask => page!("warp-mask"),
        Kind::Hang => page!("hang"),
        Kind::Deadlock => page!("deadlock"),
        Kind::Watchdog => page!("watchdog"),
        Kind::LaunchConfig => page!("launch-config"),
        Kind::ApiError => page!("api-error"),
        Kind::Assert => page!("assert"),
        Kind::Leak => page!("leak"),
    }
}

/// The sentence under the page's heading.
pub fn gist(kind: Kind) -> &'static str {
    page(kind).lines().nth(2).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_page_opens_with_its_kind_and_one_sentence() {
        for &kind in Kind::ALL {
            assert_eq!(page(kind).lines().next(), Some(format!("# {}", kind.name()).as_str()));
            assert!(gist(kind).ends_with('.') && page(kind).lines().nth(3) == Some(""), "{kind:?}");
        }
    }
}
