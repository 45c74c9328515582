//! Sums a kernel's places by the user's lines.
//!
//! Most code of headers says where it was inlined or called. The rest goes to the lines that it must come from.

use super::figures::share;
use super::kernel::{Access, Kernel, Work};
use super::places::{Place, Places};
use crate::source::expression::{code_only, words};
use crate::source::{Sources, is_library_file, names};
use findings::{Counters, LineProfile, Location, SourceFrame, Times};
use hardware::{Rates, overlap};
use std::collections::BTreeMap;

/// A gap between counted lines is quoted whole if it is no longer than this, and else only this much of its end.
const MAX_GAP: u32 = 8;
const LINES_ABOVE: u32 = 2;

pub struct Line<'a> {
    /// Without its account.
    pub profile: LineProfile,
    pub location: &'a Location,
    pub demands: Times,
    pub seconds: f64,
    pub accesses: Vec<&'a Access>,
    /// The kernel is a library's, and this line of the host's code led to its launch.
    pub is_launch_site: bool,
}

pub type LineKey = (Option<String>, Option<u32>, Option<u32>);

pub fn key(line: &LineProfile) -> LineKey {
    (line.file.clone(), line.line, line.ptx_line)
}

/// The lines at which a place counts, each with a weight.
type Homes<'a> = Vec<(&'a Location, f64)>;

struct Adoption<'a> {
    /// The places in the user's code, with their instructions.
    own: Vec<(&'a Place, f64)>,
    /// Present if the kernel itself is in a header.
    sites: Option<Homes<'a>>,
}

impl<'a> Adoption<'a> {
    fn new(kernel: &Kernel, places: &'a Places) -> Adoption<'a> {
        let all =
            || kernel.places.iter().map(|(&index, work)| (&places.all[index], work.counters.warp_instructions as f64));
        let symbol = &kernel.slowest.shape.kernel;
        let bodies = all().filter_map(|(place, _)| place.raw.frames.last().filter(|frame| frame.function == *symbol));
        let files = crate::lists::unique(bodies.filter_map(|frame| frame.file.as_deref()));
        let is_librarys = !files.is_empty() && files.into_iter().all(is_library_file);
        let sites = kernel.sites.iter().map(|(&site, &(launches, seconds))| {
            (&places.sites[site], if seconds > 0.0 { seconds } else { launches as f64 })
        });
        Adoption { own: all().filter(|(place, _)| place.is_own).collect(), sites: is_librarys.then(|| sites.collect()) }
    }

    fn homes(&self, orphan: &Place) -> Homes<'a> {
        if let Some(sites) = &self.sites {
            return sites.clone();
        }
        let Some(outer) = orphan.raw.frames.last() else { return Vec::new() };
        let those = |fits: &dyn Fn(&Place) -> bool| -> Homes<'a> {
            self.own.iter().filter(|(place, _)| fits(place)).map(|&(place, weight)| (&place.location, weight)).collect()
        };
        // nvcc drops `inlined_at` after a branch in inlined code, but has given it for the same line before.
        let inlining = those(&|it| it.raw.frames.iter().any(|it| (&it.file, it.line) == (&outer.file, outer.line)));
        if outer.line > 0 && !inlining.is_empty() {
            return inlining;
        }
        let is_above = |it: &Place| {
            it.raw.ptx_line <= orphan.raw.ptx_line
                && it.raw.frames.last().is_some_and(|it| it.function == outer.function)
        };
        match self.own.iter().filter(|(place, _)| is_above(place)).max_by_key(|(place, _)| place.raw.ptx_line) {
            Some((place, _)) => vec![(&place.location, 1.0)],
            // A real GPU does not tell who called a function.
            None => those(&|it| it.location.source.as_ref().is_some_and(|line| calls(&line.text, &outer.function))),
        }
    }
}

/// Whether a line may call the function with this symbol. The maths library's have names of their own.
fn calls(line: &str, symbol: &str) -> bool {
    let name = names::demangle(symbol);
    let spellings = match names::last_name(&name) {
        name if name.starts_with("__internal_trig") => vec!["sin", "cos", "tan", "sincos"],
        name if name.starts_with("__internal_") => name.split('_').skip(3).collect(),
        name => vec![name],
    };
    words(&code_only(line)).any(|word| spellings.iter().any(|&it| word == it || word.strip_suffix('f') == Some(it)))
}

