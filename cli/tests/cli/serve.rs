use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::path::Path;

use flintwire_protocol::wire::Message;
use rustix::process::Signal;

use crate::support::*;

fn serve(dir: &Path) -> Listener {
    Listener::start(&["serve", dir.to_str().unwrap()])
}

fn ask(socket: &mut TcpStream, name: &str) -> Message {
    let stream_name = name.into();
    let request = wire([Message::StreamRequest { stream_name }]);
    socket.write_all(&request).unwrap();
    read_message(socket)
}

#[test]
fn serves_the_whole_tree_as_it_is_now() {
    let dir = tempfile::tempdir().unwrap();
    let server = serve(dir.path());
    fs::create_dir(dir.path().join("sub")).unwrap();
    fs::write(dir.path().join("sub/é 100%#.txt"), "deep").unwrap();
    fs::write(dir.path().join("empty"), "").unwrap();
    symlink("sub/é 100%#.txt", dir.path().join("link")).unwrap();

    for (path, content) in [
        ("sub/é%20100%25%23.txt", "deep"),
        ("empty", ""),
        ("link", "deep"),
    ] {
        let uri = format!("spark://{}/files/{path}", server.address);
        assert_eq!(success(&run(&["get", &uri, "-o", "-"])), content);
    }
}

#[test]
fn hidden_files_are_served_only_on_request() {
    // The directory's own name is hidden, which does not matter.
    let dir = tempfile::Builder::new().prefix(".").tempdir().unwrap();
    let hidden = [
        ".env",
        ".git/config",
        "sub/.netrc",
        "./sub//.netrc",
        "..data/a",
    ];
    for name in hidden.into_iter().chain(["sub/a.b"]) {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "content").unwrap();
    }
    // As in a Kubernetes volume.
    symlink("..data/a", dir.path().join("link")).unwrap();
    let get = |server: &Listener, name: &str| {
        run(&[
            "get",
            &format!("spark://{}/files/{name}", server.address),
            "-o",
            "-",
        ])
    };

    let plain = serve(dir.path());
    let all = Listener::start(&["serve", "--hidden", dir.path().to_str().unwrap()]);
    for name in hidden.into_iter().chain(["%2Eenv"]) {
        assert_failure(&get(&plain, name), 1, "was not found");
        assert_eq!(success(&get(&all, name)), "content");
    }
    for name in ["sub/a.b", "./sub/a.b", "link"] {
        assert_eq!(success(&get(&plain, name)), "content");
    }
}

#[test]
fn nothing_outside_the_directory_is_reachable() {
    let root = tempfile::tempdir().unwrap();
    let (dir, outside) = (root.path().join("public"), root.path().join("public.txt"));
    fs::create_dir_all(dir.join("sub")).unwrap();
    fs::write(&outside, "private").unwrap();
    fs::write(dir.join("inside"), "public").unwrap();
    fs::create_dir(root.path().join("neighbour")).unwrap();
    symlink(&outside, dir.join("absolute")).unwrap();
    symlink("../public.txt", dir.join("relative")).unwrap();
    symlink("..", dir.join("up")).unwrap();
    symlink("loop", dir.join("loop")).unwrap();
    let server = serve(&dir);

    let mut socket = TcpStream::connect(&server.address).unwrap();
    for name in [
        "/files/../public.txt",
        "/files/sub/../../public.txt",
        // To serve these would be to say that the neighbour exists.
        "/files/../neighbour/../public/inside",
        "/files/up/neighbour/../public/inside",
        &format!("/files/{}", outside.display()),
        outside.to_str().unwrap(),
        "/files/absolute",
        "/files/relative",
        "/files/up/public.txt",
        "/files/loop",
        "/files/sub",
        "/files/",
        "/files/nul\0",
        &format!("/files/{}", "x".repeat(5000)),
        "",
    ] {
        let refusal = Message::StreamFailure {
            stream_name: name.into(),
            error: format!("Stream '{name}' was not found."),
        };
        assert_eq!(ask(&mut socket, name), refusal);
    }
}

#[test]
fn a_signal_stops_new_connections_and_lets_a_transfer_finish() {
    const LEN: u64 = 16 << 20;
    let dir = tempfile::tempdir().unwrap();
    let file = fs::File::create(dir.path().join("big")).unwrap();
    file.set_len(LEN).unwrap();

    for signal in [Signal::INT, Signal::TERM] {
        let server = serve(dir.path());
        let mut socket = TcpStream::connect(&server.address).unwrap();
        ask(&mut socket, "/files/big");
        server.signal(signal);
        wait_until(|| TcpStream::connect(&server.address).is_err());
        assert_eq!(
            io::copy(&mut socket.take(LEN), &mut io::sink()).unwrap(),
            LEN
        );
        assert_eq!(server.exit_code(), Some(0));
    }
}

#[test]
fn says_why_it_cannot_start() {
    assert_failure(
        &run(&["serve", "absent"]),
        1,
        "cannot serve absent: No such",
    );
    assert_failure(&run(&["serve", "Cargo.toml"]), 1, "Not a directory");
    assert_failure(&run(&["serve", ".", "--listen", ":7000"]), 2, "no host");
    assert_failure(&run(&["serve"]), 2, "<DIR>");

    let (_holder, taken) = scripted_server();
    let cause = format!("cannot listen on {taken}: Address already in use");
    assert_failure(&run(&["serve", ".", "--listen", &taken]), 1, &cause);
}
