//! Which connection carries the messages for one address.
//!
//! Two environments may have a connection in each direction. A reference that was looked up uses the
//! connection that this end dialled, never one whose peer merely claims the address. A reference that
//! the peer sent uses the connection that it came on, until there is a dialled one. It then switches
//! to that, so that both kinds of reference keep one order:
//!
//! ```text
//!                dial               connected              all flushed
//! not dialled ---------> connecting -----------> flushing -------------> open
//!      ^---------------------+-----------------------+--------------------+   closed
//! ```
//!
//! **Invariant.** No message leaves on the dialled connection while an earlier one may still be on
//! its way over another. Every held message comes out exactly once, in order.
//!
//! **Progress.** Messages are held only for a dial or a flush, and each of those ends or times out.

use std::collections::VecDeque;

use super::MAX_KEPT_SENDS;

/// Keeps the messages `M` for one address in order, across the connections `C` to that peer.
///
/// [`choose`](Self::choose) a connection for each message. After any `handle_` call, carry out every
/// action from [`poll_action`](Self::poll_action) before you choose again.
#[derive(Debug)]
pub struct Outbox<C, M> {
    dialled: Option<C>,
    is_connecting: bool,
    /// The open connections whose peers say that they listen at this address.
    advertisers: Vec<C>,
    open_flushes: usize,
    /// Each with the connection that its reference came on, if it was received.
    held: VecDeque<(M, Option<C>)>,
    held_sends: usize,
    actions: VecDeque<OutboxAction<C, M>>,
}

/// What to do with a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Choice<C> {
    /// Send it on this connection.
    Send(C),
    /// Give it to [`Outbox::hold`], to wait for this connection.
    Hold(C),
    /// Start to connect, report that with [`Outbox::handle_dialled`], and choose again.
    Dial,
}

/// Something that an [`Outbox`] needs done.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutboxAction<C, M> {
    /// [`flush`](super::Link::flush) this connection's link, and call [`Outbox::handle_flushed`] when
    /// that has finished, however it has.
    Flush(C),
    /// Send a message that was held. If the connection has closed, it fails with that cause.
    Send(C, M),
}

impl<C: Clone + PartialEq, M> Outbox<C, M> {
    /// What to do with the next message. `came_on` is the connection on which its reference was
    /// received, if it was received and that connection is still open.
    pub fn choose(&self, came_on: Option<&C>) -> Choice<C> {
        match &self.dialled {
            None => came_on.cloned().map_or(Choice::Dial, Choice::Send),
            Some(dialled) if self.is_switching() => Choice::Hold(dialled.clone()),
            Some(dialled) => Choice::Send(dialled.clone()),
        }
    }

    /// Keeps a message for which the choice was [`Choice::Hold`].
    pub fn hold(&mut self, message: M, came_on: Option<C>) {
        self.held.push_back((message, came_on));
    }

    /// Counts a send that is about to be held, and says whether it should leave even if its caller
    /// stops waiting for it: see [`Link::keeps_abandoned_send`](super::Link::keeps_abandoned_send).
    pub fn count_held_send(&mut self) -> bool {
        self.held_sends += 1;
        self.held_sends <= MAX_KEPT_SENDS
    }

    /// Forgets held messages whose callers have gone. It looks only when its queue is about to grow,
    /// so it is cheap to call before every [`hold`](Self::hold).
    pub fn drop_abandoned(&mut self, mut is_abandoned: impl FnMut(&M) -> bool) {
        if self.held.len() == self.held.capacity() {
            self.held.retain(|(message, _)| !is_abandoned(message));
            self.held.reserve(self.held.len());
        }
    }

    /// The peer of `connection` has said that it listens at this address.
    pub fn handle_advertised(&mut self, connection: C) {
        self.advertisers.push(connection);
    }

    /// This end has begun to connect, after [`Choice::Dial`].
    pub fn handle_dialled(&mut self, connection: C) {
        (self.dialled, self.is_connecting) = (Some(connection), true);
    }

    /// A dialled connection has been established.
    pub fn handle_connected(&mut self, connection: &C) {
        if self.dialled.as_ref() != Some(connection) {
            return;
        }
        self.is_connecting = false;
        for other in self.advertisers.iter().filter(|other| *other != connection) {
            self.open_flushes += 1;
            self.actions.push_back(OutboxAction::Flush(other.clone()));
        }
        self.release();
    }

    /// One [`OutboxAction::Flush`] has finished.
    pub fn handle_flushed(&mut self) {
        self.open_flushes = self.open_flushes.saturating_sub(1);
        self.release();
    }

    /// A connection has ended, or has failed to open. If it is the dialled one, held messages go
    /// back to the connections that their references came on, and the others fail.
    pub fn handle_closed(&mut self, connection: &C) {
        self.advertisers.retain(|other| other != connection);
        if let Some(closed) = self.dialled.take_if(|dialled| dialled == connection) {
            self.held_sends = 0;
            for (message, came_on) in std::mem::take(&mut self.held) {
                let connection = came_on.unwrap_or_else(|| closed.clone());
                (self.actions).push_back(OutboxAction::Send(connection, message));
            }
        }
    }

    /// The next thing to do.
    pub fn poll_action(&mut self) -> Option<OutboxAction<C, M>> {
        self.actions.pop_front()
    }

    /// The connection that this end has dialled, open or still connecting.
    pub fn dialled(&self) -> Option<&C> {
        self.dialled.as_ref()
    }

    /// The open connections whose peers say that they listen at this address.
    pub fn advertisers(&self) -> &[C] {
        &self.advertisers
    }

    fn is_switching(&self) -> bool {
        // With no other connection, messages can as well wait in the session that is connecting.
        let may_need_another = !self.advertisers.is_empty() || !self.held.is_empty();
        self.open_flushes > 0 || (self.is_connecting && may_need_another)
    }

    fn release(&mut self) {
        if let Some(dialled) = self.dialled.as_ref().filter(|_| !self.is_switching()) {
            self.held_sends = 0;
            for (message, _) in std::mem::take(&mut self.held) {
                (self.actions).push_back(OutboxAction::Send(dialled.clone(), message));
            }
        }
    }
}

impl<C, M> Default for Outbox<C, M> {
    fn default() -> Self {
        Self {
            dialled: None,
            is_connecting: false,
            advertisers: Vec::new(),
            open_flushes: 0,
            held: VecDeque::new(),
            held_sends: 0,
            actions: VecDeque::new(),
        }
    }
}
