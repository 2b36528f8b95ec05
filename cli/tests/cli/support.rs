use std::io::Write;
use std::process::{Command, Output, Stdio};
use std::thread;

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
