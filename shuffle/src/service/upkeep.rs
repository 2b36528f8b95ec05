//! What a service does in the background. Each job repeats by itself, so that one which hangs on a
//! disk holds up no other, and ends once the service has gone.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use flintwire_runtime::Transport;
use parking_lot::Mutex;

use super::requests::Desk;
use super::socket::AdminSocket;
use crate::disk::{DiskStore, Registry, Retention, StateDir};
use crate::{BlockHandler, ServiceConfig, ServiceError};

pub(super) fn start(
    transport: &Transport,
    config: &ServiceConfig,
    handler: &Arc<BlockHandler<DiskStore>>,
    keeper: &Arc<StateKeeper>,
) {
    let registry = &handler.store().registry;
    let (soon, rarely) = (config.sweep_interval.min(SECOND), config.sweep_interval);
    for root in 0..registry.roots.len() {
        repeat(transport, soon, registry, move |r| r.roots.check(root));
    }
    repeat(transport, soon, keeper, |keeper| {
        // Each fault is among the service's warnings until a later try succeeds.
        let _ = keeper.catch_up();
    });
    repeat(transport, SECOND, handler, |h| h.store().close_files());
    repeat(transport, rarely, registry, |r| r.sweep(Instant::now()));

    // A kill loses the uses since the last of these, which must be little beside the retention.
    let often = config
        .retention
        .map_or(rarely, |time| rarely.min(time / 10));
    repeat(transport, often, registry, Registry::note_activity);
    if let Some(time) = config.retention {
        let mut retention = Retention::new(time, config.retention_dry_run);
        repeat(transport, often, registry, move |registry| {
            retention.enforce(registry, SystemTime::now());
        });
    }
}

/// Runs `job` on a blocking thread after each `pause`, for as long as `subject` lives.
fn repeat<T: Send + Sync + 'static>(
    transport: &Transport,
    pause: Duration,
    subject: &Arc<T>,
    mut job: impl FnMut(&T) + Send + 'static,
) {
    let (runtime, subject) = (transport.clone(), Arc::downgrade(subject));
    transport.spawn(async move {
        while subject.strong_count() > 0 {
            runtime.sleep(pause).await;
            let subject = subject.clone();
            job = (runtime.blocking(move || {
                Weak::upgrade(&subject).inspect(|subject| job(subject));
                job
            }))
            .await;
        }
    });
}

/// Brings the state directory to where it should be, however long its disk is full or failing.
#[derive(Debug)]
pub(super) struct StateKeeper {
    pub(super) desk: Arc<Desk>,
    state_dir: PathBuf,
    socket: Mutex<Option<Result<AdminSocket, String>>>,
    set_aside: Mutex<Vec<PathBuf>>,
}

impl StateKeeper {
    pub(super) fn new(desk: Desk, state_dir: PathBuf) -> Self {
        Self {
            desk: desk.into(),
            state_dir,
            socket: Mutex::default(),
            set_aside: Mutex::default(),
        }
    }

    /// Saves what is unsaved, and opens the operators' socket unless it is open. Blocks.
    pub(super) fn catch_up(&self) -> Result<(), ServiceError> {
        let (state_dir, registry) = (&self.state_dir, &self.desk.registry);
        let (is_behind, is_first) = (registry.needs_saving(), self.socket.lock().is_none());
        if is_behind {
            let _ = registry.save();
        }
        if (is_first || is_behind || !self.set_aside().is_empty())
            && let Ok(paths) = StateDir::set_aside_in(state_dir)
        {
            *self.set_aside.lock() = paths;
        }
        if matches!(*self.socket.lock(), Some(Ok(_))) || !registry.owns_state_dir() {
            return Ok(());
        }
        let (socket, outcome) = match AdminSocket::open(state_dir, self.desk.clone()) {
            Ok(socket) => (Ok(socket), Ok(())),
            Err(error) => (Err(error.to_string()), Err(error)),
        };
        *self.socket.lock() = Some(socket);
        outcome
    }

    /// The damaged stores that are still in the state directory.
    pub(super) fn set_aside(&self) -> Vec<PathBuf> {
        self.set_aside.lock().clone()
    }

    /// Why operators cannot reach the service, if they cannot.
    pub(super) fn socket_fault(&self) -> Option<String> {
        self.socket.lock().as_ref()?.as_ref().err().cloned()
    }
}

const SECOND: Duration = Duration::from_secs(1);