/// The part of `work` between two fractions of it. The counts of neighbouring parts add up exactly.
fn slice(work: &Work, from: f64, to: f64) -> Work {
    let upto = |count: u64, fraction: f64| if fraction < 1.0 { (count as f64 * fraction) as u64 } else { count };
    let counts = work.counters.values().map(|count| upto(count, to).saturating_sub(upto(count, from)));
    Work {
        counters: Counters::from_values(counts),
        demands: work.demands.scaled(to - from),
        seconds: work.seconds * (to - from),
    }
}

/// In the order of the source.
pub fn of<'a>(kernel: &'a Kernel, places: &'a Places, sources: &Sources, rates: &Rates) -> Vec<Line<'a>> {
    let (adoption, mut lines) = (Adoption::new(kernel, places), BTreeMap::<LineKey, Line>::new());
    for (index, work) in &kernel.places {
        let place = &places.all[*index];
        let mut homes = if place.is_own { Vec::new() } else { adoption.homes(place) };
        let is_launch_site = !homes.is_empty() && adoption.sites.is_some();
        homes.retain(|(_, weight)| *weight > 0.0);
        if homes.is_empty() {
            homes.push((&place.location, 1.0));
        }
        let (whole, mut given) = (homes.iter().map(|(_, weight)| weight).sum(), 0.0);
        for (location, weight) in homes {
            let part = slice(work, share(given, whole), share(given + weight, whole));
            given += weight;
            let profile = blank(location);
            let (demands, accesses) = Default::default();
            let line = Line { profile, location, demands, seconds: 0.0, accesses, is_launch_site };
            let line = lines.entry(key(&line.profile)).or_insert(line);
            line.profile.counters.add(&part.counters);
            line.demands.add(&part.demands);
            line.seconds += part.seconds;
            line.accesses.extend(kernel.accesses.get(index).into_iter().flatten());
        }
    }
    let mut lines: Vec<Line> = lines.into_values().collect();
    let mut previous = (None, None);
    for Line { profile: line, demands, seconds, accesses, .. } in &mut lines {
        let rank = |it: &&&Access| (it.profile.cost.saturating_sub(it.profile.ideal), it.profile.cost);
        line.access = accesses.iter().rev().max_by_key(rank).map(|access| access.profile.sample.clone());
        line.cost = rates.cost(&line.counters);
        line.time = kernel.timing(*seconds);
        line.bound = overlap::chief_bound(&kernel.demands, demands);
        line.above = above(sources, line, previous.1.filter(|_| previous.0 == line.file));
        previous = (line.file.clone(), line.line);
    }
    lines
}

fn blank(place: &Location) -> LineProfile {
    let (text, ptx) = (place.source.as_ref().map(|source| source.text.clone()), place.ptx.as_ref());
    LineProfile {
        file: place.frame.file.clone(),
        line: place.frame.line,
        ptx_line: ptx.map(|ptx| ptx.line),
        source: text.or(ptx.map(|ptx| ptx.instruction.trim().to_owned())),
        ..LineProfile::default()
    }
}

fn above(sources: &Sources, line: &LineProfile, previous: Option<u32>) -> Vec<String> {
    let Some(number) = line.line.filter(|_| line.source.is_some()) else { return Vec::new() };
    let text = |line_number| {
        let frame = SourceFrame { file: line.file.clone(), line: Some(line_number), ..SourceFrame::default() };
        sources.line(&frame).unwrap_or_default()
    };
    match previous.filter(|previous| number - previous <= MAX_GAP + 1) {
        Some(previous) => (previous + 1..number).map(text).collect(),
        None => {
            // What stands before a blank line or a closing brace belongs to something else.
            let near = (number.saturating_sub(LINES_ABOVE).max(1)..number).rev().map(text);
            let mut above: Vec<_> = near.take_while(|text| !text.trim().is_empty() && !text.ends_with('}')).collect();
            above.reverse();
            above
        }
    }
}
