//! Envelopes, addresses, Java values and the decisions of the endpoint layer.

mod collections;
mod hostile;
mod linking;
mod mapping;
mod outbox;
mod payloads;
mod queueing;
mod releases;
mod retrying;
mod sockets;
mod vectors;

use flintwire_protocol::rpc::{Dialect, JavaLimits, JavaValue, Payload};

fn read(bytes: &[u8]) -> JavaValue {
    JavaValue::decode(bytes, &JavaLimits::default()).unwrap()
}

fn write(payload: &impl Payload, dialect: &Dialect) -> Vec<u8> {
    let mut out = Vec::new();
    payload.encode(dialect, &mut out).unwrap();
    out
}
