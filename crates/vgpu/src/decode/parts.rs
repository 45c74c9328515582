//! An instruction as its decoder sees it: each suffix and operand has to be taken, or the instruction is refused.
//!
//! Decoders get no other view of an instruction. They take a part only on the path that gives it its meaning, so
//! `.sat` is taken where the result is clamped, and nowhere else. Only [`super::hints`] may take a part and drop it.

use super::{Decoded, Unsupported, unsupported};
use ptx::{Call, Guard, Instruction, Modifier, Opcode, Operand, Order, Scope, Space, Suffix, Type};
use std::cell::Cell;

/// The positions that were taken. No instruction has 64 suffixes or operands, and later ones count as left over.
#[derive(Default)]
struct Taken(Cell<u64>);

impl Taken {
    fn add(&self, index: usize) {
        self.0.set(self.0.get() | 1u64.unbounded_shl(index as u32));
    }

    fn is_all_of(&self, count: usize) -> bool {
        self.0.get().count_ones() as usize == count
    }
}

pub(super) struct Parts<'a> {
    pub opcode: Opcode,
    pub guard: Option<Guard>,
    pub used_bytes_mask: Option<u32>,
    whole: &'a Instruction,
    suffixes: Taken,
    operands: Taken,
}

impl<'a> Parts<'a> {
    pub fn new(whole: &'a Instruction) -> Self {
        let Instruction { opcode, guard, used_bytes_mask, .. } = *whole;
        Parts { opcode, guard, used_bytes_mask, whole, suffixes: Taken::default(), operands: Taken::default() }
    }

    /// Refuses the instruction if any part of it is left.
    pub fn finish(self) -> Decoded {
        if !self.suffixes.is_all_of(self.whole.suffixes.len()) {
            return unsupported();
        }
        if !self.operands.is_all_of(self.operand_count()) {
            let what = format!("the instruction `{}` with {} operands", self.mnemonic(), self.operand_count());
            return Err(Unsupported(Some(what)));
        }
        Ok(())
    }

    pub fn mnemonic(&self) -> String {
        self.whole.mnemonic()
    }

    /// Takes the first suffix that has a `meaning`.
    #[must_use]
    fn suffix<T>(&self, mut meaning: impl FnMut(Suffix) -> Option<T>) -> Option<T> {
        let mut suffixes = self.whole.suffixes.iter().enumerate();
        let (index, meant) = suffixes.find_map(|(index, &suffix)| Some((index, meaning(suffix)?)))?;
        self.suffixes.add(index);
        Some(meant)
    }

    /// Takes the first modifier that has a `meaning`. A second one would contradict it, and is left.
    #[must_use]
    pub fn choice<T>(&self, meaning: impl Fn(Modifier) -> Option<T>) -> Option<T> {
        self.suffix(|suffix| if let Suffix::Modifier(modifier) = suffix { meaning(modifier) } else { None })
    }

    /// Takes the first modifier that is one of `choices`.
    #[must_use]
    pub fn one_of(&self, choices: &[Modifier]) -> Option<Modifier> {
        self.choice(|modifier| choices.contains(&modifier).then_some(modifier))
    }

    #[must_use]
    pub fn take(&self, modifier: Modifier) -> bool {
        self.one_of(&[modifier]).is_some()
    }

    /// Takes a modifier without which the instruction would be another.
    pub fn require(&self, modifier: Modifier) -> Decoded {
        if self.take(modifier) { Ok(()) } else { unsupported() }
    }

    /// Takes the first type, which must be `admitted`.
    pub fn ty(&self, admitted: impl Fn(Type) -> bool) -> Decoded<Type> {
        self.type_at(0, admitted)
    }

    /// Takes the type at `index` among the types, which must be `admitted`.
    pub fn type_at(&self, index: usize, admitted: impl Fn(Type) -> bool) -> Decoded<Type> {
        let mut indexes = 0..;
        let found = self.suffix(|suffix| match suffix {
            Suffix::Type(ty) if indexes.next() == Some(index) && admitted(ty) => Some(ty),
            _ => None,
        });
        found.ok_or_else(Unsupported::default)
    }

