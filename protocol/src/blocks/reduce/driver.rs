//! What a reducer asks the driver, and the settings that it learns there.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use zeroize::Zeroizing;

use super::{BlockFormat, Codec, StatusError, UnpackError, format};
use crate::jvm::dialect::class;
use crate::jvm::{JavaObject, JavaRef, JavaValue};

/// An ask for one of a driver's endpoints.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum DriverRequest {
    /// Read the reply with [`AppSettings::from_reply`]. A driver in local mode lacks the endpoint.
    AppSettings,
    /// The map statuses of this shuffle. Read the reply with
    /// [`Packed::from_reply`](super::Packed::from_reply). For an unknown shuffle, none ever comes.
    MapStatuses(i32),
    /// The same, with the merge statuses.
    MapAndMergeStatuses(i32),
    /// Who has this piece of this broadcast. Read the reply with
    /// [`Location::all_from_reply`](super::Location::all_from_reply).
    PieceLocations(i64, i32),
}

impl DriverRequest {
    /// The name of the endpoint to ask.
    pub fn endpoint(self) -> &'static str {
        match self {
            Self::AppSettings => "CoarseGrainedScheduler",
            Self::MapStatuses(_) | Self::MapAndMergeStatuses(_) => "MapOutputTracker",
            Self::PieceLocations(..) => "BlockManagerMaster",
        }
    }

    /// The message to ask it.
    pub fn message(self) -> JavaValue {
        JavaValue::from(match self {
            Self::AppSettings => {
                JavaObject::new(class::RETRIEVE_APP_CONFIG).field("resourceProfileId", 0)
            }
            Self::MapStatuses(id) => {
                JavaObject::new(class::GET_MAP_STATUSES).field("shuffleId", id)
            }
            Self::MapAndMergeStatuses(id) => {
                JavaObject::new(class::GET_MAP_AND_MERGE_STATUSES).field("shuffleId", id)
            }
            Self::PieceLocations(broadcast_id, piece) => {
                let block = JavaObject::new(class::BROADCAST_BLOCK_ID)
                    .field("broadcastId", broadcast_id)
                    .field("field", format!("piece{piece}"));
                JavaObject::new(class::GET_LOCATIONS).field("blockId", block)
            }
        })
    }
}

/// The settings of an application that its shuffles depend on. The default is Spark's defaults.
#[derive(Clone, Default)]
pub struct AppSettings {
    values: BTreeMap<&'static str, String>,
    io_key: Option<Zeroizing<Vec<u8>>>,
}

impl AppSettings {
    /// Takes the settings from `get`, which gives the value of one of Spark's keys.
    pub fn new<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Self {
        let setting = |key| Some((key, get(key)?.trim().to_owned()));
        Self {
            values: KEYS.into_iter().filter_map(setting).collect(),
            io_key: None,
        }
    }

    /// Reads the reply to [`DriverRequest::AppSettings`].
    pub fn from_reply(reply: &JavaValue) -> Result<Self, StatusError> {
        fn pair(tuple: JavaRef<'_>) -> Option<(&str, &str)> {
            Some((tuple.field("_1")?.as_str()?, tuple.field("_2")?.as_str()?))
        }
        let read = || {
            let pairs = reply.field("sparkProperties")?.elements()?.map(pair);
            let pairs = pairs.collect::<Option<Vec<_>>>()?;
            let mut settings = Self::new(|key| Some(pairs.iter().find(|pair| pair.0 == key)?.1));
            if let Some(key) = reply.field("ioEncryptionKey")?.as_option()? {
                settings.io_key = Some(key.as_bytes()?.to_vec().into());
            }
            Some(settings)
        };
        read().ok_or(StatusError::Expected("a SparkAppConfig"))
    }

    /// `spark.app.id`, which shuffle services know the application by.
    pub fn app_id(&self) -> Option<&str> {
        self.get(APP_ID)
    }

