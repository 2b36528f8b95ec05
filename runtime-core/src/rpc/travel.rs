//! References inside typed messages. Serde passes no context, so the peer whose message is being
//! read is kept beside it, for the length of that one synchronous call.

use std::cell::RefCell;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::{EndpointAddress, EndpointRef, Peer};

thread_local! {
    static SENDER: RefCell<Option<Peer>> = const { RefCell::new(None) };
}

pub(super) struct Scope {
    outer: Option<Peer>,
}

impl Scope {
    pub(super) fn enter(sender: &Peer) -> Self {
        let outer = SENDER.replace(Some(sender.clone()));
        Self { outer }
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        SENDER.replace(self.outer.take());
    }
}

/// As its [`EndpointAddress`].
impl<M, R> Serialize for EndpointRef<M, R> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let address = self.address_for_others().map_err(ser::Error::custom)?;
        address.serialize(serializer)
    }
}

/// Only as a part of a message or a reply.
impl<'de, M, R> Deserialize<'de> for EndpointRef<M, R> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let address = EndpointAddress::deserialize(deserializer)?;
        SENDER
            .with_borrow(|sender| Some(sender.as_ref()?.endpoint(address)))
            .ok_or_else(|| de::Error::custom("an EndpointRef can only be read from an RPC message"))
    }
}
