//! The typed form of a PTX module. Names are resolved to handles, which index the module or the function.

/// Declares a handle, and lets it index the table `$field` of `$owner`.
macro_rules! handle {
    ($name:ident, $owner:ident.$field:ident: $item:ty) => {
        handle!($name, $owner.$field: $item, |owner, handle| &owner.$field[handle.index()]);
    };
    ($name:ident, $owner:ident.$field:ident: $item:ty, |$this:ident, $handle:ident| $read:expr) => {
        #[doc = concat!("An index into [`", stringify!($owner), "::", stringify!($field), "`].")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl std::ops::Index<$name> for $owner {
            type Output = $item;

            fn index(&self, $handle: $name) -> &$item {
                let $this = self;
                $read
            }
        }

        impl std::ops::IndexMut<$name> for $owner {
            fn index_mut(&mut self, handle: $name) -> &mut $item {
                &mut self.$field[handle.index()]
            }
        }
    };
}

mod debug;
mod function;
mod instruction;
mod module;

pub use debug::*;
pub use function::*;
pub use instruction::*;
pub use module::*;
