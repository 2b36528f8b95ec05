//! Runs the handler for the peer's requests, and gives its answers to the core.

use std::collections::VecDeque;
use std::future::pending;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use flintwire_protocol::connection::{AnswerError, InboundId, Request};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tracing::{debug, warn};

use super::Core;
use super::look_ahead::LookAhead;
use super::service::{Lookup, Reply, Service, Work};
use crate::incoming::Feed;
use crate::{ConnectionError, Failure, Incoming};

/// The core cannot know when a one-way message has been dealt with, so they are limited here.
const MAX_RUNNING_ONE_WAYS: usize = 1024;
const MAX_RUNNING_ONE_WAY_BYTES: usize = 16 * 1024 * 1024;

pub(super) struct Responder {
    pub(super) service: Arc<dyn Service>,
    /// The calls that were not ready at once, and with the first of them a [`Call::sleeper`].
    running: FuturesUnordered<Call>,
    /// How many have joined those since this was last reset.
    pub(super) deferred: usize,
    one_ways: usize,
    one_way_bytes: usize,
    lookups: VecDeque<(InboundId, Lookup)>,
    looking_up: bool,
    look_ahead: LookAhead,
    /// The wire carries one at a time.
    upload: Option<(InboundId, Feed)>,
}

struct Call {
    purpose: Purpose,
    work: Work,
}

#[derive(Clone, Copy)]
enum Purpose {
    Answer(InboundId),
    Lookup(InboundId),
    OneWay { len: usize },
}

impl Responder {
    pub(super) fn new(service: Arc<dyn Service>) -> Self {
        Self {
            service,
            running: FuturesUnordered::new(),
            deferred: 0,
            one_ways: 0,
            one_way_bytes: 0,
            lookups: VecDeque::new(),
            looking_up: false,
            look_ahead: LookAhead::default(),
            upload: None,
        }
    }

    pub(super) fn handle_request(&mut self, core: &mut Core, id: InboundId, request: Request) {
        let work = match request {
            Request::Chunk(chunk) => return self.lookups.push_back((id, Lookup::Chunk(chunk))),
            Request::Stream(name) => return self.lookups.push_back((id, Lookup::Stream(name))),
            Request::Rpc(body) => self.service.clone().rpc(body),
            Request::MergedBlockMeta(block) => self.service.clone().merged_block_meta(block),
            Request::Upload { meta, len } => {
                let (feed, data) = Incoming::pipe(len);
                self.upload = Some((id, feed));
                self.service.clone().upload(meta, data)
            }
            _ => {
                return answer(
                    core,
                    id,
                    Err(Failure::new("This request is not supported by this peer.")),
                );
            }
        };
        self.start(core, Purpose::Answer(id), work);
    }

    pub(super) fn handle_one_way(&mut self, core: &mut Core, body: Bytes) {
        let len = body.len();
        self.one_ways += 1;
        self.one_way_bytes += len;
        self.limit_one_ways(core);
        self.start(
            core,
            Purpose::OneWay { len },
            self.service.clone().one_way(body),
        );
    }

    pub(super) fn continue_upload(&mut self, data: Bytes) {
        if let Some((_, feed)) = &self.upload {
            feed.push(data);
        }
    }

    pub(super) fn end_upload(&mut self, end: Result<(), ConnectionError>) {
        if let Some((_, feed)) = self.upload.take() {
            feed.end(end.map_err(Into::into));
        }
    }

    /// Advances the calls that were woken, and the lookups whose turn has come. Says whether any ended.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, core: &mut Core) -> bool {
        let mut progress = false;
        loop {
            while !self.looking_up
                && self.look_ahead.has_room(core.stats())
                && let Some((id, lookup)) = self.lookups.pop_front()
            {
                self.looking_up = true;
                self.start(
                    core,
                    Purpose::Lookup(id),
                    self.service.clone().look_up(lookup),
                );
                progress = true;
            }
            if self.is_idle() {
                return progress;
            }
            let Poll::Ready(Some((purpose, result))) = self.running.poll_next_unpin(cx) else {
                return progress;
            };
            self.finish(core, purpose, result);
            progress = true;
        }
    }

    /// Lets the calls that have started run to their end, though nobody is left to answer.
    pub(super) async fn drain(&mut self) {
        self.lookups = VecDeque::new();
        while !self.is_idle() {
            self.running.next().await;
        }
    }

    pub(super) fn has_room(&self, cx: &Context<'_>) -> bool {
        self.upload
            .as_ref()
            .is_none_or(|(_, feed)| feed.has_room(cx))
    }

    /// Whether lookups are waiting for nothing but room in the output.
    pub(super) fn awaits_the_wire(&self) -> bool {
        !self.looking_up && !self.lookups.is_empty()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.running.len() <= 1
    }

    fn start(&mut self, core: &mut Core, purpose: Purpose, mut work: Work) {
        // A call that is not ready is polled again, with a real waker, before the task sleeps.
        match work.poll_unpin(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => self.finish(core, purpose, result),
            Poll::Pending => {
                if self.running.is_empty() {
                    self.running.push(Call::sleeper());
                }
                self.running.push(Call { purpose, work });
                self.deferred += 1;
            }
        }
    }

    fn finish(&mut self, core: &mut Core, purpose: Purpose, result: Result<Reply, Failure>) {
        match purpose {
            Purpose::Answer(id) => {
                self.upload.take_if(|(uploading, _)| *uploading == id);
                answer(core, id, result);
            }
            Purpose::Lookup(id) => {
                self.looking_up = false;
                let before = core.stats();
                answer(core, id, result);
                self.look_ahead.add(before, core.stats());
            }
            Purpose::OneWay { len } => {
                self.one_ways -= 1;
                self.one_way_bytes -= len;
                self.limit_one_ways(core);
            }
        }
    }

    fn limit_one_ways(&self, core: &mut Core) {
        core.pause_requests(
            self.one_ways >= MAX_RUNNING_ONE_WAYS
                || self.one_way_bytes >= MAX_RUNNING_ONE_WAY_BYTES,
        );
    }
}

impl Call {
    /// A call that never ends. A set that has polled every member in one go wakes its own task, which
    /// sends that task to another thread; with this one asleep in it, it never has.
    fn sleeper() -> Self {
        Self {
            purpose: Purpose::OneWay { len: 0 },
            work: pending().boxed(),
        }
    }
}

impl Future for Call {
    type Output = (Purpose, Result<Reply, Failure>);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.work
            .poll_unpin(cx)
            .map(|result| (self.purpose, result))
    }
}

fn answer(core: &mut Core, id: InboundId, result: Result<Reply, Failure>) {
    let answered = match result {
        Ok(Reply::Nothing) => Ok(()),
        Ok(Reply::Body(body)) => core.respond(id, body),
        Ok(Reply::MergedBlockMeta(meta)) => core.respond_merged_block_meta(id, meta),
        Err(failure) if failure.is_overload() => {
            warn!(reason = %failure, "overloaded: closing the connection");
            return core.close();
        }
        Err(failure) => {
            debug!(%failure, "refused a request");
            core.fail(id, failure.text())
        }
    };
    match answered {
        Ok(()) | Err(AnswerError::NotPending) => {}
        Err(error) => warn!(%error, "could not send the handler's answer"),
    }
}
