//! Makes timelines of bounded size from any number of spans, and finds the waits for the host.

use super::figures::{duration, percent, stored};
use crate::source::names;
use crate::text::counted;
use findings::{Bar, BarKind, Span, SpanWork, StreamRow, Timeline};
use std::collections::{BTreeMap, HashMap};

/// For a whole run. Later ones are only counted.
const MAX_SPANS: usize = 2_000_000;
const MAX_TIMELINES: usize = 8;
/// For one timeline.
const MAX_BARS: usize = 1500;
const MAX_STREAMS: usize = 16;

/// A span, with an index in the place of its name.
#[derive(Clone, Copy)]
struct Piece {
    kind: BarKind,
    name: Option<u32>,
    bytes: u64,
    stream: u32,
    submitted: f64,
    start: f64,
    end: f64,
}

#[derive(Default)]
pub(super) struct Spans {
    /// By process and device, with how many were left out.
    pieces: BTreeMap<(usize, u32), (Vec<Piece>, u64)>,
    count: usize,
    names: Vec<String>,
    name_indexes: HashMap<String, u32>,
}

impl Spans {
    pub fn add(&mut self, process: usize, spans: Vec<Span>) {
        for Span { device, stream, work, submitted, start, seconds } in spans {
            let (pieces, left_out) = self.pieces.entry((process, device)).or_default();
            if self.count == MAX_SPANS {
                *left_out += 1;
                continue;
            }
            let (kind, name, bytes) = match work {
                SpanWork::Launch(symbol) => (BarKind::Launch, Some(symbol), 0),
                SpanWork::Call(name) => (BarKind::Call, Some(name), 0),
                SpanWork::CopyToDevice(bytes) => (BarKind::CopyToDevice, None, bytes),
                SpanWork::CopyToHost(bytes) => (BarKind::CopyToHost, None, bytes),
                SpanWork::CopyOnDevice(bytes) => (BarKind::CopyOnDevice, None, bytes),
                SpanWork::Fill(bytes) => (BarKind::Fill, None, bytes),
            };
            let name = name.map(|name| {
                *self.name_indexes.entry(name).or_insert_with_key(|name| {
                    self.names.push(super::figures::short_name(&names::demangle(name)));
                    self.names.len() as u32 - 1
                })
            });
            pieces.push(Piece { kind, name, bytes, stream, submitted, start, end: start + seconds.max(0.0) });
            self.count += 1;
        }
    }

    pub fn timelines(&self, is_measured: bool) -> Vec<Timeline> {
        let timeline = |(&(process, device), (pieces, left_out)): (&(usize, u32), &(Vec<Piece>, u64))| Timeline {
            process: process as u32,
            device,
            is_measured,
            left_out: *left_out,
            ..self.timeline(pieces.clone())
        };
        self.pieces.iter().map(timeline).collect()
    }

    fn timeline(&self, mut pieces: Vec<Piece>) -> Timeline {
        pieces.sort_by(|a, b| a.start.total_cmp(&b.start));
        let origin = pieces.first().map_or(0.0, |first| first.start);
        let seconds = pieces.iter().map(|piece| piece.end).fold(origin, f64::max) - origin;
        let kernel_seconds = covered(pieces.iter().filter(|it| matches!(it.kind, BarKind::Launch | BarKind::Call)));
        let (waits, rows) = (waits(&pieces), rows(&pieces));

        let all = || rows.values().chain([&waits]);
        let mut resolution = 0.0;
        while all().map(|row| joined(row, resolution).count()).sum::<usize>() > MAX_BARS && resolution < seconds {
            resolution = f64::max(2.0 * resolution, seconds / f64::from(1 << 16));
        }
        let bars = |row: &[Piece]| joined(row, resolution).map(|pieces| self.bar(pieces, origin)).collect();
        Timeline {
            seconds: stored(seconds),
            kernel_seconds: stored(kernel_seconds),
            copy_seconds: stored(covered(pieces.iter()) - kernel_seconds),
            waiting_seconds: stored(covered(waits.iter())),
            streams: rows.iter().map(|(&(_, stream), row)| StreamRow { stream, bars: bars(row) }).collect(),
            waits: bars(&waits),
            ..Timeline::default()
        }
    }

    fn bar(&self, pieces: &[Piece], origin: f64) -> Bar {
        let longest = pieces.iter().fold(&pieces[0], |a, b| if b.end - b.start > a.end - a.start { b } else { a });
        Bar {
            kind: longest.kind,
            name: longest.name.map(|index| self.names[index as usize].clone()),
            bytes: longest.bytes,
            start: stored(pieces[0].start - origin),
            end: stored(pieces.iter().map(|piece| piece.end).fold(origin, f64::max) - origin),
            count: pieces.len() as u64,
            seconds: stored(pieces.iter().map(|piece| piece.end - piece.start).sum()),
        }
    }
}

/// The seconds in which any of `pieces`, which are sorted, runs.
fn covered<'a>(pieces: impl Iterator<Item = &'a Piece>) -> f64 {
    let (mut sum, mut until) = (0.0, f64::MIN);
    for piece in pieces {
        sum += (piece.end - piece.start.max(until)).max(0.0);
        until = until.max(piece.end);
    }
    sum
}

