//! An [`Inbox`] shared between tasks: who sleeps, and who is woken.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use event_listener::Event;
use flintwire_protocol::rpc::{Admission, Inbox, RouteError, RpcAddress, Sender, Ticket, Wait};
use parking_lot::Mutex;

use super::content::Content;
use super::responder::Asker;
use super::stats::EndpointStats;
use crate::sync::wait_for;
use crate::{ConnectionError, Transport};

/// How many queued messages may share their connection's read buffers. An endpoint that keeps up
/// thus copies nothing, and one that stalls holds few buffers.
const MAX_ATTACHED: usize = 256;

/// `P` says where a message came from.
pub(super) struct Mailbox<P> {
    pub(super) name: String,
    /// Its `queued` counts only the items that workers have taken and not yet finished.
    pub(super) stats: Mutex<EndpointStats>,
    state: Mutex<MailboxState<P>>,
    /// Fires when the inbox admits connections again.
    backlog_freed: Event,
}

struct MailboxState<P> {
    inbox: Inbox<InboxItem<P>>,
    senders: BTreeMap<Ticket, Waker>,
    idle_workers: Vec<(usize, Waker)>,
}

/// A message or a network event.
pub(super) enum InboxItem<P> {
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
}

impl<P> InboxItem<P> {
    fn size_and_sender(&self) -> (usize, Sender) {
        match self {
            Self::Message { content, asker, .. } => match (content, asker) {
                (Content::Remote(bytes), None) => (bytes.len(), Sender::MustWait),
                (Content::Remote(bytes), Some(_)) => (bytes.len(), Sender::CanBeRefused),
                // A local value's size is unknown, so only the count of those is limited.
                (Content::Local(_), _) => (0, Sender::CanBeRefused),
            },
            // A peer chooses the host that it advertises, up to 64 KiB of it.
            Self::Connected(address)
            | Self::Disconnected(address)
            | Self::NetworkError(_, address) => (address.host().len(), Sender::Nobody),
        }
    }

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
    pub(super) fn new(name: &str, inbox: Inbox<InboxItem<P>>) -> Self {
        Self {
            name: name.to_owned(),
            stats: Mutex::default(),
            state: Mutex::new(MailboxState {
                inbox,
                senders: BTreeMap::new(),
                idle_workers: Vec::new(),
            }),
            backlog_freed: Event::new(),
        }
    }

    /// Queues `item`. If the inbox is full, gives what its sender has to wait on.
    pub(super) fn post(
        self: &Arc<Self>,
        mut item: InboxItem<P>,
        now: Instant,
    ) -> Result<Option<WaitingMessage<P>>, RouteError> {
        let (size, sender) = item.size_and_sender();
        let mut is_local = false;
        let mut state = self.state.lock();
        if let InboxItem::Message { content, .. } = &mut item {
            is_local = matches!(content, Content::Local(_));
            if state.inbox.len() >= MAX_ATTACHED {
                content.detach();
            }
        }
        let admission = state.inbox.push(item, size, sender, now);
        let worker = state.idle_workers.pop();
        drop(state);
        if let Some((_, worker)) = worker {
            worker.wake();
        }
        match admission {
            Admission::Queued => Ok(None),
            Admission::Waiting(ticket) => Ok(Some(WaitingMessage {
                mailbox: self.clone(),
                ticket,
                is_local,
            })),
            Admission::Refused(item) => Err(self.refuse_as_full(item)),
            Admission::Closed(item) => Err(item.refuse(RouteError::NotFound(self.name.clone()))),
        }
    }

    /// Fills `batch` with up to `max` items. Says false once the inbox is closed and empty.
    pub(super) fn poll_take(
        &self,
        cx: &Context<'_>,
        worker: usize,
        max: usize,
        batch: &mut Vec<InboxItem<P>>,
    ) -> Poll<bool> {
        let mut state = self.state.lock();
        state.idle_workers.retain(|&(idle, _)| idle != worker);
        let held_back_connections = !state.inbox.admits_connections();
        state.inbox.take(max, batch);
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
        if held_back_connections {
            self.backlog_freed.notify(usize::MAX);
        }
        Poll::Ready(!batch.is_empty())
    }

    pub(super) fn admits_connections(&self) -> bool {
        self.state.lock().inbox.admits_connections()
    }

    pub(super) async fn wait_until_it_admits_connections(&self) {
        wait_for(&self.backlog_freed, || {
            self.admits_connections().then_some(())
        })
        .await;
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
        self.backlog_freed.notify(usize::MAX);
    }

    fn refuse_as_full(&self, item: InboxItem<P>) -> RouteError {
        self.stats.lock().refused += 1;
        item.refuse(RouteError::Full(self.name.clone()))
    }
}

/// A message that waits for room in an inbox. Dropping this withdraws a local message, whose caller
/// has given up. A remote message stays, since its sender may count on it.
pub(super) struct WaitingMessage<P> {
    mailbox: Arc<Mailbox<P>>,
    ticket: Ticket,
    is_local: bool,
}

impl<P> WaitingMessage<P> {
    /// Waits until the inbox admits or refuses the message.
    pub(super) async fn wait(self, transport: &Transport) -> Result<(), RouteError> {
        let mailbox = &self.mailbox;
        loop {
            let (last_finished, now) = (mailbox.stats.lock().last_finished, transport.now());
            let next = (mailbox.state.lock().inbox).check(self.ticket, last_finished, now);
            let time = match next {
                Wait::Admitted => return Ok(()),
                Wait::Refused(item) => return Err(mailbox.refuse_as_full(item)),
                Wait::For(time) => time,
            };
            let admitted = poll_fn(|cx| self.poll_admitted(cx));
            if transport.timeout(time, admitted).await.is_some() {
                return Ok(());
            }
        }
    }

    fn poll_admitted(&self, cx: &Context<'_>) -> Poll<()> {
        let mut state = self.mailbox.state.lock();
        if !state.inbox.is_waiting(self.ticket) {
            return Poll::Ready(());
        }
        state.senders.insert(self.ticket, cx.waker().clone());
        Poll::Pending
    }
}

impl<P> Drop for WaitingMessage<P> {
    fn drop(&mut self) {
        let mut state = self.mailbox.state.lock();
        state.senders.remove(&self.ticket);
        let _dropped_outside_the_lock = self.is_local.then(|| state.inbox.withdraw(self.ticket));
        state.inbox.leave(self.ticket);
        drop(state);
    }
}
