//! Puts callers' requests to the core, and takes their outcomes back.

use std::task::Context;

use bytes::Bytes;
use flintwire_protocol::connection::{RequestError, RequestId, Response};
use rustc_hash::FxHashMap;

use super::Core;
use crate::client::{Answer, Ask, Command, Completer, Order};
use crate::incoming::Feed;
use crate::{Error, Incoming};

#[derive(Default)]
pub(super) struct Callers {
    waiting: FxHashMap<RequestId, Completer>,
    /// The wire carries one at a time.
    download: Option<(RequestId, Feed)>,
    /// How many have been woken since this was last reset.
    pub(super) woken: usize,
}

impl Callers {
    pub(super) fn execute(&mut self, core: &mut Core, command: Command) {
        let Order {
            ask,
            deadline,
            completer,
        } = match command {
            Command::Send(order) => order,
            Command::Cancel(slot) => return slot.id().into_iter().for_each(|id| core.cancel(id)),
        };
        let sent = send(core, ask);
        let Some(completer) = completer else { return };
        match sent {
            Ok(Some(id)) => {
                if let Some(deadline) = deadline {
                    core.set_deadline(id, deadline);
                }
                completer.set_id(id);
                self.waiting.insert(id, completer);
            }
            Ok(None) => _ = completer.complete(Ok(Answer::Sent)),
            Err(error) => _ = completer.complete(Err(error)),
        }
    }

    pub(super) fn start_download(&mut self, id: RequestId, len: u64) {
        let (feed, incoming) = Incoming::pipe(len);
        self.download = Some((id, feed));
        self.answer(id, Ok(Answer::Data(incoming)));
    }

    pub(super) fn continue_download(&mut self, core: &mut Core, data: Bytes) {
        if let Some((id, feed)) = &self.download
            && !feed.push(data)
        {
            core.cancel(*id);
        }
    }

    pub(super) fn complete(&mut self, id: RequestId, outcome: Result<Response, RequestError>) {
        let outcome = outcome.map_err(Error::from);
        if let Some((_, feed)) = self.download.take_if(|(downloading, _)| *downloading == id) {
            return feed.end(outcome.map(drop));
        }
        let answer = outcome.map(|response| match response {
            Response::Rpc(bytes) | Response::Chunk(bytes) => Answer::Bytes(bytes),
            Response::MergedBlockMeta(meta) => Answer::MergedBlockMeta(meta),
            _ => Answer::Sent,
        });
        self.answer(id, answer);
    }

    pub(super) fn has_room(&self, cx: &Context<'_>) -> bool {
        self.download
            .as_ref()
            .is_none_or(|(_, feed)| feed.has_room(cx))
    }

    fn answer(&mut self, id: RequestId, outcome: Result<Answer, Error>) {
        if let Some(completer) = self.waiting.remove(&id) {
            self.woken += usize::from(completer.complete(outcome));
        }
    }
}

/// Gives no id for a one-way message.
fn send(core: &mut Core, ask: Ask) -> Result<Option<RequestId>, Error> {
    Ok(Some(match ask {
        Ask::OneWay(body) => return Ok(core.send_one_way(body).map(|()| None)?),
        Ask::Rpc(body) => core.send_rpc(body)?,
        Ask::Chunk(chunk) => core.fetch_chunk(chunk)?,
        Ask::ChunkInPieces(chunk) => core.download_chunk(chunk)?,
        Ask::Stream(name) => core.download(name)?,
        Ask::MergedBlockMeta(block) => core.fetch_merged_block_meta(block)?,
        Ask::Upload(upload) => {
            let (meta, data) = *upload;
            core.upload(
                meta,
                data.check().map_err(|error| Error::File((&error).into()))?,
            )?
        }
    }))
}
