//! What is learnt from each function of a library on a real GPU, where the library's own code does the work.

use crate::{Library, Reader, Result, Work, blas, fft, lt};

pub trait RealLibrary: Reader {
    /// Calls one of its functions, and returns whether that succeeds.
    fn ask(&self, function: &str, words: &[u64]) -> bool;

    /// For a function that takes a handle and the place of its answer.
    fn answer(&self, function: &str, handle: u64) -> Option<u64> {
        let mut answer = 0u64;
        self.ask(function, &[handle, &raw mut answer as u64]).then_some(answer)
    }
}

type Body<T> = Box<dyn Fn(&dyn RealLibrary, &[u64]) -> T + Send + Sync>;

pub enum Observer {
    /// Runs before the call, and gives its stream and its work.
    Work(Body<Result<(u64, Work)>>),
    /// Runs after a call that has succeeded.
    Setting(Body<()>),
}

impl Observer {
    pub(crate) fn work(
        arity: usize,
        body: impl Fn(&dyn RealLibrary, &[u64]) -> Result<(u64, Work)> + Send + Sync + 'static,
    ) -> Option<(usize, Observer)> {
        Some((arity, Observer::Work(Box::new(body))))
    }

    pub(crate) fn setting(
        arity: usize,
        body: impl Fn(&dyn RealLibrary, &[u64]) + Send + Sync + 'static,
    ) -> Option<(usize, Observer)> {
        Some((arity, Observer::Setting(Box::new(body))))
    }
}

impl Library {
    /// With the number of all of the function's parameters, which are integers or pointers.
    pub fn observer(self, symbol: &str) -> Option<(usize, Observer)> {
        match self {
            Library::Blas => blas::observer(symbol),
            Library::BlasLt => lt::observer(symbol),
            Library::Fft => fft::observer(symbol.strip_prefix(self.prefix())?),
            Library::Sparse | Library::Solver | Library::Dnn | Library::Nccl => None,
        }
    }
}
