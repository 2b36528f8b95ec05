//! Which connection carries the messages for an address.
//!
//! A reference that was looked up uses the connection dialled to its address, never one that merely
//! claims that address. A reference that the peer sent goes back down the connection that it came on,
//! until there is a dialled one. Then it moves there, so that both kinds keep one order.

use std::collections::HashMap;
use std::sync::Arc;

use flintwire_protocol::rpc::RpcAddress;
use rustc_hash::FxHashMap;

use super::channel::Channel;
use crate::pool::PoolTable;
use crate::{ConnectionId, Transport};

pub(super) struct Routes {
    pub(super) dialled: PoolTable<Arc<Channel>>,
    /// The open connections whose peers say that they listen at each address.
    advertised: HashMap<RpcAddress, FxHashMap<ConnectionId, Arc<Channel>>>,
}

impl Routes {
    pub(super) fn new(transport: Transport) -> Self {
        Self {
            dialled: PoolTable::new(transport, 1),
            advertised: HashMap::new(),
        }
    }

    pub(super) fn get_or_dial(
        &mut self,
        address: &RpcAddress,
        dial: impl FnOnce(&Transport) -> Channel,
    ) -> Arc<Channel> {
        self.dialled.get_or_dial(&address.to_string(), |transport| {
            let channel = Arc::new(dial(transport));
            if let Some(others) = self.advertised.get(address) {
                channel.succeed(&Vec::from_iter(others.values().cloned()));
            }
            channel
        })
    }

    pub(super) fn add_advertised(&mut self, address: &RpcAddress, channel: &Arc<Channel>) {
        match self.dialled.open(&address.to_string()) {
            Some(dialled) if dialled.client.shared.identity.get().is_none() => {
                dialled.succeed(std::slice::from_ref(channel));
            }
            // No reference has come on `channel` yet, so there is nothing to wait for.
            Some(dialled) => channel.link.state.lock().successor = Arc::downgrade(&dialled),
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
