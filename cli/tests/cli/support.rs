use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Output, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use flintwire_protocol::wire::{Decoded, Decoder, Message};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{self, OpenptFlags};

pub(crate) fn flintwire(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_flintwire"));
    command.args(args).env_remove("RUST_LOG");
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub(crate) fn run(args: &[&str]) -> Output {
    flintwire(args).output().unwrap()
}

pub(crate) fn run_with_input(args: &[&str], input: &[u8]) -> Output {
    let mut child = flintwire(args).stdin(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    thread::scope(|scope| {
        // The program may stop reading at a fault.
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    })
}

/// What a command that succeeds shows on a terminal of this width. It must print only a little.
pub(crate) fn on_terminal(command: &mut Command, columns: u16) -> String {
    let terminal =
        pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    pty::grantpt(&terminal)
        .and(pty::unlockpt(&terminal))
        .unwrap();
    let device = pty::ptsname(&terminal, []).unwrap().into_string().unwrap();
    let size = ["-F", &device, "rows", "24", "cols", &columns.to_string()];
    assert!(Command::new("stty").args(size).status().unwrap().success());
    let open = || File::options().write(true).open(&device).unwrap();
    command.env("TERM", "xterm").stdout(open()).stderr(open());
    let status = command.status().unwrap();
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let mut screen = Vec::new();
    // Linux reports a terminal's end as an error.
    let _ = File::from(terminal).read_to_end(&mut screen);
    let screen = String::from_utf8(screen).unwrap();
    assert!(status.success(), "{screen}");
    screen
}

pub(crate) fn stdout(output: &Output) -> &str {
    str::from_utf8(&output.stdout).unwrap()
}

/// The standard output of a run that succeeded.
#[track_caller]
pub(crate) fn success(output: &Output) -> &str {
    assert!(output.status.success(), "{output:?}");
    stdout(output)
}

/// Checks that a run exited with `code` and one line of complaint that holds `cause`.
#[track_caller]
pub(crate) fn assert_failure(output: &Output, code: i32, cause: &str) {
    let complaint = str::from_utf8(&output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(code), "{complaint}");
    assert_eq!(complaint.lines().count(), 1, "{complaint}");
    assert!(complaint.starts_with("flintwire: "), "{complaint}");
    assert!(complaint.contains(cause), "{complaint}");
}

/// A command that listens, killed if the test does not stop it.
pub(crate) struct Listener {
    pub(crate) address: String,
    child: Child,
}

impl Listener {
    pub(crate) fn start(args: &[&str]) -> Self {
        let mut child = flintwire(args).stderr(Stdio::inherit()).spawn().unwrap();
        let mut line = String::new();
        let mut stdout = BufReader::new(child.stdout.as_mut().unwrap());
        stdout.read_line(&mut line).unwrap();
        let address = line.trim_end().replace("listening on ", "");
        let listener = Self { address, child };
        assert!(line.starts_with("listening on 127.0.0.1:"), "{line}");
        listener
    }

    pub(crate) fn signal(&self, signal: Signal) {
        send_signal(&self.child, signal);
    }

    pub(crate) fn exit_code(mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) fn send_signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

pub(crate) fn wait_until(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "the condition never held");
        thread::sleep(Duration::from_millis(5));
    }
}

pub(crate) fn wire(messages: impl IntoIterator<Item = Message>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for message in messages {
        message.encode(&mut bytes).unwrap();
    }
    bytes
}

/// A server that the test plays by hand, and its address.
pub(crate) fn scripted_server() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

/// Reads one frame, and no further.
pub(crate) fn read_message(socket: &mut impl Read) -> Message {
    let mut frame = vec![0; 8];
    socket.read_exact(&mut frame).unwrap();
    frame.resize(
        u64::from_be_bytes(frame[..].try_into().unwrap()) as usize,
        0,
    );
    socket.read_exact(&mut frame[8..]).unwrap();
    match Decoder::default().decode(&mut frame.into()).unwrap() {
        Some(Decoded::Message(message)) => message,
        other => panic!("{other:?}"),
    }
}
