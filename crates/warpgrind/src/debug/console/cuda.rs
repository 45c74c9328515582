//! cuda-gdb's commands for the focus, and its tables of threads.

use super::{Console, abbreviated, first_word};
use crate::debug::places::{coordinates, function_name, place_name, runs, span_name, thread_name, thread_number};
use crate::diagnose::phrases::{thread_index, volume};
use crate::source::names;
use anyhow::{Context, Result, bail, ensure};
use findings::{Dim3, Launch, ThreadId};
use inspect::protocol::{BlockState, Request, ThreadRange, ThreadState, ThreadSurvey};

pub(super) const TOPICS: [&str; 6] = ["kernels", "blocks", "threads", "warps", "lanes", "devices"];
const WARP: u32 = 32;

fn state_name(state: ThreadState) -> &'static str {
    match state {
        ThreadState::Active => "active",
        ThreadState::NotStarted => "not started",
        ThreadState::Ready => "ready",
        ThreadState::Spinning => "polling",
        ThreadState::AtBarrier => "at barrier",
        ThreadState::AtWarpOperation => "at warp operation",
    }
}

/// A thread's state and place, as cells.
fn situation(range: Option<&ThreadRange>) -> Vec<String> {
    range.map_or(vec!["exited".into()], |it| {
        vec![state_name(it.state).into(), function_name(&it.place), place_name(&it.place)]
    })
}

fn row(is_focus: bool, cells: impl IntoIterator<Item = String>) -> Vec<String> {
    [if is_focus { "*" } else { "" }.into()].into_iter().chain(cells).collect()
}

fn heading(titles: &[&str]) -> Vec<String> {
    row(false, titles.iter().map(|&title| title.into()))
}

/// `5`, `5,1` or `(5,1,0)`. An axis that is left out is 0. A lone number beyond the first axis counts through all.
fn index(text: &str, size: Dim3) -> Result<Dim3> {
    let numbers = text.trim_matches(['(', ')']).split(',').map(|number| number.parse().ok());
    match numbers.collect::<Option<Vec<u32>>>().as_deref() {
        Some(&[number]) if number >= size[0] && u64::from(number) < volume(size) => Ok(thread_index(number, size)),
        Some(numbers @ ([_] | [_, _] | [_, _, _])) => {
            Ok(std::array::from_fn(|axis| numbers.get(axis).copied().unwrap_or(0)))
        }
        _ => bail!("Invalid coordinates \"{text}\"; write 5, 5,1 or (5,1,0)."),
    }
}

impl Console {
    fn launch(&self) -> Result<Launch> {
        self.core.stopped.as_ref().and_then(|stopped| stopped.stop.launch.clone()).context("No CUDA kernel is running.")
    }

    fn focus(&self) -> Result<(Launch, ThreadId)> {
        Ok((self.launch()?, self.core.stopped()?.stop.focus.context("Focus not set on any active CUDA kernel.")?))
    }

    pub(super) fn focus_line(&self) -> Result<String> {
        let (launch, focus) = self.focus()?;
        let number = thread_number(focus.thread, launch.shape.block);
        Ok(format!("kernel {}, {}, warp {}, lane {}", launch.number, thread_name(focus), number / WARP, number % WARP))
    }

