//! Gives each PyTorch tensor its own bounds.
//!
//! The caching allocator tells a profiler hook about every block, but only its rounded size. The size that was asked
//! for is seen by wrapping the allocator's virtual `allocate`. Where the calling convention rules that out, a tensor
//! has the bounds of its block.

use super::backend;
use crate::arch::RETURNS_THROUGH_FIRST_ARGUMENT;
use crate::attach::{self, ElfFile};
use crate::libraries::Wrapper;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// `c10::reportMemoryUsageToProfiler(void*, long, size_t, size_t, c10::Device)`
const REPORT_SYMBOL: &str = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
/// `c10::cuda::CUDACachingAllocator::allocator`
const ALLOCATOR_SYMBOL: &str = "_ZN3c104cuda20CUDACachingAllocator9allocatorE";
/// In the virtual table of `c10::Allocator`, `allocate` follows the two destructors.
const ALLOCATE_SLOT: usize = 2;

static ALLOCATOR: AtomicUsize = AtomicUsize::new(0);
static REAL_REPORT: AtomicUsize = AtomicUsize::new(0);
static REAL_ALLOCATE: AtomicUsize = AtomicUsize::new(0);

type Report = extern "C-unwind" fn(u64, i64, usize, usize, u16);
/// It returns a `DataPtr`, which starts with the address, through a hidden first argument.
type Allocate = extern "C-unwind" fn(*mut u64, usize, u64) -> *mut u64;

pub fn wrappers(file: &ElfFile) -> Vec<Wrapper> {
    let Some(real) = file.exported(REPORT_SYMBOL) else { return Vec::new() };
    REAL_REPORT.store(real as usize, Relaxed);
    vec![Wrapper::of(REPORT_SYMBOL, report as Report as usize)]
}

pub fn notice(file: &ElfFile) {
    if file.name() == "libc10_cuda.so" {
        ALLOCATOR.store(file.exported(ALLOCATOR_SYMBOL).unwrap_or(0) as usize, Relaxed);
    }
}

/// Wraps `allocate` once the library's constructors have made the allocator, which is before the next object loads.
pub fn wrap_allocator() {
    let variable = ALLOCATOR.load(Relaxed) as *const *const *mut usize;
    // SAFETY: the symbol is a pointer to the allocator, which starts with its virtual table, which has that slot.
    unsafe {
        if !RETURNS_THROUGH_FIRST_ARGUMENT
            || variable.is_null()
            || (*variable).is_null()
            || REAL_ALLOCATE.load(Relaxed) != 0
        {
            return;
        }
        let slot = (**variable).add(ALLOCATE_SLOT);
        REAL_ALLOCATE.store(*slot, Relaxed);
        // Without it, tensors merely have the bounds of their segments.
        let _ = attach::overwrite(slot as u64, allocate as Allocate as usize as u64);
    }
}

extern "C-unwind" fn report(block: u64, bytes: i64, allocated: usize, reserved: usize, device: u16) {
    REPORTS.set(REPORTS.get() + 1);
    backend().objects.pool_reclaimed(block..block + bytes.unsigned_abs());
    if !RETURNS_THROUGH_FIRST_ARGUMENT && bytes > 0 {
        super::pool_allocated(block, bytes as u64);
    }
    // SAFETY: `wrappers` stored the function of this type.
    let real: Report = unsafe { std::mem::transmute(REAL_REPORT.load(Relaxed)) };
    real(block, bytes, allocated, reserved, device);
}

extern "C-unwind" fn allocate(result: *mut u64, this: usize, bytes: u64) -> *mut u64 {
    // SAFETY: `wrap_allocator` stored the function of this type.
    let real: Allocate = unsafe { std::mem::transmute(REAL_ALLOCATE.load(Relaxed)) };
    backend().objects.pools_are_followed();
    let before = REPORTS.get();
    let result = real(result, this, bytes);
    // SAFETY: the real function has filled the result.
    let address = unsafe { *result };
    if address != 0 && REPORTS.get() != before {
        super::pool_allocated(address, bytes);
        backend_gpu::result_allocated(address..address + bytes);
    }
    result
}

thread_local! {
    /// An allocator that makes none could reuse a block behind our back, so its tensors get no bounds.
    static REPORTS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}
