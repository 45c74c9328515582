//! How a C call becomes a Rust one, and its result a status.

pub mod last_error;
mod options;
mod pointers;
mod table;
mod transfers;

pub use options::{Bits, Choice, Hint, Label, Redundant};
pub use pointers::{In, NoPointer, Out, Text, with_null_arguments};
pub use table::{
    Entry, Flavor, address_of, is_refused, refusal_by_name, refusal_of, refuse, symbol_in_version, transfer_of,
};
pub(crate) use transfers::transfers;
pub use transfers::{Describe, FromWords, NamedMemory, Queue};

use crate::process::{self, Process};
use backend_cpu::{Session, StreamHandle, Subject};
use findings::FatalError;
use host::Call;
use last_error::RuntimeCopy;
use rules::{Api, Code, Error, Result};

/// Defines CUDA functions that return a status, as `pub fn entries()`.
///
/// Names joined by `|` share a signature and a body. A name that ends in `__12` serves the runtimes up to CUDA 12's,
/// and one in `__11` only CUDA 11's. Variants for the per-thread default stream come by themselves.
macro_rules! api {
    ($(fn $($name:ident)|+ ($($parameter:tt)*) $body:block)*) => {
        #[allow(clippy::too_many_arguments, reason = "the signatures are CUDA's")]
        pub fn entries() -> Vec<$crate::abi::Entry> {
            let mut entries = Vec::new();
            $(entries.extend($crate::abi::api!(@function [$($name)+] ($($parameter)*) $body));)*
            entries
        }
    };
    (@function [$($name:ident)+] $parameters:tt $body:block) => {{
        $crate::abi::api!(@body $parameters $body);
        [$($crate::abi::api!(@entry $name $parameters)),+]
    }};
    (@body ($call:ident $(, $argument:ident: $type:ty)* $(,)?) $body:block) => {
        fn body($call: &host::Call $(, $argument: $type)*) -> rules::Result $body
    };
    (@entry $name:ident ($call:ident $(, $argument:ident: $type:ty)* $(,)?)) => {{
        extern "C" fn entry<const PER_THREAD: bool>(
            $($argument: $type,)*
            copy: $crate::abi::last_error::RuntimeCopy,
        ) -> u32 {
            const NAME: &str = $crate::abi::public_name(stringify!($name));
            $crate::abi::serve(NAME, PER_THREAD, Some(copy), &|call| {
                #[allow(unused_imports, reason = "some calls take only pointers")]
                use $crate::abi::NoPointer;
                body(call $(, $argument)*)
                    .map_err(|error| $crate::abi::with_null_arguments(error, &[$($argument.is_null_pointer()),*]))
            })
        }
        $crate::abi::Entry {
            name: stringify!($name),
            addresses: [entry::<false> as *const (), entry::<true> as *const ()].map(|it| it as usize),
            transfer: None,
            #[cfg(test)]
            parameters: Some(&[$((stringify!($argument), stringify!($type))),*]),
        }
    }};
}
pub(crate) use api;

/// The name that users write: without leading underscores and version suffixes.
pub const fn public_name(symbol: &str) -> &str {
    let name = if symbol.as_bytes()[0] == b'_' { symbol.split_at(2).1 } else { symbol };
    let mut end = 0;
    while end < name.len() && name.as_bytes()[end] != b'_' {
        end += 1;
    }
    name.split_at(end).0
}

/// `copy` means something only in a call of the Runtime API.
#[inline(never)]
pub fn serve(name: &'static str, per_thread: bool, copy: Option<RuntimeCopy>, body: &dyn Fn(&Call) -> Result) -> u32 {
    let _paused = process::virtual_gpus_reporter().pause_host_clock();
    let api = if name.starts_with("cuda") { Api::Runtime } else { Api::Driver };
    let call = Call::new(name, api, per_thread, &Process);
    if !rules::calls::is_registration(name) {
        process::shut_down_at_exit();
    }
    let is_late = process::reporter().has_shut_down() && !rules::calls::works_after_shutdown(name);
    let serve = || {
        if is_late {
            Some(refuse_late(&call, body))
        } else {
            body(&call).err().map(|error| report_failure(&call, error))
        }
    };
    let run = || crate::spare_stack::with_room(|| process::virtual_gpus_reporter().timed_call(serve));
    let Some(code) = crate::python::with_lines_noted(&call, || crate::python::with_arrays_noted(&call, run)) else {
        return 0;
    };
    if let Some(copy) = copy.filter(|_| api == Api::Runtime && code != Code::NOT_READY) {
        copy.set_last_error(code.0);
    }
    code.0
}

fn refuse_late(call: &Call, body: &dyn Fn(&Call) -> Result) -> Code {
    // The program has not forgotten this memory, so it is no leak.
    if call.class() == rules::calls::CallClass::Free {
        _ = body(call);
    }
    process::virtual_gpus_reporter().late_call(call);
    Code::UNLOADING
}

/// Reports a failure, and returns the code for the program unless the run must stop.
pub fn report_failure(call: &Call, error: Error) -> Code {
    let fatal = match error {
        Error::Consequence(code) => return code,
        Error::Refused(code, problem) => {
            process::virtual_gpus_reporter().refused(call, code, *problem);
            return code;
        }
        Error::Stop(fatal) => *fatal,
        Error::Unsupported(detail) => {
            FatalError::UnsupportedCall { name: call.name.into(), detail: Some(detail.into()) }
        }
        Error::Unknown { what, number } => {
            let detail = Some(format!("{what} {number}, which CUDA 13.5 does not have"));
            FatalError::UnsupportedCall { name: call.name.into(), detail }
        }
    };
    process::reporter().cannot_serve(fatal, call.stack());
    if let Some(runtime) = process::started_runtime() {
        runtime.excuse_unwritten_memory();
    }
    Code::NOT_SUPPORTED
}

/// Shorthands for the process's one runtime.
pub trait Served {
    fn enter(&self) -> Result<Session<'_>>;
    fn enter_for(&self, subject: Subject) -> Result<Session<'_>>;
    fn on_stream(&self, stream: StreamHandle) -> Result<Session<'_>>;
    fn lock(&self) -> Result<Session<'_>>;
    fn device(&self, device: i32) -> Result<u32>;
    fn is_driver(&self) -> bool;
}

impl Served for Call {
    fn enter(&self) -> Result<Session<'_>> {
        process::runtime().enter(self)
    }

    fn enter_for(&self, subject: Subject) -> Result<Session<'_>> {
        process::runtime().enter_for(self, subject)
    }

    fn on_stream(&self, stream: StreamHandle) -> Result<Session<'_>> {
        self.enter_for(Subject::Stream(stream))
    }

    fn lock(&self) -> Result<Session<'_>> {
        process::runtime().lock(self)
    }

    fn device(&self, device: i32) -> Result<u32> {
        process::runtime().device(self, device)
    }

    fn is_driver(&self) -> bool {
        self.api == Api::Driver
    }
}