    pub(super) fn cuda(&mut self, text: &str) -> Result<()> {
        let launch = self.launch()?;
        let (mut goal, block) = (self.core.stopped()?.stop.focus.unwrap_or_default(), launch.shape.block);
        let text = text.replace('(', " (").split(',').map(str::trim).collect::<Vec<_>>().join(",").replace("),", ") ");
        let (mut words, mut is_switch) = (text.split_whitespace().peekable(), false);
        while let Some(word) = words.next() {
            let name = abbreviated(word, ["block", "thread", "warp", "lane", "kernel", "device"].into_iter(), "cuda ")?;
            let Some(value) = words.next_if(|value| !value.starts_with(char::is_alphabetic)) else { continue };
            let (number, scalar) =
                (thread_number(goal.thread, block), || value.parse::<u32>().ok().context("Invalid coordinates."));
            match name {
                "block" => goal.block = index(value, launch.shape.grid)?,
                "thread" => goal.thread = index(value, block)?,
                "warp" => goal.thread = thread_index(scalar()?.min(WARP) * WARP + number % WARP, block),
                "lane" if scalar()? < WARP => goal.thread = thread_index(number - number % WARP + scalar()?, block),
                "lane" => bail!("Invalid coordinates: a warp has lanes 0 to 31."),
                "kernel" => ensure!(u64::from(scalar()?) == launch.number, "Only kernel {} is running.", launch.number),
                _ => ensure!(scalar()? == 0, "Only the device of the running kernel can be in focus."),
            }
            ensure!(
                (0..3).all(|axis| goal.thread[axis] < block[axis]),
                "Invalid coordinates: a block is {}.",
                coordinates(block)
            );
            is_switch = true;
        }
        if !is_switch {
            self.say(self.focus_line()?);
            return Ok(());
        }
        self.core.resume(&Request::Focus(goal))?;
        self.wait(false).map(drop)
    }

    pub(super) fn info_cuda(&mut self, text: &str) -> Result<()> {
        let topic = abbreviated(first_word(text).0, TOPICS.into_iter(), "info cuda ")?;
        if topic == "devices" {
            self.say(format!(
                "The virtual GPU ({}).",
                self.core.debuggee.as_ref().map_or("", |debuggee| debuggee.model())
            ));
            return Ok(());
        }
        let Ok(launch) = self.launch() else {
            self.say("No CUDA kernels.");
            return Ok(());
        };
        let (survey, focus) = (self.core.survey()?, self.core.stopped()?.stop.focus);
        let rows = match topic {
            "kernels" => self.kernels(&launch, &survey),
            "blocks" => blocks(&survey, focus),
            "threads" => threads(&launch, &survey, focus),
            "warps" => warps(&launch, &survey, self.focus()?.1),
            _ => lanes(&launch, &survey, self.focus()?.1),
        };
        self.say_table(&rows);
        let [finished, unstarted] =
            [BlockState::Finished, BlockState::NotStarted].map(|state| block_count(&survey, state));
        if topic == "threads" && finished + unstarted > 0 {
            self.say(format!("Of the other blocks, {finished} have finished and {unstarted} have not started."));
        }
        Ok(())
    }

    fn kernels(&self, launch: &Launch, survey: &ThreadSurvey) -> Vec<Vec<String>> {
        let kernel = self.core.stopped.as_ref().and_then(|stopped| stopped.stop.frames.last());
        let arguments: Vec<_> =
            kernel.iter().flat_map(|it| &it.arguments).map(|(name, value)| format!("{name}={value}")).collect();
        let shape = &launch.shape;
        let cells = [
            launch.number.to_string(),
            if kernel.is_some() { "Active" } else { "Ended" }.into(),
            coordinates(shape.grid),
            coordinates(shape.block),
            format!("{} of {}", block_count(survey, BlockState::Finished), volume(shape.grid)),
            format!("{}({})", names::readable(&names::demangle(&shape.kernel)), arguments.join(", ")),
        ];
        vec![heading(&["Kernel", "Status", "GridDim", "BlockDim", "Blocks done", "Invocation"]), row(true, cells)]
    }
}

fn block_count(survey: &ThreadSurvey, state: BlockState) -> u64 {
    survey.blocks.iter().filter(|range| range.state == state).map(|range| range.count).sum()
}

fn blocks(survey: &ThreadSurvey, focus: Option<ThreadId>) -> Vec<Vec<String>> {
    let order = |[x, y, z]: Dim3| [z, y, x];
    let rows = survey.blocks.iter().map(|it| {
        let state = match it.state {
            BlockState::Finished => "finished",
            BlockState::Running => "running",
            BlockState::NotStarted => "not started",
        };
        let holds_focus = focus.is_some_and(|focus| (order(it.first)..=order(it.last)).contains(&order(focus.block)));
        row(
            holds_focus && it.state == BlockState::Running,
            [coordinates(it.first), coordinates(it.last), it.count.to_string(), state.into()],
        )
    });
    [heading(&["BlockIdx", "To BlockIdx", "Count", "State"])].into_iter().chain(rows).collect()
}