    /// Takes the first type if it is `ty`, which is the only one that the instruction can have.
    pub fn require_type(&self, ty: Type) -> Decoded {
        self.ty(|given| given == ty).map(drop)
    }

    /// Takes the modifier that names the order, if there is one.
    pub fn order(&self) -> Order {
        _ = self.choice(Order::named_by);
        self.whole.order()
    }

    /// Takes the modifier that names the scope, if there is one.
    pub fn scope(&self) -> Scope {
        _ = self.choice(Scope::named_by);
        self.whole.scope()
    }

    /// Takes the layouts of A and of B, each `.row` or `.col`.
    #[must_use]
    pub fn layouts(&self) -> Option<[Modifier; 2]> {
        let layout = |index: usize| {
            let mut indexes = 0..;
            self.suffix(|suffix| match suffix {
                Suffix::Modifier(it @ (Modifier::Row | Modifier::Col)) if indexes.next() == Some(index) => Some(it),
                _ => None,
            })
        };
        Some([layout(0)?, layout(1)?])
    }

    /// Takes nothing.
    pub fn effects(&self) -> ptx::Effects {
        self.whole.effects()
    }

    /// Takes nothing.
    pub fn type_count(&self) -> usize {
        self.whole.types().count()
    }

    /// Takes the state space at `index` among the spaces, as it is written.
    #[must_use]
    pub fn space_at(&self, index: usize) -> Option<Space> {
        let mut indexes = 0..;
        self.suffix(|suffix| match suffix {
            Suffix::Space(space) if indexes.next() == Some(index) => Some(space),
            _ => None,
        })
    }

    /// Takes the first state space, and gives it without its `::` qualifier.
    #[must_use]
    pub fn space(&self) -> Option<Space> {
        self.space_at(0).map(Space::unqualified)
    }

    /// Takes nothing.
    pub fn operand_count(&self) -> usize {
        self.whole.operands.len()
    }

    #[must_use]
    pub fn optional_operand(&self, index: usize) -> Option<&'a Operand> {
        self.whole.operands.get(index).inspect(|_| self.operands.add(index))
    }

    pub fn operand(&self, index: usize) -> Decoded<&'a Operand> {
        self.optional_operand(index).ok_or_else(Unsupported::default)
    }

    /// Takes an operand that must have `count` elements. One element needs no braces.
    pub fn elements(&self, index: usize, count: usize) -> Decoded<&'a [Operand]> {
        let elements = self.operand(index)?.elements();
        if elements.len() == count { Ok(elements) } else { unsupported() }
    }

    /// Takes `.v2`, `.v4` or `.v8`, and an operand with that many elements.
    pub fn vector(&self, index: usize) -> Decoded<&'a [Operand]> {
        let count = self.choice(|modifier| match modifier {
            Modifier::V2 => Some(2),
            Modifier::V4 => Some(4),
            Modifier::V8 => Some(8),
            _ => None,
        });
        self.elements(index, count.unwrap_or(1))
    }

    /// Takes the operands of a `call`.
    pub fn call(&self) -> Decoded<Call<'a>> {
        let call = self.whole.call().ok_or_else(Unsupported::default)?;
        let lists = self.whole.operands.iter().filter(|operand| matches!(operand, Operand::List(_))).count();
        for index in 0..lists.min(2) + 1 + usize::from(call.targets.is_some()) {
            self.operands.add(index);
        }
        Ok(call)
    }

    /// Takes every suffix that `is_hint`, for no purpose.
    pub fn drop_suffixes(&self, is_hint: impl Fn(Suffix) -> bool) {
        for (index, &suffix) in self.whole.suffixes.iter().enumerate() {
            if is_hint(suffix) {
                self.suffixes.add(index);
            }
        }
    }

    /// Takes the operands from `first` on, for no purpose.
    pub fn drop_operands(&self, first: usize) {
        for index in first..self.operand_count() {
            self.operands.add(index);
        }
    }
}
