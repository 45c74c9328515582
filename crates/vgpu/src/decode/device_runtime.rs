//! Calls of NVIDIA's device runtime library.

use super::builder::Builder;
use super::{Decoded, Unsupported};
use crate::code::{Kind, Reg, Service, Transfer, Width};
use crate::device_runtime::Call;
use Width::{Double, Word};
use ptx::{Function, FunctionId};

/// What stands for `cuda` in the symbols of CUDA 12 and later.
const PREFIX: &str = "__cudaCDP2";

/// Where a call puts its value.
#[derive(Clone, Copy)]
enum Output {
    /// It returns only its status, or nothing.
    None,
    Returned(Width),
    /// Its first parameter points there, and it returns its status.
    Stored(Width),
}

/// A `dim3` takes two cells.
fn signature(symbol: &str) -> Option<(Call, Output, &'static [Width])> {
    if symbol == "cudaGraphSetConditional" {
        return Some((Call::SetConditional, Output::None, &[Double, Word]));
    }
    Some(match symbol.strip_prefix(PREFIX)?.trim_end_matches("_ptsz") {
        "GetParameterBuffer" => (Call::GetParameterBuffer, Output::Returned(Double), &[Double, Double]),
        "GetParameterBufferV2" => {
            (Call::GetParameterBufferV2, Output::Returned(Double), &[Double, Double, Double, Double, Double, Word])
        }
        "LaunchDevice" => {
            (Call::LaunchDevice, Output::None, &[Double, Double, Double, Double, Double, Double, Word, Double])
        }
        "LaunchDeviceV2" => (Call::LaunchDeviceV2, Output::None, &[Double, Double]),
        "StreamCreateWithFlags" => (Call::StreamCreate, Output::Stored(Double), &[Double, Word]),
        "StreamDestroy" => (Call::StreamDestroy, Output::None, &[Double]),
        "StreamWaitEvent" => (Call::StreamWaitEvent, Output::None, &[Double, Double, Word]),
        "EventCreateWithFlags" => (Call::EventCreate, Output::Stored(Double), &[Double, Word]),
        "EventRecord" => (Call::EventRecord, Output::None, &[Double, Double]),
        "EventRecordWithFlags" => (Call::EventRecord, Output::None, &[Double, Double, Word]),
        "EventDestroy" => (Call::EventDestroy, Output::None, &[Double]),
        "GetLastError" => (Call::GetLastError, Output::Returned(Word), &[]),
        "PeekAtLastError" => (Call::PeekAtLastError, Output::Returned(Word), &[]),
        "GetErrorName" => (Call::GetErrorName, Output::Returned(Double), &[Word]),
        "GetErrorString" => (Call::GetErrorString, Output::Returned(Double), &[Word]),
        "GetDevice" => (Call::GetDevice, Output::Stored(Word), &[Double]),
        "GetDeviceCount" => (Call::GetDeviceCount, Output::Stored(Word), &[Double]),
        "DeviceGetAttribute" => (Call::DeviceGetAttribute, Output::Stored(Word), &[Double, Word, Word]),
        "Malloc" => (Call::Malloc, Output::Stored(Double), &[Double, Double]),
        _ => return None,
    })
}

/// The library's own PTX is not used, since it only passes the calls on to the driver.
pub(super) fn is_of_device_runtime(function: &Function) -> bool {
    function.name.starts_with(PREFIX) || function.name.starts_with("cuda") && function.body.is_none()
}

/// The function that whoever loaded the module has added in place of this one, or else this one.
pub(super) fn stand_in(module: &ptx::Module, function: FunctionId) -> FunctionId {
    let call = module.functions[function.index()].name.strip_prefix(PREFIX);
    let named = |call: &str| module.function_named(&format!("__warpgrind{}", call.trim_end_matches("_ptsz")));
    call.and_then(named).unwrap_or(function)
}

impl Builder<'_> {
    pub(super) fn call_device_runtime(&mut self, symbol: &str, results: &[Reg], arguments: &[Reg]) -> Decoded {
        let fits = |parameters: &[Width]| arguments.iter().map(|reg| reg.width).eq(parameters.iter().copied());
        let Some((call, output, _)) = signature(symbol).filter(|(.., parameters)| fits(parameters)) else {
            return Err(Unsupported(Some(format!("`{}` in device code", symbol.replace(PREFIX, "cuda")))));
        };
        self.linker.traits.calls_device_runtime = true;
        self.linker.traits.launches |= call.launches();
        let (width, sources) = match output {
            Output::None => (Double, arguments),
            Output::Returned(width) => (width, arguments),
            Output::Stored(width) => (width, &arguments[1..]),
        };
        let (status, value) = (self.temporary(Word), self.temporary(width));
        self.emit(Kind::Service(Service::Runtime(call)), &[status, value], sources);
        if let Output::Stored(width) = output {
            let transfer = Transfer { space: None, ..Transfer::global(4 * width.rows() as u32, 1) };
            self.emit(Kind::Store(transfer), &[], &[arguments[0], value]);
        }
        if let &[result] = results {
            let returned = self.resized(if let Output::Returned(_) = output { value } else { status }, result.width)?;
            self.copy(result, returned);
        }
        Ok(())
    }
}
