use std::io::{self, Write};
use std::mem;

use super::BUFFER_SIZE;
use super::raw::Listing;
use super::record::{Record, Value};
use crate::output;

/// One JSON object a line. Written by hand, since data of any size goes out as it comes in.
pub(super) struct Json<W> {
    out: W,
    line: Line,
}

enum Line {
    Ended,
    AfterFields,
    InData { missing: u64 },
}

impl<W: Write> Json<W> {
    pub(super) fn new(out: W) -> Self {
        let line = Line::Ended;
        Self { out, line }
    }

    fn hex(&mut self, bytes: &[u8]) -> io::Result<()> {
        bytes.chunks(BUFFER_SIZE).try_for_each(|piece| {
            let mut digits = vec![0; 2 * piece.len()];
            hex::encode_to_slice(piece, &mut digits).map_err(io::Error::other)?;
            self.out.write_all(&digits)
        })
    }
}

impl<W: Write> Listing for Json<W> {
    fn start(&mut self, _offset: u64, record: &Record<'_>) -> io::Result<()> {
        write!(self.out, r#"{{"type":"{}""#, record.message_type)?;
        for (name, value) in &record.fields {
            write!(self.out, r#","{name}":"#)?;
            if let Value::Bytes(bytes) = value {
                self.out.write_all(b"\"")?;
                self.hex(bytes)?;
                self.out.write_all(b"\"")?;
            } else {
                output::write_json(&mut self.out, value)?;
            }
        }
        self.line = Line::AfterFields;
        if let Some((name, missing)) = record.data {
            write!(self.out, r#","{name}":""#)?;
            self.line = Line::InData { missing };
        }
        Ok(())
    }

    fn data(&mut self, piece: &[u8]) -> io::Result<()> {
        if let Line::InData { missing } = &mut self.line {
            *missing -= piece.len() as u64;
        }
        self.hex(piece)
    }

    fn end(&mut self) -> io::Result<()> {
        match mem::replace(&mut self.line, Line::Ended) {
            Line::Ended => Ok(()),
            Line::AfterFields => writeln!(self.out, "}}"),
            Line::InData { missing: 0 } => writeln!(self.out, r#""}}"#),
            Line::InData { .. } => writeln!(self.out, r#"","truncated":true}}"#),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
