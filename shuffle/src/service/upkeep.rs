//! What a service does in the background. Each task repeats by itself, so that one which waits for a
//! disk holds up no other, and ends once the service has gone.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flintwire_runtime::Transport;
use parking_lot::Mutex;

use super::node::Node;
use super::requests::AdminRequests;
use super::socket::AdminSocket;
use crate::cleanup::Retention;
use crate::disks::Disks;
use crate::registry::{Registry, StateDir};
use crate::{BlockHandler, ServiceConfig, ServiceError};

pub(super) fn start(
    transport: &Transport,
    config: &ServiceConfig,
    handler: &Arc<BlockHandler<Node>>,
    keeper: &Arc<StateKeeper>,
) {
    let (disks, check_interval) = (&keeper.registry().disks, config.sweep_interval.min(SECOND));
    for root in 0..disks.roots.len() {
        repeat(transport, check_interval, disks, move |disks| {
            disks.check_root(root)
        });
    }
    repeat(transport, SECOND, disks, Disks::check_mounts);
    repeat(transport, SECOND, handler, async |handler| {
        handler.store().reader.release_unused()
    });

    let is_dry_run = config.retention_dry_run;
    let retention = config.retention.map(|time| Retention { time, is_dry_run });
    let tenth = retention.map_or(Duration::MAX, |retention| retention.time / 10);
    let sweep_interval = config
        .sweep_interval
        .min(tenth)
        .max(Duration::from_millis(10));
    repeat(
        transport,
        check_interval,
        keeper,
        move |keeper| async move {
            // A kill loses unrecorded uses, so they are recorded many times in each retention time.
            keeper.registry().record_uses(sweep_interval);
            // Each fault is among the service's warnings until a later try succeeds.
            let _ = keeper.registry().save().await;
            let _ = keeper.check_state_dir().await;
        },
    );
    let (runtime, busy) = (transport.clone(), Arc::default());
    repeat(
        transport,
        sweep_interval,
        &keeper.requests,
        move |requests| {
            clean_up(&runtime, &requests, retention, &busy);
            async {}
        },
    );
}

/// Runs `task` after each `pause`, for as long as `subject` lives.
fn repeat<T: Send + Sync + 'static, F: Future + Send>(
    transport: &Transport,
    pause: Duration,
    subject: &Arc<T>,
    task: impl Fn(Arc<T>) -> F + Send + 'static,
) {
    let (runtime, subject) = (transport.clone(), Arc::downgrade(subject));
    transport.spawn(async move {
        runtime.sleep(pause).await;
        while let Some(subject) = subject.upgrade() {
            task(subject).await;
            runtime.sleep(pause).await;
        }
    });
}

/// Starts a sweep, and retention, for each application that is not `busy` with the last one.
fn clean_up(
    transport: &Transport,
    requests: &Arc<AdminRequests>,
    retention: Option<Retention>,
    busy: &Arc<Mutex<BTreeSet<Arc<str>>>>,
) {
    let (registry, to_forget) = (&requests.cleaner.registry, requests.cleaner.to_forget());
    let app_ids = Vec::from_iter(registry.tables.read().apps().map(|app| app.id.clone()));
    if retention.is_some() && !app_ids.is_empty() {
        registry.tables.write().mark_time_unsaved();
    }
    for app_id in app_ids {
        if busy.lock().insert(app_id.clone()) {
            let (requests, busy, forget) =
                (requests.clone(), busy.clone(), to_forget.contains(&app_id));
            transport.spawn(async move {
                let cleaner = &requests.cleaner;
                cleaner.sweep(&app_id, Instant::now()).await;
                if let Some(retention) = retention {
                    let now = cleaner.registry.clock.now();
                    cleaner.expire(&app_id, retention, now, forget).await;
                }
                busy.lock().remove(&app_id);
            });
        }
    }
}

/// Keeps the operators' socket open, and knows what is amiss in the state directory.
#[derive(Debug)]
pub(super) struct StateKeeper {
    pub(super) requests: Arc<AdminRequests>,
    /// Locked only in the state disk's jobs.
    socket: Mutex<Option<AdminSocket>>,
    pub(super) socket_fault: Mutex<Option<String>>,
    /// The damaged stores that are still in the state directory.
    pub(super) set_aside: Mutex<Vec<PathBuf>>,
}

impl StateKeeper {
    pub(super) fn new(requests: Arc<AdminRequests>) -> Self {
        Self {
            requests,
            socket: Mutex::default(),
            socket_fault: Mutex::default(),
            set_aside: Mutex::default(),
        }
    }

    pub(super) fn registry(&self) -> &Arc<Registry> {
        &self.requests.cleaner.registry
    }

    pub(super) async fn check_state_dir(self: &Arc<Self>) -> Result<(), ServiceError> {
        let keeper = self.clone();
        let check = move |_: &Registry, dir: &mut StateDir| keeper.check(dir);
        self.registry().in_state_dir(check).await?
    }

    fn check(&self, state_dir: &StateDir) -> Result<(), ServiceError> {
        if let Ok(paths) = state_dir.stores_set_aside() {
            *self.set_aside.lock() = paths;
        }
        let mut socket = self.socket.lock();
        if socket.as_ref().is_some_and(AdminSocket::is_reachable) || !state_dir.is_locked() {
            return Ok(());
        }
        let opened = AdminSocket::open(state_dir.path(), self.requests.clone());
        *self.socket_fault.lock() = opened.as_ref().err().map(ToString::to_string);
        opened.map(|opened| *socket = Some(opened))
    }
}

const SECOND: Duration = Duration::from_secs(1);
