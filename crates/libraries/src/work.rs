//! What one call does on its stream.

use crate::matrix::Matrix;
use crate::{Reader, Result, View, require, unsupported};
use rules::elements::Operand;
use std::cell::RefCell;
use std::collections::BTreeMap;

/// A band or a packed triangle is computed as a full matrix, so it may have this many elements.
const MAX_FILLED_ELEMENTS: usize = 1 << 28;
/// Listing the arrays of a larger batch would cost more than a GPU's work on them.
pub(crate) const MAX_LISTED_ENTRIES: u64 = 1024;

pub(crate) struct Job {
    inputs: Vec<View>,
    outputs: Vec<View>,
    compute: Box<dyn FnOnce(Vec<Matrix>) -> Vec<Matrix>>,
}

/// Reads what decides the jobs, such as `beta` or a table of pointers. `None` if that is not known yet.
pub(crate) type Peek<'a> = &'a dyn Fn(View) -> Result<Option<Matrix>>;
/// Gives the job for one entry of a batch, unless there is nothing to do.
type Plan = Box<dyn Fn(Peek, u64) -> Result<Option<Job>> + Send + Sync>;

pub struct Work {
    plan: Plan,
    entries: u64,
    /// The host's scalars as they were at the call, by their parameters.
    scalars: BTreeMap<&'static str, Matrix>,
    /// What the first entries are known at the call to touch on the device, and whether they write it.
    pub views: Vec<(View, bool)>,
    /// The call returns a result to the host, so it waits for its stream.
    pub returns_result: bool,
}

/// The bytes of views, when the work runs.
pub trait Memory {
    /// Lends the bytes from the view's address to its last element.
    fn with_bytes(&self, view: &View, operand: &Operand, action: &mut dyn FnMut(&mut [u8])) -> Result;
}

impl Job {
    pub fn new(
        inputs: impl Into<Vec<View>>,
        outputs: impl Into<Vec<View>>,
        compute: impl FnOnce(Vec<Matrix>) -> Vec<Matrix> + 'static,
    ) -> Job {
        Job { inputs: inputs.into(), outputs: outputs.into(), compute: Box::new(compute) }
    }

    fn views(&self) -> impl Iterator<Item = (&View, bool)> {
        self.inputs.iter().map(|view| (view, false)).chain(self.outputs.iter().map(|view| (view, true)))
    }
}

impl Work {
    /// Fails as the library does for wrong arguments. `invalid` is its status for those.
    pub(crate) fn new(
        program: &dyn Reader,
        invalid: u32,
        entries: u64,
        plan: impl Fn(Peek, u64) -> Result<Option<Job>> + Send + Sync + 'static,
    ) -> Result<Work> {
        let (scalars, views) = (RefCell::new(BTreeMap::new()), RefCell::new(Vec::new()));
        let peek = |view: View| {
            if !view.is_on_host {
                views.borrow_mut().push((view, false));
                return Ok(None);
            }
            let mut bytes = vec![0; view.operand(false).elements.hull().end as usize];
            require(program.read(view.address, &mut bytes), invalid, view.name)?;
            Ok(Some(scalars.borrow_mut().entry(view.name).or_insert(view.load(&bytes)).clone()))
        };
        let listed = 0..entries.min(MAX_LISTED_ENTRIES);
        let jobs: Vec<Job> = listed.filter_map(|entry| plan(&peek, entry).transpose()).collect::<Result<_>>()?;
        let (mut views, mut returns_result) = (views.into_inner(), false);
        for (view, writes) in jobs.iter().flat_map(Job::views) {
            if view.filled_elements() > MAX_FILLED_ELEMENTS {
                return unsupported("a band or a triangle of a matrix with over 16,384 rows");
            }
            if view.is_on_host {
                returns_result |= writes;
            } else {
                views.push((view.clone(), writes));
            }
        }
        Ok(Work { plan: Box::new(plan), entries, scalars: scalars.into_inner(), views, returns_result })
    }

    /// Returns all that it has touched on the device.
    pub fn run(&self, memory: &dyn Memory) -> Result<Vec<Operand<'static>>> {
        let operands = RefCell::new(Vec::new());
        let touch = |view: &View, writes: bool, action: &mut dyn FnMut(&mut [u8])| {
            let operand = view.operand(writes);
            memory.with_bytes(view, &operand, action)?;
            if !view.is_on_host {
                operands.borrow_mut().push(operand);
            }
            Result::Ok(())
        };
        let load = |view: &View| {
            let mut matrix = None;
            touch(view, false, &mut |bytes| matrix = Some(view.load(bytes)))?;
            Ok(matrix.expect("the bytes were lent"))
        };
        let peek =
            |view: View| if view.is_on_host { Ok(self.scalars.get(view.name).cloned()) } else { load(&view).map(Some) };
        // Nothing is computed, or allocated, for a call that has a bad array.
        for entry in 0..self.entries {
            for (view, writes) in (self.plan)(&peek, entry)?.iter().flat_map(Job::views) {
                memory.with_bytes(view, &view.operand(writes), &mut |_| {})?;
                require(view.is_aligned(), 0, view.name)?;
            }
        }
        operands.borrow_mut().clear();
        for entry in 0..self.entries {
            let Some(Job { inputs, outputs, compute }) = (self.plan)(&peek, entry)? else { continue };
            let results = compute(inputs.iter().map(load).collect::<Result<_>>()?);
            for (view, result) in outputs.iter().zip(results) {
                touch(view, true, &mut |bytes| view.store(&result, bytes))?;
            }
        }
        Ok(operands.into_inner())
    }
}