    /// The request for all the statuses that the application keeps for a shuffle.
    pub fn statuses_request(&self, shuffle_id: i32) -> DriverRequest {
        match self.is_on(PUSH, false) {
            true => DriverRequest::MapAndMergeStatuses(shuffle_id),
            false => DriverRequest::MapStatuses(shuffle_id),
        }
    }

    /// How shuffle blocks are stored. It fails if they cannot be decrypted.
    pub fn block_format(&self) -> Result<BlockFormat, UnpackError> {
        let codec = self.io_codec_if(SHUFFLE_COMPRESS);
        let key = match (&self.io_key, self.get(CIPHER)) {
            (None, _) if !self.is_on(ENCRYPTION, false) => None,
            (None, _) => return Err(unsupported(ENCRYPTION, "true without the driver's key")),
            (Some(_), Some(name)) if !name.eq_ignore_ascii_case("AES/CTR/NoPadding") => {
                return Err(unsupported(CIPHER, name));
            }
            (Some(key), _) => Some(Arc::new(format::aes_ctr(key).ok_or_else(|| {
                unsupported("spark.io.encryption.keySizeBits", key.len() * 8)
            })?)),
        };
        Ok(BlockFormat { codec, key })
    }

    pub(super) fn status_codec(&self) -> Result<Codec, UnpackError> {
        self.codec(STATUS_CODEC, Codec::Zstd)
    }

    pub(super) fn broadcast_codec(&self) -> Result<Option<Codec>, UnpackError> {
        self.io_codec_if(BROADCAST_COMPRESS)
    }

    pub(super) fn serializer(&self) -> Result<Serializer, UnpackError> {
        match self.get(SERIALIZER) {
            None | Some("org.apache.spark.serializer.JavaSerializer") => Ok(Serializer::Java),
            Some("org.apache.spark.serializer.KryoSerializer") => Ok(Serializer::Kryo {
                tracks_references: self.is_on(KRYO_REFERENCES, true),
            }),
            Some(other) => Err(unsupported(SERIALIZER, other)),
        }
    }

    fn io_codec_if(&self, switch: &str) -> Result<Option<Codec>, UnpackError> {
        let codec = || self.codec(IO_CODEC, Codec::Lz4);
        self.is_on(switch, true).then(codec).transpose()
    }

    fn codec(&self, key: &'static str, default: Codec) -> Result<Codec, UnpackError> {
        let named = |name| Codec::from_name(name).ok_or_else(|| unsupported(key, name));
        self.get(key).map_or(Ok(default), named)
    }

    fn is_on(&self, key: &str, default: bool) -> bool {
        (self.get(key)).map_or(default, |value| value.eq_ignore_ascii_case("true"))
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }
}

/// Leaves out the encryption key.
impl fmt::Debug for AppSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.values.fmt(f)
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Serializer {
    Java,
    Kryo { tracks_references: bool },
}

fn unsupported(key: &'static str, value: impl ToString) -> UnpackError {
    UnpackError::Unsupported(key, value.to_string())
}

const APP_ID: &str = "spark.app.id";
const BROADCAST_COMPRESS: &str = "spark.broadcast.compress";
const CIPHER: &str = "spark.io.crypto.cipher.transformation";
const ENCRYPTION: &str = "spark.io.encryption.enabled";
const IO_CODEC: &str = "spark.io.compression.codec";
const KRYO_REFERENCES: &str = "spark.kryo.referenceTracking";
const PUSH: &str = "spark.shuffle.push.enabled";
const SERIALIZER: &str = "spark.serializer";
const SHUFFLE_COMPRESS: &str = "spark.shuffle.compress";
const STATUS_CODEC: &str = "spark.shuffle.mapStatus.compression.codec";

/// Only these are kept, since other settings may hold secrets.
const KEYS: [&str; 10] = [
    APP_ID,
    BROADCAST_COMPRESS,
    CIPHER,
    ENCRYPTION,
    IO_CODEC,
    KRYO_REFERENCES,
    PUSH,
    SERIALIZER,
    SHUFFLE_COMPRESS,
    STATUS_CODEC,
];
