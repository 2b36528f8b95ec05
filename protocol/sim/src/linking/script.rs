//! What can be done to two links. Any bytes are a script.

use arbitrary::{Arbitrary, Unstructured};
use flintwire_protocol::connection::ConnectionConfig;
use flintwire_protocol::rpc::{JavaObject, JavaValue};

use super::jvm::CLASSES;
use crate::Side;

/// Two environments, and the calls to make on the connection between them.
#[derive(Debug, Clone)]
pub struct LinkScript {
    pub(super) setups: [Setup; 2],
    pub(super) ops: Vec<(Side, LinkOp)>,
}

impl LinkScript {
    /// The script that these bytes stand for.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut input = Unstructured::new(bytes);
        let setups = input.arbitrary().unwrap_or_default();
        let ops = std::iter::from_fn(|| match input.is_empty() {
            true => None,
            false => input.arbitrary().ok(),
        });
        let ops = ops.take(512).collect();
        Self { setups, ops }
    }

    /// The same on a connection that stays open.
    #[must_use]
    pub fn without_closing(mut self) -> Self {
        self.ops.retain(|(_, op)| !matches!(op, LinkOp::Close(_)));
        self
    }

    /// The same between two ends that each take one request at a time.
    #[must_use]
    pub fn congested(mut self) -> Self {
        for setup in &mut self.setups {
            setup.max_pending_requests = Some(0);
        }
        self
    }

    /// The same between two JVMs of one build, with each link preloaded with its dialect.
    #[must_use]
    pub fn preloaded(mut self) -> Self {
        let build = self.setups[0].build.or(Some(0));
        for setup in &mut self.setups {
            (setup.build, setup.guessed_build) = (build, build);
        }
        self
    }
}

#[derive(Debug, Clone, Copy, Default, Arbitrary)]
pub(super) struct Setup {
    /// The build of this end, if it reads classes as a JVM does.
    pub(super) build: Option<u8>,
    /// The build whose dialect its link is preloaded with.
    pub(super) guessed_build: Option<u8>,
    max_outstanding_requests: Option<u8>,
    max_pending_requests: Option<u8>,
}

impl Setup {
    pub(super) fn config(self) -> ConnectionConfig {
        let limit = |count: Option<u8>| count.map_or(1024, |count| usize::from(count % 8) + 1);
        ConnectionConfig::default()
            .max_outstanding_requests(limit(self.max_outstanding_requests))
            .max_pending_requests(limit(self.max_pending_requests))
    }
}

#[derive(Debug, Clone, Copy, Arbitrary)]
pub(super) enum LinkOp {
    LookUp(Target),
    Send(Target, Shape),
    Ask(Target, Shape, Reaction),
    Flush,
    /// Reacts to one of the asks that have arrived.
    React(u8),
    /// Writes up to this many bytes, and lets the other end read them.
    Trickle(u8),
    /// Moves everything that can move.
    Settle,
    /// Closes the connection, for one value in eight.
    Close(u8),
}

/// The endpoint that a call names. One in four does not exist.
#[derive(Debug, Clone, Copy, Arbitrary)]
pub(super) struct Target(u8);

impl Target {
    pub(super) fn name(self) -> &'static str {
        ["first", "second", "third", "missing"][usize::from(self.0 % 4)]
    }

    pub(super) fn exists(self) -> bool {
        self.name() != "missing"
    }
}

/// Which classes a value is wrapped in, as one bit for each.
#[derive(Debug, Clone, Copy, Arbitrary)]
pub(super) struct Shape(u8);

impl Shape {
    /// A value that carries the number of its call.
    pub(super) fn value(self, call: usize) -> JavaValue {
        let bits = self.0 & (self.0 >> 4);
        let classes = (CLASSES.iter().enumerate()).filter(|(bit, _)| bits >> bit & 1 == 1);
        classes.fold(call.to_string().as_str().into(), |inner, (_, class)| {
            JavaObject::new(class).field("inner", inner).into()
        })
    }

    /// The number in such a value.
    pub(super) fn call_in(value: &JavaValue) -> usize {
        let layers = std::iter::successors(Some(value.root()), |layer| layer.field("inner"));
        let text = layers.last().and_then(|core| core.as_str());
        text.expect("a number").parse().expect("a number")
    }
}

/// What an endpoint does with an ask.
#[derive(Debug, Clone, Copy, Arbitrary)]
pub(super) enum Reaction {
    Reply(Shape),
    /// As a JVM's endpoint fails.
    Throw,
    /// As a Rust endpoint fails.
    Fail,
}
