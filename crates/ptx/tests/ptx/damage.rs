//! Damaged input gives an error or a usable module, and never a panic.

use crate::tools::*;
use warpgrind_ptx::{Fatbin, find_ptx, kernel_resources, link, parse};

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    fn mutate(&mut self, original: &[u8], alphabet: &[u8]) -> Vec<u8> {
        let mut bytes = original.to_vec();
        let (at, from) = (self.below(bytes.len()), self.below(bytes.len()));
        let end = |start: usize, length: usize| (start + length).min(original.len());
        match self.below(8) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end(at, self.below(12)))),
            2 => drop(bytes.splice(at..at, original[from..end(from, self.below(12))].iter().copied())),
            3 => bytes[at..end(at, 8)].fill(alphabet[self.below(alphabet.len())]),
            _ => bytes[at] = alphabet[self.below(alphabet.len())],
        }
        bytes
    }
}

fn rounds() -> usize {
    std::env::var("MUTATION_ROUNDS").map_or(1000, |rounds| rounds.parse().unwrap())
}

#[test]
fn mutated_text() {
    let mut random = Random(1);
    let mut refused = 0;
    for original in [DIALECTS, &FEATURES] {
        for _ in 0..rounds() {
            let bytes = random.mutate(original.as_bytes(), b"{}[]()<>,;:|!@%$_.+-*/\"\\=09afx \n\xc3");
            let text = String::from_utf8_lossy(&bytes);
            match parse(&text) {
                Ok(module) => {
                    assert!(module.to_string().starts_with(".version"));
                    let _ = link(vec![module.clone(), module]);
                }
                Err(error) => {
                    assert!(error.line as usize <= text.lines().count() + 1, "{error}");
                    refused += 1;
                }
            }
        }
    }
    assert!(refused > rounds() / 2);
}

#[test]
fn mutated_containers() {
    let mut random = Random(2);
    for original in [&fatbin(LZ4), &fatbin(ZSTD), &*FEATURES_CUBIN] {
        let outcomes = (0..rounds() / 4).map(|_| {
            let bytes = random.mutate(original, &[0, 1, 0x7f, 0x80, 0xff]);
            find_ptx(&bytes, 90).is_err() | kernel_resources(&bytes, 90).is_err()
        });
        assert!(outcomes.filter(|&refused| refused).count() > 0);
    }
}

#[test]
fn a_false_size_is_refused_by_name() {
    let image = fatbin(LZ4);
    assert!(Fatbin::parse(&image[..image.len() - 1]).unwrap_err().to_string().contains("it should have"));
    let mut inflated = image.clone();
    inflated[16 + 56..][..8].copy_from_slice(&(1u64 << 31).to_le_bytes());
    let error = Fatbin::parse(&inflated).unwrap().entries()[0].contents().unwrap_err();
    assert!(error.to_string().contains("claims to hold 2147483648 bytes"), "{error}");
}

#[test]
fn deep_nesting_is_refused() {
    for (start, repeated) in [(".entry k() ", "{"), (".entry k() { mov.b32 _, ", "{"), (".global .u32 x = ", "(-")] {
        let error = parse(&format!("{HEADER}{start}{}", repeated.repeat(100_000))).unwrap_err();
        assert!(error.message.contains("levels deep"), "{error}");
    }
}

#[test]
fn huge_declarations_cost_nothing() {
    let module =
        parse(&format!("{HEADER}.global .b8 x[1 << 39]; .entry k() {{ .reg .b32 r<4000000000>; mov.b32 r7, 0; }}"));
    assert_eq!(module.unwrap().functions[0].registers.len(), 1);
    let error = parse(&format!("{HEADER}.global .b8 x[2][1 << 38] = {{{{1}}, {{2}}}};")).unwrap_err();
    assert!(error.message.contains("too large"), "{error}");
}
