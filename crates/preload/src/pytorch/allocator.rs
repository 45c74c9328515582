//! Wraps the virtual functions of PyTorch's caching allocator, so that each storage gets an address of its own.
//!
//! The allocator still does all of its bookkeeping, so its statistics, its pools and its errors are the real ones. It
//! only ever sees the addresses of its own blocks.

use super::call_of;
use crate::abi::{Served, report_failure};
use crate::arch::RETURNS_THROUGH_FIRST_ARGUMENT;
use crate::attach::{self, ElfFile};
use crate::process::{self};
use crate::python;
use backend_cpu::{LentBytes, StreamHandle};
use findings::{Check, UncheckedReason, UncheckedSubject};
use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

const CLASS: &str = "N3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocator";
/// The device index that means the thread's current device.
const CURRENT_DEVICE: i8 = -1;

/// Every wrapped function takes at most six words, and returns at most two.
type Method = extern "C-unwind" fn(u64, u64, u64, u64, u64, u64) -> Pair;
type Deleter = extern "C-unwind" fn(u64);

#[repr(C)]
struct Pair(u64, u64);

/// `c10::DataPtr`, with libstdc++'s `unique_ptr`.
#[repr(C)]
#[derive(Clone, Copy)]
struct DataPtr {
    data: u64,
    deleter: u64,
    context: u64,
    device: u64,
}

struct Library {
    free_block: Deleter,
    current_stream: extern "C-unwind" fn(i8) -> Pair,
    stream_handle: extern "C-unwind" fn(&Pair) -> u64,
}

/// How each wrapped function's mangled name goes on after its class, its wrapper, and whether it must be there.
const METHODS: [(&str, Method, bool); 11] = [
    ("8allocateE", allocate::<0>, true),
    ("11raw_deleterE", raw_deleter, true),
    ("12recordStreamE", record_stream::<2>, true),
    ("10raw_deleteE", raw_delete::<3>, true),
    ("19beginAllocateToPoolE", begin_private_pool::<4>, true),
    ("17endAllocateToPoolE", end_private_pool::<5>, true),
    ("17getBaseAllocationE", with_blocks::<6>, false),
    ("14shareIpcHandleE", with_blocks::<7>, false),
    ("20getContextForPointerE", with_blocks::<8>, false),
    ("14annotateMemoryE", with_blocks::<9>, false),
    ("22allocation_stream_infoE", with_blocks::<10>, false),
];

static ORIGINALS: [AtomicU64; METHODS.len()] = [const { AtomicU64::new(0) }; METHODS.len()];
static LIBRARY: OnceLock<Library> = OnceLock::new();
static PRIVATE_POOLS_IN_USE: AtomicU64 = AtomicU64::new(0);
static PRIVATE_BLOCKS_MUST_SHOW: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// What the next storage of this thread is to hold.
    pub(super) static LENT: Cell<Option<LentBytes>> = const { Cell::new(None) };
}

pub fn attach(file: &ElfFile) -> std::io::Result<()> {
    if file.name() != "libc10_cuda.so" {
        return Ok(());
    }
    let functions = file.functions(&["_ZN3c104cuda", "_ZNK3c104cuda"]);
    // Whether a function is `const` or `static` differs between versions.
    let find = |start: &str| {
        let plain = |name: &str| name.replacen("_ZNK", "_ZN", 1).replacen("NativeL", "Native", 1);
        let mut whole = functions.iter().filter(|function| !function.name.contains('.'));
        whole.find(|function| plain(function.name).starts_with(start)).map(|function| function.address)
    };
    let table = file.variable(&format!("_ZTV{CLASS}E")).unwrap_or_default();
    let slot_of = |address: u64| {
        // SAFETY: the range is that of the class's virtual table, which the loader has relocated.
        table.clone().step_by(8).find(|&slot| unsafe { *(slot as *const u64) } == address).map(|slot| (slot, address))
    };
    let slots = METHODS.map(|(name, ..)| find(&format!("_Z{CLASS}{name}")).and_then(slot_of));
    let is_complete = METHODS.iter().zip(&slots).all(|((.., is_needed), slot)| slot.is_some() || !is_needed);
    let helpers = [
        "_ZN3c104cuda20CUDACachingAllocator6Native16local_raw_deleteE",
        "_ZN3c104cuda20getCurrentCUDAStreamEa",
        "_ZN3c104cuda10CUDAStream6streamEv",
    ];
    let (true, [Some(free_block), Some(current_stream), Some(stream_handle)]) =
        (is_complete && RETURNS_THROUGH_FIRST_ARGUMENT, helpers.map(find))
    else {
        PRIVATE_BLOCKS_MUST_SHOW.store(true, Relaxed);
        list_pooled_tensors(UncheckedReason::UnknownPool);
        return Ok(());
    };
    // SAFETY: the mangled names give these signatures, and a `CUDAStream` is two words that are copied plainly.
    LIBRARY.get_or_init(|| unsafe {
        Library {
            free_block: std::mem::transmute::<u64, Deleter>(free_block),
            current_stream: std::mem::transmute::<u64, extern "C-unwind" fn(i8) -> Pair>(current_stream),
            stream_handle: std::mem::transmute::<u64, extern "C-unwind" fn(&Pair) -> u64>(stream_handle),
        }
    });
    for (index, (slot, address)) in slots.into_iter().enumerate().filter_map(|(index, slot)| Some((index, slot?))) {
        ORIGINALS[index].store(address, Relaxed);
        attach::overwrite(slot, METHODS[index].1 as usize as u64)?;
    }
    Ok(())
}

