//! One run of the program under the debugger: its process, and a connection to each process that uses CUDA.

use crate::run::{Debuggee, Events, dispositions};
use anyhow::Result;
use inspect::protocol::{Notice, Request, SOCKET_FILE};
use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::Sender;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// All that a front end waits for. A notice comes with the number of its connection.
pub enum Input {
    Notice(u32, Notice),
    /// What the program wrote, where that is piped, with `stdout` or `stderr`.
    Output(&'static str, String),
    /// A message from the editor, or the end of them.
    Client(Option<serde_json::Value>),
}

pub struct Inferior {
    child: Child,
    listener: UnixListener,
    pub events: Events,
    /// Each connection's stream and process id. The id is 0 until the process has sent it.
    pub connections: HashMap<u32, (UnixStream, u32)>,
    pipes: Vec<JoinHandle<()>>,
}

fn forward(pipe: impl Read + Send + 'static, name: &'static str, inputs: Sender<Input>) -> JoinHandle<()> {
    thread::spawn(move || {
        let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
        while pipe.read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            let _ = inputs.send(Input::Output(name, String::from_utf8_lossy(&std::mem::take(&mut line)).into()));
        }
    })
}

impl Inferior {
    /// `adjust` sets the program's streams and environment.
    pub fn start(
        debuggee: &mut Debuggee,
        inputs: &Sender<Input>,
        adjust: impl FnOnce(&mut Command) -> Result<()>,
    ) -> Result<Inferior> {
        let (mut command, events) = debuggee.command()?;
        adjust(&mut command)?;
        // A socket's path must be short, and the folder's need not be.
        let folder = File::open(debuggee.channel())?;
        let path = format!("/proc/self/fd/{}/{SOCKET_FILE}", folder.as_raw_fd());
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)?;
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        listener.set_nonblocking(true)?;
        let mut child = dispositions::spawn(&mut command).map_err(|error| debuggee.cannot_start(&error))?;
        let out = child.stdout.take().map(|pipe| forward(pipe, "stdout", inputs.clone()));
        let err = child.stderr.take().map(|pipe| forward(pipe, "stderr", inputs.clone()));
        Ok(Inferior {
            child,
            listener,
            events,
            connections: HashMap::new(),
            pipes: out.into_iter().chain(err).collect(),
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Takes in a process that has connected, if one has, under the number `id`.
    pub fn accept(&mut self, id: u32, inputs: &Sender<Input>) -> io::Result<()> {
        let (stream, inputs) = (self.listener.accept()?.0, inputs.clone());
        let lines = BufReader::new(stream.try_clone()?).lines();
        let notices = lines.map_while(move |line| serde_json::from_str(&line.ok()?).ok());
        thread::spawn(move || {
            for notice in notices {
                if inputs.send(Input::Notice(id, notice)).is_err() {
                    break;
                }
            }
        });
        self.connections.insert(id, (stream, 0));
        Ok(())
    }

    /// A process that is gone shows itself by its exit.
    pub fn send(&self, connection: u32, request: &Request) {
        if let (Some((stream, _)), Ok(line)) = (self.connections.get(&connection), serde_json::to_string(request)) {
            let _ = (&*stream).write_all((line + "\n").as_bytes());
        }
    }

    pub fn send_to_all(&self, request: &Request) {
        for &connection in self.connections.keys() {
            self.send(connection, request);
        }
    }

    /// Once it has exited, and what it wrote has been passed on. Its children may keep the pipes open.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let (status, deadline) = (self.child.try_wait().ok()??, Instant::now() + Duration::from_millis(500));
        while !self.pipes.iter().all(JoinHandle::is_finished) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
        Some(status)
    }

    /// Other processes of the program end when they find their connection closed.
    pub fn end(mut self) -> Events {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        for (stream, _) in self.connections.values() {
            let _ = stream.shutdown(Shutdown::Both);
        }
        self.events
    }
}
