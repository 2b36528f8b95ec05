//! Addresses as arguments, in the forms that people type and paste.

use std::net::Ipv6Addr;

use anyhow::{Context, Result, bail, ensure};
use flintwire_protocol::files::FileUri;
use flintwire_protocol::rpc::{EndpointAddress, RpcAddress};

/// The value of `--listen`: `HOST:PORT`, a host alone, or a port alone, which means loopback.
#[derive(Clone)]
pub(crate) struct ListenAddress {
    host: String,
    port: Option<u16>,
}

impl ListenAddress {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let text = unwrapped(text);
        ensure!(
            !text.is_empty()
                && !text.starts_with('*')
                && !is_port(text.strip_prefix(':').unwrap_or("")),
            "it has no host: write 0.0.0.0 for every interface, or 127.0.0.1 for this machine only"
        );
        let is_bare_ipv6 = text.parse::<Ipv6Addr>().is_ok();
        let (address, has_port) = if is_port(text) {
            (peer(&format!("{LOOPBACK}:{text}"))?, true)
        } else if is_bare_ipv6
            && text
                .rsplit_once(':')
                .is_some_and(|(host, _)| host.parse::<Ipv6Addr>().is_ok())
        {
            bail!("its end could be a port: put the IPv6 address in brackets, as in [::1]:7337");
        } else if is_bare_ipv6 {
            (RpcAddress::new(text, 0), false)
        } else if text.ends_with(']') || !text.contains(':') {
            (peer(&format!("{text}:0"))?, false)
        } else {
            (peer(text)?, true)
        };
        Ok(Self {
            host: address.host().into(),
            port: has_port.then_some(port_of(&address)?),
        })
    }

    pub(crate) fn port(&self) -> Option<u16> {
        self.port
    }

    pub(crate) fn or_port(&self, port: u16) -> RpcAddress {
        RpcAddress::new(&self.host, self.port.unwrap_or(port))
    }
}

/// A [`ListenAddress`] for a flag that has no default port.
pub(crate) fn listen_with_port(text: &str) -> Result<RpcAddress> {
    let address = ListenAddress::parse(text)?;
    Ok(address.or_port(address.port.context("it has no port")?))
}

/// `HOST:PORT`, or `spark://HOST:PORT` as Spark and our listeners print it.
pub(crate) fn peer(text: &str) -> Result<RpcAddress> {
    let address = without_scheme(text)?.trim_end_matches('/');
    ensure!(!is_port(address), "it has no host: write HOST:{address}");
    ensure!(
        !address.contains('/'),
        "it has a path: write only HOST:PORT"
    );
    check_single(address)?;
    let address = address.parse()?;
    port_of(&address)?;
    Ok(address)
}

/// `spark://NAME@HOST:PORT`, with or without the scheme.
pub(crate) fn endpoint(text: &str) -> Result<EndpointAddress> {
    let endpoint = without_scheme(text)?.trim_end_matches('/');
    check_single(endpoint.rsplit('@').next().unwrap_or_default())?;
    let endpoint: EndpointAddress = format!("spark://{endpoint}").parse()?;
    endpoint.address().map(port_of).transpose()?;
    Ok(endpoint)
}

/// `spark://HOST:PORT/files/NAME`.
pub(crate) fn file(text: &str) -> Result<FileUri> {
    without_scheme(text)?;
    let uri: FileUri = unwrapped(text).parse()?;
    port_of(uri.address())?;
    Ok(uri)
}

/// `text` without the spaces, line end or pair of quotes that a script or a paste has left on it.
fn unwrapped(text: &str) -> &str {
    let text = text.trim();
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or(inside('\'')).unwrap_or(text)
}

fn without_scheme(text: &str) -> Result<&str> {
    let text = unwrapped(text);
    let (scheme, rest) = text.split_once("://").unwrap_or(("spark", text));
    match &*scheme.to_ascii_lowercase() {
        "spark" => Ok(rest),
        "http" | "https" => bail!(
            "this is a web address, such as that of a UI; Spark's own protocol has another port, \
             written as spark://HOST:PORT"
        ),
        _ => bail!("an address is HOST:PORT or spark://HOST:PORT"),
    }
}

/// The URL of a cluster with standby Masters lists them all.
fn check_single(address: &str) -> Result<()> {
    ensure!(
        !address.contains(','),
        "it lists several addresses: give one of them"
    );
    Ok(())
}

fn is_port(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn port_of(address: &RpcAddress) -> Result<u16> {
    (address.port().try_into().ok()).context("a port is at most 65535")
}

pub(crate) const LOOPBACK: &str = "127.0.0.1";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listen_takes_a_host_a_port_or_both() {
        for (typed, meant) in [
            ("0.0.0.0", "0.0.0.0:7337"),
            (" node-1.example.com\r", "node-1.example.com:7337"),
            ("::", "[::]:7337"),
            ("::1", "[::1]:7337"),
            ("[fd00::1:2]", "[fd00::1:2]:7337"),
            ("7447 ", "127.0.0.1:7447"),
            ("'0.0.0.0:7447'", "0.0.0.0:7447"),
            ("spark://[::]:0/", "[::]:0"),
        ] {
            let address = ListenAddress::parse(typed).unwrap();
            assert_eq!(address.or_port(7337).to_string(), meant);
        }
    }

    #[test]
    fn pasted_addresses_mean_what_clean_ones_do() {
        for typed in ["SPARK://h:1/", "\"h:1\"", " h:1\r\n"] {
            assert_eq!(peer(typed).unwrap().to_string(), "h:1");
        }
        for typed in ["M@h:1", "Spark://M@h:1/", "'spark://M@h:1'\r"] {
            assert_eq!(endpoint(typed).unwrap().to_string(), "spark://M@h:1");
        }
        let uri = file(" spark://h:1/files/a\r").unwrap();
        assert_eq!(uri.stream_name(), "/files/a");
    }

    #[test]
    fn a_refusal_names_the_cause() {
        let listen = |text| ListenAddress::parse(text).err();
        for (error, cause) in [
            (listen(":7337"), "0.0.0.0 for every interface"),
            (listen("*:7337"), "0.0.0.0 for every interface"),
            (listen(""), "no host"),
            (listen("73370"), "at most 65535"),
            (listen("h:"), "no port"),
            (listen("::1:7337"), "brackets"),
            (listen(":::7337"), "brackets"),
            (listen_with_port("0.0.0.0").err(), "no port"),
            (peer("7077").err(), "write HOST:7077"),
            (peer("h:70770").err(), "at most 65535"),
            (peer("http://h:8080/").err(), "web address"),
            (peer("spark://a:7077,b:7077").err(), "several"),
            (peer("spark://h:1/files/a").err(), "has a path"),
            (endpoint("spark://M@a:1,b:1").err(), "several"),
            (endpoint("spark://h:1").err(), "names no endpoint"),
            (endpoint("M@h:70770").err(), "at most 65535"),
            (file("https://h:4040/files/a").err(), "web address"),
            (file("spark://h:70770/files/a").err(), "at most 65535"),
        ] {
            let error = error.unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
