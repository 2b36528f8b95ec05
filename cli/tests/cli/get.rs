use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Child, Command};

use flintwire_protocol::wire::Message;
use rustix::process::Signal;
use rustix::pty::{self, OpenptFlags};
use tempfile::TempDir;

use crate::support::*;

/// The command, the directory in which it runs, and its connection once it has asked.
struct Download {
    child: Child,
    dir: TempDir,
    socket: TcpStream,
}

impl Download {
    /// Fetches `/files/a` into a directory that holds `old`.
    fn start(args: &[&str], prepare: impl FnOnce(&mut Command, &Path)) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("old"), "precious").unwrap();
        let (listener, address) = scripted_server();
        let mut command = flintwire(&["get", &format!("spark://{address}/files/a")]);
        prepare(command.args(args).current_dir(&dir), dir.path());
        let child = command.spawn().unwrap();
        let (mut socket, _) = listener.accept().unwrap();
        let stream_name = "/files/a".into();
        assert_eq!(
            read_message(&mut socket),
            Message::StreamRequest { stream_name }
        );
        Self { child, dir, socket }
    }

    fn to(output: &str) -> Self {
        Self::start(&["-o", output], |_, _| {})
    }

    fn send(mut self, byte_count: u64, data: &str) -> Self {
        let stream_name = "/files/a".into();
        let header = wire([Message::StreamResponse {
            stream_name,
            byte_count,
        }]);
        self.socket
            .write_all(&[&header, data.as_bytes()].concat())
            .unwrap();
        self
    }

    /// Stops once the first half is on the disk.
    fn send_half(self) -> Self {
        let download = self.send(8, "half");
        wait_until(|| {
            contents(&download.dir)
                .iter()
                .any(|(_, text)| text == "half")
        });
        download
    }

    #[track_caller]
    fn assert_fails(self, code: i32, cause: &str) {
        assert_failure(&self.child.wait_with_output().unwrap(), code, cause);
        assert_eq!(contents(&self.dir), [("old".into(), "precious".into())]);
    }

    #[track_caller]
    fn assert_succeeds(self) -> TempDir {
        let output = self.child.wait_with_output().unwrap();
        assert_eq!((success(&output), &*output.stderr), ("", &[][..]));
        self.dir
    }
}

fn contents(dir: &TempDir) -> Vec<(String, String)> {
    let entries = fs::read_dir(dir).unwrap().map(|entry| {
        let entry = entry.unwrap();
        let name = entry.file_name().into_string().unwrap();
        (name, fs::read_to_string(entry.path()).unwrap())
    });
    entries.collect()
}

#[test]
fn a_large_file_arrives_whole_under_its_own_name() {
    let (served, saved) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let content = Vec::from_iter((0..1_000_003_u32).flat_map(u32::to_le_bytes));
    fs::write(served.path().join("a b.bin"), &content).unwrap();
    let server = Listener::start(&["serve", served.path().to_str().unwrap()]);

    let uri = format!("spark://{}/files/a%20b.bin", server.address);
    success(
        &flintwire(&["get", &uri])
            .current_dir(&saved)
            .output()
            .unwrap(),
    );
    assert!(fs::read(saved.path().join("a b.bin")).unwrap() == content);
    assert_eq!(fs::read_dir(&saved).unwrap().count(), 1);
}

#[test]
fn replacing_a_file_keeps_its_permissions_and_links_to_it() {
    let download = Download::start(&["-o", "link"], |_, dir| {
        fs::set_permissions(dir.join("old"), PermissionsExt::from_mode(0o770)).unwrap();
        symlink("old", dir.join("link")).unwrap();
    });
    let dir = download.send(3, "new").assert_succeeds();
    let old = dir.path().join("old");
    assert_eq!(fs::read(&old).unwrap(), b"new");
    assert_eq!(old.metadata().unwrap().permissions().mode() & 0o777, 0o770);
    assert!(dir.path().join("link").is_symlink());
}

