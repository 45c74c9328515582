//! A thread's frames: its calls, and what is inlined into them.

use crate::session::Session;
use inspect::protocol::Frame;
use inspect::{Evaluator, Scope, Symbols, VariableClass};
use vgpu::debug::{Point, Thread};

/// Deeper frames are listed without their arguments.
const FRAMES_WITH_ARGUMENTS: usize = 200;

/// The depth of calls, and the depth of inlining within the innermost call.
pub type Depth = (u32, usize);

#[derive(Clone)]
pub struct Level {
    /// How many calls are inside it.
    pub outward: usize,
    pub depth: Depth,
    pub point: Point,
    pub frame: inspect::Frame,
}

impl Level {
    /// The frames of one call, innermost first.
    pub fn all_at(symbols: &Symbols, point: Point, depth: u32) -> impl Iterator<Item = Level> + use<> {
        let frames = symbols.frames(point.function, point.statement);
        let inlining = (0..frames.len()).rev();
        frames.into_iter().zip(inlining).map(move |(frame, inlined)| Level {
            outward: 0,
            depth: (depth, inlined),
            point,
            frame,
        })
    }

    pub fn scope<'a>(&self, symbols: &'a Symbols) -> Scope<'a> {
        Scope { symbols, function: self.point.function, statement: self.point.statement, frame: self.frame.clone() }
    }

    /// Code without lines is a library's too, such as libdevice.
    pub fn is_users(&self, symbols: &Symbols) -> bool {
        self.frame.file.is_some() && !symbols.is_library(self.frame.file)
    }

    pub fn describe(&self, symbols: &Symbols) -> Frame {
        let (module, Point { function, statement }) = (&symbols.module, self.point);
        let instruction = symbols.instruction(function, statement).map(|(_, instruction)| instruction);
        Frame {
            function: self.frame.function.to_string(),
            file: self.frame.file.map(|file| module[file].clone()),
            line: self.frame.line,
            ptx_line: instruction.map_or(0, |it| it.ptx_line),
            instruction: instruction.map(|it| module.show(&module[function], it).to_string()).unwrap_or_default(),
            is_library: !self.is_users(symbols),
            has_variables: symbols.has_variables(function),
            arguments: Vec::new(),
        }
    }
}

impl Session<'_> {
    /// Innermost first. Empty if the thread is not resident.
    pub fn levels(&mut self, thread: Thread) -> Vec<Level> {
        let calls = self.timeline.scene().calls(thread);
        let levels = |(outward, &point): (usize, &Point)| {
            Level::all_at(self.symbols, point, (calls.len() - 1 - outward) as u32)
                .map(move |level| Level { outward, ..level })
        };
        calls.iter().enumerate().flat_map(levels).collect()
    }

    /// The innermost frame in the user's own code, or else the innermost.
    pub fn own_level(&mut self, thread: Thread) -> Option<Level> {
        let levels = self.levels(thread);
        levels.iter().find(|level| level.is_users(self.symbols)).or(levels.first()).cloned()
    }

    pub fn frames(&mut self, thread: Thread) -> Vec<Frame> {
        let levels = self.levels(thread);
        let mut frames: Vec<Frame> = levels.iter().map(|level| level.describe(self.symbols)).collect();
        for (frame, level) in frames.iter_mut().zip(&levels).take(FRAMES_WITH_ARGUMENTS) {
            frame.arguments = self.timeline.view(Some((thread, level.outward)), |view| {
                let arguments =
                    level.scope(self.symbols).locals(view).into_iter().filter(|it| it.class == VariableClass::Argument);
                let mut evaluator = Evaluator { target: view, history: &mut self.agent.history };
                let text = |it: inspect::Variable| match it.value.clone().referent().ty.scalar() {
                    Some(_) => (it.name, evaluator.text(&it.value, thread.lane(), None)),
                    None => (it.name, "...".into()),
                };
                arguments.map(text).collect()
            });
        }
        frames
    }
}