fn waits(pieces: &[Piece]) -> Vec<Piece> {
    let (mut waits, mut until) = (Vec::new(), pieces.first().map_or(0.0, |first| first.start));
    for piece in pieces {
        let end = piece.submitted.min(piece.start);
        if end > until {
            waits.push(Piece { kind: BarKind::Wait, name: None, bytes: 0, start: until, end, ..*piece });
        }
        until = until.max(piece.end);
    }
    waits
}

/// The key puts the row of the streams after the cap last.
fn rows(pieces: &[Piece]) -> BTreeMap<(bool, Option<u32>), Vec<Piece>> {
    let mut rows = BTreeMap::<_, Vec<Piece>>::new();
    for piece in pieces {
        let own = (false, Some(piece.stream));
        let key = if rows.len() < MAX_STREAMS || rows.contains_key(&own) { own } else { (true, None) };
        rows.entry(key).or_default().push(*piece);
    }
    rows
}

/// Runs of neighbours that start within `resolution` of the first and are no longer than it. With overlapping pieces
/// it is their starts that must be joined, or their number would have no bound.
fn joined(mut row: &[Piece], resolution: f64) -> impl Iterator<Item = &[Piece]> {
    std::iter::from_fn(move || {
        let first = row.first()?;
        let fits = |it: &&Piece| {
            it.start - first.start < resolution && (it.end - it.start <= resolution || it.start < first.end)
        };
        let (run, rest) = row.split_at(1 + row[1..].iter().take_while(fits).count());
        row = rest;
        Some(run)
    })
}

/// Applies the cap on a report's timelines, and gives a remark if it is hit.
pub(super) fn keep_first(timelines: &mut Vec<Timeline>) -> Option<String> {
    let more = timelines.len().checked_sub(MAX_TIMELINES).filter(|&more| more > 0)?;
    timelines.truncate(MAX_TIMELINES);
    Some(format!("the timelines of {more} more processes or devices are left out"))
}

pub fn summary(it: &Timeline) -> String {
    let part = |seconds| percent(seconds, it.seconds);
    format!(
        "of the {} from its first work to its last, the GPU runs kernels for {}, only copies for {}, \
         and waits for the host for {}",
        duration(it.seconds),
        part(it.kernel_seconds),
        part(it.copy_seconds),
        part(it.waiting_seconds)
    )
}

/// What the caps have done to it.
pub fn caveats(it: &Timeline) -> Vec<String> {
    let (bars, mut caveats) = (|| it.streams.iter().flat_map(|row| &row.bars), Vec::new());
    if bars().any(|bar| bar.count > 1) {
        let pieces = bars().fold(0, |sum: u64, bar| sum.saturating_add(bar.count));
        caveats.push(format!("the timeline joins {pieces} pieces of work into {}", counted(bars().count(), "bar")));
    }
    if it.left_out > 0 {
        caveats.push(format!("the timeline ends early, and leaves out {} of work", counted(it.left_out, "piece")));
    }
    caveats
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(stream: u32, work: SpanWork, [submitted, start, seconds]: [f64; 3]) -> Span {
        Span { device: 0, stream, work, submitted, start, seconds }
    }

    fn timeline(all: Vec<Span>) -> Timeline {
        let mut spans = Spans::default();
        spans.add(1, all);
        spans.timelines(true).remove(0)
    }

    #[test]
    fn an_idle_gpu_waits_for_the_host_only_until_the_host_asks() {
        let launch = || SpanWork::Launch("_Z5scalePf".into());
        let it = timeline(vec![
            span(1, launch(), [10.0, 11.0, 3.0]),
            span(0, SpanWork::CopyToDevice(64), [9.0, 10.0, 2.0]),
            span(0, launch(), [12.0, 15.0, 1.0]),
            span(0, launch(), [19.0, 20.0, 2.0]),
        ]);
        assert_eq!([it.seconds, it.kernel_seconds, it.copy_seconds, it.waiting_seconds], [12.0, 6.0, 1.0, 3.0]);
        assert_eq!(it.waits.iter().map(|bar| [bar.start, bar.end]).collect::<Vec<_>>(), [[6.0, 9.0]]);
        assert_eq!((it.streams[1].stream, it.streams[1].bars[0].name.as_deref()), (Some(1), Some("scale")));
        assert!(caveats(&it).is_empty());
    }

    #[test]
    fn a_long_run_is_joined_and_loses_no_work() {
        let short = |number: u32| span(number % 100, SpanWork::Fill(4), [f64::from(number), f64::from(number), 0.25]);
        let long = span(0, SpanWork::Call("gemm".into()), [1e5, 1e5, 5e4]);
        let it = timeline((0..100_000).map(short).chain([long]).collect());
        let bars: Vec<_> = it.streams.iter().flat_map(|row| &row.bars).collect();
        assert!(bars.len() + it.waits.len() <= MAX_BARS && bars.len() > MAX_BARS / 4, "{}", bars.len());
        assert_eq!((it.streams.len(), it.streams[MAX_STREAMS].stream), (MAX_STREAMS + 1, None));
        assert_eq!((bars.iter().map(|bar| bar.count).sum::<u64>(), it.waiting_seconds), (100_001, 75_000.0));
        assert!(bars.iter().any(|bar| (bar.kind, bar.count, bar.seconds) == (BarKind::Call, 1, 5e4)));
        assert!(caveats(&it)[0].contains("joins 100001"));
    }
}
