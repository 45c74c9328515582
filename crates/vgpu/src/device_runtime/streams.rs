//! The streams and events of one grid, and the order that they give its children.

use super::ChildGrid;
use rustc_hash::FxHashMap;

/// `cudaStreamPerThread`, which is the highest of the handles that mean a default stream.
const LAST_DEFAULT_STREAM: u64 = 2;
const TAIL_LAUNCH: u64 = 3;
const FIRE_AND_FORGET: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum HandleKind {
    Stream,
    Event,
}

/// A stream or an event, which stands after some children.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Timeline {
    /// The default stream of this block.
    Block(u64),
    Created(u64),
}

#[derive(Clone, Copy)]
pub(super) enum Stream {
    InOrder(Timeline),
    Tail,
    FireAndForget,
}

pub(super) enum Command {
    Launch(Stream, ChildGrid),
    Record { event: Timeline, stream: Timeline },
    Wait { event: Timeline, stream: Timeline },
}

#[derive(Default)]
pub(super) struct Streams {
    handles: FxHashMap<u64, HandleKind>,
    created: u64,
    /// Each with the block that gave it.
    commands: Vec<(u64, Command)>,
}

impl Streams {
    /// The number of the launch makes the handle invalid in every other grid.
    pub fn create(&mut self, launch: u64, kind: HandleKind) -> u64 {
        self.created += 1;
        let handle = ((launch + 1) << 32) + self.created;
        self.handles.insert(handle, kind);
        handle
    }

    pub fn destroy(&mut self, handle: u64, kind: HandleKind) -> Option<()> {
        self.created(handle, kind)?;
        self.handles.remove(&handle).map(drop)
    }

    pub fn created(&self, handle: u64, kind: HandleKind) -> Option<Timeline> {
        if self.handles.get(&handle) == Some(&kind) { Some(Timeline::Created(handle)) } else { None }
    }

    pub fn stream(&self, block: u64, handle: u64) -> Option<Stream> {
        match handle {
            ..=LAST_DEFAULT_STREAM => Some(Stream::InOrder(Timeline::Block(block))),
            TAIL_LAUNCH => Some(Stream::Tail),
            FIRE_AND_FORGET => Some(Stream::FireAndForget),
            _ => self.created(handle, HandleKind::Stream).map(Stream::InOrder),
        }
    }

    pub fn next_id(&self) -> usize {
        self.commands.len()
    }

    pub fn push(&mut self, block: u64, command: Command) {
        self.commands.push((block, command));
    }

    pub fn has_launches(&self) -> bool {
        self.commands.iter().any(|(_, command)| matches!(command, Command::Launch(..)))
    }

    /// The blocks are taken in the order of their turns, so that it does not depend on the number of workers.
    pub fn into_children(mut self, turn_of: impl Fn(u64) -> u64) -> Vec<ChildGrid> {
        self.commands.sort_by_key(|&(block, _)| turn_of(block));
        let mut latest: FxHashMap<Timeline, Vec<usize>> = FxHashMap::default();
        let (mut children, mut tails) = (Vec::new(), Vec::new());
        for (_, command) in self.commands {
            match command {
                Command::Launch(Stream::Tail, child) => tails.push(ChildGrid { is_tail: true, ..child }),
                Command::Launch(Stream::FireAndForget, child) => children.push(child),
                Command::Launch(Stream::InOrder(stream), child) => {
                    let after = latest.insert(stream, vec![children.len()]).unwrap_or_default();
                    children.push(ChildGrid { after, ..child });
                }
                Command::Record { event, stream } => {
                    latest.insert(event, latest.get(&stream).cloned().unwrap_or_default());
                }
                Command::Wait { event, stream } => {
                    let recorded = latest.get(&event).cloned().unwrap_or_default();
                    let after = latest.entry(stream).or_default();
                    after.extend(recorded);
                    after.sort_unstable();
                    after.dedup();
                }
            }
        }
        children.append(&mut tails);
        children
    }
}
