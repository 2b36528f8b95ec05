//! Takes outcomes and downloads from the session to their callers.

use std::task::Context;

use bytes::Bytes;
use flintwire_protocol::connection::{RequestId, Response};

use crate::client::{Answer, Caller};
use crate::incoming::IncomingSender;
use crate::{Error, Incoming};

#[derive(Default)]
pub(super) struct Callers {
    /// Outcomes gathered under the session's lock, to be delivered outside it.
    completed: Vec<(Caller, Option<IncomingSender>, Result<Response, Error>)>,
    /// The download whose data is arriving. The wire carries one at a time.
    download: Option<(RequestId, IncomingSender)>,
}

impl Callers {
    pub(super) fn gather(
        &mut self,
        id: RequestId,
        caller: Caller,
        outcome: Result<Response, Error>,
    ) {
        let download = self.download.take_if(|(current, _)| *current == id);
        (self.completed).push((caller, download.map(|(_, sender)| sender), outcome));
    }

    pub(super) fn has_gathered(&self) -> bool {
        !self.completed.is_empty()
    }

    pub(super) fn deliver(&mut self) {
        for (caller, download, outcome) in self.completed.drain(..) {
            if let Some(caller) = caller {
                drop(caller.send(outcome.map(answer)));
            } else if let Some(sender) = download {
                sender.end(outcome.map(drop));
            }
        }
    }

    pub(super) fn start_download(&mut self, id: RequestId, caller: Caller, len: u64) {
        let (sender, data) = Incoming::pipe(len);
        self.download = Some((id, sender));
        drop(caller.map(|caller| caller.send(Ok(Answer::Data(data)))));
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

fn answer(response: Response) -> Answer {
    match response {
        Response::Rpc(bytes) | Response::Chunk(bytes) => Answer::Bytes(bytes),
        Response::MergedBlockMeta(meta) => Answer::MergedBlockMeta(meta),
        _ => Answer::Sent,
    }
}
