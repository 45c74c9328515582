//! A program that is made ready once and can then be started under the debugger any number of times.

use super::channel::Channel;
use super::collector::Collector;
use super::session::Session;
use super::{blank_report, preflight, process, runnable_command, settings};
use crate::diagnose::{Numbering, Scene};
use crate::options::{BackendChoice, CheckOptions};
use crate::output::Outputs;
use crate::source::Sources;
use crate::suppress::Suppressions;
use crate::{binary, cache, captures, compile, files};
use anyhow::{Context, Result, anyhow};
use findings::{Check, Explanation, Finding, Report, Settings};
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitStatus};
use tempfile::TempDir;

pub struct Debuggee {
    session: Session<'static>,
    scratch: TempDir,
    /// Keeps the libraries, where they are not in the cache.
    _libraries: Option<TempDir>,
    program: OsString,
    pub arguments: Vec<OsString>,
    pub sources: Sources,
}

/// What one run has reported.
pub struct Events {
    channel: Channel,
    collector: Collector,
}

fn refusal(explanation: Explanation) -> anyhow::Error {
    anyhow!("{}", [vec![explanation.message], explanation.help].concat().join("; "))
}

impl Debuggee {
    /// Compiles it first if it is given as sources.
    pub fn prepare(mut options: CheckOptions) -> Result<Debuggee> {
        // Only the virtual GPU can stop, and only one worker repeats itself.
        (options.backend, options.virtual_gpu.jobs) = (BackendChoice::Cpu, Some(1));
        let flags = &mut options.compile.nvcc_flags;
        if compile::source_count(&options.command) > 0
            && !flags.iter().any(|flag| flag.to_string_lossy().contains("-lineinfo"))
        {
            flags.push("-G".into());
        }
        let replayed = captures::named_by(&options)?;
        if replayed.is_none()
            && let Some(missing) = preflight::missing_input(&options.command)
        {
            return Err(refusal(missing));
        }
        // There is one for the life of the process.
        let options = Box::leak(Box::new(options));
        let mut settings = Settings { is_debugged: true, ..settings(options, replayed.as_ref())?.0 };
        let program = options.command.first().and_then(|program| preflight::locate(program));
        let _libraries = cache::provide_libraries(&mut settings, program.as_deref()).map_err(refusal)?;
        let session = Session {
            blank: blank_report(options, &settings),
            suppressions: Suppressions::load(&options.output.suppressions)?,
            outputs: Box::leak(Box::new(Outputs::for_check(options, None)?)),
            options,
            settings,
            replayed,
        };
        let scratch = files::scratch_folder().context("cannot write temporary files")?;
        let mut arguments = runnable_command(&session, scratch.path()).map_err(refusal)?;
        let sources = session.replayed.as_ref().map(|it| Sources::recorded(&it.sources)).unwrap_or_default();
        Ok(Debuggee { program: arguments.remove(0), arguments, session, scratch, _libraries, sources })
    }

    /// The program's name, as the user gave it.
    pub fn name(&self) -> String {
        self.session.options.command[0].display().to_string()
    }

    pub fn is_capture(&self) -> bool {
        self.session.replayed.is_some()
    }

    pub fn model(&self) -> &str {
        &self.session.settings.model
    }

    pub fn checks(&self) -> &[Check] {
        &self.session.settings.checks
    }

    pub fn channel(&self) -> &Path {
        self.scratch.path()
    }

    /// The device code that can be seen before the program runs.
    pub fn ptx(&self) -> Vec<String> {
        match &self.session.replayed {
            Some(capture) => capture.ptx.clone(),
            None => which::which(&self.program)
                .ok()
                .and_then(|path| binary::ptx_texts(&path, &self.session.settings))
                .unwrap_or_default(),
        }
    }

    pub fn command(&mut self) -> Result<(Command, Events)> {
        let (session, folder) = (&mut self.session, self.scratch.path().to_owned());
        let channel = Channel::create(&folder, &mut session.settings)?;
        let collector = Collector::new(
            &session.settings,
            // The debugger's commands count threads from 0 in any language.
            Numbering::default(),
            session.replayed.as_ref(),
            session.outputs.capture.clone().map(|to| (folder.clone(), to)),
        );
        let words = [std::slice::from_ref(&self.program), &self.arguments].concat();
        Ok((process::command(&words, &session.settings)?, Events { channel, collector }))
    }

    pub fn cannot_start(&self, error: &std::io::Error) -> anyhow::Error {
        refusal(preflight::cannot_start(&self.program, error))
    }

    /// The run's report, which also goes to any files that were asked for.
    pub fn conclude(&self, mut events: Events, status: Option<ExitStatus>) -> Report {
        events.drain();
        let mut report = self.session.report(&events.collector, &events.channel, status);
        report.notes.extend(events.collector.capture_note.take());
        for finding in &mut report.findings {
            finding.hint = None;
        }
        if !events.collector.saw_cuda() && report.failures.is_empty() {
            preflight::explain_silence(&self.program, &mut report);
        }
        self.session.outputs.save(&report);
        report
    }
}

impl Events {
    pub fn drain(&mut self) {
        self.channel.drain(|message| self.collector.receive(message));
    }

    pub fn with_scene<T>(&mut self, pid: u32, look: impl FnOnce(Scene) -> T) -> T {
        self.drain();
        look(self.collector.scene(pid))
    }

    pub fn latest_finding(&mut self) -> Option<Finding> {
        self.drain();
        self.collector.latest_finding()
    }
}
