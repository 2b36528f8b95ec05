use flintwire_protocol::blocks::BlockMessage;
use flintwire_protocol::wire::Message;

use super::Value;

/// The block message that `message` carries, or why its bytes are not one.
pub(super) fn interpret(message: &Message) -> Option<(&'static str, Value<'static>)> {
    let body = match message {
        // An empty answer is a plain acknowledgement.
        Message::RpcResponse { body, .. } if body.is_empty() => return None,
        Message::RpcRequest { body, .. }
        | Message::RpcResponse { body, .. }
        | Message::OneWayMessage { body }
        | Message::UploadStream { meta: body, .. } => body,
        _ => return None,
    };
    Some(match BlockMessage::decode(body) {
        Ok(block) => ("block", Value::Json(serde_json::json!(block))),
        Err(error) => ("block_error", Value::Json(error.to_string().into())),
    })
}
