//! The names of one function, as its nested scopes open and close.

use crate::{Function, LabelId, Operand, RegisterId, Symbol, Type};
use rustc_hash::FxHashMap;

/// What a name that is no label stands for.
#[derive(Clone, Copy)]
pub enum Binding {
    /// The first of `width` consecutive registers.
    Register {
        first: RegisterId,
        width: u32,
    },
    Symbol(Symbol),
}

#[derive(Clone, Copy)]
pub struct RegisterShape {
    pub ty: Type,
    pub width: u32,
}

/// A label may be used before it is placed, and in an inner scope. So each use gets a slot, settled at the end.
enum Slot {
    Unplaced {
        first_use_line: u32,
    },
    SameAs(LabelId),
    /// An [`Operand::Label`] or an [`Operand::Targets`].
    Placed(Operand),
}

#[derive(Default)]
struct Scope<'a> {
    names: FxHashMap<&'a str, Binding>,
    /// Registers get a handle at their first use.
    unused_registers: FxHashMap<&'a str, RegisterShape>,
    /// `%r<100>`, by stem.
    numbered_registers: FxHashMap<&'a str, (RegisterShape, u32)>,
    labels: FxHashMap<&'a str, LabelId>,
}

pub struct Scopes<'a> {
    outer: Vec<Scope<'a>>,
    innermost: Scope<'a>,
    slots: Vec<Slot>,
}

pub const VECTOR_ELEMENTS: [&str; 8] = ["x", "y", "z", "w", "4", "5", "6", "7"];

impl<'a> Scopes<'a> {
    pub fn new() -> Self {
        Scopes { outer: Vec::new(), innermost: Scope::default(), slots: Vec::new() }
    }

    pub fn open(&mut self) {
        self.outer.push(std::mem::take(&mut self.innermost));
    }

    /// Labels that the scope used but did not place are looked for in the one around it.
    pub fn close(&mut self) {
        let closed = std::mem::replace(&mut self.innermost, self.outer.pop().unwrap_or_default());
        for (name, slot) in closed.labels {
            if let Slot::Unplaced { .. } = self.slots[slot.index()] {
                let outer = *self.innermost.labels.entry(name).or_insert(slot);
                if outer != slot {
                    self.slots[slot.index()] = Slot::SameAs(outer);
                }
            }
        }
    }

    pub fn bind(&mut self, name: &'a str, binding: Binding) {
        self.innermost.names.insert(name, binding);
    }

    pub fn declare_registers(&mut self, name: &'a str, shape: RegisterShape, count: Option<u32>) {
        match count {
            Some(count) => drop(self.innermost.numbered_registers.insert(name, (shape, count))),
            None => drop(self.innermost.unused_registers.insert(name, shape)),
        }
    }

    pub fn resolve(&mut self, name: &'a str, function: &mut Function) -> Option<Binding> {
        std::iter::once(&mut self.innermost).chain(self.outer.iter_mut().rev()).find_map(|scope| {
            if let Some(&binding) = scope.names.get(name) {
                return Some(binding);
            }
            let RegisterShape { ty, width } = scope.declared_register(name)?;
            let first = RegisterId(function.registers.len() as u32);
            if width == 1 {
                function.add_register(ty, name);
            } else {
                for element in &VECTOR_ELEMENTS[..width as usize] {
                    function.add_register(ty, format!("{name}_{element}"));
                }
            }
            scope.names.insert(name, Binding::Register { first, width });
            Some(Binding::Register { first, width })
        })
    }

    /// A stand-in for the label, good only for [`Scopes::placed`].
    pub fn use_label(&mut self, name: &'a str, line: u32) -> LabelId {
        *self.innermost.labels.entry(name).or_insert_with(|| {
            self.slots.push(Slot::Unplaced { first_use_line: line });
            LabelId(self.slots.len() as u32 - 1)
        })
    }

    /// Returns false if this scope has placed the name already.
    pub fn place_label(&mut self, name: &'a str, meaning: Operand) -> bool {
        let slot = self.use_label(name, 0);
        matches!(std::mem::replace(&mut self.slots[slot.index()], Slot::Placed(meaning)), Slot::Unplaced { .. })
    }

    /// Once all scopes are closed: the first name that was used and never placed, with its line.
    pub fn first_unplaced(&self) -> Option<(u32, &'a str)> {
        let unplaced = self.innermost.labels.iter().filter_map(|(&name, slot)| match self.slots[slot.index()] {
            Slot::Unplaced { first_use_line } => Some((first_use_line, name)),
            _ => None,
        });
        unplaced.min()
    }

    pub fn placed(&self, mut slot: LabelId) -> Option<&Operand> {
        loop {
            match &self.slots[slot.index()] {
                Slot::SameAs(outer) => slot = *outer,
                Slot::Placed(meaning) => return Some(meaning),
                Slot::Unplaced { .. } => return None,
            }
        }
    }
}

impl Scope<'_> {
    fn declared_register(&self, name: &str) -> Option<RegisterShape> {
        if let Some(&shape) = self.unused_registers.get(name) {
            return Some(shape);
        }
        // The stem may itself end in digits, and an index has at most ten.
        let digits = name.bytes().rev().take(10).take_while(u8::is_ascii_digit).count();
        (name.len() - digits..name.len()).find_map(|split| {
            let (stem, index) = name.split_at(split);
            let &(shape, count) = self.numbered_registers.get(stem)?;
            if index.parse::<u32>().ok()? < count { Some(shape) } else { None }
        })
    }
}