/// Neighbours in one state on one line are one row, across blocks too.
fn threads(launch: &Launch, survey: &ThreadSurvey, focus: Option<ThreadId>) -> Vec<Vec<String>> {
    let (block, size) = (launch.shape.block, volume(launch.shape.block) as u32);
    let follows = |a: &ThreadRange, b: &ThreadRange| {
        let is_next = if a.block == b.block {
            a.threads.end == b.threads.start
        } else {
            a.threads.end == size && b.threads.start == 0
        };
        is_next && situation(Some(a)) == situation(Some(b))
    };
    let rows = survey.threads.chunk_by(follows).map(|run| {
        let (first, last) = (&run[0], &run[run.len() - 1]);
        let holds = |focus: ThreadId| {
            run.iter().any(|it| it.block == focus.block && it.threads.contains(&thread_number(focus.thread, block)))
        };
        let ends = [
            first.block,
            thread_index(first.threads.start, block),
            last.block,
            thread_index(last.threads.end - 1, block),
        ];
        let count = run.iter().map(|range| range.threads.len()).sum::<usize>().to_string();
        row(focus.is_some_and(holds), ends.map(coordinates).into_iter().chain([count]).chain(situation(Some(first))))
    });
    let titles = ["BlockIdx", "ThreadIdx", "To BlockIdx", "To ThreadIdx", "Count", "State", "Function", "Where"];
    [heading(&titles)].into_iter().chain(rows).collect()
}

/// The situation of each lane of one warp of the focus's block.
fn warp_situations(launch: &Launch, survey: &ThreadSurvey, focus: ThreadId, warp: u32) -> Vec<Vec<String>> {
    let own: Vec<&ThreadRange> = survey.threads.iter().filter(|range| range.block == focus.block).collect();
    let numbers = warp * WARP..((warp + 1) * WARP).min(volume(launch.shape.block) as u32);
    numbers.map(|number| situation(own.iter().copied().find(|range| range.threads.contains(&number)))).collect()
}

fn warps(launch: &Launch, survey: &ThreadSurvey, focus: ThreadId) -> Vec<Vec<String>> {
    let (block, mut rows) =
        (launch.shape.block, vec![heading(&["Warp", "Lanes Mask", "First ThreadIdx", "State", "Function", "Where"])]);
    let (number, count) = (thread_number(focus.thread, block), (volume(block) as u32).div_ceil(WARP));
    let warps: Vec<_> = (0..count).map(|warp| warp_situations(launch, survey, focus, warp)).collect();
    for (range, lanes) in runs(&warps) {
        for (first, cells) in lanes.iter().enumerate().filter(|(lane, cells)| !lanes[..*lane].contains(cells)) {
            let mask = lanes.iter().rfold(0u32, |mask, other| mask << 1 | u32::from(other == cells));
            let is_focus = range.contains(&((number / WARP) as usize)) && mask >> (number % WARP) & 1 != 0;
            let thread = coordinates(thread_index(range.start as u32 * WARP + first as u32, block));
            rows.push(row(
                is_focus,
                [span_name(range.clone()), format!("{mask:#010x}"), thread].into_iter().chain(cells.clone()),
            ));
        }
    }
    rows
}

fn lanes(launch: &Launch, survey: &ThreadSurvey, focus: ThreadId) -> Vec<Vec<String>> {
    let (block, number) = (launch.shape.block, thread_number(focus.thread, launch.shape.block));
    let lanes = warp_situations(launch, survey, focus, number / WARP);
    let rows = runs(&lanes).map(|(range, cells)| {
        let ends = [range.start, range.end - 1]
            .map(|lane| coordinates(thread_index(number - number % WARP + lane as u32, block)));
        row(
            range.contains(&((number % WARP) as usize)),
            [span_name(range)].into_iter().chain(ends).chain(cells.clone()),
        )
    });
    [heading(&["Lanes", "ThreadIdx", "To ThreadIdx", "State", "Function", "Where"])].into_iter().chain(rows).collect()
}
