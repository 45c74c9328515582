//! Loading and linking code at run time. A module and a library are the same thing here.

use crate::abi::{In, Out, Served, Text, api};
use crate::process::runtime;
use findings::Obstacle;
use parking_lot::Mutex;
use ptx::Image;
use runtime::cpu::Linker;
use runtime::{Call, Code, Error, Result};
use std::collections::BTreeMap;

/// The wrapper's version with `-rdc=true`.
const LINKED: u32 = 2;
/// Among `CUjit_option`. Each is followed by the option for its size.
const LOG_BUFFERS: [u32; 2] = [3, 5];
/// Among `CUjitInputType`; cubins, PTX and fatbins come before it.
const HOST_OBJECT: u32 = 3;

static LINKERS: Mutex<BTreeMap<u64, Box<Linker>>> = Mutex::new(BTreeMap::new());

/// What nvcc puts around a fatbin.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Wrapper {
    magic: u32,
    version: u32,
    pub image: In<u8>,
    objects: In<In<u8>>,
}

impl Wrapper {
    /// The fatbins of the objects that the image was linked from.
    pub fn objects(&self) -> Result<Vec<&'static [u8]>> {
        let count = if self.version == LINKED { usize::MAX } else { 0 };
        (0..count)
            .map_while(|index| self.objects.at(index).ok().filter(|image| !image.is_null()))
            .map(image_at)
            .collect()
    }
}

/// A fatbin, a cubin or PTX text, of which only the start is known.
pub fn image_at(start: In<u8>) -> Result<&'static [u8]> {
    if start.cast().get().ok() == Some(ptx::WRAPPER_MAGIC) {
        return image_at(start.cast::<Wrapper>().get()?.image);
    }
    if Image::detect(start.slice(4)?) == Image::Ptx {
        return start.text().bytes();
    }
    let size = ptx::image_size(|offset, len| start.slice(offset + len).map_or(&[], |bytes| &bytes[offset..]));
    start.slice(size.map_err(|error| Obstacle::DamagedFatbin { detail: error.to_string() })?)
}

fn read_file(path: Text) -> Result<Vec<u8>> {
    std::fs::read(path.path()?).map_err(|_| Code::FILE_NOT_FOUND.into())
}

/// Nothing is compiled here, so the logs stay empty.
fn clear_logs(count: u32, options: In<u32>, values: In<Out<u8>>) -> Result {
    for (index, option) in options.slice(count as usize)?.iter().enumerate() {
        if LOG_BUFFERS.contains(option) {
            values.at(index)?.offer(0);
        }
    }
    Ok(())
}

fn with_linker<T>(handle: u64, action: impl FnOnce(&mut Linker) -> Result<T>) -> Result<T> {
    action(LINKERS.lock().get_mut(&handle).ok_or(Code::INVALID_HANDLE)?)
}

fn add_to_link(linker: u64, kind: u32, image: &[u8]) -> Result {
    if kind >= HOST_OBJECT {
        return Err(Error::Unsupported("host objects, archives and NVVM IR as input"));
    }
    with_linker(linker, |linker| linker.add(image, runtime().model.architecture()))
}

fn find_kernel(call: &Call, kernel: Out<u64>, code: u64, name: Text) -> Result {
    kernel.set(*call.lock()?.kernels_in(code, Some(name.get()?))?.first().ok_or(Code::NOT_FOUND)?)
}

api! {
    fn cuModuleLoad(call, module: Out<u64>, path: Text) {
        module.make(|| call.enter()?.load_code(read_file(path)?))
    }
    fn cuModuleLoadData | cuModuleLoadFatBinary(call, module: Out<u64>, image: In<u8>) {
        module.make(|| call.enter()?.load_code(image_at(image)?.to_vec()))
    }
    fn cuModuleLoadDataEx(call, module: Out<u64>, image: In<u8>, count: u32, options: In<u32>, values: In<Out<u8>>) {
        clear_logs(count, options, values)?;
        module.make(|| call.enter()?.load_code(image_at(image)?.to_vec()))
    }
    fn cuLibraryLoadData | cudaLibraryLoadData(
        call, library: Out<u64>, image: In<u8>, options: In<u32>, values: In<Out<u8>>, count: u32,
    ) {
        clear_logs(count, options, values)?;
        library.make(|| call.lock()?.load_code(image_at(image)?.to_vec()))
    }
    fn cuLibraryLoadFromFile | cudaLibraryLoadFromFile(
        call, library: Out<u64>, path: Text, options: In<u32>, values: In<Out<u8>>, count: u32,
    ) {
        clear_logs(count, options, values)?;
        library.make(|| call.lock()?.load_code(read_file(path)?))
    }
    fn cuModuleUnload | cuLibraryUnload | cudaLibraryUnload(call, code: u64) {
        call.lock()?.unload_code(code)
    }
    fn cuLibraryGetModule(call, module: Out<u64>, library: u64) {
        call.enter()?.check_code(library)?;
        module.set(library)
    }
    fn cuModuleGetFunction | cuLibraryGetKernel | cudaLibraryGetKernel(call, kernel: Out<u64>, code: u64, name: Text) {
        find_kernel(call, kernel, code, name)
    }
    fn cuModuleGetFunctionCount | cuLibraryGetKernelCount | cudaLibraryGetKernelCount(
        call, count: Out<u32>, code: u64,
    ) {
        count.set(call.lock()?.kernels_in(code, None)?.len() as u32)
    }
    fn cuModuleEnumerateFunctions | cuLibraryEnumerateKernels | cudaLibraryEnumerateKernels(
        call, kernels: Out<u64>, room: u32, code: u64,
    ) {
        let mut all = call.lock()?.kernels_in(code, None)?;
        all.truncate(room as usize);
        kernels.set_all(&all)
    }
    fn cuModuleGetGlobal_v2 | cuLibraryGetGlobal | cuLibraryGetManaged | cudaLibraryGetGlobal | cudaLibraryGetManaged(
        call, address: Out<u64>, size: Out<u64>, code: u64, name: Text,
    ) {
        let variable = call.enter()?.variable_in(code, name.get()?)?;
        address.offer(variable.0);
        size.offer(variable.1);
        Ok(())
    }

    fn cuLinkCreate | cuLinkCreate_v2(call, count: u32, options: In<u32>, values: In<Out<u8>>, linker: Out<u64>) {
        call.enter()?;
        clear_logs(count, options, values)?;
        linker.make(|| {
            let linker = Box::new(Linker::default());
            let handle = &raw const *linker as u64;
            LINKERS.lock().insert(handle, linker);
            Ok(handle)
        })
    }
    fn cuLinkAddData | cuLinkAddData_v2(_call, linker: u64, kind: u32, image: In<u8>, size: usize) {
        add_to_link(linker, kind, image.slice(size)?)
    }
    fn cuLinkAddFile | cuLinkAddFile_v2(_call, linker: u64, kind: u32, path: Text) {
        add_to_link(linker, kind, &read_file(path)?)
    }
    fn cuLinkComplete(_call, linker: u64, image: Out<*const u8>, size: Out<usize>) {
        with_linker(linker, |linker| {
            let bytes = linker.complete()?;
            size.offer(bytes.len());
            image.set(bytes.as_ptr())
        })
    }
    fn cuLinkDestroy(_call, linker: u64) {
        LINKERS.lock().remove(&linker).map(drop).ok_or_else(|| Code::INVALID_HANDLE.into())
    }
}
