use std::sync::Arc;
use std::task::{Context, Poll};

use async_lock::{Semaphore, SemaphoreGuardArc};
use futures::FutureExt;
use futures::future::BoxFuture;

/// A connection may hold this much of an incomplete frame without a permit.
const FREE_LEN: usize = 1 << 20;

/// A connection's place among those that receive a large frame; see
/// [`Config::max_large_frames`](crate::Config::max_large_frames).
#[derive(Default)]
pub(super) enum LargeFramePermit {
    #[default]
    Unneeded,
    Awaited(BoxFuture<'static, SemaphoreGuardArc>),
    Held {
        _permit: SemaphoreGuardArc,
    },
}

impl LargeFramePermit {
    /// Says whether a connection that holds `len` bytes of a frame may read on. If not, the task is
    /// woken when it may.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        permits: &Arc<Semaphore>,
        len: usize,
    ) -> bool {
        if len <= FREE_LEN {
            *self = Self::Unneeded;
        } else if matches!(self, Self::Unneeded) {
            *self = Self::Awaited(permits.acquire_arc().boxed());
        }
        if let Self::Awaited(permit) = self
            && let Poll::Ready(_permit) = permit.poll_unpin(cx)
        {
            *self = Self::Held { _permit };
        }
        !matches!(self, Self::Awaited(_))
    }
}