fn list_pooled_tensors(reason: UncheckedReason) {
    process::reporter().unchecked(UncheckedSubject::PooledTensors, reason, &[Check::Memory, Check::Init]);
}

/// `torch.compile`'s graphs compare the addresses of their tensors with those in the allocator's snapshots.
#[unsafe(no_mangle)]
pub extern "C" fn warpgrind_show_private_blocks() {
    PRIVATE_BLOCKS_MUST_SHOW.store(true, Relaxed);
}

fn library() -> &'static Library {
    LIBRARY.get().expect("nothing is wrapped before the library is known")
}

fn original(index: usize) -> Method {
    // SAFETY: `attach` stored a function there, and the calling convention lets it ignore words that it does not take.
    unsafe { std::mem::transmute::<u64, Method>(ORIGINALS[index].load(Relaxed)) }
}

fn block_of(address: u64) -> u64 {
    let call = call_of("record_stream");
    crate::reentry::inside(|| call.lock().ok()?.block_of(address)).unwrap_or(address)
}

extern "C-unwind" fn allocate<const INDEX: usize>(result: u64, this: u64, size: u64, _: u64, _: u64, _: u64) -> Pair {
    let call = call_of("torch.empty");
    // The lines come first, since waiting for the interpreter's lock under the allocator's could deadlock.
    python::with_lines_noted(&call, || {
        let lent = LENT.take();
        original(INDEX)(result, this, size, 0, 0, 0);
        // SAFETY: the function returns a `DataPtr` through its first argument, and has filled it.
        let pointer = unsafe { &mut *(result as *mut DataPtr) };
        // Without caching, each storage is an allocation of its own.
        if pointer.deleter != library().free_block as usize as u64 {
            return;
        }
        pointer.deleter = delete as Deleter as usize as u64;
        if pointer.data == 0 {
            return;
        }
        if PRIVATE_BLOCKS_MUST_SHOW.load(Relaxed) && PRIVATE_POOLS_IN_USE.load(Relaxed) > 0 {
            return list_pooled_tensors(UncheckedReason::CompiledGraphPool);
        }
        let stream = StreamHandle((library().stream_handle)(&(library().current_stream)(CURRENT_DEVICE)));
        match crate::reentry::inside(|| call.enter()?.add_storage(pointer.data, size, stream, lent)) {
            Ok(address) => (pointer.data, pointer.context) = (address, address),
            Err(error) => _ = report_failure(&call, error),
        }
    });
    Pair(result, 0)
}

/// Returns the storage's block.
fn take_back(address: u64) -> u64 {
    if address == 0 {
        return 0;
    }
    let call = call_of("del");
    let free = || crate::reentry::inside(|| call.lock().ok()?.free_storage(address));
    let block = python::with_lines_noted(&call, free).unwrap_or(address);
    python::release_dropped_references();
    block
}

extern "C-unwind" fn delete(address: u64) {
    // A forked child cannot look the block up, and has no use for the pool either.
    if !process::started_runtime().is_some_and(|runtime| runtime.is_forked()) {
        (library().free_block)(take_back(address));
    }
}

extern "C-unwind" fn raw_deleter(this: u64, _: u64, _: u64, _: u64, _: u64, _: u64) -> Pair {
    let Pair(real, _) = original(1)(this, 0, 0, 0, 0, 0);
    Pair(if real == library().free_block as usize as u64 { delete as Deleter as usize as u64 } else { real }, 0)
}

extern "C-unwind" fn raw_delete<const INDEX: usize>(this: u64, address: u64, _: u64, _: u64, _: u64, _: u64) -> Pair {
    original(INDEX)(this, take_back(address), 0, 0, 0, 0)
}

extern "C-unwind" fn record_stream<const INDEX: usize>(this: u64, at: u64, a: u64, b: u64, _: u64, _: u64) -> Pair {
    // SAFETY: the first parameter is a reference to a `DataPtr`. The copy owns nothing.
    let mut pointer = unsafe { *(at as *const DataPtr) };
    if pointer.deleter == delete as Deleter as usize as u64 {
        let block = block_of(pointer.data);
        pointer = DataPtr { data: block, context: block, deleter: library().free_block as usize as u64, ..pointer };
    }
    original(INDEX)(this, &raw const pointer as u64, a, b, 0, 0)
}

/// For a function whose first parameter is an address. It comes second or third, after a hidden one for the result.
extern "C-unwind" fn with_blocks<const INDEX: usize>(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64) -> Pair {
    original(INDEX)(a, block_of(b), block_of(c), d, e, f)
}

extern "C-unwind" fn begin_private_pool<const INDEX: usize>(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64) -> Pair {
    let result = original(INDEX)(a, b, c, d, e, f);
    PRIVATE_POOLS_IN_USE.fetch_add(1, Relaxed);
    result
}

extern "C-unwind" fn end_private_pool<const INDEX: usize>(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64) -> Pair {
    let result = original(INDEX)(a, b, c, d, e, f);
    PRIVATE_POOLS_IN_USE.fetch_sub(1, Relaxed);
    result
}
