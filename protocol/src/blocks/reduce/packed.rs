//! How a driver packs an array of statuses: a tag, then a compressed Java stream that holds either
//! the array or the broadcast that does.

use simd_adler32::adler32;

use super::driver::Serializer;
use super::status::external_data;
use super::{AppSettings, MapStatus, MergeStatus, StatusError, UnpackError};
use crate::jvm::{JavaLimits, JavaRef, JavaValue};
use crate::wire::Reader;

/// An array of statuses, or where to get it.
#[derive(Debug)]
pub enum Packed {
    /// The array came in the reply.
    Direct(Statuses),
    /// The array is too large for a reply.
    Broadcast(Broadcast),
}

impl Packed {
    /// Reads the reply to a request for statuses: the map statuses, and the merge statuses if they
    /// were asked for. Each form that they take on the way may have `max_len` bytes.
    pub fn from_reply(
        reply: &JavaValue,
        settings: &AppSettings,
        max_len: usize,
    ) -> Result<(Self, Option<Self>), StatusError> {
        let decode = |array: JavaRef<'_>| {
            let bytes = array.as_bytes().ok_or(StatusError::Expected("a byte[]"))?;
            Self::decode(bytes, settings, max_len)
        };
        match reply.field("_1").zip(reply.field("_2")) {
            Some((maps, merges)) => Ok((decode(maps)?, Some(decode(merges)?))),
            None => Ok((decode(reply.root())?, None)),
        }
    }

    /// Reads one packed array.
    pub fn decode(
        bytes: &[u8],
        settings: &AppSettings,
        max_len: usize,
    ) -> Result<Self, StatusError> {
        let Some((&tag @ (0 | 1), compressed)) = bytes.split_first() else {
            return Err(StatusError::Expected("a tag of 0 or 1 before the statuses"));
        };
        let stream = settings.status_codec()?.decompress(compressed, max_len)?;
        let (value, len) = (read_java(&stream, max_len)?, stream.len());
        if tag == 0 {
            return Ok(Self::Direct(Statuses {
                value,
                len,
                max_len,
            }));
        }
        let broadcast = Broadcast::new(&value, max_len).map(Self::Broadcast);
        broadcast.ok_or(StatusError::Expected("a TorrentBroadcast"))
    }
}

/// An array of map statuses or of merge statuses.
#[derive(Debug)]
pub struct Statuses {
    value: JavaValue,
    /// The length of the stream that it came from.
    len: usize,
    max_len: usize,
}

impl Statuses {
    /// The status of each map, by its index. A map that has no output has none.
    pub fn into_maps(self) -> Result<Vec<Option<MapStatus>>, StatusError> {
        self.read(MapStatus::read)
    }

    /// The status of each partition. A partition that was not merged has none.
    pub fn into_merges(self) -> Result<Vec<Option<MergeStatus>>, StatusError> {
        self.read(MergeStatus::read)
    }

    fn read<T>(
        self,
        read: fn(&str, &mut Reader<'_>) -> Result<T, StatusError>,
    ) -> Result<Vec<Option<T>>, StatusError> {
        let items =
            || (self.value.root().elements()).ok_or(StatusError::Expected("an array of statuses"));
        // A null takes one byte of the stream, and over a hundred here.
        if items()?.count() > self.max_len / size_of::<Option<T>>() {
            return Err(UnpackError::TooLarge(self.max_len).into());
        }
        let mut left = self.len;
        let status = |item: JavaRef<'_>| {
            if item.is_null() {
                return Ok(None);
            }
            let data = external_data(item)?;
            // References to one large status would otherwise multiply it.
            left = left.checked_sub(data.len()).ok_or(REPEATED)?;
            let class = item.class_name().unwrap_or_default();
            read(class, &mut Reader::new(&data)).map(Some)
        };
        items()?.map(status).collect()
    }
}

/// A broadcast that holds statuses. Fetch each [`next_piece`](Self::next_piece), and then
/// [`finish`](Self::finish).
#[derive(Debug)]
pub struct Broadcast {
    id: i64,
    pieces: i32,
    /// Empty if `spark.broadcast.checksum` is off.
    checksums: Vec<u32>,
    received: i32,
    data: Vec<u8>,
    max_len: usize,
}

impl Broadcast {
    /// The id of the broadcast and the number of the piece to fetch, or `None` once all are there.
    pub fn next_piece(&self) -> Option<(i64, i32)> {
        (self.received < self.pieces).then_some((self.id, self.received))
    }

