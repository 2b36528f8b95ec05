use flintwire_protocol::rpc::{Envelope, JavaLimits, JavaValue, Payload, PayloadError};
use flintwire_protocol::wire::Message;
use serde_json::json;

use super::Value;

type Field = (&'static str, Value<'static>);

/// The envelope and the content that `message` carries, or why its bytes are not those.
pub(super) fn interpret(message: &Message) -> Vec<Field> {
    match message {
        Message::RpcResponse { body, .. } => vec![content(body)],
        Message::RpcRequest { body, .. } | Message::OneWayMessage { body } => {
            match Envelope::decode(body) {
                Ok(envelope) => vec![header(&envelope), content(envelope.content())],
                Err(error) => vec![("envelope_error", Value::Json(error.to_string().into()))],
            }
        }
        _ => Vec::new(),
    }
}

fn header(envelope: &Envelope<'_>) -> Field {
    let header = json!({
        "sender": envelope.sender().map(|address| address.to_string()),
        "receiver": envelope.receiver().map(|address| address.to_string()),
        "endpoint": envelope.name(),
    });
    ("envelope", Value::Json(header))
}

fn content(bytes: &[u8]) -> Field {
    let limits = JavaLimits::default();
    let content = match JavaValue::decode(bytes, &limits) {
        // A typed payload names its fields and variants, so it reads without its type.
        Err(PayloadError::ExpectedJava) => serde_json::Value::decode(bytes, &limits),
        java => java.map(|value| json!(value)),
    };
    match content {
        Ok(content) => ("content", Value::Json(content)),
        Err(error) => ("content_error", Value::Json(error.to_string().into())),
    }
}
