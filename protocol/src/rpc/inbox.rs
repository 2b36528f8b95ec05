use std::collections::{BTreeMap, VecDeque};

/// An endpoint's queue, and the line of senders that wait for room in it.
///
/// Messages come out in the order in which they were offered, whether or not they had to wait. A
/// waiting message is in the inbox already: holding back its sender is what slows the flow. If the
/// sender goes away, it either [withdraws](Self::withdraw) the message or [leaves](Self::leave) it.
///
/// ```
/// use flintwire_protocol::rpc::{Admission, Inbox, InboxLimits};
///
/// let mut inbox = Inbox::new(InboxLimits::default().max_messages(1));
/// assert_eq!(inbox.push("first", 5), Admission::Queued);
/// let Admission::Waiting(ticket) = inbox.push("second", 6) else { panic!() };
///
/// let mut batch = Vec::new();
/// inbox.take(8, &mut batch);
/// assert_eq!(batch, ["first"]);
/// assert!(!inbox.is_waiting(ticket));
/// ```
#[derive(Debug)]
pub struct Inbox<M> {
    limits: InboxLimits,
    queue: VecDeque<Entry<M>>,
    queued_bytes: usize,
    line: BTreeMap<Ticket, Entry<M>>,
    next_ticket: u64,
    /// The cost of the messages in the line whose senders have left.
    backlog: usize,
    is_stalled: bool,
    is_closed: bool,
}

#[derive(Debug)]
struct Entry<M> {
    message: M,
    size: usize,
    /// Its part of the backlog.
    cost: usize,
}

impl<M> Inbox<M> {
    /// An empty inbox.
    pub fn new(limits: InboxLimits) -> Self {
        Self {
            limits,
            queue: VecDeque::new(),
            queued_bytes: 0,
            line: BTreeMap::new(),
            next_ticket: 0,
            backlog: 0,
            is_stalled: false,
            is_closed: false,
        }
    }

    /// Adds a message of `size` bytes whose sender cannot be told of a refusal.
    pub fn push(&mut self, message: M, size: usize) -> Admission {
        if self.is_closed {
            return Admission::Closed;
        }
        let cost = 0;
        let entry = Entry {
            message,
            size,
            cost,
        };
        if self.has_room() {
            self.enqueue(entry);
            return Admission::Queued;
        }
        let ticket = Ticket(self.next_ticket);
        self.next_ticket += 1;
        self.line.insert(ticket, entry);
        Admission::Waiting(ticket)
    }

    /// Whether a sender that can be refused should be, without waiting.
    pub fn refuses(&self) -> bool {
        self.is_stalled && !self.has_room()
    }

    /// Reports that a sender has waited too long while the endpoint handled nothing. That holds
    /// until the endpoint next takes messages.
    pub fn handle_stall(&mut self) {
        self.is_stalled = true;
    }

    /// Whether the message with `ticket` is still in the line.
    pub fn is_waiting(&self, ticket: Ticket) -> bool {
        self.line.contains_key(&ticket)
    }

    /// Takes a message back out of the line, if it is still there.
    pub fn withdraw(&mut self, ticket: Ticket) -> Option<M> {
        let entry = self.line.remove(&ticket)?;
        self.backlog -= entry.cost;
        Some(entry.message)
    }

    /// Leaves a message in the line with no sender held back. Hands it back if the
    /// [backlog](InboxLimits::max_backlog) is full.
    #[must_use]
    pub fn leave(&mut self, ticket: Ticket) -> Option<M> {
        let entry = self.line.get_mut(&ticket).filter(|entry| entry.cost == 0)?;
        if self.backlog >= self.limits.backlog {
            return self.withdraw(ticket);
        }
        entry.cost = entry.size + ENTRY_COST;
        self.backlog += entry.cost;
        None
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
            && let Some((_, entry)) = self.line.pop_first()
        {
            self.backlog -= entry.cost;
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
        self.queue.len() + self.line.len()
    }

    /// Whether no message is queued or waiting.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// There is a line only while this is false.
    fn has_room(&self) -> bool {
        self.queue.len() < self.limits.messages && self.queued_bytes < self.limits.bytes
    }

    fn enqueue(&mut self, entry: Entry<M>) {
        self.queued_bytes += entry.size;
        self.queue.push_back(entry);
    }
}

/// What became of a message pushed to an [`Inbox`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub enum Admission {
    /// It is queued, and its sender may go on.
    Queued,
    /// It is in the line, and its sender should wait for as long as it is.
    Waiting(Ticket),
    /// It was dropped, because the endpoint has been stopped.
    Closed,
}

/// A place in an [`Inbox`]'s line. Earlier ones compare lower.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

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

    /// How much may wait with no sender to hold back: network events, and sends whose connection has
    /// closed since. Each counts as its size and 256 bytes. The default is 64 MiB.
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

const ENTRY_COST: usize = 256;
