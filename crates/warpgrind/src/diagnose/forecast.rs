//! Launches that a display's watchdog would end on the modelled GPU.

use super::Draft;
use super::scene::KernelScene;
use crate::profile::figures::{bound_words, three_digits};
use findings::{Bound, Kind};

fn time(milliseconds: f64) -> String {
    if milliseconds < 1e3 { three_digits(milliseconds) + " ms" } else { three_digits(milliseconds / 1e3) + " s" }
}

pub fn describe(at: &KernelScene, microseconds: u64, limit_ms: u64, bound: Bound, device: &str) -> Draft {
    let (forecast, limit) = (time(microseconds as f64 / 1e3), time(limit_ms as f64));
    let message = format!(
        "`{}` would take about {forecast} on the {device}, and a display's watchdog allows {limit}",
        at.kernel()
    );
    let note = format!("this is a forecast, not a measurement; it is bound by {}", bound_words(bound).1);
    let mut launched = at.launched().into_iter();
    let mut blamed = launched.next().unwrap_or_default();
    blamed.label = blamed.title.take();
    Draft::new(Kind::Watchdog, message, blamed)
        .places(launched)
        .note(note)
        .help("split the work into shorter launches, or use a GPU that drives no display".to_owned())
        .help(
            "on Windows and WSL, as administrator, then reboot: \
             `reg add HKLM\\SYSTEM\\CurrentControlSet\\Control\\GraphicsDrivers /v TdrDelay /t REG_DWORD /d 60`"
                .to_owned(),
        )
        .help("under X11, put `Option \"Interactive\" \"off\"` in the Device section of xorg.conf".to_owned())
}
