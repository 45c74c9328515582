//! Lets the adapters report an operation of a framework that cannot run on the virtual GPU.

use crate::abi::{Text, serve};
use findings::FatalError;

/// `reason` may be null. The caller then raises its framework's own exception.
#[unsafe(no_mangle)]
pub extern "C" fn warpgrind_refuse(name: Text, reason: Text) {
    serve("warpgrind_refuse", false, None, &|_| {
        Err(FatalError::UnsupportedCall { name: name.get()?.into(), detail: reason.get().ok().map(Into::into) }.into())
    });
}
