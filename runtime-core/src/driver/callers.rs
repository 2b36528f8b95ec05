//! Takes outcomes and downloads from the session to their callers.

use std::task::Context;

use bytes::Bytes;
use flintwire_protocol::connection::{RequestId, Response};
use parking_lot::MutexGuard;

use crate::client::{Answer, Caller, ConnectionGuard, Wakeups};
use crate::incoming::IncomingSender;
use crate::{Error, Incoming};

#[derive(Default)]
pub(super) struct Callers {
    pub(super) wakeups: Wakeups,
    /// The download whose data is arriving. The wire carries one at a time.
    download: Option<(RequestId, IncomingSender)>,
}

impl Callers {
    #[inline]
    pub(super) fn complete(
        &mut self,
        state: &mut ConnectionGuard<'_>,
        (id, caller): (RequestId, Caller),
        outcome: Result<Response, Error>,
    ) {
        if let Some(key) = caller {
            (state.outcomes).complete(key, outcome.map(Answer::from), &mut self.wakeups);
        } else if let Some((_, sender)) = self.download.take_if(|(current, _)| *current == id) {
            MutexGuard::unlocked(state, move || sender.end(outcome.map(drop)));
        }
    }

    pub(super) fn start_download(
        &mut self,
        state: &mut ConnectionGuard<'_>,
        id: RequestId,
        len: u64,
    ) {
        let (sender, data) = Incoming::pipe(len);
        self.download = Some((id, sender));
        if let Some(key) = state.session.token_mut(id).and_then(Option::take) {
            (state.outcomes).complete(key, Ok(Answer::Data(data)), &mut self.wakeups);
        }
    }

    /// Says whether anybody still wants the data.
    pub(super) fn continue_download(&mut self, data: Bytes) -> bool {
        (self.download.as_ref()).is_some_and(|(_, sender)| sender.push(data))
    }

    /// Whether the download's reader is keeping up. If not, the task is woken when it has.
    pub(super) fn has_room(&self, cx: &Context<'_>) -> bool {
        (self.download.as_ref()).is_none_or(|(_, sender)| sender.has_room(cx))
    }
}
