//! Streams, copies and launches over time, with the waits for the host.

use super::{escape, list};
use crate::profile::figures::{duration, share, size};
use crate::profile::timeline;
use findings::{Bar, BarKind, Report, Timeline};

/// Waits are drawn shorter if they would fill more of the width than the first of these, so that they fill the second.
const MOST_WAITING: f64 = 0.7;
const SHORTENED_WAITING: f64 = 0.3;
/// A narrower bar has no room for its name.
const LEAST_NAMED: f64 = 0.03;
const TICKS: u32 = 4;

/// Gives each time its place. Long waits would leave the work no room, so they are cut to one length.
struct Axis {
    /// Times with their distances from the left, in seconds. Between them the axis is even.
    knots: Vec<[f64; 2]>,
    longest_wait: f64,
}

fn is_solid(bar: &Bar) -> bool {
    bar.seconds >= 0.99 * (bar.end - bar.start)
}

impl Axis {
    fn of(it: &Timeline) -> Axis {
        let waits = || it.waits.iter().filter(|wait| is_solid(wait));
        let waiting = |longest: f64| waits().map(|wait| (wait.end - wait.start).min(longest)).sum::<f64>();
        let (work, mut longest_wait) = (it.seconds - waiting(f64::MAX), f64::MAX);
        if waiting(f64::MAX) > MOST_WAITING * it.seconds && work > 0.0 {
            let lengths = std::iter::successors(Some(it.seconds), |length| Some(0.8 * length)).take(200);
            let fits = |&longest: &f64| waiting(longest) <= SHORTENED_WAITING * (work + waiting(longest));
            longest_wait = lengths.into_iter().find(fits).unwrap_or(f64::MAX);
        }
        let (mut knots, mut cut) = (vec![[0.0; 2]], 0.0);
        for wait in waits().filter(|wait| wait.end - wait.start > longest_wait) {
            knots.push([wait.start, wait.start - cut]);
            cut += wait.end - wait.start - longest_wait;
            knots.push([wait.end, wait.end - cut]);
        }
        knots.push([it.seconds, it.seconds - cut]);
        Axis { knots, longest_wait }
    }

    /// From one coordinate of the knots to the other.
    fn map(&self, from: usize, value: f64) -> f64 {
        let next = self.knots.partition_point(|knot| knot[from] <= value).clamp(1, self.knots.len() - 1);
        let (a, b) = (self.knots[next - 1], self.knots[next]);
        a[1 - from] + (b[1 - from] - a[1 - from]) * share(value - a[from], b[from] - a[from])
    }

    fn width(&self) -> f64 {
        self.knots[self.knots.len() - 1][1]
    }

    /// From 0 to 1.
    fn place(&self, time: f64) -> f64 {
        share(self.map(0, time), self.width()).clamp(0.0, 1.0)
    }

    fn cuts(&self, bar: &Bar) -> bool {
        bar.kind == BarKind::Wait && is_solid(bar) && bar.end - bar.start > self.longest_wait
    }
}

/// Its class and its name.
fn kind_words(kind: BarKind) -> (&'static str, &'static str) {
    match kind {
        BarKind::Launch => ("launch", "kernel"),
        BarKind::Call => ("call", "library call"),
        BarKind::CopyToDevice => ("upload", "copy to the device"),
        BarKind::CopyToHost => ("download", "copy to the host"),
        BarKind::CopyOnDevice => ("move", "copy on the device"),
        BarKind::Fill => ("move", "fill"),
        BarKind::Wait => ("wait", "wait for the host"),
    }
}

