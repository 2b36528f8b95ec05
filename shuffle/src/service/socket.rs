//! The socket in the state directory through which operators reach a running service. Only the
//! service's own user can open it, so nothing that changes state is open to the network.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use futures::executor::block_on;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::requests::{AdminRequests, Answer, Request};
use crate::ServiceError;

/// Answers [`ask`] until it is dropped.
#[derive(Debug)]
pub(super) struct AdminSocket {
    path: PathBuf,
    inode: u64,
    listener: Arc<UnixListener>,
    /// Its registry's lock makes the socket's name this service's own. Threads hold it only weakly.
    _requests: Arc<AdminRequests>,
}

impl AdminSocket {
    /// Blocks on the state directory's disk.
    pub(super) fn open(
        state_dir: &Path,
        requests: Arc<AdminRequests>,
    ) -> Result<Self, ServiceError> {
        let path = state_dir.join(SOCKET_NAME);
        let opened = with_socket_path(state_dir, |path| {
            // A service that was killed leaves its socket behind. `bind` reports any other fault.
            let _ = fs::remove_file(path);
            let listener = Arc::new(UnixListener::bind(path)?);
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            let (for_thread, requests) = (Arc::downgrade(&listener), Arc::downgrade(&requests));
            let inode = path.metadata()?.ino();
            spawn(move || serve(&for_thread, &requests)).map(|()| (listener, inode))
        });
        let (listener, inode) = opened.map_err(ServiceError::io("listen on", &path))?;
        Ok(Self {
            path,
            inode,
            listener,
            _requests: requests,
        })
    }

    /// Whether it still has its name. Blocks on the state directory's disk.
    pub(super) fn is_reachable(&self) -> bool {
        (self.path.metadata()).is_ok_and(|found| found.ino() == self.inode)
    }
}

impl Drop for AdminSocket {
    fn drop(&mut self) {
        // Wakes the thread. The file stays, since deleting it could wait for a disk.
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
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

fn serve(listener: &Weak<UnixListener>, requests: &Weak<AdminRequests>) {
    while let Some(listener) = listener.upgrade() {
        // A thread for each, so that adding an application does not wait for a long deletion.
        let started = listener.accept().and_then(|(stream, _)| {
            let requests = requests.clone();
            spawn(move || {
                if let Err(error) = answer(&stream, &requests) {
                    // Not the error's text, which may quote a secret.
                    tracing::debug!(error = %error.kind(), "an operator's request failed");
                }
            })
        });
        drop(listener);
        if started.is_err() {
            // Accepting fails again at once while descriptors are short.
            thread::sleep(Duration::from_millis(100));
        }
    }
}

fn answer(stream: &UnixStream, requests: &Weak<AdminRequests>) -> io::Result<()> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    let request: Request = receive(stream, MAX_REQUEST)?;
    let requests = requests.upgrade().ok_or(ErrorKind::NotConnected)?;
    let answer = block_on(requests.answer(request));
    drop(requests);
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
