//! What the adapters of autotuners ask and tell. They are in `_warpgrind/autotuners`.

use crate::abi::Text;
use crate::process::reporter;
use findings::{Check, UncheckedReason, UncheckedSubject};

#[unsafe(no_mangle)]
pub extern "C" fn warpgrind_checks_all_configs() -> bool {
    reporter().settings.all_configs
}

/// `others` is negative if their number is not known.
#[unsafe(no_mangle)]
pub extern "C" fn warpgrind_configs_skipped(kernel: Text, chosen: Text, others: i32) {
    let [kernel, chosen] = [kernel, chosen].map(|text| text.get().unwrap_or_default().to_owned());
    let reason = UncheckedReason::OtherConfigs { chosen, others: others.try_into().ok() };
    reporter().unchecked(UncheckedSubject::Kernel(kernel), reason, &Check::ALL);
}
