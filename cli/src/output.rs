//! Standard output, which may be a terminal or a pipe whose reader has left.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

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
    let mut text = Vec::new();
    write_json(&mut text, value)?;
    String::from_utf8(text).map_err(io::Error::other)
}

/// The same, without holding the text in memory. No write ends inside a character.
pub(crate) fn write_json(out: impl Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut Serializer::with_formatter(out, TerminalSafe))?)
}

struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W>(&mut self, out: &mut W, text: &str) -> io::Result<()>
    where
        W: Write + ?Sized,
    {
        text.chars().try_for_each(|c| match c {
            // What `Printable` escapes and JSON need not.
            '\x7f'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                write!(out, "\\u{:04x}", u32::from(c))
            }
            _ => out.write_all(c.encode_utf8(&mut [0; 4]).as_bytes()),
        })
    }
}
