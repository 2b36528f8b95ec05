//! Addresses as arguments.

use flintwire_protocol::rpc::{AddressError, RpcAddress};

/// The default for `--listen`: loopback, on any free port.
pub(crate) const ANY_LOOPBACK_PORT: &str = "127.0.0.1:0";

/// `HOST:PORT`, or `spark://HOST:PORT` as Spark and our listeners print it.
pub(crate) fn peer(text: &str) -> Result<RpcAddress, AddressError> {
    let text = text.trim();
    let text = text.strip_prefix("spark://").unwrap_or(text);
    text.trim_end_matches('/').parse()
}

/// Like [`peer`], or a port alone, which means loopback.
pub(crate) fn listen(text: &str) -> Result<RpcAddress, AddressError> {
    match text.parse() {
        Ok(port) => Ok(RpcAddress::new("127.0.0.1", port)),
        Err(_) => peer(text),
    }
}
