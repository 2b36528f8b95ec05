//! An event as a line: JSON with nothing cut, or text that fits a terminal.

use std::fmt::{self, Write as _};
use std::io::{self, BufRead, BufReader, Seek, Write};

use flintwire_protocol::Printable;
use serde_json::json;

use super::super::json::Json;
use super::super::raw::Listing;
use super::super::record::{Record, Value};
use super::super::text::Preview;
use super::super::{BUFFER_SIZE, body};
use super::event::{Data, Event, Finding, Frame};
use super::line::Line;
use crate::output;

pub(super) enum Style {
    Json,
    Text { columns: usize },
}

impl Style {
    pub(super) fn new(is_json: bool) -> Self {
        let size = console::Term::stdout().size_checked();
        match is_json {
            true => Self::Json,
            false => Self::Text {
                columns: size.map_or(COLUMNS_IN_A_PIPE, |(_, columns)| columns.into()),
            },
        }
    }

    pub(super) fn print(&self, event: Event, out: &mut impl Write) -> io::Result<()> {
        match *self {
            Self::Json => print_json(event, out),
            Self::Text { columns } => {
                let mut line = Line::new(columns);
                // An error says only that the line is full.
                let _ = write_text(&event, &mut line);
                writeln!(out, "{}", line.text())
            }
        }
    }
}

fn print_json(event: Event, out: &mut impl Write) -> io::Result<()> {
    let time = event.stamp.time.as_micros() as f64 / 1e6;
    let (from, to) = (event.from.to_string(), event.to.to_string());
    let (frame, data) = match event.finding {
        Finding::Connection => return Ok(()),
        Finding::Note(note) => {
            let (kind, text) = (note.kind(), note.to_string());
            let note = json!({"type": "Note", "kind": kind, "text": text, "time": time, "from": from, "to": to});
            return writeln!(out, "{}", output::json(&note)?);
        }
        Finding::Frame(frame, data) => (frame, data),
    };
    let mut record = record(&frame, data.as_ref());
    if let Frame::Message(message) = &frame {
        record.fields.extend(body::recognise(message));
    }
    record = record
        .field("time", time)
        .field("from", from)
        .field("to", to);
    if let Some(latency) = event.latency {
        record = record.field("latency_us", latency.as_micros() as u64);
    }

    let mut listing = Json::new(out);
    listing.start(0, &record)?;
    if let Some(mut bytes) = data.and_then(|data| data.bytes) {
        bytes.rewind()?;
        let mut bytes = BufReader::with_capacity(BUFFER_SIZE, bytes);
        while let piece @ [_, ..] = bytes.fill_buf()? {
            let len = piece.len();
            listing.data(piece)?;
            bytes.consume(len);
        }
    }
    listing.end()
}

fn record<'a>(frame: &'a Frame, data: Option<&Data>) -> Record<'a> {
    match frame {
        Frame::Message(message) => Record::of(message),
        Frame::Chunk(chunk) => Record::of_chunk(*chunk, data.map_or(0, |data| data.len)),
    }
}

/// The most telling parts come first, since the end may be cut.
fn write_text(event: &Event, line: &mut Line) -> fmt::Result {
    let Event {
        stamp, from, to, ..
    } = event;
    let (seconds, micros) = (stamp.time.as_secs(), stamp.time.subsec_micros());
    let [hour, minute, second] = [seconds / 3600 % 24, seconds / 60 % 60, seconds % 60];
    write!(line, "{hour:02}:{minute:02}:{second:02}.{micros:06} ")?;
    let ports = format_args!("{:>5} > {:<5}", from.port(), to.port());
    let (frame, data) = match &event.finding {
        Finding::Connection => return write!(line, "connection {from} > {to}"),
        Finding::Note(note) => return write!(line, "{ports} [{note}]"),
        Finding::Frame(frame, data) => (frame, data.as_ref()),
    };
    let record = record(frame, data);
    write!(line, "{ports} {}", record.message_type)?;
    if let Some(latency) = event.latency {
        write!(line, " {:.3}ms", latency.as_secs_f64() * 1e3)?;
    }
    match data {
        Some(Data { len, captured, .. }) if captured < len => {
            write!(line, " truncated after {captured} of {len} bytes")?
        }
        Some(Data { len, .. }) => write!(line, " {len} bytes")?,
        None => {}
    }

    // What a body means stands in for the frame's own fields.
    let meaning = match frame {
        Frame::Message(message) => body::recognise(message),
        Frame::Chunk(_) => Vec::new(),
    };
    let fields = if meaning.is_empty() {
        record.fields
    } else {
        meaning
    };
    fields.iter().try_for_each(|(name, value)| {
        line.write_char(' ')?;
        match (*name, value) {
            ("envelope", Value::Json(envelope)) => {
                let endpoint = envelope["endpoint"].as_str().unwrap_or_default();
                write!(line, "{}:", Printable(endpoint))
            }
            (_, Value::Block(block)) => line.block(block),
            (_, Value::Java(value)) => line.java(value.root(), 0),
            (_, Value::Typed(value)) => line.json(value),
            (_, Value::Json(value)) => write!(line, "{name}=").and_then(|()| line.json(value)),
            (_, Value::Bytes(bytes)) => write!(line, "{}", Preview::of(name, bytes)),
        }
    })
}

const COLUMNS_IN_A_PIPE: usize = 120;
