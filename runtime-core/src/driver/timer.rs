use std::task::Context;
use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::runtime::Runtime;

/// A connection's one timer.
///
/// Deadlines move later with every message, so it is set again only for an earlier one. Firing for
/// a deadline that has since moved is harmless.
#[derive(Default)]
pub(super) struct Timer(Option<(Instant, BoxFuture<'static, ()>)>);

impl Timer {
    /// When it fires, once it has been [polled](Self::poll) with `deadline`.
    pub(super) fn earliest(&self, deadline: Option<Instant>) -> Option<Instant> {
        match (&self.0, deadline) {
            (Some((set, _)), Some(deadline)) => Some(deadline.min(*set)),
            (set, _) => set.as_ref().map(|(set, _)| *set).or(deadline),
        }
    }

    /// Says whether it has fired; if not, the task is woken by `deadline`.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        runtime: &dyn Runtime,
        deadline: Option<Instant>,
    ) -> bool {
        if let Some(deadline) = deadline
            && self.0.as_ref().is_none_or(|(set, _)| deadline < *set)
        {
            self.0 = Some((deadline, runtime.sleep_until(deadline)));
        }
        (self.0.take_if(|(_, timer)| timer.poll_unpin(cx).is_ready())).is_some()
    }
}
