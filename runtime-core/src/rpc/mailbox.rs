//! An [`Inbox`] shared between tasks: who sleeps, and who is woken.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use flintwire_protocol::Printable;
use flintwire_protocol::rpc::{Admission, Inbox, InboxLimits, RouteError, RpcAddress, Ticket};
use parking_lot::Mutex;
use tracing::error;

use super::content::Content;
use super::responder::Asker;
use super::stats::EndpointStats;
use crate::sync::until;
use crate::{Client, ConnectionError, Transport};

/// How many queued letters may share their connection's read buffers. An endpoint that keeps up
/// thus copies nothing, and one that stalls holds few buffers.
const MAX_ATTACHED: usize = 256;

/// `P` says where a message came from.
pub(super) struct Mailbox<P> {
    pub(super) name: String,
    /// How long the endpoint may handle nothing before waiting senders are refused.
    patience: Duration,
    /// Its `queued` counts only the letters that workers have in hand.
    pub(super) stats: Mutex<EndpointStats>,
    state: Mutex<MailboxState<P>>,
}

struct MailboxState<P> {
    inbox: Inbox<Letter<P>>,
    senders: BTreeMap<Ticket, Waker>,
    idle_workers: Vec<(usize, Waker)>,
    /// How many letters found the backlog full since the endpoint was last told.
    lost: usize,
}

pub(super) enum Letter<P> {
    /// A send has no asker.
    Message {
        content: Content,
        from: P,
        asker: Option<Asker>,
        posted: Instant,
    },
    Connected(RpcAddress),
    Disconnected(RpcAddress),
    NetworkError(Box<ConnectionError>, RpcAddress),
    Lost(usize),
}

impl<P> Letter<P> {
    /// Tells a remote asker why. A local sender learns it from the call that it made.
    fn refuse(self, refusal: RouteError) -> RouteError {
        if let Self::Message {
            asker: Some(Asker::Remote(asker)),
            ..
        } = self
        {
            asker.answer(Err(&refusal.to_trace()));
        }
        refusal
    }
}

impl<P> Mailbox<P> {
    pub(super) fn new(name: &str, limits: InboxLimits, patience: Duration) -> Self {
        Self {
            name: name.to_owned(),
            patience,
            stats: Mutex::default(),
            state: Mutex::new(MailboxState {
                inbox: Inbox::new(limits),
                senders: BTreeMap::new(),
                idle_workers: Vec::new(),
                lost: 0,
            }),
        }
    }

    /// Queues `letter`, or gives it a place in the line.
    pub(super) fn post(
        self: &Arc<Self>,
        mut letter: Letter<P>,
    ) -> Result<Option<PlaceInLine<P>>, RouteError> {
        let (size, can_be_refused) = match &letter {
            Letter::Message { content, asker, .. } => match content {
                Content::Remote(bytes) => (bytes.len(), asker.is_some()),
                // A local value's size is unknown, so only the count of those is limited.
                Content::Local(_) => (0, true),
            },
            // A peer chooses the host that it advertises, up to 64 KiB of it.
            Letter::Connected(address)
            | Letter::Disconnected(address)
            | Letter::NetworkError(_, address) => (address.host().len(), false),
            Letter::Lost(_) => (0, false),
        };
        let mut state = self.state.lock();
        if state.inbox.is_closed() {
            drop(state);
            return Err(letter.refuse(RouteError::NotFound(self.name.clone())));
        }
        if can_be_refused && state.inbox.refuses() {
            drop(state);
            return Err(self.refuse(letter));
        }
        if state.inbox.len() >= MAX_ATTACHED
            && let Letter::Message { content, .. } = &mut letter
        {
            content.detach();
        }
        if let Admission::Waiting(ticket) = state.inbox.push(letter, size) {
            return Ok(Some(PlaceInLine {
                mailbox: self.clone(),
                ticket,
                is_left: false,
            }));
        }
        if let Some((_, worker)) = state.idle_workers.pop() {
            drop(state);
            worker.wake();
        }
        Ok(None)
    }

    /// Queues an event, which has no sender to hold back.
    pub(super) fn announce(self: &Arc<Self>, event: Letter<P>) {
        if let Ok(Some(place)) = self.post(event) {
            place.leave();
        }
    }

