//! What the back end needs from the CUDA driver. Calls act on the calling thread's current context.

use findings::ObjectKind;
use hardware::DeviceModel;
use rules::{Code, FunctionAttribute};
use std::ops::Range;
use std::sync::atomic::AtomicU64;

/// A context, a stream, an event, a module, a library, a function or a kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Handle(pub u64);

/// A number that no other context ever has, not even the same one after a reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContextId(pub u64);

pub type Status<T = ()> = Result<T, Code>;

/// What the program loaded an image as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Module(Handle),
    Library(Handle),
}

impl Owner {
    pub fn handle(self) -> Handle {
        let (Owner::Module(handle) | Owner::Library(handle)) = self;
        handle
    }
}

pub trait Driver: Sync {
    fn current_context(&self) -> Option<(Handle, ContextId)>;
    /// Runs `work` with the context current, and free of the limits that a stream capture puts on this thread.
    fn within(&self, context: Handle, work: &mut dyn FnMut());
    fn device(&self) -> Status<(u32, DeviceModel)>;
    fn synchronize(&self) -> Status;
    fn context_flags(&self) -> Status<u32>;
    fn stack_limit(&self) -> Status<u64>;
    fn set_stack_limit(&self, bytes: u64) -> Status;

    /// A stream that waits for no other.
    fn create_stream(&self) -> Status<Handle>;
    fn is_capturing(&self, stream: Handle) -> bool;
    /// A new event, which follows the stream's work so far.
    fn record_event(&self, stream: Handle) -> Status<Handle>;
    fn wait_for_event(&self, event: Handle) -> Status;
    /// Succeeds if the work before the event is done.
    fn query_event(&self, event: Handle) -> Status;
    fn destroy_event(&self, event: Handle) -> Status;
    fn create_timed_event(&self) -> Status<Handle>;
    fn record(&self, event: Handle, stream: Handle) -> Status;
    fn seconds_between(&self, start: Handle, end: Handle) -> Status<f64>;

    fn allocate(&self, bytes: u64) -> Status<u64>;
    fn free(&self, kind: ObjectKind, address: u64) -> Status;
    /// Zeroed host memory that outlives the context, and its address on the device.
    fn allocate_mapped(&self, bytes: u64) -> Status<(&'static [AtomicU64], u64)>;
    fn free_memory(&self) -> Status<u64>;
    /// Queues the filling of so many words of 32 bits.
    fn fill(&self, stream: Handle, address: u64, value: u32, words: u64) -> Status;
    /// Queues the writing of one word, which comes after all that the stream has been given so far.
    fn write_in_order(&self, stream: Handle, address: u64, value: u32) -> Status;
    /// Queues a wait until the word has reached the value, as numbers that wrap do.
    fn wait_for_value(&self, stream: Handle, address: u64, value: u32) -> Status;
    /// Queues a copy within the device.
    fn copy(&self, stream: Handle, to: u64, from: u64, bytes: u64) -> Status;
    /// Queues a kernel that has no parameters.
    fn launch_one_thread(&self, stream: Handle, function: Handle) -> Status;
    fn wait(&self, stream: Handle) -> Status;
    /// Succeeds if the stream has done all of its work.
    fn query(&self, stream: Handle) -> Status;
    /// These two are done when they return.
    fn write(&self, stream: Handle, address: u64, bytes: &[u8]) -> Status;
    fn read(&self, stream: Handle, address: u64, bytes: &mut [u8]) -> Status;
    /// The allocation or mapping that holds the address, if the driver knows one.
    fn range(&self, address: u64) -> Option<Range<u64>>;
    /// The memory pool that gave the allocation at the address.
    fn pool_of(&self, address: u64) -> Option<Handle>;
    /// Whether the host can read the address.
    fn is_host_memory(&self, address: u64) -> bool;

    /// The error is the compiler's log.
    fn load(&self, ptx: &str) -> Result<Handle, String>;
    fn function(&self, module: Handle, name: &str) -> Status<Handle>;
    fn function_of_kernel(&self, kernel: Handle) -> Status<Handle>;
    fn function_name(&self, function: Handle) -> Option<String>;
    fn variable(&self, owner: Owner, name: &str) -> Status<u64>;
    fn attribute(&self, function: Handle, attribute: FunctionAttribute) -> Status<i32>;
    fn set_attribute(&self, function: Handle, attribute: FunctionAttribute, value: i32) -> Status;
}
