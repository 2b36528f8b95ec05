//! Valid messages with any stream data between them, cut anywhere and ended anywhere.

use arbitrary::{Arbitrary, Unstructured};
use bytes::Bytes;
use flintwire_protocol::wire::{ChunkId, Decoded, Decoder, Message};
use flintwire_sim::{Transcript, cut, encode, pattern};

/// Checks that exactly the announced bytes come out as data, whatever they look like, and that
/// data which is cut short never ends.
pub fn run(input: &[u8]) {
    let Ok(case) = Case::arbitrary_take_rest(Unstructured::new(input)) else {
        return;
    };
    let mut sent = Sent::default();
    case.items.iter().take(16).for_each(|item| sent.push(item));

    let end = sent.wire.len().saturating_sub(case.missing.into());
    let sizes = case.cuts.iter().map(|&size| usize::from(size).pow(2) / 3);
    let pieces = cut(&sent.wire[..end], sizes);
    let transcript = Transcript::of(Decoder::default().chunks_in_pieces(), pieces);
    assert_eq!(transcript.decoded(), sent.decoded_within(end));
    assert_eq!(transcript.end.is_ok(), sent.may_end_at(end));
}

#[derive(Arbitrary)]
struct Case<'a> {
    cuts: [u8; 12],
    missing: u8,
    items: Vec<Item<'a>>,
}

#[derive(Arbitrary)]
enum Item<'a> {
    Download(&'a str, Data<'a>),
    Upload(i64, &'a [u8], Data<'a>),
    Chunk(i64, i32, Data<'a>),
    OneWay(Data<'a>),
}

#[derive(Arbitrary)]
enum Data<'a> {
    Raw(&'a [u8]),
    /// Long enough to be sliced rather than copied.
    Long(u16),
    /// The header of a stream, which must not be taken for one.
    Frame(u32),
}

impl Data<'_> {
    fn bytes(&self) -> Bytes {
        match *self {
            Self::Raw(bytes) => Bytes::copy_from_slice(bytes),
            Self::Long(len) => pattern(0, len.into()),
            Self::Frame(byte_count) => Bytes::from(encode(&Message::StreamResponse {
                stream_name: String::new(),
                byte_count: byte_count.into(),
            })),
        }
    }
}

#[derive(Default)]
struct Sent {
    wire: Vec<u8>,
    /// Each item, and where its last byte ends.
    items: Vec<(usize, Decoded)>,
    boundaries: Vec<usize>,
}

impl Sent {
    fn push(&mut self, item: &Item<'_>) {
        let (Item::Download(_, data)
        | Item::Upload(.., data)
        | Item::Chunk(.., data)
        | Item::OneWay(data)) = item;
        let body = data.bytes();
        let byte_count = body.len() as u64;
        match *item {
            Item::Download(name, _) => {
                self.push_message(Message::StreamResponse {
                    stream_name: name.into(),
                    byte_count,
                });
                self.push_data(body);
            }
            Item::Upload(request_id, meta, _) => {
                self.push_message(Message::UploadStream {
                    request_id,
                    meta: Bytes::copy_from_slice(meta),
                    byte_count,
                });
                self.push_data(body);
            }
            Item::Chunk(stream_id, chunk_index, _) => {
                let (chunk, len) = (ChunkId::new(stream_id, chunk_index), byte_count);
                let frame = encode(&Message::ChunkFetchSuccess {
                    chunk,
                    body: body.clone(),
                });
                let head = &frame[..frame.len() - body.len()];
                self.expect(head, Decoded::ChunkStart { chunk, len });
                self.push_data(body);
            }
            Item::OneWay(_) => self.push_message(Message::OneWayMessage { body }),
        }
        self.boundaries.push(self.wire.len());
    }

    fn push_message(&mut self, message: Message) {
        self.expect(&encode(&message), Decoded::Message(message));
    }

    fn push_data(&mut self, data: Bytes) {
        if !data.is_empty() {
            self.expect(&data, Decoded::Data(data.clone()));
        }
        self.expect(&[], Decoded::End);
    }

    fn expect(&mut self, bytes: &[u8], item: Decoded) {
        self.wire.extend_from_slice(bytes);
        self.items.push((self.wire.len(), item));
    }

    fn decoded_within(&self, len: usize) -> Vec<Decoded> {
        let arrived = self.items.iter().filter_map(|(end, item)| match item {
            _ if *end <= len => Some(item.clone()),
            Decoded::Data(data) if end - len < data.len() => {
                Some(Decoded::Data(data.slice(..data.len() - (end - len))))
            }
            _ => None,
        });
        arrived.collect()
    }

    fn may_end_at(&self, len: usize) -> bool {
        len == 0 || self.boundaries.contains(&len)
    }
}

#[test]
fn seeds() {
    crate::replay_seeds("interceptor", run);
}
