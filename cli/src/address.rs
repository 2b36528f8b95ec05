//! Addresses as arguments.

use anyhow::{Result, ensure};
use flintwire_protocol::rpc::RpcAddress;

/// The default for `--listen`: loopback, on any free port.
pub(crate) const ANY_LOOPBACK_PORT: &str = "127.0.0.1:0";

/// `HOST:PORT`, or `spark://HOST:PORT` as Spark and our listeners print it.
pub(crate) fn peer(text: &str) -> Result<RpcAddress> {
    let text = text.trim();
    let (scheme, address) = text.split_once("://").unwrap_or(("spark", text));
    ensure!(
        scheme.eq_ignore_ascii_case("spark"),
        "an address is HOST:PORT or spark://HOST:PORT"
    );
    Ok(address.trim_end_matches('/').parse()?)
}

/// Like [`peer`], or a port alone, which means loopback.
pub(crate) fn listen(text: &str) -> Result<RpcAddress> {
    match text.parse() {
        Ok(port) => Ok(RpcAddress::new("127.0.0.1", port)),
        Err(_) => peer(text),
    }
}
