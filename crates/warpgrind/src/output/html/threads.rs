//! Where the failing threads lie in their grid and in their block.

use super::{escape, figure, rectangle};
use crate::diagnose::Numbering;
use crate::diagnose::phrases::{extent, thread_index, volume};
use crate::text::counted;
use findings::{Dim3, ThreadMap};

const WIDTH: f64 = 384.0;
const MAX_HEIGHT: f64 = 200.0;
const MAX_CELL: f64 = 14.0;
const MAX_CELLS_ACROSS: u64 = 32;

/// An extent as rows and columns. One dimension is folded into rows of `fold`; layers stand below each other.
struct Sheet {
    size: Dim3,
    columns: u64,
    rows: u64,
}

impl Sheet {
    fn new(size: Dim3, fold: u64) -> Sheet {
        let columns = if size[1..] == [1, 1] { fold.min(size[0].into()) } else { size[0].into() }.max(1);
        Sheet { size, columns, rows: volume(size).div_ceil(columns).max(1) }
    }

    fn number(&self, [x, y, z]: Dim3) -> u64 {
        let [width, height, _] = self.size.map(u64::from);
        width.saturating_mul(u64::from(y) + height * u64::from(z)).saturating_add(x.into())
    }

    /// Draws `marked` over the cells, whose class is `rest`. Where there are too many, one cell stands for several.
    fn draw(&self, most_across: u64, rest: &str, marked: impl Iterator<Item = (u64, String)>, caption: &str) -> String {
        let [across, down] = [self.columns, self.rows].map(|count| count.div_ceil(most_across));
        let (columns, rows) = (self.columns.div_ceil(across), self.rows.div_ceil(down));
        let step = (WIDTH / columns as f64).min(MAX_HEIGHT / rows as f64).clamp(2.0, MAX_CELL).floor();
        let at = |column: u64, row: u64| [column as f64 * step, row as f64 * step, step - 1.0, step - 1.0];
        let cells = (0..rows).flat_map(|row| (0..columns).map(move |column| (column, row)));
        let cells = cells.filter(|(column, row)| row * down * self.columns + column * across < volume(self.size));
        let path: String = cells
            .map(|(column, row)| at(column, row))
            .map(|[x, y, side, _]| format!("M{x} {y}h{side}v{side}h-{side}z"))
            .collect();
        let marked = marked.map(|(number, tip)| {
            rectangle("hit", at(number % self.columns / across, number / self.columns / down), &tip)
        });
        let content = format!("<path class=\"{rest}\" d=\"{path}\"/>{}", marked.collect::<String>());
        figure([columns as f64 * step, rows as f64 * step], &content, &escape(caption))
    }
}

pub fn map(ThreadMap { grid, block, set }: &ThreadMap, numbering: Numbering) -> String {
    let is_possible = (1..=1024).contains(&volume(*block)) && volume(*grid) < 1 << 63;
    let Some(first) = set.sample.first().filter(|_| is_possible) else { return String::new() };
    let fold = (volume(*grid) as f64).sqrt().max(MAX_CELLS_ACROSS as f64) as u64;
    let blocks = Sheet::new(*grid, fold);
    let marked = set.sample.iter().map(|it| (blocks.number(it.block), format!("block {}", numbering.triple(it.block))));
    let everywhere = set.block_count == volume(*grid);
    let unmarked = !everywhere && set.block_count > set.sample.len() as u64;
    let rest = if unmarked { format!("; the first {} are marked", set.sample.len()) } else { String::new() };
    let (threads, block_count) = (crate::diagnose::phrases::thread_count(set), counted(set.block_count, "block"));
    let rest = if set.has_more_blocks { " or more; only some are marked".into() } else { rest };
    let caption = format!("Grid of {}: {threads} in {block_count}{rest}", extent(*grid));
    let grid_figure = blocks.draw(MAX_CELLS_ACROSS, if everywhere { "hit" } else { "idle" }, marked, &caption);

    let members = (0..volume(*block) as u32).filter(|thread| first.threads.iter().any(|run| run.contains(thread)));
    let marked =
        members.map(|thread| (thread.into(), format!("thread {}", numbering.triple(thread_index(thread, *block)))));
    let rows = if block[1..] == [1, 1] { "; each row is a warp" } else { "" };
    let caption = format!("Block {}, of {} threads{rows}", numbering.triple(first.block), extent(*block));
    grid_figure + &Sheet::new(*block, hardware::WARP.into()).draw(128, "idle", marked, &caption)
}
