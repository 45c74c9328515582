//! One warp's access, drawn over the sectors or the banks that it touches.

use super::{escape, figure, label, rectangle};
use crate::text::counted;
use findings::{Route, WarpAccess};
use hardware::access::{BANK_BYTES, BANKS, SECTOR_BYTES, cost_of_sample};
use std::collections::BTreeMap;

const WIDTH: f64 = 544.0;
const SECTORS_IN_ROW: usize = 8;
const BYTE_WIDTH: f64 = 2.0;
const SECTOR_ROW_HEIGHT: f64 = 38.0;

pub fn picture(access: &WarpAccess, subject: &str) -> String {
    if !access.size.is_power_of_two() || u64::from(access.size) > SECTOR_BYTES {
        return String::new();
    }
    let cost = cost_of_sample(access);
    let (height, content, unit, key) = match access.route {
        Route::Global => {
            let (height, content) = sectors(access, cost.actual > cost.ideal);
            (height, content, "sector", "Each box is 32 bytes that are moved; the filled part is what the warp wants.")
        }
        _ => {
            let (height, content) = banks(access, cost.ideal as usize);
            (height, content, "wavefront", "Each column is a bank; the lanes stacked on it take turns.")
        }
    };
    let verdict = if cost.actual > cost.ideal { format!("where {} would do", cost.ideal) } else { "the ideal".into() };
    let caption = format!("<b>{}: {}, {verdict}.</b> {key}", escape(subject), counted(cost.actual, unit));
    figure([WIDTH, height], &content, &caption)
}

fn lanes(access: &WarpAccess) -> impl Iterator<Item = (usize, u64)> {
    access.offsets.iter().enumerate().filter_map(|(lane, offset)| Some((lane, (*offset)?.min(1 << 62))))
}

fn sectors(access: &WarpAccess, is_wasteful: bool) -> (f64, String) {
    let mut sectors: BTreeMap<u64, Vec<(usize, u64)>> = BTreeMap::new();
    for (lane, offset) in lanes(access) {
        sectors.entry(offset / SECTOR_BYTES).or_default().push((lane, offset));
    }
    let (mut content, first) = (String::new(), sectors.keys().next().copied().unwrap_or(0));
    for (index, (sector, lanes)) in sectors.iter().enumerate() {
        let x = (index % SECTORS_IN_ROW) as f64 * WIDTH / SECTORS_IN_ROW as f64 + 1.0;
        let y = (index / SECTORS_IN_ROW) as f64 * SECTOR_ROW_HEIGHT + 1.0;
        let class = if is_wasteful { "wasted" } else { "idle" };
        content += &rectangle(class, [x, y, SECTOR_BYTES as f64 * BYTE_WIDTH, 18.0], "");
        for (lane, offset) in lanes {
            let (left, width) = ((offset % SECTOR_BYTES) as f64 * BYTE_WIDTH, f64::from(access.size) * BYTE_WIDTH);
            content += &rectangle("used", [x + left, y, width - 0.6, 18.0], &format!("lane {lane}: byte {offset}"));
        }
        content += &label("", [x, y + 30.0], &format!("+{}", (sector - first) * SECTOR_BYTES));
    }
    (sectors.len().div_ceil(SECTORS_IN_ROW) as f64 * SECTOR_ROW_HEIGHT, content)
}

fn banks(access: &WarpAccess, ideal: usize) -> (f64, String) {
    let mut stacks: [Vec<(usize, u64)>; BANKS as usize] = Default::default();
    for (lane, offset) in lanes(access) {
        for word in offset / BANK_BYTES..(offset + u64::from(access.size)).div_ceil(BANK_BYTES) {
            let stack = &mut stacks[(word % BANKS) as usize];
            if access.route == Route::SharedSerial || stack.iter().all(|(_, known)| *known != word) {
                stack.push((lane, word));
            }
        }
    }
    let depth = stacks.iter().map(Vec::len).max().unwrap_or(0).max(1) as f64;
    let (width, step) = (WIDTH / BANKS as f64, (160.0 / depth).min(15.0));
    let (mut content, floor) = (String::new(), depth * step);
    for (bank, stack) in stacks.iter().enumerate() {
        let x = bank as f64 * width;
        content += &rectangle("faint", [x, 0.0, width - 1.0, floor - 1.0], "");
        for (level, (lane, word)) in stack.iter().enumerate() {
            let (y, class) = (floor - (level + 1) as f64 * step, if level < ideal { "used" } else { "late" });
            let tip = format!("lane {lane}: byte {}", word * BANK_BYTES);
            content += &rectangle(class, [x, y, width - 1.0, step - 1.0], &tip);
            if step >= 10.0 {
                content += &label("lane", [x + width / 2.0 - 0.5, y + step / 2.0 + 2.5], &lane.to_string());
            }
        }
        if bank % 4 == 0 {
            content += &label("middle", [x + width / 2.0, floor + 12.0], &bank.to_string());
        }
    }
    (floor + 16.0, content)
}
