//! The operator's requests. They reach a running service through a socket in its state directory,
//! which only its own user can open, so nothing that changes state is open to the network.

use std::collections::{BTreeMap, BTreeSet};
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

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ServiceError;
use crate::disk::Registry;

/// The operator's view of a state directory, whether or not a service is running on it.
///
/// Its methods block.
///
/// ```no_run
/// let admin = flintwire_shuffle::Admin::new("/var/lib/flintwire");
/// for (app_id, executors) in admin.applications()? {
///     println!("{app_id:?} has {} executors", executors.len());
/// }
/// # Ok::<(), flintwire_shuffle::ServiceError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Admin {
    state_dir: PathBuf,
}

impl Admin {
    /// For the service whose state is in `state_dir`.
    pub fn new(state_dir: impl Into<PathBuf>) -> Self {
        Self {
            state_dir: state_dir.into(),
        }
    }

    /// Each application, and its registered executors.
    pub fn applications(&self) -> Result<BTreeMap<String, BTreeSet<String>>, ServiceError> {
        self.ask(&Request::List)
    }

    /// Forgets an application's executors, and returns how many there were. Their files stay.
    pub fn remove_application(&self, app_id: &str) -> Result<usize, ServiceError> {
        self.ask(&Request::Remove(app_id.into()))
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, ServiceError> {
        Registry::exists_in(&self.state_dir)?;
        let answer = match Registry::open(&self.state_dir) {
            Ok(registry) => Ok(request.answer(&registry)?),
            Err(ServiceError::InUse(_)) => self.ask_service(request),
            Err(error) => return Err(error),
        };
        answer
            .and_then(|answer| Ok(serde_json::from_value(answer)?))
            .map_err(ServiceError::io("ask the service in", &self.state_dir))
    }

    fn ask_service(&self, request: &Request) -> io::Result<Value> {
        let stream = with_socket_path(&self.state_dir, |path| UnixStream::connect(path))?;
        send(&stream, request)?;
        receive::<Result<Value, String>>(&stream, u64::MAX)?.map_err(io::Error::other)
    }
}

#[derive(Serialize, Deserialize)]
enum Request {
    List,
    Remove(String),
}

impl Request {
    fn answer(&self, registry: &Registry) -> Result<Value, ServiceError> {
        Ok(match self {
            Self::List => serde_json::json!(registry.applications()),
            Self::Remove(app_id) => registry.remove_application(app_id)?.into(),
        })
    }
}

/// Answers [`Admin`] until it is dropped.
#[derive(Debug)]
pub(super) struct AdminSocket {
    state_dir: PathBuf,
    is_open: Arc<AtomicBool>,
    /// Its lock makes the socket's name this service's own. The thread holds it only weakly.
    _registry: Arc<Registry>,
}

impl AdminSocket {
    pub(super) fn open(state_dir: &Path, registry: Arc<Registry>) -> Result<Self, ServiceError> {
        let is_open = Arc::new(AtomicBool::new(true));
        let (weak, runs) = (Arc::downgrade(&registry), is_open.clone());
        with_socket_path(state_dir, |path| {
            // A service that was killed leaves its socket behind. `bind` reports any other fault.
            let _ = fs::remove_file(path);
            let listener = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            let thread = thread::Builder::new().name("shuffle-admin".into());
            thread.spawn(move || serve(&listener, &weak, &runs))
        })
        .map_err(ServiceError::io("listen on", &state_dir.join(SOCKET_NAME)))?;
        Ok(Self {
            state_dir: state_dir.into(),
            is_open,
            _registry: registry,
        })
    }
}

impl Drop for AdminSocket {
    fn drop(&mut self) {
        self.is_open.store(false, Ordering::Release);
        // Wakes the thread. If that fails it sleeps on, holding nothing but its socket.
        let _ = with_socket_path(&self.state_dir, |path| {
            UnixStream::connect(path).and_then(|_| fs::remove_file(path))
        });
    }
}

fn serve(listener: &UnixListener, registry: &Weak<Registry>, is_open: &AtomicBool) {
    while is_open.load(Ordering::Acquire) {
        let served = listener.accept().and_then(|(stream, _)| {
            let request: Request = receive(&stream, MAX_REQUEST)?;
            let registry = registry.upgrade().ok_or(ErrorKind::NotConnected)?;
            let answer = request.answer(&registry);
            send(&stream, &answer.map_err(|error| error.to_string()))
        });
        if let Err(error) = served {
            tracing::debug!(%error, "an operator's request failed");
            // Accepting fails again at once while descriptors are short.
            thread::sleep(Duration::from_millis(100));
        }
    }
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.set_write_timeout(Some(TIMEOUT))?;
    stream.write_all(&serde_json::to_vec(message)?)?;
    stream.shutdown(Shutdown::Write)
}

fn receive<T: DeserializeOwned>(stream: &UnixStream, limit: u64) -> io::Result<T> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    Ok(serde_json::from_reader(io::BufReader::new(
        stream.take(limit),
    ))?)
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
const MAX_REQUEST: u64 = 64 << 10;
const TIMEOUT: Duration = Duration::from_secs(30);
