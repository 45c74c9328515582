//! What a report's kernels and lines are ranked by: time, or `cost` in a report that has no times.

use super::figures::{brief, duration, share};
use findings::{KernelProfile, LineProfile, Report, Timing};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    Cost,
    Forecast,
    Measured,
    /// Each kernel's measurement, or else its forecast.
    Time,
}

/// A column of times.
pub struct Clock {
    pub title: &'static str,
    read: fn(&Timing) -> Option<f64>,
}

static CLOCKS: [Clock; 2] = [
    Clock { title: "forecast", read: |it| it.forecast_seconds },
    Clock { title: "measured", read: |it| it.measured_seconds },
];

impl Clock {
    /// Those in which any of `times` has something to show.
    pub fn used<'a>(times: impl Iterator<Item = &'a Timing> + Clone) -> Vec<&'static Clock> {
        CLOCKS.iter().filter(|clock| times.clone().any(|time| (clock.read)(time).is_some())).collect()
    }

    pub fn seconds(&self, time: &Timing) -> Option<f64> {
        (self.read)(time)
    }

    pub fn cell(&self, time: &Timing) -> String {
        self.seconds(time).map(duration).unwrap_or_default()
    }
}

impl Scale {
    /// The best that all kernels of all `reports` have.
    pub fn of(reports: &[&Report]) -> Scale {
        let is_common =
            |scale: &Scale| reports.iter().flat_map(|it| &it.kernels).all(|it| scale.read(&it.time).is_some());
        [Scale::Measured, Scale::Forecast, Scale::Time].into_iter().find(is_common).unwrap_or(Scale::Cost)
    }

    pub fn read(self, time: &Timing) -> Option<f64> {
        match self {
            Scale::Cost => None,
            Scale::Forecast => time.forecast_seconds,
            Scale::Measured => time.measured_seconds,
            Scale::Time => time.seconds(),
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Scale::Cost => "cost",
            Scale::Forecast => "forecast time",
            Scale::Measured => "measured time",
            Scale::Time => "time",
        }
    }

    /// The title of a column of shares.
    pub fn title(self) -> &'static str {
        if self == Scale::Cost { "cost" } else { "share" }
    }

    pub fn legend(self) -> &'static str {
        match self {
            Scale::Cost => {
                "instructions are PTX, counted for each warp; cost ranks, and is no time; (2×) is against the ideal"
            }
            _ => {
                "times are summed over launches; instructions are PTX, counted for each warp; (2×) is against the ideal"
            }
        }
    }

    pub fn show(self, amount: f64) -> String {
        if self == Scale::Cost { brief(amount) } else { duration(amount) }
    }

    pub fn kernel(self, kernel: &KernelProfile) -> f64 {
        self.read(&kernel.time).unwrap_or(kernel.cost)
    }

    /// A line that only the virtual GPU counted takes the same part of its kernel's measurement as of the forecast.
    pub fn line(self, kernel: &KernelProfile, line: &LineProfile) -> f64 {
        let forecast = || Some(share(line.time.forecast_seconds?, kernel.time.forecast_seconds?) * self.kernel(kernel));
        match self {
            Scale::Cost => line.cost,
            Scale::Forecast => line.time.forecast_seconds.unwrap_or(0.0),
            _ => line.time.measured_seconds.or_else(forecast).unwrap_or(0.0),
        }
    }

    pub fn total(self, report: &Report) -> f64 {
        report.kernels.iter().map(|kernel| self.kernel(kernel)).sum()
    }

    pub fn slowest_first(self, report: &Report) -> Vec<&KernelProfile> {
        let mut kernels: Vec<_> = report.kernels.iter().collect();
        kernels.sort_by(|a, b| self.kernel(b).total_cmp(&self.kernel(a)));
        kernels
    }
}
