use std::fmt;

/// Another protocol, recognised from its first bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ForeignProtocol {
    /// An HTTP/1 request or response.
    Http,
    /// HTTP/2 without TLS, which includes gRPC and so Spark Connect.
    Http2,
    /// A TLS handshake or alert.
    Tls,
    /// An SSH banner.
    Ssh,
}

impl ForeignProtocol {
    /// No valid frame matches: its length starts with four zero bytes.
    pub(super) fn recognise(head: &[u8]) -> Option<Self> {
        const HTTP: [&[u8]; 10] = [
            b"GET ",
            b"HEAD ",
            b"POST ",
            b"PUT ",
            b"DELETE ",
            b"CONNECT ",
            b"OPTIONS ",
            b"TRACE ",
            b"PATCH ",
            b"HTTP/",
        ];
        match head {
            [0x15 | 0x16, 0x03, ..] => Some(Self::Tls),
            // A client's preface, or the SETTINGS frame that a server opens with.
            [b'P', b'R', b'I', b' ', ..] | [0, 0, _, 0x04, 0, 0, 0, 0, ..] => Some(Self::Http2),
            [b'S', b'S', b'H', b'-', ..] => Some(Self::Ssh),
            _ => HTTP
                .iter()
                .any(|start| head.starts_with(start))
                .then_some(Self::Http),
        }
    }
}

impl fmt::Display for ForeignProtocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Http => "HTTP",
            Self::Http2 => "HTTP/2 or gRPC",
            Self::Tls => "TLS (is spark.ssl.rpc.enabled the same at both ends?)",
            Self::Ssh => "SSH",
        })
    }
}
