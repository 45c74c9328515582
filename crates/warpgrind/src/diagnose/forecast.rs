//! Launches that a display's watchdog would end on the modelled GPU.

use super::Draft;
use super::scene::KernelScene;
use crate::profile::figures::{brief, three_digits};
use findings::Kind;

fn time(milliseconds: f64) -> String {
    if milliseconds < 1e3 { three_digits(milliseconds) + " ms" } else { three_digits(milliseconds / 1e3) + " s" }
}

pub fn describe(at: &KernelScene, microseconds: u64, limit_ms: u64, arithmetic: u64, device: &str) -> Draft {
    let (bound, limit) = (time(microseconds as f64 / 1e3), time(limit_ms as f64));
    let message =
        format!("`{}` needs at least {bound} on the {device}, and a display's watchdog allows {limit}", at.kernel());
    let note = format!(
        "this is a lower bound, not a measurement: {} arithmetic PTX instructions of warps at the peak rate, with \
         memory taken as free",
        brief(arithmetic as f64)
    );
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