fn bar(axis: &Axis, it: &Bar) -> String {
    let ((class, kind), left) = (kind_words(it.kind), axis.place(it.start));
    let width = (axis.place(it.end) - left).max(0.0);
    let name = match (&it.name, it.bytes) {
        (Some(name), _) => name.clone(),
        (None, 0) => kind.to_owned(),
        (None, bytes) => format!("{kind}, {}", size(bytes as f64)),
    };
    let more = if it.count > 1 { format!(" and {} more", it.count - 1) } else { String::new() };
    let tip = format!("{name}{more}: {}, at {}", duration(it.seconds), duration(it.start));
    let text = match it.kind {
        _ if width < LEAST_NAMED => String::new(),
        BarKind::Wait => format!("<span>{}</span>", escape(&duration(it.seconds))),
        _ => format!("<span>{}</span>", escape(&name)),
    };
    // A bar of many is as strong as they are dense.
    let density = if is_solid(it) {
        String::new()
    } else {
        format!(";opacity:{:.2}", 0.2 + 0.8 * share(it.seconds, it.end - it.start))
    };
    format!(
        "<i class=\"{class}{}\" style=\"left:{:.3}%;width:{:.3}%{density}\" title=\"{}\">{text}</i>",
        if axis.cuts(it) { " cut" } else { "" },
        100.0 * left,
        100.0 * width,
        escape(&tip)
    )
}

fn one(it: &Timeline, is_named: bool) -> String {
    let axis = Axis::of(it);
    let row = |name: &str, bars: &[Bar]| {
        format!(
            "<span>{name}</span><div class=\"track\">{}</div>\n",
            bars.iter().map(|it| bar(&axis, it)).collect::<String>()
        )
    };
    let mut rows: String = it
        .streams
        .iter()
        .map(|it| row(&it.stream.map_or("other streams".into(), |stream| format!("stream {stream}")), &it.bars))
        .collect();
    if !it.waits.is_empty() {
        rows += &row("waiting", &it.waits);
    }
    let tick = |index| {
        format!("<span>{}</span>", escape(&duration(axis.map(1, axis.width() * f64::from(index) / f64::from(TICKS)))))
    };
    let kinds = it.streams.iter().flat_map(|row| &row.bars).chain(&it.waits).map(|bar| kind_words(bar.kind));
    let key: String =
        crate::lists::unique(kinds).iter().map(|(class, name)| format!("<li class=\"{class}\">{name}</li>")).collect();
    let mut notes = timeline::caveats(it);
    if it.waits.iter().any(|wait| axis.cuts(wait)) {
        notes.push("hatched waits are drawn shorter than they are".into());
    }
    if !it.is_measured {
        notes.push("the waits come from the program's own time on this host, and a typical time for each call".into());
    }
    let whose = if is_named { format!("Process {}, device {}, ", it.process, it.device) } else { String::new() };
    let title = format!("{whose}{}", if it.is_measured { "measured" } else { "forecast" });
    format!(
        "<div class=\"panel\"><p><b>{title}:</b> {}</p>\
         <div class=\"timeline\">{rows}<span></span><div class=\"ticks\">{}</div></div>\
         <ul class=\"key\">{key}</ul>{}</div>\n",
        escape(&timeline::summary(it)),
        (0..=TICKS).map(tick).collect::<String>(),
        list("notes", notes)
    )
}

pub fn render(report: &Report) -> String {
    let is_named = report.timelines.iter().any(|it| (it.process, it.device) != (1, 0));
    report.timelines.iter().map(|it| one(it, is_named)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_waits_leave_the_work_most_of_the_width() {
        let wait = |start: f64, end| Bar {
            kind: BarKind::Wait,
            name: None,
            bytes: 0,
            start,
            end,
            count: 1,
            seconds: end - start,
        };
        let axis = Axis::of(&Timeline {
            seconds: 1003.1,
            waits: vec![wait(1.0, 1001.0), wait(1002.0, 1002.1)],
            ..Default::default()
        });
        let places = [0.0, 1.0, 1001.0, 1002.0, 1002.1, 1003.1].map(|time| axis.place(time));
        assert!(places.is_sorted() && places[1] > 0.2 && places[2] - places[1] < 0.3 && places[5] == 1.0, "{places:?}");
        assert!(
            (places[3] - places[2] - places[1]).abs() < 1e-9 && (axis.map(1, axis.map(0, 500.0)) - 500.0).abs() < 1e-6
        );
        assert_eq!(
            Axis::of(&Timeline { seconds: 4.0, waits: vec![wait(1.0, 3.0)], ..Default::default() }).place(3.0),
            0.75
        );
    }
}
