use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::{fs, thread};

use tempfile::NamedTempFile;

use crate::PATIENCE;
use crate::spark::JvmTurn;

/// A child that talks in lines. Dropping it kills it, and shows its log if the test has failed.
#[derive(Debug)]
pub struct Process {
    child: Child,
    lines: Receiver<String>,
    log: NamedTempFile,
    command: String,
    is_quiet: bool,
    _turn: Option<Arc<JvmTurn>>,
}

impl Process {
    /// Starts a program.
    pub fn spawn(command: &mut Command) -> Self {
        Self::start(command, None)
    }

    /// Starts a program that is or starts a JVM, once few enough other tests are running theirs.
    pub fn spawn_jvm(command: &mut Command) -> Self {
        Self::start(command, Some(JvmTurn::wait()))
    }

    fn start(command: &mut Command, turn: Option<Arc<JvmTurn>>) -> Self {
        let log = NamedTempFile::new().unwrap();
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.as_file().try_clone().unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));

        let output = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut lines = output.lines().map_while(Result::ok);
            lines.try_for_each(|line| sender.send(line))
        });
        Self {
            child,
            lines,
            log,
            command: format!("{command:?}"),
            is_quiet: false,
            _turn: turn,
        }
    }

    /// Keeps its lines off this program's output, where no test runner is there to capture them.
    pub fn quiet(mut self) -> Self {
        self.is_quiet = true;
        self
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Writes a line to its standard input.
    pub fn send(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// The next line of its standard output.
    #[track_caller]
    pub fn line(&mut self) -> String {
        self.next_line().expect("the process ended early")
    }

    /// Skips to the next line that contains `marker`, and returns what follows the marker.
    #[track_caller]
    pub fn line_after(&mut self, marker: &str) -> String {
        loop {
            if let Some((_, rest)) = self.line().split_once(marker) {
                return rest.trim().to_owned();
            }
        }
    }

    /// Closes its input and waits for it to exit. Returns the lines that were not yet read.
    pub fn finish(&mut self) -> (ExitStatus, Vec<String>) {
        self.child.stdin = None;
        let lines = std::iter::from_fn(|| self.next_line()).collect();
        (self.child.wait().unwrap(), lines)
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    #[track_caller]
    fn next_line(&self) -> Option<String> {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) if self.is_quiet => Some(line),
            Ok(line) => {
                // The test runner shows this only if the test fails.
                println!("[{}] {line}", self.id());
                Some(line)
            }
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("the process hangs"),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            println!("--- log of {}\n{}---", self.command, self.log());
        }
    }
}

/// The `flintwire` program, built on first use unless `FLINTWIRE_BIN` names one.
pub fn flintwire() -> Command {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
        std::env::var_os("FLINTWIRE_BIN").map_or_else(|| build("--bin=flintwire"), PathBuf::from)
    });
    Command::new(&*PROGRAM)
}

/// One of the workspace's examples, freshly built.
pub fn example(name: &str) -> Command {
    Command::new(build(&format!("--example={name}")))
}

fn build(target: &str) -> PathBuf {
    // Selecting the workspace gives the dependencies the features that they were built with for the tests.
    let messages = output_of(
        Command::new(env!("CARGO"))
            .args(["build", "--workspace", target])
            .arg("--message-format=json-render-diagnostics"),
    );
    serde_json::Deserializer::from_str(&messages)
        .into_iter::<serde_json::Value>()
        .find_map(|message| Some(message.ok()?["executable"].as_str()?.into()))
        .expect("cargo built no program")
}

/// Runs a command that must succeed.
pub(crate) fn output_of(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{errors}");
    String::from_utf8(output.stdout).unwrap()
}
