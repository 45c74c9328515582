//! Whether an access to shared memory collides with any of those since the last barrier. Every block, and every round
//! of a loop, comes to the same sets of accesses, so the sets are the states of an automaton that is built as it is
//! needed. One step of it replaces a comparison with each earlier access.

use super::shapes::{Collision, Shape, Shapes};
use super::stamp::Class;
use rustc_hash::FxHashMap;

const MAX_MEMBERS: usize = 512;
const MAX_TRANSITIONS: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Member {
    pub shape: Shape,
    pub class: Class,
}

/// A set of accesses is named by the transition that added its last member, counted from 1. The empty set is 0.
type Set = u32;

struct Transition {
    from: Set,
    access: Member,
    to: Set,
    /// The access's place among the members of `to`.
    place: u16,
    /// The places of the members that it collides with, all within warps. `None` if that is not known to be all.
    within_warps: Option<Box<[u16]>>,
    /// The transition that last followed this one.
    next: u32,
}

/// Where one block is in the automaton.
#[derive(Default)]
pub(super) struct Interval {
    set: Set,
    /// The latest transition. It outlasts a barrier, since it also predicts the first one after.
    latest: u32,
    /// When each member was last made.
    times: Vec<u32>,
    pub is_lost: bool,
}

impl Interval {
    #[inline]
    pub fn clear(&mut self) {
        (self.set, self.is_lost) = (0, false);
        self.times.clear();
    }
}

#[derive(Default)]
pub(super) struct Automaton {
    transitions: Vec<Transition>,
    numbers: FxHashMap<(Set, Member), u32>,
}

impl Automaton {
    /// Adds an access. Gives the latest time of those that collide with it within warps, or 0 for none. `None` if it
    /// may collide in other ways.
    #[inline]
    pub fn add(&mut self, interval: &mut Interval, access: &Member, time: u32, shapes: &mut Shapes) -> Option<u32> {
        if interval.is_lost {
            return None;
        }
        let guess = self.transitions.get(interval.latest as usize).map(|latest| latest.next);
        let is_right = |&number: &u32| {
            let guess = &self.transitions[number as usize];
            guess.from == interval.set && guess.access == *access
        };
        let Some(number) = guess.filter(is_right).or_else(|| self.look_up(interval, access, shapes)) else {
            interval.is_lost = true;
            return None;
        };
        let Transition { to, place, within_warps, .. } = &self.transitions[number as usize];
        let latest = |places: &[u16]| places.iter().map(|&place| interval.times[usize::from(place)]).max().unwrap_or(0);
        let verdict = within_warps.as_deref().map(latest);
        match interval.times.get_mut(usize::from(*place)) {
            Some(last) => *last = time.max(*last),
            None => interval.times.push(time),
        }
        (interval.set, interval.latest) = (*to, number);
        verdict
    }

    #[inline(never)]
    fn look_up(&mut self, interval: &Interval, access: &Member, shapes: &mut Shapes) -> Option<u32> {
        let number = match self.numbers.get(&(interval.set, *access)) {
            Some(&number) => number,
            None if self.transitions.len() == MAX_TRANSITIONS || interval.times.len() == MAX_MEMBERS => return None,
            None => self.learn(interval, access, shapes),
        };
        self.transitions[interval.latest as usize].next = number;
        Some(number)
    }

    #[cold]
    fn learn(&mut self, interval: &Interval, access: &Member, shapes: &mut Shapes) -> u32 {
        let (from, number) = (interval.set, self.transitions.len() as u32);
        let last_of = |set: Set| self.transitions.get((set as usize).wrapping_sub(1));
        let members = || std::iter::successors(last_of(from), |member| last_of(member.from));
        let (to, place) = match members().find(|member| member.access == *access) {
            Some(member) => (from, member.place),
            None => (number + 1, interval.times.len() as u16),
        };
        let conflicting = access.class.conflicting(true);
        let mut collision = |other: &Member| match conflicting >> other.class.index() & 1 {
            0 => Some(Collision::None),
            _ => shapes.collide(&other.shape, &access.shape, Collision::None),
        };
        let mut places = (collision(access) == Some(Collision::None)).then(Vec::new);
        for member in members() {
            match (collision(&member.access), &mut places) {
                (Some(Collision::None), _) => {}
                (Some(Collision::WithinWarps), Some(places)) => places.push(member.place),
                _ => places = None,
            }
        }
        let within_warps = places.map(Vec::into_boxed_slice);
        self.transitions.push(Transition { from, access: *access, to, place, within_warps, next: number });
        self.numbers.insert((from, *access), number);
        number
    }
}
