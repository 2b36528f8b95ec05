//! Carries out the actions of each address's [`Outbox`].
//!
//! Locks are taken in this order: the table of outboxes, an outbox, one link, its session.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use flintwire_protocol::rpc::{Choice, Link, Outbox, OutboxAction, RouteError, RpcAddress};
use futures::FutureExt;
use parking_lot::{Mutex, MutexGuard};

use super::channel::{Channel, LinkCaller, PendingCall, Submission};
use crate::Client;
use crate::client::HoldOpen;

/// An environment's outboxes, by address.
#[derive(Default)]
pub(super) struct Outboxes(Mutex<HashMap<RpcAddress, Arc<SharedOutbox>>>);

impl Outboxes {
    pub(super) fn get(&self, address: &RpcAddress) -> Arc<SharedOutbox> {
        let mut table = self.0.lock();
        // Forgetting unused ones only when the table is about to grow keeps the cost constant for each.
        if table.len() == table.capacity() && !table.contains_key(address) {
            table.retain(|_, outbox| Arc::strong_count(outbox) > 1 || outbox.has_connections());
            let len = table.len();
            table.reserve(len);
        }
        table.entry(address.clone()).or_default().clone()
    }

    pub(super) fn dialled(&self) -> Vec<Client> {
        let client = |outbox: &Arc<SharedOutbox>| Some(outbox.0.lock().dialled()?.client.clone());
        self.0.lock().values().filter_map(client).collect()
    }
}

#[derive(Default)]
pub(super) struct SharedOutbox(Mutex<Machine>);

type Machine = Outbox<Arc<Channel>, HeldMessage>;

pub(super) struct HeldMessage {
    message: Submission,
    caller: LinkCaller,
    /// A graceful shutdown waits on both connections that the message may leave by.
    _holds: [Option<HoldOpen>; 2],
}

impl SharedOutbox {
    /// Gives `message` its place in the order, and says which connection its reply is read against.
    pub(super) fn post(
        self: &Arc<Self>,
        message: Submission,
        came_on: Option<&Arc<Channel>>,
        dial: impl Fn() -> Result<Channel, RouteError>,
    ) -> Result<(Arc<Channel>, PendingCall), RouteError> {
        let mut machine = self.lock();
        let dialled = loop {
            match machine.choose(came_on) {
                Choice::Dial => drop(self.start_dialling(&mut machine, dial()?)),
                Choice::Hold(dialled) => break dialled,
                Choice::Send(channel) => {
                    let pending = channel.post(channel.link.machine.lock(), message);
                    return Ok((channel, pending));
                }
            }
        };
        let (caller, pending) = message.waiting(|| machine.count_held_send());
        let hold = |channel: &Arc<Channel>| HoldOpen::on(&channel.client.shared);
        let held = HeldMessage {
            message,
            caller,
            _holds: [Some(hold(&dialled)), came_on.map(hold)],
        };
        machine.drop_abandoned(|held| held.caller.has_gone());
        machine.hold(held, came_on.cloned());
        Ok((came_on.cloned().unwrap_or(dialled), pending))
    }

    /// The dialled connection, for a look-up, which need not keep any order.
    pub(super) fn connection(
        self: &Arc<Self>,
        dial: impl FnOnce() -> Result<Channel, RouteError>,
    ) -> Result<Arc<Channel>, RouteError> {
        let mut machine = self.lock();
        match machine.dialled() {
            Some(channel) => Ok(channel.clone()),
            None => Ok(self.start_dialling(&mut machine, dial()?)),
        }
    }

    pub(super) fn handle_advertised(&self, channel: &Arc<Channel>) {
        let mut machine = self.0.lock();
        let is_dialled = machine.dialled().is_some();
        channel
            .link
            .uses_outbox
            .store(is_dialled, Ordering::Relaxed);
        machine.handle_advertised(channel.clone());
    }

    pub(super) fn handle_closed(self: &Arc<Self>, channel: &Arc<Channel>) {
        self.update(&mut self.0.lock(), |machine| machine.handle_closed(channel));
    }

    /// A caller that retries at once must not be given the connection that has just failed it.
    fn lock(self: &Arc<Self>) -> MutexGuard<'_, Machine> {
        let mut machine = self.0.lock();
        if let Some(closed) = machine.dialled().filter(|c| c.client.is_closed()).cloned() {
            self.update(&mut machine, |machine| machine.handle_closed(&closed));
        }
        machine
    }

    fn start_dialling(self: &Arc<Self>, machine: &mut Machine, channel: Channel) -> Arc<Channel> {
        let channel = Arc::new(channel);
        for other in machine.advertisers() {
            other.link.uses_outbox.store(true, Ordering::Relaxed);
        }
        machine.handle_dialled(channel.clone());

        // This task must not keep the connection open, as the channel and the outbox do.
        let (outbox, weak) = (Arc::downgrade(self), Arc::downgrade(&channel));
        let report = move |event: fn(&mut Machine, &Arc<Channel>)| {
            if let Some((outbox, channel)) = outbox.upgrade().zip(weak.upgrade()) {
                outbox.update(&mut outbox.0.lock(), |machine| event(machine, &channel));
            }
        };
        let connection = channel.client.shared.clone();
        channel.client.transport().spawn(async move {
            if connection.ready().await.is_ok() {
                report(Machine::handle_connected);
            }
            connection.released().await;
            report(Machine::handle_closed);
        });
        channel
    }

    /// Makes `change`, and carries out the actions that it produces.
    fn update(self: &Arc<Self>, machine: &mut Machine, change: impl FnOnce(&mut Machine)) {
        change(machine);
        while let Some(action) = machine.poll_action() {
            match action {
                OutboxAction::Send(channel, held) => {
                    let send = |link: &mut _, caller| held.message.give_to(link, caller);
                    channel.call_locked(&mut channel.link.machine.lock(), held.caller, send);
                }
                OutboxAction::Flush(channel) => {
                    let (flushed, outbox) =
                        (channel.call(Duration::MAX, Link::flush), self.clone());
                    let report =
                        move |_| outbox.update(&mut outbox.0.lock(), Machine::handle_flushed);
                    channel.client.transport().spawn(flushed.map(report));
                }
            }
        }
    }

    fn has_connections(&self) -> bool {
        let machine = self.0.lock();
        machine.dialled().is_some() || !machine.advertisers().is_empty()
    }
}
