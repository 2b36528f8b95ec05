//! The handler's warnings. Each names the peer, and keeps what the peer may have written short.

use std::fmt;

use flintwire_protocol::Printable;
use flintwire_runtime::{Client, Failure};
use tracing::{field, warn};

use super::BlockRequest;

pub(super) fn refused(peer: &Client, app_id: Option<&str>, failure: &Failure) {
    let (peer, failure) = (peer.peer_addr(), Excerpt(failure.text()));
    warn!(peer = peer.map(field::display), app_id, %failure, "refused a request");
}

pub(super) fn unreadable(peer: &Client, request: BlockRequest<'_>, failure: &Failure) {
    warn!(
        peer = peer.peer_addr().map(field::display),
        app_id = ?request.executor.app_id(),
        exec_id = ?request.executor.exec_id(),
        block = %request.block,
        failure = %Excerpt(failure.text()),
        "cannot serve a block",
    );
}

/// Displays a long text as its two ends: a failure names its subject first and its cause last.
struct Excerpt<'a>(&'a str);

impl fmt::Display for Excerpt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const END_CHARS: usize = 200;
        let mut starts = self.0.char_indices().map(|(start, _)| start);
        let Some((cut, resume)) = starts.nth(END_CHARS).zip(starts.nth_back(END_CHARS - 1)) else {
            return Printable(self.0).fmt(f);
        };
        let (head, tail) = (Printable(&self.0[..cut]), Printable(&self.0[resume..]));
        write!(f, "{head}[{} bytes left out]{tail}", resume - cut)
    }
}

#[test]
fn a_long_text_keeps_its_ends() {
    let short = "é".repeat(400);
    assert_eq!(Excerpt(&short).to_string(), short);
    let long = format!("\n{}: denied", "é".repeat(1 << 20));
    let (head, tail) = ("é".repeat(199), "é".repeat(192));
    let expected = format!("\\n{head}[2096370 bytes left out]{tail}: denied");
    assert_eq!(Excerpt(&long).to_string(), expected);
}
