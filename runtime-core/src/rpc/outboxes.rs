//! One connection for each remote address. The connection itself queues in order while it connects,
//! and fails each queued message once if it cannot, so all that is left is to replace dead ones.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::dispatcher::Dispatcher;
use super::link::Link;
use super::{RouteError, RpcAddress, RpcEnv};
use crate::Client;
use crate::sync::lock;

/// `None` once stopped.
pub(super) struct Outboxes(Mutex<Option<HashMap<RpcAddress, Arc<Link>>>>);

impl Outboxes {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Some(HashMap::new())))
    }

    /// The connection to `address`, which is dialled if need be.
    pub(super) fn open(&self, env: &RpcEnv, address: &RpcAddress) -> Result<Arc<Link>, RouteError> {
        let mut links = lock(&self.0);
        let links = links.as_mut().ok_or(RouteError::Stopped)?;
        if let Some(link) = links.get(address).filter(|link| !link.client.is_closed()) {
            return Ok(link.clone());
        }
        if links.len() == links.capacity() {
            links.retain(|_, link| !link.client.is_closed());
            links.reserve(links.len());
        }
        let dispatcher = Dispatcher::new(env, Some(address.clone()));
        let client = env.transport().dial(address, dispatcher);
        let link = Link::new(client, address.clone(), env.address().cloned());
        links.insert(address.clone(), link.clone());
        Ok(link)
    }

    /// A caller can hear of a failure before the connection counts as closed, and its next message
    /// must not go the same way.
    pub(super) fn forget(&self, failed: &Arc<Link>) {
        if let Some(links) = &mut *lock(&self.0)
            && links
                .get(&failed.address)
                .is_some_and(|link| Arc::ptr_eq(link, failed))
        {
            links.remove(&failed.address);
        }
    }

    pub(super) fn clients(&self) -> Vec<Client> {
        let links = lock(&self.0);
        links
            .iter()
            .flat_map(HashMap::values)
            .map(|link| link.client.clone())
            .collect()
    }

    /// Refuses further messages, and hands back the connections.
    pub(super) fn stop(&self) -> Vec<Arc<Link>> {
        lock(&self.0)
            .take()
            .unwrap_or_default()
            .into_values()
            .collect()
    }
}
