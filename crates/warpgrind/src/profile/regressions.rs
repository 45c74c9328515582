//! `--fail-on-regression`: which kernels have become slower, and not just been given other kernels' work.

use super::diff::{Diff, change, label};
use super::figures::{is_same_device, some_kernels};
use super::scale::Scale;
use anyhow::{Result, ensure};
use findings::{KernelProfile, Report};

/// Two measurements of the same launches may differ by this share of their time.
const NOISE_SHARE: f64 = 0.05;
/// And by this much for one launch. Over many, it averages out.
const NOISE_SECONDS: f64 = 2e-6;
/// Two forecasts of a kernel that polls may differ by this share.
const POLLING_SHARE: f64 = 0.15;
/// A kernel may get slower by this share of what others save, as the second stage of a reduction that has more blocks.
const SIDE_EFFECT_SHARE: f64 = 0.02;

/// Kernels that are judged together.
struct Part {
    what: String,
    before: f64,
    after: f64,
    launches: u64,
    /// What those among them that poll take now.
    polling: f64,
    /// What other kernels have saved, whose work these may have taken over.
    taken_over: f64,
}

fn launches<'a>(kernels: impl IntoIterator<Item = &'a KernelProfile>) -> u64 {
    kernels.into_iter().fold(0, |sum, kernel| sum.saturating_add(kernel.launches))
}

impl Diff<'_> {
    /// Each kernel that is slower by more than `percent`, and the program if it is.
    pub fn regressions(&self, percent: f64) -> Result<Vec<String>> {
        let (scale, [before, after]) = (self.scale, [self.before, self.after].map(|it: &Report| &it.device));
        ensure!(
            scale != Scale::Time,
            "one report is forecast and the other measured, so a regression cannot be told from the forecast's error"
        );
        ensure!(
            scale != Scale::Forecast && scale != Scale::Measured || is_same_device(before, after),
            "the reports are of two devices, {before} and {after}, so their times cannot show a regression"
        );
        let has_counts = |report: &Report| report.kernels.iter().all(|kernel| kernel.uncounted.is_empty());
        ensure!(
            scale != Scale::Cost || has_counts(self.before) && has_counts(self.after),
            "one report has no times and the other lacks counts, so they cannot be compared"
        );
        let is_slower = |it: &Part| {
            let noise = NOISE_SHARE * it.before + NOISE_SECONDS * (it.launches as f64).sqrt();
            let noise = if scale == Scale::Measured { noise } else { POLLING_SHARE * it.polling };
            it.after - it.taken_over > it.before * (1.0 + percent / 100.0) + noise
        };
        let worded = |it: Part| format!("the {} of {}: {}", scale.noun(), it.what, change(it.before, it.after));
        Ok(self.parts().into_iter().filter(is_slower).map(worded).collect())
    }

    fn parts(&self) -> Vec<Part> {
        let scale = self.scale;
        let sum = |kernels: &[&KernelProfile]| kernels.iter().map(|kernel| scale.kernel(kernel)).sum::<f64>();
        let polling = |kernel: &KernelProfile| if kernel.polls { scale.kernel(kernel) } else { 0.0 };
        let saved = |(old, new): &(&KernelProfile, &KernelProfile)| (scale.kernel(old) - scale.kernel(new)).max(0.0);
        let launched_less: f64 = self.pairs.iter().filter(|(old, new)| new.launches < old.launches).map(saved).sum();
        let all_saved: f64 = self.pairs.iter().map(saved).sum();
        let taken_over = (sum(&self.gone) - sum(&self.new)).max(0.0) + launched_less + SIDE_EFFECT_SHARE * all_saved;
        let part = |&(old, new): &(&KernelProfile, &KernelProfile)| {
            let (before, after) = (scale.kernel(old), scale.kernel(new));
            Part {
                what: format!("`{}`", label(new)),
                before,
                after,
                launches: new.launches,
                polling: polling(new),
                taken_over,
            }
        };
        let mut parts: Vec<Part> = self.pairs.iter().map(part).collect();
        if !self.pairs.is_empty() && !self.gone.is_empty() {
            let names: Vec<_> = self.gone.iter().map(|kernel| kernel.name.as_str()).collect();
            parts.push(Part {
                what: format!("what replaces {}", some_kernels(&names)),
                before: sum(&self.gone),
                after: sum(&self.new),
                launches: launches(self.new.iter().copied()),
                polling: self.new.iter().copied().map(polling).sum(),
                taken_over: all_saved,
            });
        }
        let (before, after, launches) =
            (scale.total(self.before), scale.total(self.after), launches(&self.after.kernels));
        parts.push(Part {
            what: "all kernels".into(),
            before,
            after,
            launches,
            polling: self.after.kernels.iter().map(polling).sum(),
            taken_over: 0.0,
        });
        parts
    }
}
