//! The manual's page for each kind of finding.

use findings::Kind;

pub const RACE_REMEDY: &str = "To fix a race in shared memory, put __syncthreads() between the write and the other \
    threads' access, and again before a loop overwrites the data. Within one warp, __syncwarp() is enough. Use an \
    atomic where several threads update one value.";

macro_rules! define_page {
    ($($variant:ident $name:literal $check:ident,)*) => {
        /// The page as Markdown.
        pub fn page(kind: Kind) -> &'static str {
            match kind {
                $(Kind::$variant => include_str!(concat!("../../../../docs/kinds/", $name, ".md")),)*
            }
        }
    };
}

findings::with_kinds!(define_page);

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

    #[test]
    fn the_list_of_kinds_is_current() {
        const RULE: &str = "| --- | --- | --- |\n";
        let (head, _) = include_str!("../../../../docs/kinds/README.md").split_once(RULE).unwrap();
        let mut list = [head, RULE].concat();
        for &kind in Kind::ALL {
            list +=
                &format!("| `{}` | [{name}]({name}.md) | {} |\n", kind.check().name(), gist(kind), name = kind.name());
        }
        snapbox::assert_data_eq!(list, snapbox::file!["../../../../docs/kinds/README.md"].raw());
    }
}
