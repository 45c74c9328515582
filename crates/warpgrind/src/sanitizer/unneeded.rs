//! Their options that have nothing to do here. Each is accepted, and the summary says why it is not needed.

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

/// The reason, then the options. A name that ends in `=` takes a value.
const UNNEEDED: [(&str, &str); 15] = [
    ("child processes are always checked", "target-processes= target-processes-filter="),
    ("each access is judged against its own object, so overruns into a neighbour are found anyway", "padding="),
    (
        "warpgrind starts the program itself and needs no connection to it",
        "launch-timeout= max-connections= port= mode= kill injection-path= injection-path32= support-32bit preload-library=",
    ),
    (
        "faults are traced to their launch anyway",
        "force-blocking-launches force-synchronization-limit= binary-patching=",
    ),
    (
        "reports always show the frames that matter, demangled",
        "show-backtrace= backtrace-short= demangle= strip-paths= num-callers-host= num-callers-device= nvtx=",
    ),
    (
        "each bug is reported once, and --fail-on decides whether warnings count",
        "print-level= racecheck-report= racecheck-detect-level= racecheck-trace-sync= flush-to-disk=",
    ),
    (
        "this is part of the checks, and is always on",
        "check-api-memory-access= check-device-heap= check-bulk-copy= racecheck-memcpy-async= \
         missing-barrier-init-is-fatal= num-cuda-barriers= ignore-getprocaddress-notfound",
    ),
    ("the race check finds these; --checks all turns it on", "track-stream-ordered-races="),
    (
        "deadlocks are always reported, and --jobs sets the workers",
        "racecheck-deadlock-timeout= racecheck-continue-on-deadlock= racecheck-num-workers=",
    ),
    (
        "the summary always says how the program ended and what ran",
        "check-exit-code= dump-kernel-launches print-session-details save-session-details",
    ),
    (
        "warpgrind writes no core dumps; --json keeps the findings",
        "generate-coredump coredump-name= coredump-behavior=",
    ),
    (
        "warpgrind has no such check",
        "track-unused-memory unused-memory-threshold= check-optix check-optix-leaks \
         detect-missing-module-unload check-deprecated-instr= check-cache-control check-warpgroup-mma= check-tensor-ops= \
         racecheck-fence-proxy-async= report-device-side-allocation-failure= unused-shared-memory-report-limit=",
    ),
    ("the init check covers global, shared and local memory", "initcheck-address-space="),
    ("what a kernel writes counts as written even if it is left out", "initcheck-track-filtered-global-memory="),
    (
        "only --kernel-name, --launch-skip and --launch-count leave work out",
        "nvtx-include= nvtx-exclude= racecheck-filter-cluster-id=",
    ),
];

/// A note for each such option that was given.
#[derive(Debug)]
pub struct Unneeded(pub Vec<String>);

/// The name, whether it takes a value, and the reason.
fn options() -> impl Iterator<Item = (&'static str, bool, &'static str)> {
    UNNEEDED.into_iter().flat_map(|(reason, names)| {
        names.split_whitespace().map(move |name| (name.trim_end_matches('='), name.ends_with('='), reason))
    })
}

/// Whether the word is one of these options, and takes no value.
pub fn is_switch(word: &str) -> bool {
    options().any(|(name, takes_value, _)| !takes_value && word.strip_prefix("--") == Some(name))
}

impl Args for Unneeded {
    fn augment_args(command: Command) -> Command {
        command.args(options().map(|(name, takes_value, _)| {
            let option = Arg::new(name).long(name).hide(true).action(ArgAction::Append);
            if takes_value { option } else { option.num_args(0..=1).require_equals(true) }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Unneeded {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = options().filter(|(name, ..)| matches.value_source(name) == Some(ValueSource::CommandLine));
        Ok(Unneeded(given.map(|(name, _, reason)| format!("--{name} has no effect: {reason}")).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}
