//! Small tools for sharing state between tasks.

use std::pin::pin;
use std::task::Waker;

use event_listener::Event;
use futures::future::{Either, select};
use parking_lot::MutexGuard;

/// Waits until `check` finds something, trying again whenever `changed` fires.
pub(crate) async fn wait_for<T>(changed: &Event, mut check: impl FnMut() -> Option<T>) -> T {
    loop {
        if let Some(found) = check() {
            return found;
        }
        let listener = changed.listen();
        if let Some(found) = check() {
            return found;
        }
        listener.await;
    }
}

/// Runs `work` until it ends or `stop` does.
pub(crate) async fn until<T>(
    stop: impl Future<Output = ()>,
    work: impl Future<Output = T>,
) -> Option<T> {
    match select(pin!(work), pin!(stop)).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}

/// Stores `waker`, without a clone if it is there already.
pub(crate) fn register(slot: &mut Option<Waker>, waker: &Waker) {
    match slot {
        Some(stored) => stored.clone_from(waker),
        None => *slot = Some(waker.clone()),
    }
}

/// Releases `guard` first, so that the woken task does not run into the lock.
pub(crate) fn wake_unlocked<T>(waker: Option<Waker>, guard: MutexGuard<'_, T>) {
    drop(guard);
    if let Some(waker) = waker {
        waker.wake();
    }
}
