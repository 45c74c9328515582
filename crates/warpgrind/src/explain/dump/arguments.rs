//! A launch's arguments, as far as the kernel's mangled name tells their types.

use crate::source::expression::split_list;
use cpp_demangle::{DemangleOptions, Symbol};

/// Of a structure, only so many bytes are shown.
const MAX_BYTES: usize = 128;

/// Empty for a kernel that is not written in C++, or is `extern "C"`.
pub fn parameter_types(kernel: &str) -> Vec<String> {
    let spelt = |options| Symbol::new(kernel.as_bytes()).ok()?.demangle_with_options(&options).ok();
    let plain = DemangleOptions::new().no_return_type();
    let list = spelt(plain).zip(spelt(plain.no_params())).and_then(|(whole, name)| {
        let list = whole.strip_prefix(&name)?.strip_prefix('(')?.strip_suffix(')')?;
        Some(split_list(list).into_iter().map(str::to_owned).collect())
    });
    list.unwrap_or_default()
}

fn unsigned(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

pub fn value(kind: Option<&str>, bytes: &[u8]) -> String {
    if !matches!(bytes.len(), 1 | 2 | 4 | 8) {
        let words: Vec<_> = bytes.chunks(8).take(MAX_BYTES / 8).map(|word| format!("{:#x}", unsigned(word))).collect();
        let rest = if bytes.len() > MAX_BYTES { " ..." } else { "" };
        return format!("{} bytes, in words of 8: {}{rest}", bytes.len(), words.join(" "));
    }
    let (bits, unused) = (unsigned(bytes), 64 - 8 * bytes.len());
    let signed = (bits << unused) as i64 >> unused;
    match kind.map(|kind| kind.trim_end_matches(" const")) {
        Some("float") => format!("{:?}", f32::from_bits(bits as u32)),
        Some("double") => format!("{:?}", f64::from_bits(bits)),
        Some("bool") => (bits != 0).to_string(),
        Some("char" | "signed char" | "short" | "int" | "long" | "long long") => signed.to_string(),
        Some(kind) if kind.starts_with("unsigned") && !kind.contains('*') => bits.to_string(),
        // A small number is most likely a count or an index.
        None if (10..1 << 24).contains(&signed.unsigned_abs()) => format!("{bits:#x} ({signed})"),
        _ => format!("{bits:#x}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shows_each_argument_by_its_type() {
        let types = parameter_types("_ZN4demo7scatterIfEEvPT_xifbs5Shape");
        assert_eq!(types, ["float*", "long long", "int", "float", "bool", "short", "Shape"]);
        let structure = [3u64, 16].map(u64::to_le_bytes).concat();
        let bytes: [&[u8]; 7] = [
            &0x7f00u64.to_le_bytes(),
            &(1i64 << 40).to_le_bytes(),
            &(-7i32).to_le_bytes(),
            &1.5f32.to_le_bytes(),
            &[1],
            &300i16.to_le_bytes(),
            &structure,
        ];
        let values: Vec<_> = types.iter().zip(bytes).map(|(kind, bytes)| value(Some(kind), bytes)).collect();
        assert_eq!(
            values,
            ["0x7f00", "1099511627776", "-7", "1.5", "true", "300", "16 bytes, in words of 8: 0x3 0x10"]
        );
    }
}
