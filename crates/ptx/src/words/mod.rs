//! PTX's vocabulary. Each enum comes from one table that serves the parser and the printer.

/// Declares an enum of PTX words. A word that is not in the table becomes `Other`, so newer PTX still parses.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $text:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($variant,)*
            Other($crate::words::Word),
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The entry of the table that is spelled `text`, with no leading dot or percent sign.
            pub fn known(text: &str) -> Option<Self> {
                match text {
                    $($text => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn new(text: &str) -> Self {
                Self::known(text).unwrap_or_else(|| Self::Other($crate::words::Word::new(text)))
            }

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                    Self::Other(word) => word.as_str(),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.as_str())
            }
        }
    };
}

mod modifier;
mod opcode;
mod special;
mod types;

pub use modifier::Modifier;
pub use opcode::{Category, Opcode};
pub use special::Special;
pub use types::{Space, Type};

use rustc_hash::FxHashMap;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

/// A word that no table has. It is interned for the life of the process, which keeps the enums small and `Copy`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Word(u32);

#[derive(Default)]
struct Interner {
    texts: Vec<&'static str>,
    words: FxHashMap<&'static str, Word>,
}

fn interner() -> MutexGuard<'static, Interner> {
    static INTERNER: LazyLock<Mutex<Interner>> = LazyLock::new(Mutex::default);
    INTERNER.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Word {
    pub fn new(text: &str) -> Word {
        let mut interner = interner();
        if let Some(&word) = interner.words.get(text) {
            return word;
        }
        let word = Word(interner.texts.len() as u32);
        let text = String::from(text).leak();
        interner.texts.push(text);
        interner.words.insert(text, word);
        word
    }

    pub fn as_str(self) -> &'static str {
        interner().texts[self.0 as usize]
    }
}

impl std::fmt::Debug for Word {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.as_str().fmt(f)
    }
}
