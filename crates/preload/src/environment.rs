//! Puts warpgrind's variables back into an environment that the program has made for a child.
//!
//! Only [`Additions::new`] uses the heap. The rest is safe in a signal handler and after `vfork`.

use findings::{SETTINGS_VARIABLE, Settings};
use std::ffi::{CStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::{ptr, slice};

/// A list that ends in a null, as `execve` takes it. A null list is empty.
pub type Strings = *const *const c_char;

/// The child of `posix_spawn` has 32 KiB of stack, and a signal handler may have 8.
const STACK_WORDS: usize = 512;
const WORD: usize = size_of::<usize>();

pub struct Additions {
    /// The whole variable, with its final null.
    settings: Vec<u8>,
    /// For each variable that is a list: its name with the `=`, and the item that it must hold.
    items: Vec<(Vec<u8>, Vec<u8>)>,
}

/// # Safety
/// The list must be valid for `'a`.
unsafe fn entries<'a>(list: Strings) -> impl Iterator<Item = &'a [u8]> + Clone {
    let addresses = (0..).map_while(move |index| {
        // SAFETY: the list goes on up to its first null.
        let entry = if list.is_null() { std::ptr::null() } else { unsafe { *list.add(index) } };
        if entry.is_null() { None } else { Some(entry) }
    });
    // SAFETY: each entry is a string.
    addresses.map(|entry| unsafe { CStr::from_ptr(entry) }.to_bytes())
}

fn is_settings(entry: &[u8]) -> bool {
    entry.strip_prefix(SETTINGS_VARIABLE.as_bytes()).is_some_and(|rest| rest.starts_with(b"="))
}

impl Additions {
    pub fn new(settings: &Settings) -> Additions {
        let own = std::env::var(SETTINGS_VARIABLE).unwrap_or_default();
        let items = settings.list_items().map(|(name, item)| (format!("{name}=").into(), item.as_bytes().into()));
        Additions { settings: format!("{SETTINGS_VARIABLE}={own}\0").into(), items: items.collect() }
    }

    /// Whether another warpgrind, which runs under this one, has made the environment.
    ///
    /// # Safety
    /// The list must be valid.
    pub unsafe fn is_for_another_run(&self, variables: Strings) -> bool {
        let own = &self.settings[..self.settings.len() - 1];
        // SAFETY: the caller vouches for the list.
        unsafe { entries(variables) }.any(|entry| is_settings(entry) && entry != own)
    }

    /// Calls `exec` with the variables and whatever they lack.
    ///
    /// # Safety
    /// The list must be valid.
    pub unsafe fn add_to(&self, variables: Strings, exec: impl Fn(Strings) -> libc::c_long) -> libc::c_long {
        // SAFETY: the caller vouches for the list.
        let entries = unsafe { entries(variables) };
        // Of several definitions, the loader takes the last.
        let value = |name: &[u8]| entries.clone().filter_map(|entry| entry.strip_prefix(name)).last().unwrap_or(&[]);
        let lacking = self.items.iter().filter(|(name, item)| {
            !value(name).split(|&byte| byte == b':' || byte == b' ' && name == b"LD_PRELOAD=").any(|it| it == item)
        });
        if lacking.clone().next().is_none() && entries.clone().any(is_settings) {
            return exec(variables);
        }

        let pieces = |(name, item): &'_ (Vec<u8>, Vec<u8>)| name.len() + item.len() + value(name).len() + 2;
        let list_words = entries.clone().count() + self.items.len() + 2;
        with_words(list_words + lacking.clone().map(pieces).sum::<usize>().div_ceil(WORD), |words| {
            let (list, text) = words.split_at_mut(list_words);
            // SAFETY: these are the same bytes, and `text` is not used again.
            let mut text = unsafe { slice::from_raw_parts_mut(text.as_mut_ptr().cast::<u8>(), text.len() * WORD) };
            let mut list_end = 0;
            let mut push = |entry: *const u8| {
                list[list_end] = entry.expose_provenance();
                list_end += 1;
            };
            for entry in entries.clone() {
                if !is_settings(entry) && !lacking.clone().any(|(name, _)| entry.starts_with(name)) {
                    push(entry.as_ptr());
                }
            }
            push(self.settings.as_ptr());
            for (name, item) in lacking.clone() {
                // An empty item in a search path would stand for the working folder.
                let separator: &[u8] = if value(name).is_empty() { b"" } else { b":" };
                push(text.as_ptr());
                for piece in [name, item, separator, value(name), b"\0"] {
                    let (filled, rest) = std::mem::take(&mut text).split_at_mut(piece.len());
                    filled.copy_from_slice(piece);
                    text = rest;
                }
            }
            exec(list.as_ptr().cast())
        })
    }
}

/// Lends `count` words of zeros. Without memory it returns -1 with `errno` set, as `exec` would.
///
/// Not inlined, so that an `exec` whose environment lacks nothing needs no room for the buffer.
#[inline(never)]
fn with_words(count: usize, body: impl FnOnce(&mut [usize]) -> libc::c_long) -> libc::c_long {
    if count <= STACK_WORDS {
        return body(&mut [0; STACK_WORDS][..count]);
    }
    // After `vfork` and a successful `exec` this mapping stays in the parent, which is why the stack comes first.
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new mapping, at an address of the kernel's choice, disturbs nothing, and is used only in between.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), count * WORD, access, kind, -1, 0);
        if start == libc::MAP_FAILED {
            return -1;
        }
        let result = body(slice::from_raw_parts_mut(start.cast(), count));
        libc::munmap(start, count * WORD);
        result
    }
}
