//! The socket in the state directory through which operators reach a running service. Only the
//! service's own user can open it, so nothing that changes state is open to the network.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::requests::{Answer, Desk, Request};
use crate::ServiceError;

/// Answers [`ask`] until it is dropped.
#[derive(Debug)]
pub(super) struct AdminSocket {
    state_dir: PathBuf,
    is_open: Arc<AtomicBool>,
    /// Its registry's lock makes the socket's name this service's own. Threads hold it only weakly.
    _desk: Arc<Desk>,
}

impl AdminSocket {
    pub(super) fn open(state_dir: &Path, desk: Arc<Desk>) -> Result<Self, ServiceError> {
        let is_open = Arc::new(AtomicBool::new(true));
        let (weak, runs) = (Arc::downgrade(&desk), is_open.clone());
        with_socket_path(state_dir, |path| {
            // A service that was killed leaves its socket behind. `bind` reports any other fault.
            let _ = fs::remove_file(path);
            let listener = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            spawn(move || serve(&listener, &weak, &runs))
        })
        .map_err(ServiceError::io("listen on", &state_dir.join(SOCKET_NAME)))?;
        Ok(Self {
            state_dir: state_dir.into(),
            is_open,
            _desk: desk,
        })
    }
}

impl Drop for AdminSocket {
    fn drop(&mut self) {
        self.is_open.store(false, Ordering::Release);
        // Wakes the thread. If that fails it sleeps on, holding nothing but its socket.
        let _ = connect(&self.state_dir)
            .and_then(|_| fs::remove_file(self.state_dir.join(SOCKET_NAME)));
    }
}

pub(super) fn connect(state_dir: &Path) -> io::Result<UnixStream> {
    with_socket_path(state_dir, |path| UnixStream::connect(path))
}

pub(super) fn ask(stream: &UnixStream, request: &Request) -> io::Result<Answer> {
    send(stream, request)?;
    stream.set_read_timeout((!request.walks_disks()).then_some(TIMEOUT))?;
    receive(stream, u64::MAX)
}

fn serve(listener: &UnixListener, desk: &Weak<Desk>, is_open: &AtomicBool) {
    while is_open.load(Ordering::Acquire) {
        // A thread for each, so that adding an application does not wait for a long deletion.
        let started = listener.accept().and_then(|(stream, _)| {
            let desk = desk.clone();
            spawn(move || {
                if let Err(error) = answer(&stream, &desk) {
                    // Not the error's text, which may quote a secret.
                    tracing::debug!(error = %error.kind(), "an operator's request failed");
                }
            })
        });
        if started.is_err() {
            // Accepting fails again at once while descriptors are short.
            thread::sleep(Duration::from_millis(100));
        }
    }
}

fn answer(stream: &UnixStream, desk: &Weak<Desk>) -> io::Result<()> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    let request: Request = receive(stream, MAX_REQUEST)?;
    let answer = desk
        .upgrade()
        .ok_or(ErrorKind::NotConnected)?
        .answer(request);
    send(stream, &answer)
}

fn spawn(job: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread = thread::Builder::new().name("shuffle-admin".into());
    thread.spawn(job).map(drop)
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.set_write_timeout(Some(TIMEOUT))?;
    stream.write_all(&serde_json::to_vec(message)?)?;
    stream.shutdown(Shutdown::Write)
}

fn receive<T: DeserializeOwned>(stream: &UnixStream, limit: u64) -> io::Result<T> {
    let reader = io::BufReader::new(stream.take(limit));
    Ok(serde_json::from_reader(reader)?)
}

/// A socket's address holds about 100 bytes, so a long directory is named by a descriptor.
fn with_socket_path<T>(dir: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = dir.join(SOCKET_NAME);
    if path.as_os_str().len() < 100 || cfg!(not(target_os = "linux")) {
        return act(&path);
    }
    let dir = File::open(dir)?;
    act(format!("/proc/self/fd/{}/{SOCKET_NAME}", dir.as_raw_fd()).as_ref())
}

const SOCKET_NAME: &str = "admin.sock";
/// Room for the longest secret and confinement, with every character escaped.
const MAX_REQUEST: u64 = 32 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);
