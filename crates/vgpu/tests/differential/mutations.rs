//! Damaged instructions that still parse are run, refused by name or end in a fault, and never break the engine.

use crate::launch::run;
use crate::{FORMS, Form, forms};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use std::cell::Cell;
use std::collections::BTreeSet;

/// Words, numbers and modifiers with their dots, and each other character by itself.
fn tokens(text: &str) -> Vec<&str> {
    let is_inner = |letter: char| letter.is_ascii_alphanumeric() || "_:".contains(letter);
    let mut rest = text;
    std::iter::from_fn(|| {
        let is_word = rest.starts_with(|letter: char| is_inner(letter) || ".%".contains(letter));
        let end = if is_word { rest[1..].find(|letter| !is_inner(letter)).map_or(rest.len(), |at| at + 1) } else { 1 };
        let token;
        (token, rest) = rest.split_at_checked(end)?;
        Some(token)
    })
    .collect()
}

#[test]
fn loops_nested_too_deeply_are_refused_by_name() {
    let nest = |depth: usize| {
        let starts = (0..depth).map(|level| format!("L{level}: bar.sync 0;"));
        let ends = (0..depth).rev().map(|level| format!("@never bra L{level};"));
        let body =
            format!(".reg .pred never; setp.eq.u32 never, %ntid.x, 0; {}", starts.chain(ends).collect::<String>());
        run(&Form { body: body.leak(), ..forms("warp").next().unwrap() })
    };
    assert!(nest(256).is_ok());
    assert!(nest(257).unwrap_err().contains("more than 256 loops inside each other"));
}

#[test]
fn of_recorded_forms() {
    let families: BTreeSet<&str> = FORMS.lines().filter_map(|line| line.split('\t').next()).collect();
    let originals: Vec<Form> = families.into_iter().flat_map(forms).collect();
    let extremes = ["0", "-1", "4294967295", "9223372036854775807", "_", "{}", "%tid.x", "0f7FC00000"];
    let words: BTreeSet<&str> = originals.iter().flat_map(|form| tokens(form.body)).chain(extremes).collect();
    let cases = std::env::var("MUTATION_ROUNDS").map_or(1500, |rounds| rounds.parse().unwrap());
    let config = Config { cases, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() };
    let parsed = Cell::new(0);
    // An edit has its kind, its place and its new word.
    let edits = vec((0..8, any::<Index>(), any::<Index>()), 1..=3);
    let outcome = TestRunner::new(config).run(&(any::<Index>(), edits), |(original, edits)| {
        let original = original.get(&originals);
        let mut body = tokens(original.body);
        for (kind, at, word) in edits {
            let at = at.index(body.len());
            let is_alike =
                |word: &&str| ['.', '%'].iter().all(|&mark| word.starts_with(mark) == body[at].starts_with(mark));
            let alike: Vec<&str> = words.iter().copied().filter(is_alike).collect();
            match kind {
                0 => body[at] = "",
                1 => body.insert(at, alike[word.index(alike.len())]),
                2 => body[at] = extremes[word.index(extremes.len())],
                _ => body[at] = alike[word.index(alike.len())],
            }
        }
        let form = Form { body: body.concat().leak(), inputs: original.inputs.clone(), ..*original };
        let failure = run(&form).err().unwrap_or_default();
        prop_assert!(!failure.starts_with("Internal"), "{}: {failure}", form.body);
        parsed.set(parsed.get() + u32::from(!failure.starts_with(crate::launch::UNPARSED)));
        Ok(())
    });
    outcome.unwrap();
    assert!(parsed.get() > cases / 10, "{parsed:?}");
}
