//! Work on a stream that its caller computes on the CPU, in place, such as a framework's built-in operation.

use super::handles::StreamHandle;
use super::work::Work;
use super::{Runtime, Session};
use findings::{Counter, FloatType, HostProblem, HostStack, MemoryObject};
use hardware::transfers::{Effort, Product};
use host::Call;
use host::order::Access;
use parking_lot::Mutex;
use rules::Result;
use rules::elements::{Elements, Operand, Reading};
use rules::transfers::Side;
use std::sync::Arc;
use vgpu::{Object, Specials};

/// Does the work, given the stack of the call that asked for it, and returns what it has done.
pub type Computation = Arc<dyn Fn(&HostStack) -> Result<Effects> + Send + Sync>;

/// What an operation has done.
#[derive(Default)]
pub struct Effects {
    pub accesses: Vec<Access>,
    /// It has moved undefined bits, so its caller must write the shadow of all that it wrote.
    pub moves_undefined: bool,
    pub effort: Effort,
}

fn first_undefined(object: &Object, elements: &Elements) -> Option<u64> {
    let first = object.first_undefined(elements.hull())?;
    if elements.is_dense() {
        return Some(first);
    }
    elements.ranges().into_iter().find_map(|range| object.first_undefined(range))
}

impl Runtime {
    /// The object that holds all of an operand, unless that is empty.
    fn holder_of(&self, operand: &Operand) -> Result<Option<Arc<Object>>> {
        match operand.elements.hull().end {
            0 => Ok(None),
            span => self.holder(&Side::linear(operand.address, true), [span, 1, 1], operand.access()),
        }
    }

    /// Where the CPU finds an operand's bytes. They stay there until its object is freed.
    pub fn host_address_of(&self, operand: &Operand) -> Result<u64> {
        Ok(self.holder_of(operand)?.map_or(0, |object| object.host_address() + (operand.address - object.address())))
    }

    /// Whether the host itself may touch these bytes.
    pub fn is_host_range(&self, address: u64, len: u64) -> bool {
        let is_hosts =
            |at: u64| self.memory.find(at).map_or_else(|| self.memory.is_host_memory(at), |it| it.is_host_visible());
        is_hosts(address) && is_hosts(address.saturating_add(len - 1))
    }

    /// Where the CPU finds the byte at `address`.
    pub fn host_address_at(&self, address: u64) -> Option<u64> {
        self.memory.find(address).map(|object| object.host_address() + (address - object.address()))
    }

    /// Where the CPU finds the shadow of the byte at `address`, which has a set bit for each defined one.
    pub fn shadow_address_of(&self, address: u64) -> Option<u64> {
        let object = self.memory.find(address)?;
        Some(object.shadow_address()? + (address - object.address()))
    }

    pub fn was_launched_on(&self, address: u64) -> bool {
        self.memory.find(address).is_some_and(|object| object.has_been_an_argument())
    }

    pub fn is_live(&self, address: u64) -> bool {
        self.memory.find(address).is_some_and(|object| !object.is_freed())
    }

    /// An invalid operand holds none.
    pub fn specials_in(&self, operand: &Operand, ty: FloatType) -> Specials {
        let Ok(Some(object)) = self.holder_of(operand) else { return Specials::default() };
        let elements = operand.elements.clone().shifted(operand.address - object.address());
        Specials::among(&object, elements.ranges(), ty)
    }

    /// Reports the undefined values that an operation has used, and defines what it has written.
    pub fn effects_of(&self, call: &Call, operands: Vec<Operand>, product: Product) -> Result<Effects> {
        self.reporter.count(Counter::LaunchesSeen);
        self.reporter.count(Counter::LaunchesChecked);
        let mut effects = Effects { effort: Effort { bytes: 0, product }, ..Effects::default() };
        let mut written = Vec::new();
        for operand in operands.into_iter().filter(|operand| operand.writes || operand.reading != Reading::Nothing) {
            let Some(object) = self.holder_of(&operand)? else { continue };
            let array = operand.array_filling(object.size());
            let elements = operand.elements.shifted(operand.address - object.address());
            let passes = u64::from(operand.writes) + u64::from(operand.reading != Reading::Nothing);
            effects.effort.bytes += passes * elements.bytes().min(object.size());
            let description = MemoryObject { array, ..object.description().clone() };
            match operand.reading {
                Reading::Nothing | Reading::UsesSome => {}
                Reading::Moves => effects.moves_undefined |= first_undefined(&object, &elements).is_some(),
                Reading::Uses => {
                    if let Some(offset) = first_undefined(&object, &elements) {
                        let (object, parameter) = (description.clone(), operand.name.into());
                        self.reporter.error_in_call(call, HostProblem::UninitializedRead { object, offset, parameter });
                    }
                }
            }
            if operand.writes && object.first_undefined(elements.hull()).is_some() {
                written.push((object, elements.ranges()));
            }
            effects.accesses.push(Access::of_elements(description, operand.writes, elements));
        }
        for (object, ranges) in written.into_iter().filter(|_| !effects.moves_undefined) {
            for range in ranges {
                object.define(range.start, range.end - range.start);
            }
        }
        Ok(effects)
    }
}

impl Session<'_> {
    /// Whether an operation can be computed at once. Otherwise its stream is busy or is being captured.
    pub fn is_ready_for_operation(&mut self, stream: StreamHandle) -> Result<bool> {
        // After a fault, the operands may lack what earlier work should have written.
        if self.state.contexts[self.context].fault.is_some() {
            self.sticky_error(self.context)?;
        }
        let stream = self.stream_for_work(stream)?;
        Ok(self.state.streams[stream].capture.is_none() && !self.is_busy(stream)?)
    }

    /// Gives an operation that was computed at once its place in the stream. One that has failed ends the context.
    pub fn add_operation(&mut self, stream: StreamHandle, outcome: Result<Effects>) -> Result {
        let outcome = Mutex::new(outcome);
        self.submit(
            stream,
            Work::Operation(Arc::new(move |_| std::mem::replace(&mut *outcome.lock(), Ok(Effects::default())))),
        )
    }
}
