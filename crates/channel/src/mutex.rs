//! A mutex between processes that a killed owner does not leave locked.

use std::cell::UnsafeCell;
use std::io;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

#[repr(transparent)]
pub struct RobustMutex(UnsafeCell<libc::pthread_mutex_t>);

// SAFETY: only the C library's functions for mutexes touch it.
unsafe impl Sync for RobustMutex {}

/// It stays on the thread that took the lock.
pub struct Guard<'a>(&'a RobustMutex, PhantomData<*const ()>);

impl RobustMutex {
    /// Call this once, before anyone else can reach the mutex.
    pub fn initialize(&self) -> io::Result<()> {
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: the attributes are initialised first, and nobody uses the mutex yet.
        let code = unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(attributes.as_mut_ptr(), libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(self.0.get(), attributes.as_ptr())
        };
        if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
    }

    pub fn lock(&self) -> Option<Guard<'_>> {
        // SAFETY: the mutex is initialised.
        self.guard(unsafe { libc::pthread_mutex_lock(self.0.get()) })
    }

    pub fn is_held(&self) -> bool {
        // SAFETY: the mutex is initialised.
        self.guard(unsafe { libc::pthread_mutex_trylock(self.0.get()) }).is_none()
    }

    fn guard(&self, code: i32) -> Option<Guard<'_>> {
        match code {
            0 => {}
            // SAFETY: this thread now owns the mutex.
            libc::EOWNERDEAD => _ = unsafe { libc::pthread_mutex_consistent(self.0.get()) },
            _ => return None,
        }
        Some(Guard(self, PhantomData))
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        // SAFETY: this thread owns the mutex.
        unsafe { libc::pthread_mutex_unlock(self.0.0.get()) };
    }
}
