//! What one call does on its stream.

use crate::matrix::Matrix;
use crate::{Reader, Result, View, require};
use hardware::transfers::Product;
use rules::elements::{Entries, Operand};
use rules::limits::gpu::MAX_TABLE_ENTRIES;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

pub(crate) struct Job {
    inputs: Vec<View>,
    outputs: Vec<View>,
    compute: Box<dyn FnOnce(Vec<Matrix>) -> Vec<Matrix>>,
    is_product: bool,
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
    /// What the first two entries are known at the call to touch on the device, and whether they write it.
    pub views: Vec<(View, bool)>,
    /// Tables of pointers give each entry's arrays. Otherwise the entries lie at equal distances.
    pub(crate) has_tables: bool,
    /// It must be valid, but which of its bytes the library uses is not known.
    pub workspace: Option<View>,
    /// The call returns a result to the host, so it waits for its stream.
    pub returns_result: bool,
}

/// What running a call has done.
pub struct Done {
    pub operands: Vec<Operand<'static>>,
    /// The first NaN or infinity that it has made of finite inputs.
    pub bad_result: Option<findings::BadResult>,
    pub product: Product,
}

/// What a call touches on the device.
pub struct Footprint {
    /// The lowest entry of each array, and whether it is written.
    pub arrays: Vec<(View, Entries, bool)>,
    /// False if arrays are missing, since a table of pointers was not read to its end.
    pub is_complete: bool,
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
        Job { inputs: inputs.into(), outputs: outputs.into(), compute: Box::new(compute), is_product: false }
    }

    /// Says that its first output has the product of its first two inputs, if it reads those.
    pub fn of_product(self) -> Job {
        Job { is_product: true, ..self }
    }

    /// Nothing for a product with a vector, whose bytes decide its time.
    fn product(&self) -> Option<Product> {
        let ([a, b, ..], [c, ..]) = (&self.inputs[..], &self.outputs[..]) else { return None };
        // Each of m, n and k is a side of two of them, however they are transposed.
        let squared: f64 = [a, b, c].iter().map(|view| view.rows as f64 * view.columns as f64).product();
        let multiply_adds = squared.sqrt() * if a.ty.is_complex { 4.0 } else { 1.0 };
        let product = Product { multiply_adds, number_bytes: a.ty.part.size() as u32 };
        if self.is_product && c.rows.min(c.columns) > 1 { Some(product) } else { None }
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
            require(program.read(view.address, &mut bytes), invalid, view.name, crate::NOT_HOSTS)?;
            Ok(Some(scalars.borrow_mut().entry(view.name).or_insert(view.load(&bytes)).clone()))
        };
        let listed = 0..entries.min(2);
        let jobs: Vec<Job> = listed.filter_map(|entry| plan(&peek, entry).transpose()).collect::<Result<_>>()?;
        let (mut views, mut returns_result) = (views.into_inner(), false);
        for (view, writes) in jobs.iter().flat_map(Job::views) {
            if view.is_on_host {
                returns_result |= writes;
            } else {
                views.push((view.clone(), writes));
            }
        }
        let (plan, scalars) = (Box::new(plan), scalars.into_inner());
        Ok(Work { plan, entries, scalars, views, has_tables: false, workspace: None, returns_result })
    }

    /// For a call that the real library computes. `read` fills a buffer from the device, if it can.
    pub fn footprint(&self, read: &dyn Fn(u64, &mut [u8]) -> bool) -> Result<Footprint> {
        let (peeked, has_read_all) = (RefCell::new(Vec::new()), Cell::new(true));
        let peek = |view: View| {
            if view.is_on_host {
                return Ok(self.scalars.get(view.name).cloned());
            }
            let len = view.operand(false).elements.hull().end;
            let mut bytes = vec![0; len.min(rules::limits::gpu::MAX_READ_LIBRARY_BYTES) as usize];
            let matrix = (bytes.len() as u64 == len && read(view.address, &mut bytes)).then(|| view.load(&bytes));
            has_read_all.set(has_read_all.get() && matrix.is_some());
            peeked.borrow_mut().push((view, false));
            Ok(matrix)
        };
        let views_of = |entry| {
            let job = (self.plan)(&peek, entry)?;
            let on_device = job.iter().flat_map(Job::views).filter(|(view, _)| !view.is_on_host);
            peeked.borrow_mut().extend(on_device.map(|(view, writes)| (view.clone(), writes)));
            Result::Ok(peeked.take().into_iter())
        };
        let mut arrays = Vec::new();
        if self.has_tables || self.entries == 1 {
            for entry in (0..self.entries.min(MAX_TABLE_ENTRIES)).take_while(|_| has_read_all.get()) {
                arrays.extend(views_of(entry)?.map(|(view, writes)| (view, Entries::ONE, writes)));
            }
        } else if self.entries > 1 {
            arrays.extend(views_of(0)?.zip(views_of(1)?).map(|((first, writes), (second, _))| {
                let step = second.address.wrapping_sub(first.address) as i64;
                let address = first.address.wrapping_add((step.min(0) as u64).wrapping_mul(self.entries - 1));
                (View { address, ..first }, Entries { count: self.entries, stride: step.unsigned_abs() }, writes)
            }));
        }
        arrays.retain(|(view, ..)| !view.is_empty());
        let is_complete = !self.has_tables || (has_read_all.get() && self.entries <= MAX_TABLE_ENTRIES);
        Ok(Footprint { arrays, is_complete })
    }

    /// Returns all that it has touched on the device.
    pub fn run(&self, memory: &dyn Memory) -> Result<Done> {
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
        if let Some(view) = &self.workspace {
            memory.with_bytes(view, &view.operand(true), &mut |_| {})?;
        }
        for entry in 0..self.entries {
            for (view, writes) in (self.plan)(&peek, entry)?.iter().flat_map(Job::views) {
                memory.with_bytes(view, &view.operand(writes), &mut |_| {})?;
                require(view.is_aligned(), 0, view.name, crate::MISALIGNED)?;
            }
        }
        operands.borrow_mut().clear();
        let (mut bad_result, mut product) = (None, Product::default());
        for entry in 0..self.entries {
            let Some(job) = (self.plan)(&peek, entry)? else { continue };
            if let Some(own) = job.product() {
                product = Product { multiply_adds: product.multiply_adds + own.multiply_adds, ..own };
            }
            let Job { inputs, outputs, compute, .. } = job;
            let inputs: Vec<Matrix> = inputs.iter().map(load).collect::<Result<_>>()?;
            let are_finite = inputs.iter().chain(self.scalars.values()).all(Matrix::is_finite);
            for (view, result) in outputs.iter().zip(compute(inputs)) {
                touch(view, true, &mut |bytes| view.store(&result, bytes))?;
                if are_finite && bad_result.is_none() {
                    bad_result = view.special_in(&result);
                }
            }
        }
        Ok(Done { operands: operands.into_inner(), bad_result, product })
    }
}
