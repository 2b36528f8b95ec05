use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;
use rustix::pty::{self, OpenptFlags};

use super::process::*;
use crate::support::*;

/// `flintwire top` on a pseudo-terminal, and what an emulator of that shows.
struct Terminal {
    top: Child,
    device: String,
    wire: File,
    emulator: vt100::Parser,
}

impl Terminal {
    fn start(state: &std::path::Path) -> Self {
        let wire =
            pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::grantpt(&wire).and(pty::unlockpt(&wire)).unwrap();
        let device = pty::ptsname(&wire, []).unwrap().into_string().unwrap();
        stty(&device, &["rows", "12", "cols", "130"]);
        let open = || {
            Stdio::from(
                File::options()
                    .read(true)
                    .write(true)
                    .open(&device)
                    .unwrap(),
            )
        };
        // Its own session, so that it is this terminal that controls it.
        let mut command = Command::new("setsid");
        command
            .args([
                "--ctty",
                env!("CARGO_BIN_EXE_flintwire"),
                "top",
                "--state-dir",
            ])
            .arg(state);
        let top = command
            .stdin(open())
            .stdout(open())
            .stderr(open())
            .spawn()
            .unwrap();
        Self {
            top,
            device,
            wire: wire.into(),
            emulator: emulator(12, 130),
        }
    }

    #[track_caller]
    fn until(&mut self, holds: impl Fn(&vt100::Screen) -> bool) {
        wait_until(|| {
            let mut bytes = [0; 8192];
            let len = self.wire.read(&mut bytes).expect("the program has ended");
            self.emulator.process(&bytes[..len]);
            holds(self.emulator.screen())
        });
    }

    fn assert_restored(&mut self, code: i32) {
        self.until(|screen| !screen.alternate_screen() && !screen.hide_cursor());
        assert_eq!(self.top.wait().unwrap().code(), Some(code));
        assert!(stty(&self.device, &["-a"]).contains(" icanon"));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.top.kill();
        let _ = self.top.wait();
    }
}

fn emulator(rows: u16, columns: u16) -> vt100::Parser {
    vt100::Parser::new(rows.try_into().unwrap(), columns.try_into().unwrap(), 0)
}

fn stty(device: &str, args: &[&str]) -> String {
    success(
        &Command::new("stty")
            .args(["-F", device])
            .args(args)
            .output()
            .unwrap(),
    )
    .into()
}

#[test]
fn top_follows_the_busiest_application_and_gives_the_terminal_back() {
    let dir = tempfile::tempdir().unwrap();
    let (service, state) = (Service::start(dir.path(), &[]), &dir.path().join("state"));
    write_outputs(dir.path(), 1, 3 << 20);
    for app_id in ["a\x1b[2J", "a1", "a2", "a3", "a4", "a5", "a6", "a7", "app"] {
        service.register(app_id, &[dir.path()]).unwrap();
    }
    let mut terminal = Terminal::start(state);
    terminal.until(|screen| screen.alternate_screen() && screen.contents().contains("a\\u{1b}[2J"));
    service.assert_serves();
    terminal.until(|screen| {
        let text = screen.contents();
        let mut rows = text
            .lines()
            .skip_while(|line| !line.starts_with("APPLICATION"));
        rows.nth(1)
            .is_some_and(|row| row.starts_with("app ") && row.contains("3.00 MiB"))
            && text.starts_with("flintwire on")
            && text.contains(&format!("{}/state  ok", dir.path().display()))
    });

    stty(&terminal.device, &["rows", "9", "cols", "20"]);
    terminal.emulator = emulator(9, 20);
    terminal.until(|screen| {
        screen.contents().starts_with("flintwire on 127.0.0\n")
            && screen.contents().contains("\napp ")
    });
    terminal.wire.write_all(b"q").unwrap();
    assert!(terminal.top.wait().unwrap().success());

    let mut terminal = Terminal::start(state);
    terminal.until(vt100::Screen::alternate_screen);
    terminal.wire.write_all(b"\x03").unwrap();
    terminal.assert_restored(0);

    let mut terminal = Terminal::start(state);
    terminal.until(vt100::Screen::alternate_screen);
    service.stop();
    terminal.until(|screen| screen.contents().contains("these figures are old"));
    send_signal(&terminal.top, Signal::TERM);
    terminal.assert_restored(143);
}

#[test]
fn without_a_terminal_top_prints_one_snapshot() {
    let dir = tempfile::tempdir().unwrap();
    let (service, state) = (Service::start(dir.path(), &[]), &dir.path().join("state"));
    write_outputs(dir.path(), 1, 5);
    service.register("app", &[dir.path()]).unwrap();
    service.assert_serves();
    let snapshot: serde_json::Value = success(&operate(state, &["top", "--json"]))
        .parse()
        .unwrap();
    assert_eq!(snapshot["applications"][0]["bytes"], 5);
    assert_eq!(snapshot["disks"][0]["condition"], "ok");
    assert!(success(&operate(state, &["top"])).ends_with(" 5 B\n"));
}
