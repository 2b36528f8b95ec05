//! Standard output, which may be a terminal or a pipe whose reader has left.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use anyhow::{Context, Result};
use serde::Serialize;

/// `println!` that does not panic.
pub(crate) fn line(text: impl Display) -> Result<()> {
    check(writeln!(io::stdout(), "{text}"))
}

/// Judges a write. A reader that has seen enough, such as `head`, is no failure.
pub(crate) fn check(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to standard output"),
    }
}

/// JSON on one line, in which a peer's text can neither drive a terminal nor break the line.
pub(crate) fn json(value: &impl Serialize) -> io::Result<String> {
    let mut text = String::new();
    for c in serde_json::to_string(value)?.chars() {
        match c {
            // What `Printable` escapes and JSON need not.
            '\x7f'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                write!(text, "\\u{:04x}", u32::from(c)).map_err(io::Error::other)?
            }
            _ => text.push(c),
        }
    }
    Ok(text)
}
