//! What a service does in the background. Each task repeats by itself, so that one which waits for a
//! disk holds up no other, and ends once the service has gone.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use flintwire_runtime::{Client, Transport};
use parking_lot::Mutex;

use super::config::RetentionVeto;
use super::requests::AdminRequests;
use super::running::Running;
use super::socket::AdminSocket;
use crate::ServiceError;
use crate::disks::Disks;
use crate::registry::{Registry, StateDir};

pub(super) fn start(running: &Arc<Running>, forgets_deleted: bool, veto: RetentionVeto) {
    let (transport, disks) = (&running.transport, &running.registry().disks);
    let check_interval = running.tuning.lock().sweep_interval().min(SECOND);
    for root in 0..disks.roots.len() {
        repeat(transport, check_interval, disks, move |disks| {
            disks.check_root(root)
        });
    }
    repeat(transport, SECOND, disks, Disks::check_mounts);
    let last_sample = Mutex::new(transport.now());
    repeat(transport, SECOND, running, move |running| {
        running.node().reader.release_unused();
        let now = running.transport.now();
        sample(
            &running,
            now - std::mem::replace(&mut *last_sample.lock(), now),
        );
        async {}
    });
    repeat(transport, check_interval, running, |running| {
        // A kill loses unrecorded uses, so they are recorded many times in each retention time.
        let (keeper, interval) = (
            running.keeper.clone(),
            running.tuning.lock().sweep_interval(),
        );
        keeper.registry().record_uses(interval);
        async move {
            // Each fault is among the service's warnings until a later try succeeds.
            let _ = keeper.registry().save().await;
            let _ = keeper.check_state_dir().await;
        }
    });
    transport.spawn(keep_sweeping(
        transport.clone(),
        Arc::downgrade(running),
        forgets_deleted,
        veto,
    ));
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

/// Brings the figures of the disks and the applications up to date.
fn sample(running: &Running, elapsed: Duration) {
    let registry = running.registry();
    for disk in registry.disks.all() {
        disk.usage.sample(elapsed);
        let (waits, tables) = (disk.take_waits(), registry.tables.read());
        for (app_id, time) in waits {
            tables
                .app(&app_id)
                .inspect(|app| app.activity.note_disk_wait(time));
        }
    }
    let open = HashSet::<_>::from_iter(running.connections().iter().map(Client::id));
    let tables = registry.tables.read();
    tables
        .apps()
        .for_each(|app| app.activity.sample(elapsed, |id| open.contains(id)));
}

/// It wakes at least every second, since a reload may shorten the interval.
async fn keep_sweeping(
    transport: Transport,
    running: Weak<Running>,
    forgets_deleted: bool,
    veto: RetentionVeto,
) {
    let busy = Arc::default();
    // Applications that ended while no service ran should not linger.
    let mut last_sweep = (!forgets_deleted).then(|| transport.now());
    while let Some(running) = running.upgrade() {
        let (interval, now) = (running.tuning.lock().sweep_interval(), transport.now());
        if last_sweep.is_none_or(|at| now - at >= interval)
            && running.keeper.requests.gate.is_open()
        {
            clean_up(&running, forgets_deleted, &veto, &busy);
            last_sweep = Some(now);
        }
        drop(running);
        transport.sleep(interval.min(SECOND)).await;
    }
}

/// Starts a sweep, and retention, for each application that is not `busy` with the last one.
fn clean_up(
    running: &Running,
    forgets_deleted: bool,
    veto: &RetentionVeto,
    busy: &Arc<Mutex<BTreeSet<Arc<str>>>>,
) {
    let (requests, retention) = (&running.keeper.requests, running.tuning.lock().retention());
    let (registry, to_forget) = (&requests.cleaner.registry, requests.cleaner.to_forget());
    let app_ids = Vec::from_iter(registry.tables.read().apps().map(|app| app.id.clone()));
    if retention.is_some() && !app_ids.is_empty() {
        registry.tables.write().mark_time_unsaved();
    }
    for app_id in app_ids {
        if busy.lock().insert(app_id.clone()) {
            let (requests, busy, forget) =
                (requests.clone(), busy.clone(), to_forget.contains(&app_id));
            let veto = veto.clone();
            running.transport.spawn(async move {
                let cleaner = &requests.cleaner;
                if forgets_deleted {
                    cleaner.forget_if_deleted(&app_id).await;
                }
                cleaner.sweep(&app_id, Instant::now()).await;
                // After a hand-over, this process no longer sees the application's uses.
                if let Some(retention) =
                    retention.filter(|_| requests.gate.is_open() && !veto.0(&app_id))
                {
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
    /// Once the service has started, locked only in the state disk's jobs.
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

    /// Answers on the socket of the process that has handed over. After a failure, the next check opens a new one.
    pub(super) fn inherit_socket(&self, listener: UnixListener, inode: u64) {
        let state_dir = self.registry().disks.state.name();
        *self.socket.lock() =
            AdminSocket::serve(state_dir, listener, inode, self.requests.clone()).ok();
    }

    /// A copy of the operators' socket, and its inode.
    pub(super) async fn share_socket(
        self: &Arc<Self>,
    ) -> Result<(UnixListener, u64), ServiceError> {
        let keeper = self.clone();
        let share = move |_: &Registry, dir: &mut StateDir| {
            let shared = keeper.socket.lock().as_ref().map(AdminSocket::share);
            (shared.unwrap_or(Err(io::ErrorKind::NotFound.into())))
                .map_err(ServiceError::io("pass on the socket in", dir.path()))
        };
        self.registry().in_state_dir(share).await?
    }

    /// Leaves the state directory and the socket to the process that has taken over.
    pub(super) async fn release(self: &Arc<Self>) {
        let keeper = self.clone();
        let release = move |_: &Registry, dir: &mut StateDir| {
            if let Some(socket) = keeper.socket.lock().take() {
                socket.leave();
            }
            dir.release();
        };
        if let Err(error) = self.registry().in_state_dir(release).await {
            tracing::warn!(%error, "the state directory stays locked until this process exits");
        }
    }

    fn check(&self, state_dir: &StateDir) -> Result<(), ServiceError> {
        let found = rustix::fs::statvfs(state_dir.path());
        self.registry().disks.state.usage.set_space(found.ok());
        if let Ok(paths) = state_dir.stores_set_aside() {
            *self.set_aside.lock() = paths;
        }
        let mut socket = self.socket.lock();
        if socket.as_ref().is_some_and(AdminSocket::is_reachable)
            || !state_dir.is_locked()
            || !self.requests.gate.is_open()
        {
            return Ok(());
        }
        let opened = AdminSocket::open(state_dir.path(), self.requests.clone());
        *self.socket_fault.lock() = opened.as_ref().err().map(ToString::to_string);
        opened.map(|opened| *socket = Some(opened))
    }
}

const SECOND: Duration = Duration::from_secs(1);
