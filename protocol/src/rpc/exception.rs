use std::error::Error;
use std::{fmt, iter};

use super::{JavaRef, JavaValue};
use crate::Printable;
use crate::jvm::utf::clip;

/// Why the other side failed an ask: a JVM's exception, or a Rust endpoint's error.
///
/// It displays as `class: message`, and its [`source`](Error::source) is its cause. It keeps up to 32
/// causes, 64 frames of each, and 64 KiB of each message.
///
/// ```
/// use flintwire_protocol::rpc::RemoteException;
///
/// let error = RemoteException::from_trace("java.io.IOException: no\n\tat a.B.c(B.java:7)\nCaused by: full");
/// assert_eq!((error.class(), error.message()), (Some("java.io.IOException"), "no"));
/// assert_eq!(error.causes().next().map(RemoteException::message), Some("full"));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RemoteException {
    class: Option<String>,
    message: String,
    frames: Vec<String>,
    cause: Option<Box<Self>>,
}

impl RemoteException {
    /// The exception in a reply, if that reply is Spark's `RpcFailure` object.
    pub fn from_reply(reply: &JavaValue) -> Option<Self> {
        let failure = reply.root().of_class(FAILURE)?;
        // A throwable without a cause points to itself, and longer cycles can be made too.
        let mut chain: Vec<JavaRef<'_>> = Vec::new();
        let mut next = failure.field("e");
        while let Some(throwable) = next.filter(|next| !next.is_null()) {
            if chain.len() > MAX_CAUSES || chain.iter().any(|seen| seen.is(throwable)) {
                break;
            }
            chain.push(throwable);
            next = throwable.field("cause");
        }
        let chain = chain.into_iter().map(Self::from_throwable).collect();
        Some(Self::link(chain))
    }

    /// The text of a transport `RpcFailure`: a Java stack trace, or just a message.
    pub fn from_trace(text: &str) -> Self {
        let sections = text.split(CAUSED_BY).take(MAX_CAUSES + 1);
        Self::link(sections.map(Self::from_section).collect())
    }

    /// The text with which to fail an ask because of `error` and its sources.
    pub fn trace_of(error: &(dyn Error + 'static)) -> String {
        let chain = iter::successors(Some(error), |&error| error.source());
        let messages: Vec<_> = chain
            .take(MAX_CAUSES + 1)
            .map(|error| clip(&error.to_string(), MAX_TRACED).to_owned())
            .collect();
        messages.join(CAUSED_BY)
    }

    /// The exception's class. A Rust error has none.
    pub fn class(&self) -> Option<&str> {
        self.class.as_deref()
    }

    /// The message, which may be empty.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The stack, innermost first, each frame as Java prints it: `a.B.c(B.java:7)`.
    pub fn frames(&self) -> &[String] {
        &self.frames
    }

    /// Its cause, the cause of that, and so on.
    pub fn causes(&self) -> impl Iterator<Item = &Self> {
        iter::successors(self.cause.as_deref(), |error| error.cause.as_deref())
    }

    /// Whether `body` starts as a stream that holds Spark's `RpcFailure` object does.
    pub(super) fn starts(body: &[u8]) -> bool {
        const HEAD: [u8; 8] = [0xac, 0xed, 0x00, 0x05, 0x73, 0x72, 0, FAILURE.len() as u8];
        (body.strip_prefix(&HEAD)).is_some_and(|class| class.starts_with(FAILURE.as_bytes()))
    }

    fn new(class: Option<&str>, message: &str, frames: impl Iterator<Item = String>) -> Self {
        Self {
            class: class.map(str::to_owned),
            message: clip(message, MAX_MESSAGE).to_owned(),
            frames: frames.take(MAX_FRAMES).collect(),
            cause: None,
        }
    }

    fn from_throwable(throwable: JavaRef<'_>) -> Self {
        let message = throwable.field("detailMessage").and_then(JavaRef::as_str);
        let frames = throwable.field("stackTrace").and_then(JavaRef::elements);
        let frames = frames.into_iter().flatten().map(|frame| {
            let text = |name| frame.field(name).and_then(JavaRef::as_str);
            let [class, method, file] = ["declaringClass", "methodName", "fileName"]
                .map(|name| clip(text(name).unwrap_or("?"), MAX_FRAME_PART));
            match frame.field("lineNumber").and_then(JavaRef::as_i64) {
                Some(line @ 0..) => format!("{class}.{method}({file}:{line})"),
                _ => format!("{class}.{method}({file})"),
            }
        });
        Self::new(throwable.class_name(), message.unwrap_or(""), frames)
    }

    fn from_section(section: &str) -> Self {
        let mut parts = section.split("\n\tat ");
        let head = parts.next().unwrap_or("").trim_end();
        let head = head.split("\n\t... ").next().unwrap_or(head);
        let frames = parts.filter_map(|frame| frame.split(['\r', '\n']).next().map(str::to_owned));
        let (class, message) = head.split_once(": ").unwrap_or((head, ""));
        match is_class_name(class) {
            true => Self::new(Some(class), message, frames),
            false => Self::new(None, head, frames),
        }
    }

    fn link(chain: Vec<Self>) -> Self {
        let linked = chain.into_iter().rev().reduce(|cause, error| Self {
            cause: Some(cause.into()),
            ..error
        });
        linked.unwrap_or_else(|| Self::new(Some(FAILURE), "", iter::empty()))
    }
}

impl fmt::Display for RemoteException {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = Printable(&self.message);
        match self.class().map(Printable) {
            Some(class) if self.message.is_empty() => write!(f, "{class}"),
            Some(class) => write!(f, "{class}: {message}"),
            None => write!(f, "{message}"),
        }
    }
}

impl Error for RemoteException {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

/// Tells `java.io.IOException` from `config.toml` and `README.TXT`.
fn is_class_name(text: &str) -> bool {
    let in_name = |c: char| c.is_alphanumeric() || matches!(c, '.' | '$' | '_');
    let is_camel_case =
        |name: &str| name.starts_with(char::is_uppercase) && name.contains(char::is_lowercase);
    text.chars().all(in_name)
        && (text.rsplit_once('.')).is_some_and(|(_, name)| is_camel_case(name))
}

const FAILURE: &str = "org.apache.spark.rpc.netty.RpcFailure";
const CAUSED_BY: &str = "\nCaused by: ";
const MAX_CAUSES: usize = 32;
const MAX_FRAMES: usize = 64;
const MAX_FRAME_PART: usize = 256;
const MAX_MESSAGE: usize = 64 << 10;
/// A whole chain stays within the 1 MiB that a failure's frame may have.
const MAX_TRACED: usize = 16 << 10;
