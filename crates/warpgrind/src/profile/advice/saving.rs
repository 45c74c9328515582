//! Turns waste into time, and so decides which drafts become advice.

use super::Evidence;
use crate::profile::figures::{percent, share, stored};
use findings::{Advice, AdviceKind, Bound, Explanation, Location, Saving, Times, WarpAccess};
use hardware::overlap;

/// Advice is given only if it saves this share of the kernel's time.
pub const LEAST_SHARE: f64 = 0.1;
/// Or this share of what the kernel's other advice would leave.
const LEAST_LATER_SHARE: f64 = 0.25;

/// What a cure would remove.
#[derive(Clone, Copy, Default)]
pub struct Waste {
    /// In the unit of `cost`. It stands in where a real GPU gives no demands.
    pub cost: f64,
    pub demands: Times,
}

impl Waste {
    pub fn of(cost: f64, demands: &Times, bounds: &[Bound], fraction: f64) -> Waste {
        let part = |bound| if bounds.contains(&bound) { demands[bound] * fraction } else { 0.0 };
        let mut waste = Times::from_fn(part);
        // Its phase gets shorter with it.
        waste[Bound::Phases] = 0.0;
        let own = Times::from_fn(|bound| if bound == Bound::Phases { 0.0 } else { demands[bound] });
        waste[Bound::Phases] = demands[Bound::Phases] * share(overlap::saving(&own, &waste), overlap::seconds(&own));
        Waste { cost, demands: waste }
    }
}

impl std::iter::Sum for Waste {
    fn sum<I: Iterator<Item = Waste>>(all: I) -> Waste {
        all.fold(Waste::default(), |mut sum, more| {
            sum.demands.add(&more.demands);
            Waste { cost: sum.cost + more.cost, ..sum }
        })
    }
}

/// A piece of advice that may not be worth giving.
pub struct Draft {
    pub kind: AdviceKind,
    pub waste: Waste,
    pub least_share: f64,
    pub explanation: Explanation,
    pub access: Option<WarpAccess>,
}

impl Draft {
    pub fn new(kind: AdviceKind, waste: Waste, message: String, at: &Location, label: String) -> Draft {
        let locations = vec![Location { label: Some(label), title: None, ..at.clone() }];
        let explanation = Explanation { message, locations, ..Explanation::default() };
        Draft { kind, waste, least_share: LEAST_SHARE, explanation, access: None }
    }

    pub fn with_notes(mut self, notes: impl IntoIterator<Item = Option<String>>) -> Draft {
        self.explanation.notes.extend(notes.into_iter().flatten());
        self
    }
}

fn without(demands: &Times, part: &Times) -> Times {
    Times::from_fn(|bound| (demands[bound] - part[bound]).max(0.0))
}

impl Evidence<'_> {
    /// The share of the kernel's time that would go with `waste`.
    pub(super) fn saving(&self, waste: &Waste) -> f64 {
        match self.kernel.has_demands() {
            true => self.saving_from(&self.kernel.demands, waste),
            false => share(waste.cost, self.summary.cost).min(1.0),
        }
    }

    /// The same, if only `left` of the kernel's demands were there.
    fn saving_from(&self, left: &Times, waste: &Waste) -> f64 {
        let part = Times::from_fn(|bound| waste.demands[bound] * share(left[bound], self.kernel.demands[bound]));
        share(overlap::saving(left, &part), overlap::seconds(left))
    }

    pub(super) fn worthwhile(&self, drafts: Vec<Draft>) -> Vec<Advice> {
        // Programs are often profiled on far less than fills the GPU and makes the launch's own time nothing.
        let mut at_scale = without(&self.kernel.demands, &self.kernel.idle);
        at_scale[Bound::Launch] = 0.0;
        let pays = |it: &Draft| self.saving(&it.waste).max(self.saving_from(&at_scale, &it.waste)) >= it.least_share;
        let (first, hidden): (Vec<_>, Vec<_>) = drafts.into_iter().partition(pays);
        let left = first.iter().fold(self.kernel.demands, |left, draft| without(&left, &draft.waste.demands));

        let first = first.into_iter().map(|draft| {
            let (now, share) = (self.saving(&draft.waste), self.saving_from(&at_scale, &draft.waste));
            let note = format!("in a launch that fills the GPU, this is about {} of the time", percent(share, 1.0));
            draft.with_notes([(now < LEAST_SHARE && share > 1.5 * now).then_some(note)])
        });
        let later = hidden.into_iter().filter_map(|draft| {
            let share = self.saving_from(&left, &draft.waste);
            let note =
                format!("other waste hides it; once that is cured, it is about {} of the time", percent(share, 1.0));
            (share >= draft.least_share.max(LEAST_LATER_SHARE)).then(|| draft.with_notes([Some(note)]))
        });
        let given = |draft: Draft| {
            let seconds = self.saving(&draft.waste) * self.kernel.counted_seconds;
            self.given(draft, seconds)
        };
        first.chain(later).map(given).collect()
    }

    pub(super) fn given(&self, Draft { kind, waste, explanation, access, .. }: Draft, seconds: f64) -> Advice {
        let time = self.kernel.timing(seconds);
        let saving = Saving {
            saving_seconds: time.seconds(),
            saving_share: time.seconds().map(|_| stored(share(seconds, self.kernel.seconds))),
            of_measured_time: time.is_only_measured(),
            depends_on_input: false,
        };
        Advice { kind, kernel: self.summary.name.clone(), waste: waste.cost, saving, explanation, access }
    }
}
