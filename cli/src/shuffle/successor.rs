//! Starting the next process of an upgrade: the same path, arguments and environment as this one's.

use std::env;
use std::ffi::OsString;
use std::io::{ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

/// Checks the program, starts it, and waits until `has_taken_over` holds.
pub(super) fn start(has_taken_over: impl Fn() -> bool) -> Result<()> {
    let (output, its_end) = socket()?;
    let mut command = this_program(&["--check"]);
    command
        .stdin(Stdio::null())
        .stdout(its_end.try_clone()?)
        .stderr(its_end);
    let mut check = spawn(command)?;
    let text = read_until_exit(&mut check, output, || false)?.unwrap_or_default();
    let status = check.wait()?;
    let errors = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("error: ")));
    ensure!(errors.is_empty(), "{}", errors.join("; "));
    ensure!(
        status.success(),
        "the new program's --check ended with {status}, and printed {:?}",
        text.trim()
    );

    // It never reads its input, which is only there to close when it exits.
    let (lifeline, its_end) = socket()?;
    let mut command = this_program(&["--upgrade", "--detach"]);
    command.stdin(its_end);
    let mut parent = spawn(command)?;
    let has_exited = read_until_exit(&mut parent, lifeline, &has_taken_over)?.is_some();
    parent.wait()?;
    ensure!(
        !has_exited || has_taken_over(),
        "the new process has exited; the service's log says why"
    );
    Ok(())
}

/// Starts the program once more, for a caller that then exits. The orphan becomes a child of the
/// service manager, which would otherwise not notice its end while its parent drains.
pub(super) fn detach() -> Result<()> {
    this_program(&["--upgrade"])
        .spawn()
        .map(drop)
        .context("cannot start the program")
}

/// Not the running file, but whatever its path now leads to.
fn this_program(flags: &[&str]) -> Command {
    let mut words = env::args_os();
    let mut command = Command::new(words.next().unwrap_or_default());
    let is_own_flag = |word: &OsString| word == "--upgrade" || word == "--detach";
    command
        .args(words.filter(|word| !is_own_flag(word)))
        .args(flags);
    command
}

/// In a process group of its own, so that a timeout can end all that it has started.
fn spawn(mut command: Command) -> Result<Child> {
    (command.process_group(0).spawn())
        .with_context(|| format!("cannot run {:?}", command.get_program()))
}

fn socket() -> Result<(UnixStream, OwnedFd)> {
    let (ours, its_end) = UnixStream::pair()?;
    ours.set_read_timeout(Some(Duration::from_millis(10)))?;
    Ok((ours, its_end.into()))
}

/// What the child's group has written once all of it has exited, or `None` once `is_done` holds.
fn read_until_exit(
    child: &mut Child,
    socket: UnixStream,
    is_done: impl Fn() -> bool,
) -> Result<Option<String>> {
    let (start, mut output, mut socket) = (Instant::now(), Vec::new(), socket.take(MAX_OUTPUT));
    while !is_done() {
        match socket.read_to_end(&mut output) {
            Ok(_) => return Ok(Some(String::from_utf8_lossy(&output).into())),
            Err(error) if error.kind() == ErrorKind::WouldBlock && start.elapsed() < TIMEOUT => {}
            Err(_) => {
                let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
                child.wait()?;
                bail!("the new program hung, and was killed");
            }
        }
    }
    Ok(None)
}

/// For each of the two runs, so that both fit in the 90 seconds for which systemd waits.
const TIMEOUT: Duration = Duration::from_secs(40);
const MAX_OUTPUT: u64 = 1 << 20;
