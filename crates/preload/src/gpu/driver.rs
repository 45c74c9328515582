//! The real driver, as [`Driver`]. Its functions are looked up directly, so our own calls are not intercepted.

use backend_gpu::{ContextId, Driver, Handle, Owner, Status};
use findings::ObjectKind;
use hardware::DeviceModel;
use rules::Code;
use rules::FunctionAttribute;
use rustc_hash::FxHashMap;
use std::ffi::{CStr, CString, c_char};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

/// The handles up to this one stand for a default stream of the current context.
const LAST_DEFAULT_STREAM: u64 = 2;
const STREAM_NON_BLOCKING: u64 = 1;
const EVENT_DISABLE_TIMING: u64 = 2;
const CAPTURE_MODE_RELAXED: u32 = 2;
const LIMIT_STACK_SIZE: u64 = 0;
const REGISTER_PORTABLE_AND_MAPPED: u64 = 3;
const POINTER_RANGE_START: u32 = 11;
const POINTER_RANGE_SIZE: u32 = 12;
const POINTER_POOL: u32 = 17;
const JIT_ERROR_LOG: u32 = 5;
const JIT_ERROR_LOG_BYTES: u32 = 6;

/// Calls a driver function by name. Every argument is an integer or a pointer, passed as 64 bits.
macro_rules! cu {
    ($name:literal $(, $argument:expr)*) => {{
        static FUNCTION: OnceLock<Option<usize>> = OnceLock::new();
        call(*FUNCTION.get_or_init(|| lookup($name)), &[$($argument as u64),*])
    }};
}

static FUNCTIONS: OnceLock<FxHashMap<String, usize>> = OnceLock::new();

/// Takes the driver's own functions, before its symbols lead to ours.
pub fn remember<'a>(functions: impl Iterator<Item = (&'a str, usize)>) {
    FUNCTIONS.get_or_init(|| functions.map(|(name, address)| (name.to_owned(), address)).collect());
}

pub fn lookup(name: &str) -> Option<usize> {
    FUNCTIONS.get()?.get(name).copied()
}

fn call(function: Option<usize>, arguments: &[u64]) -> Status {
    let function = function.ok_or(Code::NOT_SUPPORTED)?;
    let mut all = super::hooks::Arguments::default();
    all.0[..arguments.len()].copy_from_slice(arguments);
    // SAFETY: each use of `cu!` below passes what the driver's header declares, with pointers to live locals.
    unsafe { all.call(function) }
}

fn c_string(text: &str) -> Status<CString> {
    CString::new(text).map_err(|_| Code::INVALID_VALUE)
}

pub struct RealDriver;

impl RealDriver {
    pub fn kernel_count(&self, container: Handle, is_library: bool) -> u32 {
        let mut count = 0u32;
        let status = match is_library {
            true => cu!("cuLibraryGetKernelCount", &raw mut count, container.0),
            false => cu!("cuModuleGetFunctionCount", &raw mut count, container.0),
        };
        status.map_or(0, |()| count)
    }

    /// Runs a call on a stream with the stream's context current. The driver needs none, but our checks do.
    pub fn in_context_of<T>(&self, stream: Handle, call: impl FnOnce() -> T) -> T {
        let (mut current, mut owner, mut green) = (0u64, 0u64, 0u64);
        let is_pushed = stream.0 > LAST_DEFAULT_STREAM
            && cu!("cuCtxGetCurrent", &raw mut current).is_ok()
            && cu!("cuStreamGetCtx_v2", stream.0, &raw mut owner, &raw mut green).is_ok()
            && (current == 0 || (current != owner && green == 0))
            && cu!("cuCtxPushCurrent_v2", owner).is_ok();
        let result = call();
        if is_pushed {
            let _ = cu!("cuCtxPopCurrent_v2", &raw mut owner);
        }
        result
    }

    /// Drivers from CUDA 12.9 on have a log, which may have several listeners.
    pub fn listen_to_log(&self, listener: extern "C" fn(u64, u32, *const u8, usize)) -> Status {
        let mut handle = 0u64;
        cu!("cuLogsRegisterCallback", listener as usize, 0, &raw mut handle)
    }

