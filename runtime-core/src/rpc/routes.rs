//! Which connection carries the messages for an address.
//!
//! A reference that was looked up uses the connection dialled to its address, never one that merely
//! claims that address. A reference that the peer sent goes back down the connection that it came on,
//! until there is a dialled one. Then it moves there, so that both kinds keep one order.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use flintwire_protocol::connection::PoolTable;
use flintwire_protocol::rpc::RpcAddress;
use rustc_hash::FxHashMap;

use super::channel::Channel;
use crate::{ConnectionId, pool};

pub(super) struct Routes {
    pub(super) dialled: PoolTable<Arc<Channel>>,
    /// The open connections whose peers say that they listen at each address.
    advertised: HashMap<RpcAddress, FxHashMap<ConnectionId, Arc<Channel>>>,
}

impl Routes {
    pub(super) fn new() -> Self {
        Self {
            dialled: PoolTable::new(1, Duration::ZERO, |channel| pool::status(&channel.client)),
            advertised: HashMap::new(),
        }
    }

    pub(super) fn get_or_dial(
        &mut self,
        address: &RpcAddress,
        dial: impl FnOnce() -> Channel,
    ) -> Arc<Channel> {
        let key = address.to_string();
        if let Some(channel) = self.dialled.next_in_turn(&key) {
            return channel.clone();
        }
        let channel = Arc::new(dial());
        if let Some(others) = self.advertised.get(address) {
            channel.succeed(&Vec::from_iter(others.values().cloned()));
        }
        let now = channel.client.transport().now();
        self.dialled.insert(&key, channel.clone(), now);
        channel
    }

    pub(super) fn add_advertised(&mut self, address: &RpcAddress, channel: &Arc<Channel>) {
        match self.dialled.any_usable(&address.to_string()) {
            Some(dialled) if dialled.client.shared.identity.get().is_none() => {
                dialled.succeed(std::slice::from_ref(channel));
            }
            // No reference has come on `channel` yet, so there is nothing to wait for.
            Some(dialled) => channel.link.state.lock().successor = Arc::downgrade(dialled),
            None => {}
        }
        let channels = self.advertised.entry(address.clone()).or_default();
        channels.insert(channel.client.id(), channel.clone());
    }

    pub(super) fn remove_advertised(&mut self, address: &RpcAddress, id: ConnectionId) {
        if let Some(channels) = self.advertised.get_mut(address) {
            channels.remove(&id);
            if channels.is_empty() {
                self.advertised.remove(address);
            }
        }
    }
}
