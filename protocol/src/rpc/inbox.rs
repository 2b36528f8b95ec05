use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

/// An endpoint's queue, and the messages that wait for room in it. It never drops a message.
///
/// Messages come out in the order in which they were pushed, whether or not they had to wait. While
/// a message waits, hold back its sender and [`check`](Self::check) on it. A sender that goes away
/// either [withdraws](Self::withdraw) the message or [leaves](Self::leave) it in the *backlog*. A full
/// backlog [holds back new connections](Self::admits_connections), which keeps it bounded.
///
/// ```
/// use std::time::{Duration, Instant};
/// use flintwire_protocol::rpc::{Admission, Inbox, InboxLimits, Sender};
///
/// let mut inbox = Inbox::new(InboxLimits::default().max_messages(1), Duration::from_secs(1));
/// let mut push = |message| inbox.push(message, 5, Sender::MustWait, Instant::now());
/// assert_eq!(push("first"), Admission::Queued);
/// let Admission::Waiting(ticket) = push("second") else { panic!() };
///
/// let mut batch = Vec::new();
/// inbox.take(8, &mut batch);
/// assert_eq!(batch, ["first"]);
/// assert!(!inbox.is_waiting(ticket));
/// ```
#[derive(Debug)]
pub struct Inbox<M> {
    limits: InboxLimits,
    stalled_after: Duration,
    queue: VecDeque<Entry<M>>,
    queued_bytes: usize,
    waiting: BTreeMap<Ticket, Entry<M>>,
    next_ticket: u64,
    /// The sum of `backlog_cost` over the waiting messages.
    backlog: usize,
    is_stalled: bool,
    is_closed: bool,
}

#[derive(Debug)]
struct Entry<M> {
    message: M,
    size: usize,
    /// Zero while its sender is held back.
    backlog_cost: usize,
}

impl<M> Inbox<M> {
    /// An empty inbox. Its endpoint counts as stalled once a message has waited for `stalled_after`
    /// in which the endpoint finished nothing, and until it next takes messages.
    pub fn new(limits: InboxLimits, stalled_after: Duration) -> Self {
        Self {
            limits,
            stalled_after,
            queue: VecDeque::new(),
            queued_bytes: 0,
            waiting: BTreeMap::new(),
            next_ticket: 0,
            backlog: 0,
            is_stalled: false,
            is_closed: false,
        }
    }

    /// Adds a message of `size` bytes, or hands it back.
    pub fn push(&mut self, message: M, size: usize, sender: Sender, now: Instant) -> Admission<M> {
        let can_be_refused = sender == Sender::CanBeRefused;
        if self.is_closed {
            return Admission::Closed(message);
        } else if can_be_refused && self.is_stalled && !self.has_room() {
            return Admission::Refused(message);
        }
        let entry = Entry {
            message,
            size,
            backlog_cost: 0,
        };
        if self.has_room() {
            self.enqueue(entry);
            return Admission::Queued;
        }
        let ticket = Ticket {
            number: self.next_ticket,
            since: now,
            can_be_refused,
        };
        self.next_ticket += 1;
        self.waiting.insert(ticket, entry);
        if sender == Sender::Nobody {
            self.leave(ticket);
            return Admission::Queued;
        }
        Admission::Waiting(ticket)
    }

    /// Whether the message with `ticket` still waits for room.
    pub fn is_waiting(&self, ticket: Ticket) -> bool {
        self.waiting.contains_key(&ticket)
    }

    /// What the sender of a waiting message does next. `last_finished` is when the endpoint last
    /// finished a message, if it ever has.
    pub fn check(
        &mut self,
        ticket: Ticket,
        last_finished: Option<Instant>,
        now: Instant,
    ) -> Wait<M> {
        let quiet_since = last_finished.map_or(ticket.since, |at| at.max(ticket.since));
        let time_left = self.stalled_after.saturating_sub(now - quiet_since);
        if !self.is_waiting(ticket) {
            Wait::Admitted
        } else if !ticket.can_be_refused {
            Wait::For(Duration::MAX)
        } else if !time_left.is_zero() {
            Wait::For(time_left)
        } else {
            self.is_stalled = true;
            self.withdraw(ticket).map_or(Wait::Admitted, Wait::Refused)
        }
    }

    /// Takes a message back, if it is still waiting.
    pub fn withdraw(&mut self, ticket: Ticket) -> Option<M> {
        let entry = self.waiting.remove(&ticket)?;
        self.backlog -= entry.backlog_cost;
        Some(entry.message)
    }

