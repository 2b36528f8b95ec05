//! A line of text that fits a terminal, and the short forms of messages on it.

use std::fmt::{self, Write as _};
use std::io;

use flintwire_protocol::Printable;
use flintwire_protocol::blocks::BlockMessage;
use flintwire_protocol::jvm::JavaRef;
use serde::Serialize;
use serde_json::Value;

use crate::output;

/// One line of output. A write past its width adds `...` and fails, which stops the formatting of a
/// long message early.
pub(super) struct Line {
    text: String,
    columns_left: usize,
}

impl Line {
    pub(super) fn new(columns: usize) -> Self {
        Self {
            text: String::new(),
            columns_left: columns.saturating_sub(ELLIPSIS.len()),
        }
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn json(&mut self, value: &impl Serialize) -> fmt::Result {
        output::write_json(Utf8(self), value).map_err(|_| fmt::Error)
    }

    /// Writes a block message as `Type(field=value, ..)`.
    pub(super) fn block(&mut self, message: &BlockMessage) -> fmt::Result {
        // A tree of JSON values is many times larger than its text, so a long message goes without.
        let mut text = io::Cursor::new([0; MAX_BLOCK_JSON]);
        if serde_json::to_writer(&mut text, message).is_err() {
            return self.json(message);
        }
        self.block_part(&serde_json::to_value(message).map_err(|_| fmt::Error)?)
    }

    fn block_part(&mut self, value: &Value) -> fmt::Result {
        match value {
            Value::Object(fields) => {
                self.write_str(value["type"].as_str().unwrap_or_default())?;
                let fields = fields.iter().filter(|(name, _)| *name != "type");
                self.list(['(', ')'], fields, |line, (name, value)| {
                    write!(line, "{}=", Printable(name))?;
                    line.block_part(value)
                })
            }
            Value::Array(items) if items.len() > MAX_NUMBERS && items[0].is_number() => {
                write!(self, "[{} numbers]", items.len())
            }
            Value::Array(items) => self.list(['[', ']'], items.iter(), Self::block_part),
            other => self.json(other),
        }
    }

    /// Writes an object as `Class(field=value, ..)`. `depth` counts the values around it.
    pub(super) fn java(&mut self, value: JavaRef<'_>, depth: usize) -> fmt::Result {
        let part = |line: &mut Self, value| line.java(value, depth + 1);
        if depth == MAX_DEPTH {
            self.write_str(ELLIPSIS)
        } else if let Some(content) = value.as_option() {
            match content {
                Some(content) => part(self, content),
                None => self.write_str("null"),
            }
        } else if let Some(class) = value.as_case_object().filter(|_| !is_collection(value)) {
            write!(self, "{}", Printable(simple_name(class)))
        } else if let Some(bytes) = value.as_buffer() {
            match bytes.len() {
                ..=MAX_NUMBERS => self.json(&bytes),
                len => write!(self, "[{len} bytes]"),
            }
        } else if let Some(items) = value.elements() {
            let mut items = items.peekable();
            match items.len() > MAX_NUMBERS && items.peek().copied().is_some_and(is_number) {
                true => write!(self, "[{} numbers]", items.len()),
                false => self.list(['[', ']'], items, part),
            }
        } else if let Some(entries) = value.entries() {
            self.list(['{', '}'], entries, |line, (key, value)| {
                part(line, key)?;
                line.write_str(": ")?;
                part(line, value)
            })
        } else if let Some(class) = value.class_name().filter(|_| !is_word(value)) {
            write!(self, "{}", Printable(simple_name(class)))?;
            // An exception without a cause is its own cause.
            let fields = value.fields().filter(|(_, field)| !field.is(value));
            let data = value.custom_data().map(|data| ("@data", data));
            self.list(['(', ')'], fields.chain(data), |line, (name, value)| {
                // Scala prefixes some private fields with their class.
                let name = name.rsplit("$$").next().unwrap_or(name);
                write!(line, "{}=", Printable(name))?;
                part(line, value)
            })
        } else {
            self.json(&value.plain())
        }
    }

    fn list<T>(
        &mut self,
        [open, close]: [char; 2],
        items: impl Iterator<Item = T>,
        write_item: impl Fn(&mut Self, T) -> fmt::Result,
    ) -> fmt::Result {
        self.write_char(open)?;
        for (index, item) in items.enumerate() {
            self.write_str(if index == 0 { "" } else { ", " })?;
            write_item(self, item)?;
        }
        self.write_char(close)
    }
}

impl fmt::Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for c in text.chars() {
            // No character is wider than two columns.
            let width = if c.is_ascii() { 1 } else { 2 };
            let Some(left) = self.columns_left.checked_sub(width) else {
                self.text.push_str(ELLIPSIS);
                return Err(fmt::Error);
            };
            self.columns_left = left;
            self.text.push(c);
        }
        Ok(())
    }
}

/// Takes writes that hold whole characters.
struct Utf8<'a>(&'a mut Line);

impl io::Write for Utf8<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.0.write_str(&String::from_utf8_lossy(bytes));
        written.map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn is_number(value: JavaRef<'_>) -> bool {
    value.as_i64().is_some() || value.as_f64().is_some()
}

/// Scala's empty collections are case objects too.
fn is_collection(value: JavaRef<'_>) -> bool {
    value.elements().is_some() || value.entries().is_some()
}

/// Whether an object is shown as one number or name, in place of its fields.
fn is_word(value: JavaRef<'_>) -> bool {
    is_number(value)
        || value.as_bool().is_some()
        || value.as_enum().or(value.as_class()).is_some()
        || value.as_enumeration().is_some()
        || value.as_endpoint().is_some()
}

fn simple_name(class: &str) -> &str {
    let mut parts = class.rsplit(['.', '$']);
    parts.find(|part| !part.is_empty()).unwrap_or(class)
}

const MAX_BLOCK_JSON: usize = 32 << 10;

const ELLIPSIS: &str = "...";

/// Longer runs are mostly serialized tasks and results, which would crowd out the other fields.
const MAX_NUMBERS: usize = 8;

/// An `Option` that contains itself would never fill the line.
const MAX_DEPTH: usize = 60;
