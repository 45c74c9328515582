//! Copies and fills, each declared once for both back ends.
//!
//! A declaration turns the C arguments into a [`Request`], which gives the call's ranges, and a [`Blocking`], which
//! gives its stream. The virtual GPU carries the request out. On a real GPU the request is checked, and the driver does
//! the work.

use super::Served;
use backend_cpu::{ArrayHandle, Session, StreamHandle};
use host::Call;
use rules::Result;
use rules::transfers::{Blocking, Extent, Request, Side};

/// The memory that a call names by a symbol or a handle.
pub trait NamedMemory {
    fn symbol(&mut self, symbol: u64, offset: u64) -> Result<Side>;
    /// The position and the extent count the width in bytes.
    fn array(&self, array: ArrayHandle, position: [u64; 3], extent: Extent) -> Result<Side>;
    fn element_bytes(&self, array: ArrayHandle) -> Result<u64>;
}

pub type Describe<'a> = &'a dyn Fn(&mut dyn NamedMemory) -> Result<Request>;

/// A back end, as one call sees it.
pub trait Queue {
    fn submit(&self, blocking: Blocking, describe: Describe<'_>) -> Result;
    fn check_device(&self, device: i32) -> Result;
}

/// Runs a declaration on the words that a hook has caught.
///
/// # Safety
/// They must be the arguments of a call of the declared function.
pub type FromWords = unsafe fn(&dyn Queue, &[u64]) -> Result;

/// Like [`super::api`], but the first parameter is a [`Queue`].
macro_rules! transfers {
    ($(fn $($name:ident)|+ ($($parameter:tt)*) $body:block)*) => {
        #[allow(clippy::too_many_arguments, reason = "the signatures are CUDA's")]
        pub fn entries() -> Vec<$crate::abi::Entry> {
            let mut entries = Vec::new();
            $(entries.extend($crate::abi::transfers!(@function [$($name)+] ($($parameter)*) $body));)*
            entries
        }
    };
    (@function [$($name:ident)+] $parameters:tt $body:block) => {{
        let transfer = $crate::abi::transfers!(@words $parameters);
        $crate::abi::transfers!(@body $parameters $body);
        [$($crate::abi::Entry { transfer, ..$crate::abi::api!(@entry $name $parameters) }),+]
    }};
    (@body ($queue:ident $(, $argument:ident: $type:ty)* $(,)?) $body:block) => {
        fn body($queue: &dyn $crate::abi::Queue $(, $argument: $type)*) -> rules::Result $body
    };
    (@words ($queue:ident $(, $argument:ident: $type:ty)* $(,)?)) => {{
        unsafe fn from_words(queue: &dyn $crate::abi::Queue, words: &[u64]) -> rules::Result {
            let [$($argument,)* ..] = words else { unreachable!("a hook catches more words than any call has") };
            // SAFETY: each argument is the low bytes of its word, and the caller vouches that it has this type.
            unsafe { body(queue $(, std::mem::transmute_copy::<u64, $type>($argument))*) }
        }
        // Only the Runtime API passes structures by value, and its calls reach a real GPU through the Driver API.
        let has_only_words = [$(size_of::<$type>()),*].iter().all(|&size| size <= size_of::<u64>());
        if has_only_words { Some(from_words as $crate::abi::FromWords) } else { None }
    }};
}
pub(crate) use transfers;

impl NamedMemory for Session<'_> {
    fn symbol(&mut self, symbol: u64, offset: u64) -> Result<Side> {
        self.symbol_side(symbol, offset)
    }

    fn array(&self, array: ArrayHandle, position: [u64; 3], extent: Extent) -> Result<Side> {
        self.array_side(array, position, extent)
    }

    fn element_bytes(&self, array: ArrayHandle) -> Result<u64> {
        Ok(self.array_layout(array)?.format.bytes())
    }
}

/// The virtual GPU.
impl Queue for Call {
    fn submit(&self, blocking: Blocking, describe: Describe<'_>) -> Result {
        let mut session = match blocking {
            Blocking::Synchronous => self.enter()?,
            Blocking::OnStream(stream) => self.on_stream(StreamHandle(stream))?,
        };
        let request = describe(&mut session)?;
        session.transfer(request, blocking)
    }

    fn check_device(&self, device: i32) -> Result {
        self.device(device).map(drop)
    }
}