    /// The sender of a waiting message has gone. The message keeps its place, and joins the backlog.
    pub fn leave(&mut self, ticket: Ticket) {
        if let Some(entry) = self.waiting.get_mut(&ticket)
            && entry.backlog_cost == 0
        {
            entry.backlog_cost = entry.size + ENTRY_COST;
            self.backlog += entry.backlog_cost;
        }
    }

    /// Whether the listener may serve a new connection. While the backlog is full it must not: a
    /// sender could otherwise escape every limit by connecting again.
    pub fn admits_connections(&self) -> bool {
        self.is_closed || self.backlog < self.limits.backlog
    }

    /// Moves up to `max` messages to `batch`, and lets as many waiting ones in as now fit.
    pub fn take(&mut self, max: usize, batch: &mut impl Extend<M>) {
        let taken = self.queue.drain(..max.min(self.queue.len()));
        batch.extend(taken.map(|entry| {
            self.queued_bytes -= entry.size;
            entry.message
        }));
        self.is_stalled = false;
        while self.has_room()
            && let Some((_, entry)) = self.waiting.pop_first()
        {
            self.backlog -= entry.backlog_cost;
            self.enqueue(entry);
        }
    }

    /// Refuses further messages. Those that are queued or waiting still come out.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// Whether it has been closed.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// How many messages are queued or waiting.
    pub fn len(&self) -> usize {
        self.queue.len() + self.waiting.len()
    }

    /// Whether no message is queued or waiting.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Messages wait only while this is false.
    fn has_room(&self) -> bool {
        self.queue.len() < self.limits.messages && self.queued_bytes < self.limits.bytes
    }

    fn enqueue(&mut self, entry: Entry<M>) {
        self.queued_bytes += entry.size;
        self.queue.push_back(entry);
    }
}

/// What can be done with a message's sender when the [`Inbox`] is full.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    /// It waits, and is refused if the endpoint stalls. This is for asks and local sends.
    CanBeRefused,
    /// It waits for as long as it takes. This is for remote sends, which the wire cannot refuse.
    MustWait,
    /// There is none, so the message joins the backlog. This is for network events.
    Nobody,
}

/// What became of a message pushed to an [`Inbox`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Admission<M> {
    /// The endpoint will get it, and its sender may go on.
    Queued,
    /// It waits for room, and its sender should too.
    Waiting(Ticket),
    /// The endpoint has stalled with a full inbox.
    Refused(M),
    /// The endpoint has been stopped.
    Closed(M),
}

/// What [`Inbox::check`] says about a waiting message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Wait<M> {
    /// It is queued now, and its sender may go on.
    Admitted,
    /// Check again after this long, or as soon as it [waits](Inbox::is_waiting) no more.
    For(Duration),
    /// The endpoint has stalled, so the message has been taken out.
    Refused(M),
}

/// Names a waiting message in an [`Inbox`]. Earlier ones compare lower.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    number: u64,
    since: Instant,
    can_be_refused: bool,
}

/// How much an [`Inbox`] holds. A limit on bytes may be passed by one message, and zero acts as one.
///
/// The defaults are below what one connection may have unanswered, so that asks to a stalled
/// endpoint cannot take all of that from the other endpoints.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct InboxLimits {
    messages: usize,
    bytes: usize,
    backlog: usize,
}

impl InboxLimits {
    /// How many messages are queued before senders wait. The default is 1,024.
    #[must_use]
    pub fn max_messages(mut self, count: usize) -> Self {
        self.messages = count.max(1);
        self
    }

    /// The same limit by their encoded size. The default is 4 MiB.
    #[must_use]
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.bytes = bytes.max(1);
        self
    }

    /// How much may wait with no sender to hold back before new connections wait too. That is
    /// network events, and messages whose connection has closed since. Each counts as its size and
    /// 256 bytes. The default is 64 MiB.
    #[must_use]
    pub fn max_backlog(mut self, bytes: usize) -> Self {
        self.backlog = bytes.max(1);
        self
    }
}

impl Default for InboxLimits {
    fn default() -> Self {
        Self {
            messages: 1024,
            bytes: 4 << 20,
            backlog: 64 << 20,
        }
    }
}

/// The memory of a message besides its content, so that empty ones are bounded too.
const ENTRY_COST: usize = 256;
