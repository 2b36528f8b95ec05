//! The socket in the state directory through which operators, and the other process of an upgrade,
//! reach a running service. Only the service's own user can open it, so nothing that changes state
//! is open to the network.
//!
//! A message is one line of JSON. Neither end sends anything more before it has the other's answer.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::{Domain, SockAddr, Socket, Type};

use super::requests::{AdminRequests, Answer, Opening, Request};
use crate::ServiceError;

/// Answers [`ask`] until it is dropped.
#[derive(Debug)]
pub(super) struct AdminSocket {
    path: PathBuf,
    inode: u64,
    /// `None` once it has been left to another process.
    listener: Option<UnixListener>,
    /// Closing this ends the thread that accepts.
    _stop: UnixStream,
    /// Its registry's lock makes the socket's name this service's own. Threads hold it only weakly.
    _requests: Arc<AdminRequests>,
}

impl AdminSocket {
    /// Blocks on the state directory's disk.
    pub(super) fn open(
        state_dir: &Path,
        requests: Arc<AdminRequests>,
    ) -> Result<Self, ServiceError> {
        let opened = with_socket_path(state_dir, |path| {
            // A service that was killed leaves its socket behind. `bind` reports any other fault.
            let _ = fs::remove_file(path);
            let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
            socket.bind(&SockAddr::unix(path)?)?;
            // Nobody can connect before it listens, whatever the umask has allowed.
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            socket.listen(i32::MAX)?;
            Self::serve(state_dir, socket.into(), path.metadata()?.ino(), requests)
        });
        opened.map_err(ServiceError::io("listen on", &state_dir.join(SOCKET_NAME)))
    }

    pub(super) fn serve(
        state_dir: &Path,
        listener: UnixListener,
        inode: u64,
        requests: Arc<AdminRequests>,
    ) -> io::Result<Self> {
        // Another process may accept the connection that has woken this one.
        listener.set_nonblocking(true)?;
        let (stop, stopped) = UnixStream::pair()?;
        let (for_thread, weak) = (listener.try_clone()?, Arc::downgrade(&requests));
        spawn(move || accept(&for_thread, &stopped, &weak))?;
        Ok(Self {
            path: state_dir.join(SOCKET_NAME),
            inode,
            listener: Some(listener),
            _stop: stop,
            _requests: requests,
        })
    }

    /// Whether it still has its name. Blocks on the state directory's disk.
    pub(super) fn is_reachable(&self) -> bool {
        (self.path.metadata()).is_ok_and(|found| found.ino() == self.inode)
    }

    /// What another process needs in order to [serve](Self::serve) it.
    pub(super) fn share(&self) -> io::Result<(UnixListener, u64)> {
        let listener = self.listener.as_ref().ok_or(ErrorKind::NotConnected)?;
        Ok((listener.try_clone()?, self.inode))
    }

    /// Stops accepting, and leaves the socket open for that process.
    pub(super) fn leave(mut self) {
        self.listener = None;
    }
}

impl Drop for AdminSocket {
    fn drop(&mut self) {
        // Refuses operators at once. The file stays, since deleting it could wait for a disk.
        if let Some(listener) = &self.listener {
            let _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
        }
    }
}

pub(super) fn connect(state_dir: &Path) -> io::Result<UnixStream> {
    let stream = with_socket_path(state_dir, |path| UnixStream::connect(path))?;
    set_timeouts(&stream, TIMEOUT).map(|()| stream)
}

/// Whether an error of [`connect`] means that no service is running.
pub(super) fn is_nobody_listening(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::ConnectionRefused
    )
}

pub(super) fn ask(stream: &UnixStream, request: &Request) -> io::Result<Answer> {
    send(stream, request)?;
    // An earlier release reads to the end.
    stream.shutdown(std::net::Shutdown::Write)?;
    stream.set_read_timeout((!request.may_take_long()).then_some(TIMEOUT))?;
    receive(stream, u64::MAX)
}

fn accept(listener: &UnixListener, stopped: &UnixStream, requests: &Weak<AdminRequests>) {
    loop {
        let mut sockets = [
            PollFd::new(listener, PollFlags::IN),
            PollFd::new(stopped, PollFlags::IN),
        ];
        if poll(&mut sockets, None).is_ok() && !sockets[1].revents().is_empty() {
            return;
        }
        // The socket is closed in a job on the state disk, which may be slow.
        if requests
            .upgrade()
            .is_some_and(|it| it.gate.has_handed_over())
        {
            return;
        }
        // A thread for each, so that adding an application does not wait for a long deletion.
        let started = listener.accept().and_then(|(stream, _)| {
            let (requests, visit) = (
                requests.clone(),
                requests.upgrade().map(|it| it.begin_visit()),
            );
            spawn(move || {
                if let Err(error) = answer(stream, &requests) {
                    // Not the error's text, which may quote a secret.
                    tracing::debug!(error = %error.kind(), "an operator's request failed");
                }
                drop(visit);
            })
        });
        if started.is_err_and(|error| error.kind() != ErrorKind::WouldBlock) {
            // Accepting fails again at once while descriptors are short.
            thread::sleep(Duration::from_millis(100));
        }
    }
}

fn answer(stream: UnixStream, requests: &Weak<AdminRequests>) -> io::Result<()> {
    stream.set_nonblocking(false)?;
    set_timeouts(&stream, TIMEOUT)?;
    let opening = receive(&stream, MAX_REQUEST)?;
    let requests = requests.upgrade().ok_or(ErrorKind::NotConnected)?;
    let running = || requests.running().ok_or(ErrorKind::NotConnected);
    match opening {
        Opening::HandOver { pid, version } => running()?.hand_over(&stream, pid, version),
        Opening::Relay(peer) => running()?.accept_relay(stream, peer),
        Opening::Request(request) => {
            let answer = requests.answer(request);
            drop(requests);
            send(&stream, &answer)
        }
    }
}

fn spawn(job: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread = thread::Builder::new().name("shuffle-admin".into());
    thread.spawn(job).map(drop)
}

pub(super) fn set_timeouts(stream: &UnixStream, timeout: Duration) -> io::Result<()> {
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))
}

pub(super) fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line)
}

pub(super) fn receive<T: DeserializeOwned>(stream: &UnixStream, limit: u64) -> io::Result<T> {
    let mut line = Vec::new();
    match BufReader::new(stream.take(limit)).read_until(b'\n', &mut line)? {
        0 => Err(io::Error::new(
            ErrorKind::UnexpectedEof,
            "it has stopped, or its release does not know this request",
        )),
        _ => Ok(serde_json::from_slice(&line)?),
    }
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