    pub fn is_primary_context_active(&self, device: i32) -> bool {
        let (mut flags, mut active) = (0u32, 0i32);
        cu!("cuDevicePrimaryCtxGetState", device, &raw mut flags, &raw mut active).is_ok() && active != 0
    }
}

impl Driver for RealDriver {
    fn current_context(&self) -> Option<(Handle, ContextId)> {
        let (mut context, mut id) = (0u64, 0u64);
        cu!("cuCtxGetCurrent", &raw mut context).ok().filter(|()| context != 0)?;
        thread_local! {
            static LAST: std::cell::Cell<(u64, u64)> = const { std::cell::Cell::new((0, 0)) };
        }
        match cu!("cuCtxGetId", context, &raw mut id) {
            Ok(()) => LAST.set((context, id)),
            // A context that has faulted may refuse to tell.
            Err(_) if LAST.get().0 == context => id = LAST.get().1,
            Err(_) => return None,
        }
        Some((Handle(context), ContextId(id)))
    }

    fn within(&self, context: Handle, work: &mut dyn FnMut()) {
        let (mut mode, mut current) = (CAPTURE_MODE_RELAXED, 0u64);
        let _ = cu!("cuCtxGetCurrent", &raw mut current);
        let is_pushed = current != context.0 && cu!("cuCtxPushCurrent_v2", context.0).is_ok();
        let is_relaxed = cu!("cuThreadExchangeStreamCaptureMode", &raw mut mode).is_ok();
        work();
        if is_relaxed {
            let _ = cu!("cuThreadExchangeStreamCaptureMode", &raw mut mode);
        }
        if is_pushed {
            let _ = cu!("cuCtxPopCurrent_v2", &raw mut current);
        }
    }

    fn device(&self) -> Status<(u32, DeviceModel)> {
        let (mut device, mut memory, mut name) = (0i32, 0u64, [0u8; 256]);
        cu!("cuCtxGetDevice", &raw mut device)?;
        cu!("cuDeviceGetName", name.as_mut_ptr(), name.len() - 1, device)?;
        cu!("cuDeviceTotalMem_v2", &raw mut memory, device)?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        let ask = |attribute: hardware::Attribute| {
            let mut value = 0i32;
            cu!("cuDeviceGetAttribute", &raw mut value, attribute.0, device).map_or(0, |()| value)
        };
        Ok((device as u32, DeviceModel::from_attributes(name, memory, ask)))
    }

    fn synchronize(&self) -> Status {
        cu!("cuCtxSynchronize")
    }

    fn context_flags(&self) -> Status<u32> {
        let mut flags = 0u32;
        cu!("cuCtxGetFlags", &raw mut flags).map(|()| flags)
    }

    fn stack_limit(&self) -> Status<u64> {
        let mut bytes = 0u64;
        cu!("cuCtxGetLimit", &raw mut bytes, LIMIT_STACK_SIZE).map(|()| bytes)
    }

    fn set_stack_limit(&self, bytes: u64) -> Status {
        cu!("cuCtxSetLimit", LIMIT_STACK_SIZE, bytes)
    }

    fn create_stream(&self) -> Status<Handle> {
        let mut stream = 0u64;
        cu!("cuStreamCreate", &raw mut stream, STREAM_NON_BLOCKING).map(|()| Handle(stream))
    }

    fn is_capturing(&self, stream: Handle) -> bool {
        let mut status = 0u32;
        cu!("cuStreamIsCapturing", stream.0, &raw mut status).is_ok() && status != 0
    }

    fn record_event(&self, stream: Handle) -> Status<Handle> {
        let mut event = 0u64;
        cu!("cuEventCreate", &raw mut event, EVENT_DISABLE_TIMING)?;
        cu!("cuEventRecord", event, stream.0).map(|()| Handle(event))
    }

    fn wait_for_event(&self, event: Handle) -> Status {
        cu!("cuEventSynchronize", event.0)
    }

    fn query_event(&self, event: Handle) -> Status {
        cu!("cuEventQuery", event.0)
    }

