//! The file server's registry, through a real connection.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use flintwire_tokio::{Config, Error, FileServer, FileUri, transport};

fn write(dir: &Path, name: &str, content: &str) -> PathBuf {
    let path = dir.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    path
}

#[tokio::test]
async fn serves_what_is_added_while_it_runs_and_nothing_beside_it() {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path();
    let files = FileServer::new();
    let transport = transport(Config::default());
    let server = transport
        .listen("127.0.0.1:0", files.clone())
        .await
        .unwrap();
    let client = transport.connect(server.local_addr()).await.unwrap();

    files.add_file(write(dir, "a b.txt", "file")).unwrap();
    files.add_jar(write(dir, "app.jar", "jar")).unwrap();
    files.add_file(write(dir, "gone", "")).unwrap();
    fs::remove_file(dir.join("gone")).unwrap();
    write(dir, "out/p/A.class", "class");
    write(dir, "out/a b.txt", "shadowed");
    assert_eq!(
        files.add_directory("/classes/", dir.join("out")).unwrap(),
        "/classes"
    );
    files.add_directory("files", dir.join("out")).unwrap();

    for (name, content) in [
        ("/files/a b.txt", "file"),
        ("jars/app.jar", "jar"),
        ("/classes/p/A.class", "class"),
        ("/files/p/A.class", "class"),
    ] {
        let data = client.download(name).await.unwrap();
        assert_eq!(data.read_all(100).await.unwrap(), content);
    }
    for name in [
        "/files/app.jar",
        "/files/gone",
        "/classes/../app.jar",
        "/classes",
        "/other/a",
    ] {
        let error = client.download(name).await.unwrap_err().to_string();
        assert!(
            error.ends_with(&format!("Stream '{name}' was not found.")),
            "{error}"
        );
    }

    let uri = FileUri::new(server.local_addr().into(), "/jars/app.jar");
    assert_eq!(transport.download_file(&uri, dir.join("copy")).await, Ok(3));
    assert_eq!(fs::read(dir.join("copy")).unwrap(), b"jar");
    symlink("yet-to-be", dir.join("link")).unwrap();
    assert_eq!(transport.download_file(&uri, dir.join("link")).await, Ok(3));
    assert_eq!(fs::read(dir.join("yet-to-be")).unwrap(), b"jar");
    let misplaced = transport.download_file(&uri, dir.join("absent/copy")).await;
    assert!(matches!(misplaced, Err(Error::File(cause)) if cause.kind() == ErrorKind::NotFound));
}

#[test]
fn a_name_stands_for_one_path() {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path();
    let files = FileServer::new();
    files.add_file(write(dir, "one/a", "")).unwrap();
    files.add_directory("d", dir.join("one")).unwrap();
    assert_eq!(
        files.add_file(dir.join("one/../one/a")).unwrap(),
        "/files/a"
    );

    for (added, kind) in [
        (
            files.add_file(write(dir, "two/a", "")),
            ErrorKind::AlreadyExists,
        ),
        (
            files.add_directory("d", dir.join("two")),
            ErrorKind::AlreadyExists,
        ),
        (files.add_file(dir.join("absent")), ErrorKind::NotFound),
        (files.add_jar(dir), ErrorKind::InvalidInput),
        (files.add_directory("a/b", dir), ErrorKind::InvalidInput),
    ] {
        assert_eq!(added.unwrap_err().kind(), kind);
    }
}
