//! The objects that a counted kernel may touch, and which of them are saved before it runs.

use crate::Driver;
use crate::contexts::Context;
use crate::history::Record;
use crate::launch::Launcher;
use crate::memory::Object;
use findings::{MemoryObject, ObjectKind, Uncounted};
use instrument::counting::Permission;
use instrument::{Memory, Survey};
use ptx::Space;
use std::collections::BTreeMap;
use std::ops::Range;

/// By address. They do not overlap.
#[derive(Default)]
pub struct Reach(BTreeMap<u64, (MemoryObject, Permission)>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// What the arguments and the module's variables lead to.
    Named,
    Everything,
}

pub fn visible_memory() -> Uncounted {
    Uncounted::Visible("uses memory that the host or another device can use too".into())
}

fn bytes_of(object: &MemoryObject) -> Range<u64> {
    object.address..object.address + object.size
}

impl Reach {
    fn add(&mut self, object: MemoryObject, permission: Permission) {
        let before = self.0.range_mut(..bytes_of(&object).end).next_back().map(|(_, known)| known);
        match before.filter(|(known, _)| bytes_of(known).end > object.address) {
            Some((_, known @ Permission::Read)) => *known = permission,
            None if object.size > 0 => _ = self.0.insert(object.address, (object, permission)),
            _ => {}
        }
    }

    pub fn objects(&self) -> impl ExactSizeIterator<Item = &MemoryObject> {
        self.0.values().map(|(object, _)| object)
    }

    pub fn rows(&self) -> impl Iterator<Item = (Range<u64>, Permission)> {
        self.0.values().map(|(object, permission)| (bytes_of(object), *permission))
    }

    /// Each saved object's bytes, and where they lie in the copy.
    pub fn saved(&self) -> impl Iterator<Item = (Range<u64>, u64)> {
        let saved = self.rows().filter(|row| row.1 == Permission::Saved);
        saved.scan(0, |next, (bytes, _)| {
            let end = *next + (bytes.end - bytes.start).next_multiple_of(256);
            Some((bytes, std::mem::replace(next, end)))
        })
    }

    pub fn saved_bytes(&self) -> u64 {
        self.saved().last().map_or(0, |(bytes, offset)| offset + bytes.end - bytes.start)
    }
}

impl Launcher {
    fn is_private(&self, context: &Context, object: &Object) -> bool {
        let allocation = self.objects.around(object.bytes().start);
        allocation.is_none_or(|it| it.description.kind == ObjectKind::Device && it.device == context.device)
    }

    /// `variables` are those of the kernel's module.
    pub(super) fn reach(
        &self,
        context: &Context,
        (record, survey): (&Record, &Survey),
        variables: &[(MemoryObject, Permission)],
        extent: Extent,
    ) -> Result<Reach, Uncounted> {
        let (uses, mut reach) = (&survey.footprint.uses, Reach::default());
        let writes_anywhere = uses.iter().any(|(memory, writes)| *writes && memory.is_unknown());
        let saves_all = writes_anywhere || extent == Extent::Everything;
        let mut add = |object: &Object, writes: bool| {
            let permission = match (self.is_private(context, object), writes) {
                (false, _) => Permission::Visible,
                (true, true) => Permission::Saved,
                (true, false) => Permission::Read,
            };
            reach.add(object.description.clone(), permission);
            permission
        };
        let word_at =
            |start: usize| record.arguments[start..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
        let through_argument = |(memory, writes): &(Memory, bool)| match *memory {
            Memory::Argument { parameter, offset } => {
                Some((word_at(survey.parameters[parameter as usize].start + offset as usize), *writes))
            }
            _ => None,
        };
        let maps = survey.footprint.maps.iter().map(|&(offset, writes)| {
            let map = record.arguments[offset..].first_chunk().and_then(|bytes| self.tensor_maps.find(bytes));
            map.map(|map| (map.address, writes))
                .ok_or_else(|| super::failed("has a tensor map whose origin is not known"))
        });
        let maps = maps.collect::<Result<Vec<_>, _>>()?;
        for &(address, writes) in &maps {
            // The kernel cannot hold such a copy back.
            if writes && self.objects.holding(address).is_none() {
                return Err(super::trial::unfollowed_memory());
            }
        }
        for (address, writes) in uses.iter().filter_map(through_argument).chain(maps) {
            let object = self.objects.holding(address).filter(|object| !object.is_freed());
            if object.is_some_and(|object| add(&object, writes || saves_all) == Permission::Visible) {
                return Err(visible_memory());
            }
        }
        let others: Vec<_> =
            if extent == Extent::Everything || uses.iter().any(|it| it.0.is_unknown()) && !writes_anywhere {
                self.objects.all.read().smallest_live().cloned().collect()
            } else {
                let words = (0..record.arguments.len()).step_by(8).map(word_at).filter(|_| writes_anywhere);
                words.filter_map(|word| self.objects.holding(word)).filter(|object| !object.is_freed()).collect()
            };
        for object in others {
            add(&object, saves_all);
        }
        for (variable, permission) in variables {
            let is_it = |memory: &Memory| matches!(memory, Memory::GlobalVariable { name, .. } if Some(name) == variable.name.as_ref());
            let is_written = saves_all || uses.iter().any(|(memory, writes)| *writes && is_it(memory));
            reach.add(
                variable.clone(),
                match permission {
                    Permission::Visible if uses.iter().any(|(memory, _)| is_it(memory)) => return Err(visible_memory()),
                    Permission::Read if is_written => Permission::Saved,
                    _ => *permission,
                },
            );
        }
        if self.contexts.exports_memory() && reach.saved_bytes() > 0 {
            return Err(Uncounted::Visible(
                "writes in a program that shares device memory with another process".into(),
            ));
        }
        Ok(reach)
    }
}

/// Those that the driver lists. They are not saved yet.
pub fn variables(driver: &dyn Driver, owner: crate::Owner, module: &ptx::Module) -> Vec<(MemoryObject, Permission)> {
    let locate = |variable: &ptx::Variable| {
        let (kind, permission) = match variable.space {
            Space::Global if variable.managed => (ObjectKind::GlobalVariable, Permission::Visible),
            Space::Global => (ObjectKind::GlobalVariable, Permission::Read),
            Space::Const => (ObjectKind::ConstantVariable, Permission::Constant),
            _ => return None,
        };
        let object = MemoryObject::new(kind, driver.variable(owner, &variable.name).ok()?, variable.size);
        Some((MemoryObject { name: Some(variable.name.clone()), ..object }, permission))
    };
    module.variables.iter().filter(|it| !it.ty.is_opaque() && !it.name.starts_with("$str")).filter_map(locate).collect()
}
