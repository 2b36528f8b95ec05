use std::fmt;
use std::io::{self, Write};

use super::raw::Listing;
use super::record::{Record, Value};
use crate::output;

/// For people: each line starts with the frame's offset, and bytes are cut short.
pub(super) struct Text<W> {
    out: W,
    line_is_open: bool,
    data: Option<Preview>,
}

impl<W: Write> Text<W> {
    pub(super) fn new(out: W) -> Self {
        Self {
            out,
            line_is_open: false,
            data: None,
        }
    }
}

impl<W: Write> Listing for Text<W> {
    fn start(&mut self, offset: u64, record: &Record<'_>) -> io::Result<()> {
        self.line_is_open = true;
        write!(self.out, "{offset:>8}  {}", record.message_type)?;
        for (name, value) in &record.fields {
            if let Value::Bytes(bytes) = value {
                write!(self.out, " {}", Preview::of(name, bytes))?;
            } else {
                write!(self.out, " {name}=")?;
                output::write_json(&mut self.out, value)?;
            }
        }
        self.data = record.data.map(|(name, len)| Preview::new(name, len));
        Ok(())
    }

    fn data(&mut self, piece: &[u8]) -> io::Result<()> {
        if let Some(preview) = &mut self.data {
            preview.push(piece);
        }
        Ok(())
    }

    fn end(&mut self) -> io::Result<()> {
        if let Some(preview) = self.data.take() {
            write!(self.out, " {preview}")?;
        }
        if std::mem::take(&mut self.line_is_open) {
            writeln!(self.out)?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// The first bytes of a field, quoted if they are plain ASCII and in hex if not, then its length.
pub(super) struct Preview {
    name: &'static str,
    head: Vec<u8>,
    seen: u64,
    len: u64,
}

impl Preview {
    const MAX_HEAD: usize = 32;

    pub(super) fn of(name: &'static str, bytes: &[u8]) -> Self {
        let mut preview = Self::new(name, bytes.len() as u64);
        preview.push(bytes);
        preview
    }

    fn new(name: &'static str, len: u64) -> Self {
        Self {
            name,
            head: Vec::new(),
            seen: 0,
            len,
        }
    }

    fn push(&mut self, piece: &[u8]) {
        let room = Self::MAX_HEAD - self.head.len();
        self.head.extend(piece.iter().take(room));
        self.seen += piece.len() as u64;
    }
}

impl fmt::Display for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            head,
            seen,
            len,
        } = self;
        let is_text = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
        match head.iter().all(is_text) {
            true => write!(f, "{name}=\"{}\"", head.escape_ascii())?,
            false => write!(f, "{name}={}", hex::encode(head))?,
        }
        if seen < len {
            write!(f, "... (truncated after {seen} of {len} bytes)")
        } else if *len > head.len() as u64 {
            write!(f, "... ({len} bytes)")
        } else {
            Ok(())
        }
    }
}