    /// Fills `batch` with up to `max` letters. Says false once it is closed and empty.
    pub(super) fn poll_take(
        &self,
        cx: &Context<'_>,
        worker: usize,
        max: usize,
        batch: &mut Vec<Letter<P>>,
    ) -> Poll<bool> {
        let mut state = self.state.lock();
        state.idle_workers.retain(|&(idle, _)| idle != worker);
        state.inbox.take(max, batch);
        if state.lost > 0 {
            batch.push(Letter::Lost(std::mem::take(&mut state.lost)));
        }
        if batch.is_empty() && !state.inbox.is_closed() {
            state.idle_workers.push((worker, cx.waker().clone()));
            return Poll::Pending;
        }
        self.stats.lock().queued += batch.len();
        let mut woken = Vec::new();
        while let Some((&ticket, _)) = state.senders.first_key_value()
            && !state.inbox.is_waiting(ticket)
        {
            woken.extend(state.senders.remove(&ticket));
        }
        if !state.inbox.is_empty() {
            woken.extend(state.idle_workers.pop().map(|(_, waker)| waker));
        }
        drop(state);
        woken.into_iter().for_each(Waker::wake);
        Poll::Ready(!batch.is_empty())
    }

    pub(super) fn read_stats(&self) -> EndpointStats {
        let (state, mut stats) = (self.state.lock(), *self.stats.lock());
        stats.queued += state.inbox.len();
        stats
    }

    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.inbox.close();
        let workers = std::mem::take(&mut state.idle_workers);
        drop(state);
        workers.into_iter().for_each(|(_, waker)| waker.wake());
    }

    fn refuse(&self, letter: Letter<P>) -> RouteError {
        self.stats.lock().refused += 1;
        letter.refuse(RouteError::Full(self.name.clone()))
    }
}

/// A letter's place in the line. Dropping it withdraws the letter, unless that has got in.
pub(super) struct PlaceInLine<P> {
    mailbox: Arc<Mailbox<P>>,
    ticket: Ticket,
    is_left: bool,
}

impl<P> PlaceInLine<P> {
    /// Waits for as long as the endpoint makes progress, and withdraws the letter if it stalls.
    pub(super) async fn wait_or_refuse(self, transport: &Transport) -> Result<(), RouteError> {
        let mailbox = &self.mailbox;
        loop {
            let handled = mailbox.stats.lock().finished();
            let admitted = transport.timeout(mailbox.patience, self.admitted());
            if admitted.await.is_some() {
                return Ok(());
            }
            if mailbox.stats.lock().finished() == handled {
                let mut state = mailbox.state.lock();
                let Some(letter) = state.inbox.withdraw(self.ticket) else {
                    return Ok(());
                };
                state.inbox.handle_stall();
                drop(state);
                return Err(mailbox.refuse(letter));
            }
        }
    }

    /// Holds back `sender`, which cannot be told of a refusal, for as long as it is connected.
    pub(super) async fn wait_or_leave(self, sender: &Client) {
        let gone = async { drop(sender.closed().await) };
        if until(gone, self.admitted()).await.is_none() {
            self.leave();
        }
    }

    async fn admitted(&self) {
        poll_fn(|cx| {
            let mut state = self.mailbox.state.lock();
            if !state.inbox.is_waiting(self.ticket) {
                return Poll::Ready(());
            }
            state.senders.insert(self.ticket, cx.waker().clone());
            Poll::Pending
        })
        .await;
    }

    fn leave(mut self) {
        self.is_left = true;
        let mut state = self.mailbox.state.lock();
        let lost = state.inbox.leave(self.ticket);
        state.lost += usize::from(lost.is_some());
        self.mailbox.stats.lock().lost += u64::from(lost.is_some());
        let is_first_loss = lost.is_some() && state.lost == 1;
        drop(state);
        if is_first_loss {
            let endpoint = Printable(&self.mailbox.name);
            error!(%endpoint, "the endpoint has stalled and its backlog is full: losing messages");
        }
    }
}

impl<P> Drop for PlaceInLine<P> {
    fn drop(&mut self) {
        let mut state = self.mailbox.state.lock();
        state.senders.remove(&self.ticket);
        let _letter = (!self.is_left).then(|| state.inbox.withdraw(self.ticket));
        drop(state);
    }
}
