//! What a JVM makes of the classes in a stream.

use flintwire_protocol::rpc::{Dialect, JavaObject, JavaValue};

const CHECK_EXISTENCE: &str = "org.apache.spark.rpc.netty.RpcEndpointVerifier$CheckExistence";

/// The classes that messages and replies are made of.
pub(super) const CLASSES: [&str; 4] = ["app.Alpha", "app.Beta", "app.Gamma", "app.Delta"];

/// One build of an application, with `serialVersionUID`s of its own.
#[derive(Debug, Clone, Copy)]
pub(super) struct Jvm {
    pub(super) build: u8,
}

impl Jvm {
    /// What a link comes to know about it.
    pub(super) fn dialect(self) -> Dialect {
        self.uids().collect()
    }

    /// The exception that it throws on reading `stream`, if any.
    pub(super) fn refusal(self, stream: &[u8]) -> Option<String> {
        self.uids().find_map(|(class, uid)| {
            let at = (stream.windows(class.len())).position(|text| text == class.as_bytes())?;
            let sent = i64::from_be_bytes(*stream[at + class.len()..].first_chunk()?);
            (sent != uid).then(|| {
                format!(
                    "java.io.InvalidClassException: {class}; local class incompatible: stream \
                     classdesc serialVersionUID = {sent}, local class serialVersionUID = {uid}"
                )
            })
        })
    }

    /// Odd builds run Scala 2.12.
    fn uids(self) -> impl Iterator<Item = (&'static str, i64)> {
        let look_up = [0x4aa5_1e9e_e4c1_9ac4, 0x6c19_1eae_8e40_c01f][usize::from(self.build % 2)];
        let classes = CLASSES.into_iter().zip(i64::from(self.build) * 10 + 1..);
        [(CHECK_EXISTENCE, look_up)].into_iter().chain(classes)
    }
}

/// The successful response in which Spark sends an endpoint's exception.
pub(super) fn exception(message: &str) -> JavaValue {
    let thrown = JavaObject::new("java.lang.IllegalStateException").uid(1);
    let failure = JavaObject::new("org.apache.spark.rpc.netty.RpcFailure").uid(1);
    (failure.field("e", thrown.field("detailMessage", message))).into()
}
