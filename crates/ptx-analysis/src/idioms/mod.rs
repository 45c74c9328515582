//! Patterns of code that show a race to be harmless. This is the whole list, and they are looked for only once a race
//! has been seen.
//!
//! | idiom | who writes it |
//! | --- | --- |
//! | [`second_look`] | Compare-and-swap loops, and tests that spare an atomic. |
//! | [`is_masked_store_of`] | Triton, whose spare threads load what others do. It counts where the next one is undecided. |
//! | [`is_store_of_reduction`] | Triton, whose threads all store their own copy of a sum. |
//! | [`is_read_discarded`] | Code that clamps an index and then skips its store; merge loops that look ahead. |
//! | [`is_read_unprepared`] | This one withdraws the excuse of writers that all store the same value. |

mod arithmetic;
mod numbering;
mod reader;
mod second_look;
mod ways;

pub use reader::{LatestWarp, Launch, Outcome, is_read_discarded, is_read_unprepared};
pub use second_look::{SecondLook, second_look};

use crate::Definitions;
use numbering::{Arguments, ValueNumbers};
use ptx::{Function, Instruction, Modifier, Opcode};
use rustc_hash::FxHashSet;

/// Whether `store` has a guard, follows `load`, and goes to the same offset.
pub fn is_masked_store_of(function: &Function, load: &Instruction, store: &Instruction) -> bool {
    if store.opcode != Opcode::St
        || store.guard.is_none()
        || !following(function, load).any(|it| std::ptr::eq(it, store))
    {
        return false;
    }
    let numbers = ValueNumbers::of(function, Arguments::Alias);
    let addresses = load.addresses().zip(store.addresses()).next();
    addresses.is_some_and(|(loaded, stored)| numbers.of_address(loaded) == numbers.of_address(stored))
}

/// Whether `store` stores what a butterfly reduction of floats has given to each lane, in a kernel whose block a
/// compiler has fixed. The lanes' copies are equal but for rounding, since each fuses its own product into the sum.
pub fn is_store_of_reduction(function: &Function, store: &Instruction) -> bool {
    if store.opcode != Opcode::St || function.directives.reqntid.is_none() {
        return false;
    }
    let definitions = Definitions::of(function);
    // Each register goes with whether float arithmetic lies between it and the store.
    let (mut seen, mut pending) = (FxHashSet::default(), Vec::new());
    store.operands.iter().skip(1).for_each(|value| value.for_each_register(&mut |it| pending.push((it, false))));
    while let Some((register, is_summed)) = pending.pop() {
        let is_new = seen.insert((register, is_summed));
        for definition in definitions.all(register).iter().filter(|it| is_new && it.opcode != Opcode::Ld) {
            if is_summed && definition.opcode == Opcode::Shfl && definition.has(Modifier::Bfly) {
                return true;
            }
            let is_summed = is_summed || definition.ty().is_some_and(|ty| ty.is_float());
            for input in definition.inputs() {
                input.for_each_register(&mut |it| pending.push((it, is_summed)));
            }
        }
    }
    false
}

/// The instructions after one of the function's own, in the order of the text.
fn following<'a>(function: &'a Function, first: &'a Instruction) -> impl Iterator<Item = &'a Instruction> {
    function.instructions().skip_while(move |it| !std::ptr::eq(*it, first)).skip(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The body has `a` and `b`, which are two pointer arguments with the thread's index added.
    fn kernel(body: &str) -> ptx::Module {
        let text = format!(
            ".version 8.0 .target sm_90 .entry k(.param .u64 x, .param .u64 y) {{
             .reg .pred p; .reg .b32 i, v, w<600>; .reg .b64 r, s, a, b, c<20>, d<20>;
             mov.u32 i, %tid.x; ld.param.u64 r, [x]; ld.param.u64 s, [y];
             mad.wide.u32 a, i, 4, r; mad.wide.u32 b, i, 4, s; {body} }}"
        );
        ptx::parse(&text).unwrap()
    }

    fn first<'a>(function: &'a Function, mnemonic: &str) -> &'a Instruction {
        function.instructions().find(|it| it.mnemonic().starts_with(mnemonic)).unwrap()
    }

    #[test]
    fn a_masked_store_must_follow_its_load_at_the_same_offset() {
        for (body, expected) in [
            ("ld.global.u32 v, [a]; @p st.global.u32 [a], v;", true),
            ("ld.global.u32 v, [a]; @p st.global.u32 [b], v;", true),
            ("ld.global.u32 v, [a+4]; @p st.global.u32 [a], v;", false),
            ("ld.global.u32 v, [a]; st.global.u32 [a], v;", false),
            ("@p st.global.u32 [a], i; ld.global.u32 v, [a];", false),
        ] {
            let module = kernel(body);
            let function = &module.functions[0];
            assert_eq!(is_masked_store_of(function, first(function, "ld.global"), first(function, "st")), expected);
        }
    }

    #[test]
    fn a_stored_reduction_needs_a_butterfly_of_floats_and_a_fixed_block() {
        for (shuffle, sum, stored, block, expected) in [
            ("bfly", "fma.rn.f32 w1, v, v, w0", "w2", Some([128, 1, 1]), true),
            ("bfly", "fma.rn.f32 w1, v, v, w0", "w2", None, false),
            ("bfly", "fma.rn.f32 w1, v, v, w0", "v", Some([128, 1, 1]), false),
            ("bfly", "add.u32 w1, v, w0", "w2", Some([128, 1, 1]), false),
            ("down", "fma.rn.f32 w1, v, v, w0", "w2", Some([128, 1, 1]), false),
        ] {
            let mut module = kernel(&format!(
                "shfl.sync.{shuffle}.b32 w0, v, 1, 31, -1; {sum}; mov.b32 w2, w1; st.shared.b32 [i], {stored};"
            ));
            module.functions[0].directives.reqntid = block;
            let function = &module.functions[0];
            assert_eq!(is_store_of_reduction(function, first(function, "st")), expected, "{shuffle} {sum} {stored}");
        }
    }

    #[test]
    fn a_second_look_is_found_however_far_and_however_deep_its_address() {
        let chain = |name: &str| -> String {
            let steps: String = (1..20).map(|n| format!("xor.b64 {name}{n}, {name}{}, 64;", n - 1)).collect();
            format!("mov.b64 {name}0, a; {steps}")
        };
        let filler: String = (0..600).map(|n| format!("add.u32 w{n}, v, 1;")).collect();
        for (word, expected) in [("d19", Some(SecondLook::CompareAndSwap)), ("d18", None), ("b", None)] {
            let (load, swap) = ("ld.global.u32 v, [c19];", format!("atom.global.cas.b32 v, [{word}], v, w599;"));
            let module = kernel(&[&chain("c"), load, &filler, &chain("d"), &swap].concat());
            let function = &module.functions[0];
            assert_eq!(second_look(&module, function, first(function, "ld.global")), expected, "{word}");
        }
    }
}
