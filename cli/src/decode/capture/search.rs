//! Finds a frame in bytes that start anywhere. The wire has no marker for this, so the search
//! relies on what a header repeats: most frames state their length twice.

use flintwire_protocol::wire::ChunkId;

pub(super) enum Found {
    Frame(usize),
    /// No frame starts before this offset. The bytes from there on are too few to judge.
    NothingBefore(usize),
}

/// `segment_start` is where the newest packet starts in `bytes`.
pub(super) fn first_frame(
    bytes: &[u8],
    segment_start: usize,
    was_requested: impl Fn(ChunkId) -> bool,
) -> Found {
    for at in 0..bytes.len() {
        let rest = &bytes[at..];
        let is_frame = match Header::read(rest) {
            Err(Unreadable::Impossible) => false,
            Err(Unreadable::TooShort) => return Found::NothingBefore(at),
            Ok(Header::BeforeData) => true,
            Ok(Header::Checked(len)) => rest.get(len..).is_none_or(may_be_frame),
            // Numbers in uncompressed data look like these, so more evidence is needed.
            Ok(Header::Unchecked(len, chunk)) => match rest.get(len..) {
                Some(next) => may_be_frame(next),
                None if at == segment_start => true,
                None => chunk.is_some_and(|chunk| was_requested(chunk) || is_typical(chunk)),
            },
        };
        if is_frame {
            return Found::Frame(at);
        }
    }
    Found::NothingBefore(bytes.len())
}

/// Whether a packet starts with a TLS record.
pub(super) fn is_tls(bytes: &[u8]) -> bool {
    matches!(bytes, [0x14..=0x17, 3, 1..=3, ..=0x48, _, ..])
}

enum Header {
    /// The header's fields agree with the frame's length, which this holds.
    Checked(usize),
    /// The header is consistent, and stream data follows it in place of another frame.
    BeforeData,
    /// The header does not repeat the frame's length, so that cannot be checked.
    Unchecked(usize, Option<ChunkId>),
}

enum Unreadable {
    Impossible,
    TooShort,
}

impl Header {
    fn read(bytes: &[u8]) -> Result<Self, Unreadable> {
        if bytes.iter().take(4).any(|&byte| byte != 0) {
            return Err(Unreadable::Impossible);
        }
        let len = i32::from_be_bytes(field(bytes, 4)?);
        let len = usize::try_from(len).map_err(|_| Unreadable::Impossible)?;
        // The count at `at`, and how many bytes of the frame it leaves out.
        let uncounted = |at: usize| match len >= at + 4 {
            true => Ok(len.checked_sub(u32::from_be_bytes(field(bytes, at)?) as usize)),
            false => Err(Unreadable::Impossible),
        };
        let chunk = || {
            let (stream_id, index) = (field(bytes, 9)?, field(bytes, 17)?);
            let chunk = ChunkId::new(i64::from_be_bytes(stream_id), i32::from_be_bytes(index));
            Ok(Some(chunk))
        };
        let [message_type] = field(bytes, 8)?;
        Ok(match message_type {
            0 if len == 21 => Self::Checked(len),
            1 if len >= 21 => Self::Unchecked(len, chunk()?),
            2 if uncounted(21)? == Some(25) => Self::Checked(len),
            3..=5 if uncounted(17)? == Some(21) => Self::Checked(len),
            6 | 9 if uncounted(9)? == Some(13) => Self::Checked(len),
            7 if uncounted(9)? == Some(21) => Self::BeforeData,
            8 if uncounted(9)? >= Some(17) => Self::Unchecked(len, None),
            10 if uncounted(17)? == Some(29) => Self::BeforeData,
            11 if uncounted(17)? == Some(33) => Self::Checked(len),
            12 if len >= 21 => Self::Unchecked(len, None),
            _ => return Err(Unreadable::Impossible),
        })
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Result<[u8; N], Unreadable> {
    let field = bytes.get(at..).and_then(<[u8]>::first_chunk);
    field.copied().ok_or(Unreadable::TooShort)
}

fn may_be_frame(bytes: &[u8]) -> bool {
    !matches!(Header::read(bytes), Err(Unreadable::Impossible))
}

/// Spark and flintwire give streams large random ids.
fn is_typical(chunk: ChunkId) -> bool {
    chunk.stream_id >= 1 << 32 && (0..1 << 16).contains(&chunk.chunk_index)
}
