//! References inside typed messages.

use flintwire_protocol::rpc::EndpointAddress;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::env::SENDER;
use super::reference::EndpointRef;

/// As its [`EndpointAddress`].
impl<M, R> Serialize for EndpointRef<M, R> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let endpoint = self.address();
        // A receiver takes an endpoint without an address for one of the sender's own.
        if endpoint.address().is_none() && !self.is_local() {
            let reason = format!("{endpoint} cannot be passed on: it does not listen");
            return Err(ser::Error::custom(reason));
        }
        endpoint.serialize(serializer)
    }
}

/// Only as a part of a message or a reply.
impl<'de, M, R> Deserialize<'de> for EndpointRef<M, R> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let address = EndpointAddress::deserialize(deserializer)?;
        (SENDER
            .is_set()
            .then(|| SENDER.with(|sender| sender.endpoint(address))))
        .ok_or_else(|| de::Error::custom("an EndpointRef can only be read from an RPC message"))
    }
}
