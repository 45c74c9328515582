//! What workers must know of the modelled GPU while a counted launch runs.

use forecast::{Assembly, Residency};
use parking_lot::Mutex;
use ptx::FunctionId;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use vgpu::LaunchState;

/// Of a kernel and the functions that it calls. Each is made when it first runs.
pub struct Assemblies {
    registers: Option<u32>,
    by_function: Mutex<FxHashMap<FunctionId, Arc<Assembly>>>,
}

impl Assemblies {
    pub fn new(registers: Option<u32>) -> Arc<Assemblies> {
        Arc::new(Assemblies { registers, by_function: Mutex::default() })
    }

    pub(super) fn of(&self, launch: &LaunchState, function: FunctionId) -> Arc<Assembly> {
        let assemble = || Arc::new(Assembly::of(launch.module(), &launch.module()[function], self.registers));
        self.by_function.lock().entry(function).or_insert_with(assemble).clone()
    }
}

#[derive(Clone)]
pub struct CountingPlan {
    pub assemblies: Arc<Assemblies>,
    pub residency: Residency,
}
