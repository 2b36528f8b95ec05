use std::borrow::Cow;
use std::fmt;

use bytes::BufMut;
use thiserror::Error;

use super::RpcAddress;
use crate::jvm::utf;
use crate::wire::{FieldError, Reader};

/// The body of a send or an ask, which Spark calls `RequestMessage`: who sent it, the endpoint it is
/// for, and its content. It borrows from the body, so routing allocates nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Envelope<'a> {
    sender: Option<HostAndPort<'a>>,
    receiver: Option<HostAndPort<'a>>,
    name: Cow<'a, str>,
    content: &'a [u8],
}

type HostAndPort<'a> = (Host<'a>, i32);

/// It stays in modified UTF-8 until it is needed, since routing has no use for it.
#[derive(Clone, Eq)]
struct Host<'a>(&'a [u8]);

impl<'a> Envelope<'a> {
    /// Reads the body of an `RpcRequest` or a `OneWayMessage`.
    #[inline]
    pub fn decode(body: &'a [u8]) -> Result<Self, EnvelopeError> {
        let mut r = Reader::new(body);
        Ok(Self {
            sender: read_address(&mut r, "the sender's address")?,
            receiver: read_address(&mut r, "the receiver's address")?,
            name: utf::read(&mut r, "the endpoint's name").map_err(EnvelopeError)?,
            content: r.rest(),
        })
    }

    /// Everything that precedes the content. It is the same for each message to one endpoint.
    pub fn header(
        sender: Option<&RpcAddress>,
        receiver: Option<&RpcAddress>,
        name: &str,
    ) -> Result<Vec<u8>, EnvelopeError> {
        let mut out = Vec::new();
        for address in [sender, receiver] {
            out.put_u8(address.is_some().into());
            if let Some(address) = address {
                utf::write(address.host(), "the length of a host", &mut out)
                    .map_err(EnvelopeError)?;
                out.put_i32(address.port());
            }
        }
        utf::write(name, "the length of an endpoint's name", &mut out).map_err(EnvelopeError)?;
        Ok(out)
    }

    /// Where the sender says that it listens, if it does.
    pub fn sender(&self) -> Option<RpcAddress> {
        self.sender.as_ref().map(to_address)
    }

    /// The address that the sender used. It plays no part in routing.
    pub fn receiver(&self) -> Option<RpcAddress> {
        self.receiver.as_ref().map(to_address)
    }

    /// The name of the endpoint.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The encoded [`Payload`](super::Payload).
    pub fn content(&self) -> &'a [u8] {
        self.content
    }
}

impl PartialEq for Host<'_> {
    fn eq(&self, other: &Self) -> bool {
        utf::decode(self.0) == utf::decode(other.0)
    }
}

impl fmt::Debug for Host<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        utf::decode(self.0).fmt(f)
    }
}

/// An envelope that cannot be read or written.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error("invalid RPC envelope: {0}")]
pub struct EnvelopeError(FieldError);

#[inline(always)]
fn read_address<'a>(
    r: &mut Reader<'a>,
    field: &'static str,
) -> Result<Option<HostAndPort<'a>>, EnvelopeError> {
    let mut read = || match r.array(field)? {
        [0] => Ok(None),
        _ => Ok(Some((Host(utf::read_bytes(r, field)?), r.i32(field)?))),
    };
    read().map_err(EnvelopeError)
}

fn to_address((host, port): &HostAndPort<'_>) -> RpcAddress {
    RpcAddress::verbatim(&utf::decode(host.0), *port)
}

#[test]
fn hosts_compare_and_print_as_text() {
    let bodies = [
        &b"\x01\0\x01\xde\0\0\0\x07\0\0\0"[..],
        b"\x01\0\x03\xef\xbf\xbd\0\0\0\x07\0\0\0",
    ];
    let [damaged, replaced] = bodies.map(|body| Envelope::decode(body).unwrap());
    assert_eq!(damaged, replaced);
    assert!(format!("{damaged:?}").contains("(\"\u{fffd}\", 7)"));
}