    /// Takes that piece. After an error it is still the next one.
    pub fn handle_piece(&mut self, piece: &[u8]) -> Result<(), StatusError> {
        let index = self.received as usize;
        if piece.is_empty() || self.next_piece().is_none() {
            return Err(StatusError::Expected("a piece of the broadcast"));
        } else if (self.checksums.get(index)).is_some_and(|&sum| sum != adler32(&piece)) {
            return Err(StatusError::Checksum(index));
        } else if piece.len() > self.max_len - self.data.len() {
            return Err(UnpackError::TooLarge(self.max_len).into());
        }
        self.data.extend_from_slice(piece);
        self.received += 1;
        Ok(())
    }

    /// Reads the pieces, which hold a packed array again, cut into a `byte[][]`.
    pub fn finish(self, settings: &AppSettings) -> Result<Statuses, StatusError> {
        let value = match settings.broadcast_codec()? {
            Some(codec) => codec.decompress(&self.data, self.max_len)?,
            None => self.data,
        };
        let packed = match settings.serializer()? {
            Serializer::Java => join_java_parts(&value, self.max_len)?,
            Serializer::Kryo { tracks_references } => join_kryo_parts(&value, tracks_references)?,
        };
        match Packed::decode(&packed, settings, self.max_len)? {
            Packed::Direct(statuses) => Ok(statuses),
            Packed::Broadcast(_) => Err(StatusError::Expected("statuses in the broadcast")),
        }
    }

    fn new(value: &JavaValue, max_len: usize) -> Option<Self> {
        // Scala puts the class's name before that of a private field that a closure uses.
        let field = |name| {
            let mut fields = value.root().fields();
            Some(
                fields
                    .find(|(field, _)| field.rsplit("$$").next() == Some(name))?
                    .1,
            )
        };
        let checksums = field("checksums")?.elements().into_iter().flatten();
        let checksums = checksums.map(|sum| Some(sum.as_i64()? as u32));
        Some(Self {
            id: field("broadcastId")?.field("broadcastId")?.as_i64()?,
            pieces: field("numBlocks")?.as_i64()?.try_into().ok()?,
            checksums: checksums.collect::<Option<_>>()?,
            received: 0,
            data: Vec::new(),
            max_len,
        })
    }
}

fn read_java(stream: &[u8], max_len: usize) -> Result<JavaValue, StatusError> {
    // Each handle counts towards the size, which is limit enough.
    let limits = JavaLimits::default().max_handles(usize::MAX);
    Ok(JavaValue::read(stream, &limits.max_size(max_len))?)
}

fn join_java_parts(stream: &[u8], max_len: usize) -> Result<Vec<u8>, StatusError> {
    let (value, mut joined) = (read_java(stream, max_len)?, Vec::new());
    for part in value.root().elements().ok_or(NOT_PARTS)? {
        joined.extend_from_slice(part.as_bytes().ok_or(NOT_PARTS)?);
        if joined.len() > stream.len() {
            return Err(REPEATED);
        }
    }
    Ok(joined)
}

fn join_kryo_parts(stream: &[u8], tracks_references: bool) -> Result<Vec<u8>, StatusError> {
    let r = &mut Reader::new(stream);
    // The number under which Spark registers `byte[][]` depends on the release and the application.
    // 0 means null, and 1 a class that is not registered.
    if varint(r)? < 2 {
        return Err(NOT_PARTS);
    }
    let array_len = |r: &mut Reader<'_>| match tracks_references && varint(r)? != KRYO_NEW_OBJECT {
        true => Err(NOT_PARTS),
        false => varint(r)?.checked_sub(1).ok_or(NOT_PARTS),
    };
    let mut joined = Vec::new();
    for _ in 0..array_len(r)? {
        let len = array_len(r)?;
        joined.extend_from_slice(r.take(len as usize, "a part of the broadcast")?);
    }
    Ok(joined)
}

fn varint(r: &mut Reader<'_>) -> Result<u32, StatusError> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let [byte] = r.array("a number of Kryo's")?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(NOT_PARTS)
}

const KRYO_NEW_OBJECT: u32 = 1;
const NOT_PARTS: StatusError = StatusError::Expected("a byte[][] in the broadcast");
const REPEATED: StatusError = StatusError::Expected("an array whose items are distinct");
