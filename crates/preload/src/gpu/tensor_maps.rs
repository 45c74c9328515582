//! The driver makes the tensor maps. This notes what each one says, and explains a refusal.

use super::backend;
use super::driver_api::checked;
use super::hooks::{Arguments, Handler, Hook};
use crate::api::tensor_maps::{Encoding, Tile};
use backend_gpu::Status;
use rules::tensor_map::{self, TensorMap, refusal};
use rules::{Code, Error, Result};

pub fn handler(name: &str) -> Option<Handler> {
    Some(match name {
        "cuTensorMapEncodeTiled" => |hook, arguments| encode(hook, arguments, Tile::Box(arguments.pointer(6)), 7),
        "cuTensorMapEncodeIm2col" => |hook, arguments| {
            let (channels, pixels) = (arguments.0[8] as u32, arguments.0[9] as u32);
            let tile = Tile::Pixels { lower: arguments.pointer(6), upper: arguments.pointer(7), channels, pixels };
            encode(hook, arguments, tile, 10)
        },
        "cuTensorMapReplaceAddress" => replace_address,
        _ => return None,
    })
}

/// `steps` is the index of the first argument after those that describe the tile.
fn encode(hook: &'static Hook, arguments: &Arguments, tile: Tile, steps: usize) -> Status {
    let choice = |index: usize| (arguments.0[index] as u32).into();
    let encoding = Encoding {
        element: choice(1),
        rank: arguments.0[2] as u32,
        address: arguments.0[3],
        sizes: arguments.pointer(4),
        strides: arguments.pointer(5),
        tile,
        steps: arguments.pointer(steps),
        choices: [1, 2, 3, 4].map(|index| choice(steps + index)),
    };
    let Some(map) = backend().contexts.with_model(|model| encoding.map(model)) else { return hook.forward(arguments) };
    // The checks in a kernel count whole bytes.
    follow(hook, arguments, map.map(|map| Some(map).filter(|map| !map.element.is_packed())))
}

fn replace_address(hook: &'static Hook, arguments: &Arguments) -> Status {
    let (old, address) = (arguments.read(0).and_then(|bytes| backend().tensor_maps.find(&bytes)), arguments.0[1]);
    let verdict = tensor_map::check_new_address(address).map_err(refusal);
    follow(hook, arguments, verdict.map(|()| old.map(|old| TensorMap { address, ..old })))
}

/// The driver has the last word. A map that it makes against expectation stays unknown.
fn follow(hook: &'static Hook, arguments: &Arguments, expected: Result<Option<TensorMap>>) -> Status {
    checked(hook, |call| match (hook.forward(arguments), expected) {
        (Err(Code::INVALID_VALUE), Err(reason @ Error::Refused(Code::INVALID_VALUE, _))) => Err(reason),
        (Ok(()), Ok(Some(map))) => {
            if let Some(bytes) = arguments.read(0) {
                backend().tensor_maps.made(call, &bytes, map);
            }
            Ok(())
        }
        (status, _) => Ok(status?),
    })
}
