//! The Runtime and the Driver API, side by side, a subject to a file.

mod arrays;
mod batches;
mod contexts;
mod copies;
mod devices;
mod entry_points;
mod errors;
mod functions;
mod graph_nodes;
mod graphs;
mod jit_options;
mod launches;
mod logs;
mod managed;
mod memory;
mod modules;
mod node_parameters;
mod pools;
mod properties;
mod registration;
mod shaped_copies;
mod streams;
pub mod tensor_maps;
mod texture_references;
mod textures;
mod virtual_memory;

pub use devices::CUDA_13;
pub use launches::{Arguments as KernelArguments, Config};
pub use node_parameters::{KernelNode, LibraryKernelNode};

use crate::abi::{Entry, last_error};

/// The length of an attribute's value before CUDA 11.8, which padded it.
const ATTRIBUTE_WORDS_IN_11: usize = 8;

pub fn entries() -> Vec<Entry> {
    [
        arrays::entries(),
        batches::entries(),
        contexts::entries(),
        copies::entries(),
        devices::entries(),
        entry_points::entries(),
        errors::entries(),
        functions::entries(),
        graph_nodes::entries(),
        graphs::entries(),
        launches::entries(),
        logs::entries(),
        managed::entries(),
        memory::entries(),
        modules::entries(),
        pools::entries(),
        registration::entries(),
        shaped_copies::entries(),
        streams::entries(),
        tensor_maps::entries(),
        texture_references::entries(),
        textures::entries(),
        virtual_memory::entries(),
        irregular(),
    ]
    .concat()
}

/// The functions that return something else than a status.
fn irregular() -> Vec<Entry> {
    let functions: [(&str, *const ()); _] = [
        ("__cudaRegisterFatBinary", registration::register_fatbin as _),
        ("__cudaInitModule", registration::initialize_module as _),
        ("cudaGetLastError", last_error::take_last_error as _),
        ("cudaPeekAtLastError", last_error::peek_at_last_error as _),
        ("cudaGetErrorName", errors::runtime_error_name as _),
        ("cudaGetErrorString", errors::runtime_error_text as _),
        ("cudaCreateChannelDesc", arrays::create_channel_description as _),
    ];
    let entry = |(name, address): (_, *const ())| Entry {
        name,
        addresses: [address as usize; 2],
        transfer: None,
        #[cfg(test)]
        parameters: None,
    };
    functions.map(entry).into()
}
