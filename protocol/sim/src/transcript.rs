use bytes::Bytes;
use flintwire_protocol::wire::{DecodeError, Decoded, Decoder, Message};

/// All that a decoder made of its input, in a form that does not depend on how that was cut.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Transcript {
    /// Each item with the offset of its frame. Adjacent pieces of data are joined.
    pub items: Vec<(u64, Decoded)>,
    /// The verdict on the input as a whole.
    pub end: Result<(), DecodeError>,
}

impl Transcript {
    /// Decodes `pieces`, and panics if the decoder breaks its contract on the way.
    pub fn of(mut decoder: Decoder, pieces: impl IntoIterator<Item = Bytes>) -> Self {
        let mut items = Vec::new();
        let mut failure = None;
        for mut piece in pieces {
            while failure.is_none() {
                match decoder.decode(&mut piece) {
                    Ok(Some(item)) => record(&mut items, decoder.frame_offset(), item),
                    Ok(None) => break,
                    Err(error) => failure = Some(error),
                }
            }
            match &failure {
                Some(error) => assert_eq!(decoder.decode(&mut piece).as_ref(), Err(error)),
                None => assert!(piece.is_empty(), "asked for more with input left"),
            }
        }
        let end = decoder.finish();
        if let Some(error) = failure {
            assert_eq!(end, Err(error), "an error is final");
        }
        Self { items, end }
    }

    /// The items without their offsets.
    pub fn decoded(&self) -> Vec<Decoded> {
        self.items.iter().map(|(_, item)| item.clone()).collect()
    }
}

fn record(items: &mut Vec<(u64, Decoded)>, offset: u64, item: Decoded) {
    assert_ne!(item, Decoded::Data(Bytes::new()));
    match (items.last_mut(), item) {
        (Some((_, Decoded::Data(data))), Decoded::Data(piece)) => {
            let mut joined = Vec::from(std::mem::take(data));
            joined.extend_from_slice(&piece);
            *data = joined.into();
        }
        (_, item) => items.push((offset, item)),
    }
}

/// Cuts `bytes` into pieces of the given sizes; what is left over is the last piece.
pub fn cut(bytes: &[u8], sizes: impl IntoIterator<Item = usize>) -> Vec<Bytes> {
    let mut rest = Bytes::copy_from_slice(bytes);
    let mut pieces = Vec::new();
    for size in sizes {
        if size >= rest.len() {
            break;
        }
        pieces.push(rest.split_to(size));
    }
    pieces.push(rest);
    pieces
}

/// The frame of `message`.
pub fn encode(message: &Message) -> Vec<u8> {
    let mut frame = Vec::new();
    message
        .encode(&mut frame)
        .expect("the message fits a frame");
    frame
}