    fn destroy_event(&self, event: Handle) -> Status {
        cu!("cuEventDestroy_v2", event.0)
    }

    fn create_timed_event(&self) -> Status<Handle> {
        let mut event = 0u64;
        cu!("cuEventCreate", &raw mut event, 0).map(|()| Handle(event))
    }

    fn record(&self, event: Handle, stream: Handle) -> Status {
        cu!("cuEventRecord", event.0, stream.0)
    }

    fn seconds_between(&self, start: Handle, end: Handle) -> Status<f64> {
        let mut milliseconds = 0f32;
        cu!("cuEventElapsedTime", &raw mut milliseconds, start.0, end.0).map(|()| f64::from(milliseconds) / 1e3)
    }

    fn allocate(&self, bytes: u64) -> Status<u64> {
        let mut address = 0u64;
        cu!("cuMemAlloc_v2", &raw mut address, bytes).map(|()| address)
    }

    fn free(&self, kind: ObjectKind, address: u64) -> Status {
        if kind == ObjectKind::Pinned { cu!("cuMemFreeHost", address) } else { cu!("cuMemFree_v2", address) }
    }

    fn allocate_mapped(&self, bytes: u64) -> Status<(&'static [AtomicU64], u64)> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping, at an address of the kernel's choice, disturbs nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes as usize, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(Code::OUT_OF_MEMORY);
        }
        let mut on_device = 0u64;
        cu!("cuMemHostRegister_v2", start, bytes, REGISTER_PORTABLE_AND_MAPPED)?;
        cu!("cuMemHostGetDevicePointer_v2", &raw mut on_device, start, 0)?;
        // SAFETY: the mapping is aligned, zeroed and never unmapped, and the host only uses it atomically.
        Ok((unsafe { std::slice::from_raw_parts(start.cast(), bytes as usize / 8) }, on_device))
    }

    fn free_memory(&self) -> Status<u64> {
        let (mut free, mut total) = (0u64, 0u64);
        cu!("cuMemGetInfo_v2", &raw mut free, &raw mut total).map(|()| free)
    }

    fn fill(&self, stream: Handle, address: u64, value: u32, words: u64) -> Status {
        cu!("cuMemsetD32Async", address, value, words, stream.0)
    }

    fn write_in_order(&self, stream: Handle, address: u64, value: u32) -> Status {
        cu!("cuStreamWriteValue32_v2", stream.0, address, value, 0)
    }

    fn wait_for_value(&self, stream: Handle, address: u64, value: u32) -> Status {
        cu!("cuStreamWaitValue32_v2", stream.0, address, value, 0)
    }

    fn copy(&self, stream: Handle, to: u64, from: u64, bytes: u64) -> Status {
        cu!("cuMemcpyDtoDAsync_v2", to, from, bytes, stream.0)
    }

    fn launch_one_thread(&self, stream: Handle, function: Handle) -> Status {
        cu!("cuLaunchKernel", function.0, 1, 1, 1, 1, 1, 1, 0, stream.0, 0, 0)
    }

    fn wait(&self, stream: Handle) -> Status {
        cu!("cuStreamSynchronize", stream.0)
    }

    fn query(&self, stream: Handle) -> Status {
        cu!("cuStreamQuery", stream.0)
    }

    fn write(&self, stream: Handle, address: u64, bytes: &[u8]) -> Status {
        cu!("cuMemcpyHtoDAsync_v2", address, bytes.as_ptr(), bytes.len(), stream.0)?;
        self.wait(stream)
    }

    fn read(&self, stream: Handle, address: u64, bytes: &mut [u8]) -> Status {
        cu!("cuMemcpyDtoHAsync_v2", bytes.as_mut_ptr(), address, bytes.len(), stream.0)?;
        self.wait(stream)
    }

    fn range(&self, address: u64) -> Option<Range<u64>> {
        let (mut start, mut size) = (0u64, 0u64);
        let (attributes, mut results) = ([POINTER_RANGE_START, POINTER_RANGE_SIZE], [&raw mut start, &raw mut size]);
        cu!("cuPointerGetAttributes", attributes.len(), attributes.as_ptr(), results.as_mut_ptr(), address).ok()?;
        Some(start..start + size).filter(|range| range.contains(&address))
    }

    fn pool_of(&self, address: u64) -> Option<Handle> {
        let mut pool = 0u64;
        let (attributes, mut results) = ([POINTER_POOL], [&raw mut pool]);
        cu!("cuPointerGetAttributes", attributes.len(), attributes.as_ptr(), results.as_mut_ptr(), address).ok()?;
        (pool != 0).then_some(Handle(pool))
    }

    fn is_host_memory(&self, address: u64) -> bool {
        let mut byte = 0u8;
        let [here, there] =
            [(&raw mut byte).cast(), address as *mut _].map(|iov_base| libc::iovec { iov_base, iov_len: 1 });
        // SAFETY: one byte is written, to a local. A bad address gives an error and no fault.
        unsafe { libc::process_vm_readv(libc::getpid(), &here, 1, &there, 1, 0) == 1 }
    }

    fn load(&self, ptx: &str) -> Result<Handle, String> {
        // A driver runs the machine code of a toolkit that is newer than itself, but refuses that toolkit's PTX.
        let mut release = 0u32;
        cu!("cuDriverGetVersion", &raw mut release).map_err(|code| format!("error {}", code.0))?;
        let ptx = ptx::with_version_at_most(ptx, ptx::newest_version((release / 1000, release % 1000 / 10)));
        let text = CString::new(ptx).map_err(|error| error.to_string())?;
        let (mut module, mut log) = (0u64, [0u8; 400]);
        let (options, mut values) =
            ([JIT_ERROR_LOG, JIT_ERROR_LOG_BYTES], [log.as_mut_ptr() as u64, log.len() as u64 - 1]);
        let status = cu!(
            "cuModuleLoadDataEx",
            &raw mut module,
            text.as_ptr(),
            options.len(),
            options.as_ptr(),
            values.as_mut_ptr()
        );
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        status.map(|()| Handle(module)).map_err(|code| format!("error {} {log}", code.0))
    }

    fn function(&self, module: Handle, name: &str) -> Status<Handle> {
        let (mut function, name) = (0u64, c_string(name)?);
        cu!("cuModuleGetFunction", &raw mut function, module.0, name.as_ptr()).map(|()| Handle(function))
    }

    fn function_of_kernel(&self, kernel: Handle) -> Status<Handle> {
        let mut function = 0u64;
        cu!("cuKernelGetFunction", &raw mut function, kernel.0).map(|()| Handle(function))
    }

    fn function_name(&self, function: Handle) -> Option<String> {
        let mut name: *const c_char = std::ptr::null();
        let found = cu!("cuFuncGetName", &raw mut name, function.0)
            .or_else(|_| cu!("cuKernelGetName", &raw mut name, function.0));
        if found.is_err() || name.is_null() {
            return None;
        }
        // SAFETY: the driver has given a C string, which lives as long as the function.
        Some(unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned())
    }

    fn variable(&self, owner: Owner, name: &str) -> Status<u64> {
        let (mut address, mut size, name) = (0u64, 0u64, c_string(name)?);
        match owner {
            Owner::Module(module) => {
                cu!("cuModuleGetGlobal_v2", &raw mut address, &raw mut size, module.0, name.as_ptr())
            }
            Owner::Library(library) => {
                cu!("cuLibraryGetManaged", &raw mut address, &raw mut size, library.0, name.as_ptr())
                    .or_else(|_| cu!("cuLibraryGetGlobal", &raw mut address, &raw mut size, library.0, name.as_ptr()))
            }
        }?;
        Ok(address)
    }

    fn attribute(&self, function: Handle, attribute: FunctionAttribute) -> Status<i32> {
        let mut value = 0i32;
        cu!("cuFuncGetAttribute", &raw mut value, attribute, function.0).map(|()| value)
    }

    fn set_attribute(&self, function: Handle, attribute: FunctionAttribute, value: i32) -> Status {
        cu!("cuFuncSetAttribute", function.0, attribute, value)
    }
}
