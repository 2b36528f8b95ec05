use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use thiserror::Error;

use crate::Printable;

/// Where an RPC environment listens: `host:port`.
///
/// Addresses compare as text, as they do in Spark: `localhost` and `127.0.0.1` are different peers.
///
/// ```
/// use flintwire_protocol::rpc::RpcAddress;
///
/// assert_eq!(RpcAddress::new("::1", 7077), "[::1]:7077".parse()?);
/// # Ok::<(), flintwire_protocol::rpc::AddressError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename = "org.apache.spark.rpc.RpcAddress"))]
pub struct RpcAddress {
    host: Arc<str>,
    port: i32,
}

impl RpcAddress {
    /// A host name or an IP address, and a port. An IPv6 address may come with or without brackets.
    pub fn new(host: &str, port: u16) -> Self {
        Self::normalized(host, port.into())
    }

    /// The host. An IPv6 address has its brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port. Spark carries 32 bits and checks their range only when it connects.
    pub fn port(&self) -> i32 {
        self.port
    }

    pub(crate) fn verbatim(host: &str, port: i32) -> Self {
        let host = host.into();
        Self { host, port }
    }

    /// Spark compresses an IPv6 address only if it has no hex letter. Any other spelling would not
    /// equal the address that the JVM sends back.
    fn normalized(host: &str, port: i32) -> Self {
        let bare = host.trim_start_matches('[').trim_end_matches(']');
        if !bare.contains(':') {
            return Self::verbatim(host, port);
        }
        let is_decimal = bare.bytes().all(|b| b == b':' || b.is_ascii_digit());
        match bare.parse::<Ipv6Addr>() {
            Ok(ip) if is_decimal => Self::verbatim(&format!("[{ip}]"), port),
            _ => Self::verbatim(&format!("[{bare}]"), port),
        }
    }

    fn parse(text: &str) -> Result<Self, &'static str> {
        let (host, port) = text
            .rsplit_once(':')
            .filter(|(_, port)| !port.is_empty() && !port.ends_with(']'))
            .ok_or("it has no port")?;
        let port = Some(port)
            .filter(|port| port.bytes().all(|b| b.is_ascii_digit()))
            .and_then(|port| port.parse().ok())
            .ok_or("the port is not a number")?;
        let in_name = |b: u8| b.is_ascii_alphanumeric() || b"-._".contains(&b);
        match host.strip_prefix('[').and_then(|h| h.strip_suffix(']')) {
            Some(scoped) => {
                let (ip, zone) = scoped.split_once('%').unwrap_or((scoped, ""));
                if ip.parse::<Ipv6Addr>().is_err() || !zone.bytes().all(in_name) {
                    return Err("the brackets do not hold an IPv6 address");
                }
            }
            None if host.is_empty() => return Err("it has no host"),
            None if host.contains(':') => return Err("an IPv6 address needs brackets"),
            None if !host.bytes().all(in_name) => {
                return Err("a host name has only letters, digits, '-', '.' and '_'");
            }
            None => {}
        }
        Ok(Self::normalized(host, port))
    }
}

impl From<SocketAddr> for RpcAddress {
    fn from(address: SocketAddr) -> Self {
        Self::new(&address.ip().to_canonical().to_string(), address.port())
    }
}

impl FromStr for RpcAddress {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        Self::parse(text).map_err(|reason| AddressError::new(text, reason))
    }
}

impl fmt::Display for RpcAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", Printable(&self.host), self.port)
    }
}

/// An endpoint's name and the address of its environment: `spark://name@host:port`.
///
/// An endpoint of an environment that does not listen has no address. It displays as
/// `spark-client://name`, which cannot be parsed, since there is nothing to connect to.
///
/// ```
/// use flintwire_protocol::rpc::EndpointAddress;
///
/// let master: EndpointAddress = "spark://Master@spark_master:7077".parse()?;
/// assert_eq!(master.name(), "Master");
/// # Ok::<(), flintwire_protocol::rpc::AddressError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename = "flintwire::EndpointAddress"))]
pub struct EndpointAddress {
    name: Arc<str>,
    address: Option<RpcAddress>,
}

impl EndpointAddress {
    /// The endpoint `name` of the environment at `address`.
    pub fn new(name: &str, address: Option<RpcAddress>) -> Self {
        let name = name.into();
        Self { name, address }
    }

    /// The name under which the endpoint is registered.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where its environment listens, if it does.
    pub fn address(&self) -> Option<&RpcAddress> {
        self.address.as_ref()
    }

    fn parse(uri: &str) -> Result<Self, &'static str> {
        let rest = uri
            .strip_prefix("spark://")
            .ok_or("it must start with spark://, in lower case")?;
        if rest.contains(['/', '?', '#']) {
            return Err("it cannot have a path, a query or a fragment");
        }
        let (name, address) = rest
            .split_once('@')
            .ok_or("it names no endpoint, as spark://NAME@HOST:PORT does")?;
        let name = percent_decode_str(name).decode_utf8_lossy();
        Ok(Self::new(&name, Some(RpcAddress::parse(address)?)))
    }
}

impl FromStr for EndpointAddress {
    type Err = AddressError;

    fn from_str(uri: &str) -> Result<Self, AddressError> {
        Self::parse(uri).map_err(|reason| AddressError::new(uri, reason))
    }
}

/// The name is escaped, so that both this crate and Spark parse it back.
impl fmt::Display for EndpointAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = utf8_percent_encode(&self.name, ESCAPED_IN_NAMES);
        match &self.address {
            Some(address) => write!(f, "spark://{name}@{address}"),
            None => write!(f, "spark-client://{name}"),
        }
    }
}

/// Text that is not an address or an endpoint URI, and why.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error("invalid address '{}': {reason}", Printable(.text))]
pub struct AddressError {
    text: String,
    reason: &'static str,
}

impl AddressError {
    pub(crate) fn new(text: &str, reason: &'static str) -> Self {
        let text = text.to_owned();
        Self { text, reason }
    }
}

#[rustfmt::skip]
const ESCAPED_IN_NAMES: &AsciiSet = &CONTROLS
    .add(b' ').add(b'"').add(b'#').add(b'%').add(b'/').add(b'<').add(b'>').add(b'?').add(b'@')
    .add(b'[').add(b'\\').add(b']').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');
