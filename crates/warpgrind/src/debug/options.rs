//! The command line of `warpgrind debug`.

use crate::options::CheckOptions;
use clap::{Args, Command};
use std::ffi::OsString;

#[derive(Debug, Args)]
pub struct DebugOptions {
    /// Exit after the commands of -ex and -x, with 1 if the last one failed
    #[arg(long)]
    pub batch: bool,
    /// Run a debugger command; it can be spelt -ex, and repeated
    #[arg(long = "ex", value_name = "COMMAND", allow_hyphen_values = true)]
    pub commands: Vec<String>,
    /// Run the debugger commands in a file
    #[arg(short = 'x', value_name = "FILE")]
    pub scripts: Vec<String>,
    #[command(flatten)]
    pub check: CheckOptions,
}

/// Rewrites the words after `debug` for clap. gdb has long options with one dash, takes its own options after the
/// program too unless `--args` comes first, and runs `-ex` and `-x` in their order.
pub fn with_gdb_spellings(words: Vec<OsString>) -> Vec<OsString> {
    let definition = DebugOptions::augment_args(Command::new("debug"));
    let takes_value = |word: &str| {
        let is_named = |arg: &&clap::Arg| {
            arg.get_long().is_some_and(|long| word.strip_prefix("--") == Some(long))
                || arg.get_short().is_some_and(|short| word == format!("-{short}"))
        };
        definition.get_arguments().find(is_named).is_some_and(|arg| arg.get_action().takes_values())
    };
    let (mut own, mut program, mut words) = (Vec::new(), Vec::new(), words.into_iter());
    while let Some(word) = words.next() {
        let text = word.to_str().unwrap_or_default();
        let (name, attached) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.into())));
        match name.strip_prefix('-').map(|name| name.strip_prefix('-').unwrap_or(name)) {
            Some(name @ ("ex" | "eval-command" | "iex" | "x" | "command")) => {
                let value = attached.or_else(|| words.next()).map(|value| value.display().to_string());
                let prefix = if matches!(name, "x" | "command") { "source " } else { "" };
                own.extend(["--ex".into()].into_iter().chain(value.map(|value| format!("{prefix}{value}").into())));
            }
            Some("batch") => own.push("--batch".into()),
            Some("nx" | "nh" | "quiet" | "silent" | "q") if program.len() <= 1 => {}
            Some("args" | "") if program.is_empty() => program.extend(words.by_ref()),
            Some(_) if program.is_empty() => {
                own.push(word.clone());
                if takes_value(text) {
                    own.extend(words.next());
                }
            }
            _ if program.is_empty()
                || crate::compile::source_count(&[&program[..], std::slice::from_ref(&word)].concat())
                    > program.len() =>
            {
                program.push(word)
            }
            _ => program.extend([word].into_iter().chain(words.by_ref())),
        }
    }
    [own, vec!["--".into()], program].concat()
}

#[cfg(test)]
mod tests {
    fn rewritten(line: &str) -> String {
        let words = super::with_gdb_spellings(line.split(' ').map(Into::into).collect());
        words.iter().map(|word| word.display().to_string()).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn gdbs_options_may_follow_the_program_but_not_its_arguments() {
        assert_eq!(rewritten("-batch --seed 3 ./app -ex run -x f"), "--batch|--seed|3|--ex|run|--ex|source f|--|./app");
        assert_eq!(rewritten("./app -n 4 -ex run"), "--|./app|-n|4|-ex|run");
        assert_eq!(rewritten("-q --args ./app -x 1"), "--|./app|-x|1");
        assert_eq!(rewritten("a.cu b.cu -ex=run"), "--ex|run|--|a.cu|b.cu");
    }
}