#[test]
fn a_pipe_is_written_to_and_not_replaced() {
    let download = Download::start(&["-o", "pipe"], |_, dir| {
        assert!(
            Command::new("mkfifo")
                .arg(dir.join("pipe"))
                .status()
                .unwrap()
                .success()
        );
    });
    let download = download.send(3, "new");
    assert_eq!(fs::read(download.dir.path().join("pipe")).unwrap(), b"new");
    assert!(!download.assert_succeeds().path().join("pipe").is_file());
}

#[test]
fn a_cut_download_changes_nothing() {
    for output in ["old", "new"] {
        let download = Download::to(output).send_half();
        download.socket.shutdown(std::net::Shutdown::Both).unwrap();
        download.assert_fails(1, "closed");
    }
}

#[test]
fn a_signal_changes_nothing() {
    for (signal, code, cause) in [
        (Signal::INT, 130, "interrupted"),
        (Signal::TERM, 143, "terminated"),
    ] {
        let download = Download::to("old").send_half();
        send_signal(&download.child, signal);
        download.assert_fails(code, cause);
    }
}

#[test]
fn a_refusal_is_one_line_without_its_stack_trace() {
    let mut download = Download::to("old");
    let refusal = wire([Message::StreamFailure {
        stream_name: "/files/a".into(),
        error: "java.io.IOException: no\x1b[2J\n\tat a.B.c(B.java:1)\n".into(),
    }]);
    download.socket.write_all(&refusal).unwrap();
    download.assert_fails(1, "IOException: no\\u{1b}[2J\n");
}

#[test]
fn another_protocol_is_named() {
    let mut download = Download::to("new");
    download
        .socket
        .write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        .unwrap();
    download.assert_fails(1, "HTTP");
}

#[test]
fn a_place_that_cannot_be_written_is_named() {
    for (output, cause) in [
        ("absent/a", "writing absent/a: No such"),
        (".", "Is a directory"),
    ] {
        Download::to(output).send(3, "new").assert_fails(1, cause);
    }
}

#[test]
fn a_bad_uri_or_an_absent_server_is_named() {
    assert_failure(&run(&["get", "127.0.0.1:1/files/a"]), 2, "spark://");
    // The port of a client socket is taken, and nothing listens on it.
    let (_listener, address) = scripted_server();
    let client = TcpStream::connect(address).unwrap();
    let address = client.local_addr().unwrap();
    let output = run(&["get", &format!("spark://{address}/files/a"), "-o", "-"]);
    assert_failure(&output, 1, &format!("cannot connect to {address}"));
}

#[test]
fn a_terminal_gets_a_progress_bar() {
    let terminal = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    pty::grantpt(&terminal)
        .and(pty::unlockpt(&terminal))
        .unwrap();
    let device = pty::ptsname(&terminal, []).unwrap().into_string().unwrap();
    let download = Download::start(&[], |command, _| {
        let device = File::options().write(true).open(device).unwrap();
        command.env("TERM", "xterm").stderr(device);
    });
    let download = download.send(3, "new");

    let mut screen = Vec::new();
    // Linux reports a terminal's end as an error.
    let _ = File::from(terminal).read_to_end(&mut screen);
    assert!(String::from_utf8_lossy(&screen).contains("3 B/3 B"));
    download.assert_succeeds();
}

#[test]
fn a_file_is_replaced_only_if_the_output_flag_names_it() {
    let refusal = "/a already exists: to replace it, name it with -o";
    let assert_kept = |download: Download| {
        assert_failure(&download.child.wait_with_output().unwrap(), 1, refusal);
        let mut found = contents(&download.dir);
        found.sort();
        assert_eq!(
            found,
            ["a", "old"].map(|name| (name.into(), "precious".into()))
        );
    };
    let file = Download::start(&[], |_, dir| fs::write(dir.join("a"), "precious").unwrap());
    assert_kept(file.send(3, "new"));
    let link = Download::start(&[], |_, dir| symlink("old", dir.join("a")).unwrap());
    assert_kept(link.send(3, "new"));

    let mut late = Download::start(&[], |_, _| {}).send_half();
    fs::write(late.dir.path().join("a"), "precious").unwrap();
    late.socket.write_all(b"rest").unwrap();
    assert_kept(late);

    let dir = Download::to("old").send(3, "new").assert_succeeds();
    assert_eq!(contents(&dir), [("old".into(), "new".into())]);
}
