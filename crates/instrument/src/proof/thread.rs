//! Follows one thread along all of its ways from a barrier to the next ones.
//!
//! The earliest block runs first, so the ways from an undecided branch have joined again before they go on.

use super::program::{Program, Source, Step};
use super::value::{UNKNOWN, Value};
use findings::Dim3;
use ptx::{Guard, RegisterId};
use rustc_hash::FxHashMap;
use std::collections::btree_map::{BTreeMap, Entry};

/// A loop is followed round by round so many times, and then for all further rounds at once.
const EXACT_ROUNDS: u32 = 1024;
/// A round that may have been the last counts for this many.
const UNDECIDED_ROUND: u32 = EXACT_ROUNDS / 2;

/// The values of a block's live registers.
pub type Registers = Vec<Value>;

pub struct Interpreter<'a> {
    program: &'a Program<'a>,
    registers: Vec<Value>,
    thread: u32,
    index: Dim3,
    /// How many more steps the proof may take.
    pub fuel: i64,
    /// Whether any loop was not followed round by round.
    pub has_widened: bool,
}

/// What a thread has had at the start of a loop.
#[derive(Default)]
struct Loop {
    rounds: u32,
    widened: Option<Registers>,
}

fn merge(states: &mut BTreeMap<usize, Registers>, block: usize, registers: Registers) {
    match states.entry(block) {
        Entry::Vacant(place) => _ = place.insert(registers),
        Entry::Occupied(known) => {
            for (known, new) in known.into_mut().iter_mut().zip(registers) {
                *known = known.join(new);
            }
        }
    }
}

impl Loop {
    /// What the next round has to start with. `None` if an earlier one stands for it.
    fn widen(&mut self, mut registers: Registers) -> Option<Registers> {
        if let Some(before) = &self.widened {
            for (new, old) in registers.iter_mut().zip(before) {
                // A counter's carries would go on to change one higher bit after another.
                let lost = old.join(*new).unknown & !old.unknown;
                if new != old {
                    *new = old.join(*new).forgetting(lost | lost.wrapping_neg());
                }
            }
            if registers == *before {
                return None;
            }
        }
        Some(self.widened.insert(registers).clone())
    }
}

impl<'a> Interpreter<'a> {
    pub fn new(program: &'a Program<'a>, fuel: i64) -> Self {
        let registers = vec![UNKNOWN; program.widths.len()];
        Interpreter { program, registers, thread: 0, index: [0; 3], fuel, has_widened: false }
    }

    /// Gives the blocks that the thread may start after its next barrier. `None` once the fuel is spent. `touch` gets
    /// each access: its site, its address and the count of warp barriers.
    pub fn run(
        &mut self,
        (thread, index): (u32, Dim3),
        (start, registers): (usize, &[Value]),
        touch: &mut impl FnMut(usize, Value, Value),
    ) -> Option<BTreeMap<usize, Registers>> {
        (self.thread, self.index) = (thread, index);
        let (mut pending, mut arrivals) = (BTreeMap::new(), BTreeMap::new());
        let (mut loops, mut farthest_fork) = (FxHashMap::<usize, Loop>::default(), 0);
        let program = self.program;
        let mut next = Some(start);
        self.restore(start, registers);
        while let Some(current) = next.take() {
            let block = &program.blocks[current];
            self.fuel -= block.steps.len() as i64 + 1;
            if self.fuel < 0 {
                return None;
            }
            for (guard, step) in &block.steps {
                self.step(*guard, step, touch);
            }
            let is_taken = self.holds(block.guard);
            let taken = block.targets.iter().filter(|_| is_taken != Some(false)).map(|&it| (it, block.is_barrier));
            let ways = taken.chain((is_taken != Some(true)).then_some((current + 1, false)));
            let is_fork = ways.clone().count() > 1;
            if is_fork {
                farthest_fork = ways.clone().fold(farthest_fork, |farthest, (way, _)| farthest.max(way));
            }
            for (way, is_barrier) in ways {
                if way <= current {
                    let found = loops.entry(way).or_default();
                    found.rounds += if std::mem::take(&mut farthest_fork) > current { UNDECIDED_ROUND } else { 1 };
                    if found.rounds > EXACT_ROUNDS {
                        (found.rounds, self.has_widened) = (EXACT_ROUNDS, true);
                        if let Some(widened) = found.widen(self.save(way)) {
                            merge(&mut pending, way, widened);
                        }
                        continue;
                    }
                }
                if !is_fork && !is_barrier && pending.first_key_value().is_none_or(|(&first, _)| way < first) {
                    next = Some(way);
                } else {
                    merge(if is_barrier { &mut arrivals } else { &mut pending }, way, self.save(way));
                }
            }
            if next.is_none()
                && let Some((first, registers)) = pending.pop_first()
            {
                self.restore(first, &registers);
                next = Some(first);
            }
        }
        // The count of warp barriers starts again. It is the last of every block's registers.
        for count in arrivals.values_mut().filter_map(|registers| registers.last_mut()) {
            *count = Value::of(0);
        }
        Some(arrivals)
    }

    fn save(&mut self, block: usize) -> Registers {
        let live = &self.program.blocks[block].live;
        self.fuel -= live.len() as i64 / 4;
        live.iter().map(|register| self.registers[register.index()]).collect()
    }

    fn restore(&mut self, block: usize, values: &[Value]) {
        for (register, value) in self.program.blocks[block].live.iter().zip(values) {
            self.registers[register.index()] = *value;
        }
    }

    fn holds(&self, guard: Option<Guard>) -> Option<bool> {
        guard.map_or(Some(true), |guard| Some((self.registers[guard.predicate.index()].known()? != 0) != guard.negated))
    }

    fn read(&self, source: &Source) -> Value {
        match *source {
            Source::Register(register) => self.registers[register.index()],
            Source::Fixed(value) | Source::Argument(_, _, value) => value,
            Source::Index(axis) => Value::of(self.index[axis].into()),
            Source::Lane => Value::of((self.thread % 32).into()),
        }
    }

    fn step(&mut self, guard: Option<Guard>, step: &Step<'_>, touch: &mut impl FnMut(usize, Value, Value)) {
        let happens = self.holds(guard);
        if happens == Some(false) {
            return;
        }
        let counter = self.program.warp_barriers();
        let count = self.registers[counter.index()];
        let (result, value): (RegisterId, _) = match step {
            Step::Copy(result, source) => (*result, self.read(source)),
            Step::Compute(result, operation, [a, b, c]) => {
                (*result, operation.apply([self.read(a), self.read(b), self.read(c)]))
            }
            Step::Touch(site, base, offset) => {
                self.fuel -= 2;
                return touch(*site, self.read(base).at(*offset), count);
            }
            Step::WarpBarrier(mask) => match self.read(mask).truncated(32).known() {
                Some(0xffff_ffff) => (counter, count.plus(Value::of(1))),
                Some(_) => return,
                None => (counter, UNKNOWN),
            },
        };
        let (register, width) = (&mut self.registers[result.index()], self.program.widths[result.index()]);
        *register = if happens.is_some() { value } else { value.join(*register) }.truncated(width);
    }
}
