//! From a driver's address to the blocks of a partition.

mod blocks;
mod config;
mod error;

use std::ops::Range;

use flintwire_protocol::blocks::reduce::{
    AppSettings, Broadcast, DriverRequest, Location, MapOutputs, Packed, PartitionReader, Statuses,
};
use flintwire_runtime::rpc::{
    EndpointAddress, EndpointRef, JavaValue, RpcAddress, RpcEnv, RpcError,
};
use flintwire_runtime::{ConnectionError, Error, Transport};

use self::blocks::{Form, Unpacker};
pub use self::blocks::{PartitionBlock, PartitionBlocks};
pub use self::config::ReaderConfig;
pub use self::error::ReadError;
use crate::{BlockClient, BlockId};

/// Reads the shuffles of a running application, as its reducers do. Cloning is cheap, and clones
/// share their connections.
///
/// ```no_run
/// use flintwire_shuffle::{ReaderConfig, ShuffleReader};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let transport = flintwire_tokio::transport(Default::default());
/// let reader = ShuffleReader::connect(&transport, "spark://localhost:7078", ReaderConfig::default()).await?;
/// let outputs = reader.map_outputs(0).await?;
/// let mut blocks = reader.read(&outputs, 3..4)?;
/// while let Some(block) = blocks.next_block().await? {
///     println!("{} bytes of records from maps {:?}", block.data().len(), block.maps());
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct ShuffleReader {
    driver: Driver,
    client: BlockClient,
    settings: AppSettings,
    config: ReaderConfig,
}

impl ShuffleReader {
    /// Connects to the driver at `spark://HOST:PORT`, and asks for its application's settings. The
    /// scheme may be left out, and an endpoint's name, as in an executor's `--driver-url`, is ignored.
    pub async fn connect(
        transport: &Transport,
        url: impl ToString,
        config: ReaderConfig,
    ) -> Result<Self, ReadError> {
        let driver = Driver::new(
            RpcEnv::client(transport, config.rpc.clone()),
            &url.to_string(),
        )?;
        let (settings, unnamed) = match driver.ask(DriverRequest::AppSettings).await {
            Ok(reply) => (AppSettings::from_reply(&reply)?, None),
            // In local mode no service is involved, and the driver serves blocks under any id.
            Err(RpcError::NotFound(_)) => {
                driver.check_is_driver().await?;
                (config.assumed.clone(), Some("local"))
            }
            Err(error) => return Err(error.into()),
        };
        let app_id = settings.app_id().or(config.assumed.app_id()).or(unnamed);
        let app_id = app_id.ok_or(ReadError::NoAppId)?;
        Ok(Self {
            client: BlockClient::new(transport, app_id, config.client.clone()),
            driver,
            settings,
            config,
        })
    }

    /// The application's id.
    pub fn app_id(&self) -> &str {
        &self.client.app_id
    }

    /// Asks the driver where a shuffle's blocks are, and how large. One answer serves any number of
    /// reads. After a read has failed, ask again: Spark may have rerun a map elsewhere.
    pub async fn map_outputs(&self, shuffle_id: i32) -> Result<MapOutputs, ReadError> {
        let request = self.settings.statuses_request(shuffle_id);
        let (timeout, max_len) = (self.config.statuses_timeout, self.config.max_statuses_len);
        let tracker = self.driver.endpoint(request);
        let reply = match tracker.with_timeout(timeout).ask(request.message()).await {
            // The connection's own timeout may be the shorter one.
            Err(
                RpcError::TimedOut { timeout, .. }
                | RpcError::Transport(Error::Closed(ConnectionError::TimedOut(timeout))),
            ) => {
                // A driver that answers nothing at all is another matter.
                self.driver.check_is_driver().await?;
                return Err(ReadError::UnknownShuffle {
                    shuffle_id,
                    timeout,
                });
            }
            reply => reply?,
        };
        let (transport, settings) = (&self.client.transport, self.settings.clone());
        let decode = move || Packed::from_reply(&reply, &settings, max_len);
        let (maps, merges) = transport.blocking(decode).await?;
        let maps = self.resolve(maps).await?;
        let merges = match merges {
            Some(merges) => Some(self.resolve(merges).await?),
            None => None,
        };
        let decode = move || {
            let merges = merges.map_or(Ok(Vec::new()), Statuses::into_merges)?;
            Ok(MapOutputs::new(shuffle_id, maps.into_maps()?, merges))
        };
        transport.blocking(decode).await
    }

    /// Reads the blocks of `partitions`, decrypted and decompressed. They come in no set order.
    pub fn read(
        &self,
        outputs: &MapOutputs,
        partitions: Range<i32>,
    ) -> Result<PartitionBlocks, ReadError> {
        self.start(outputs, partitions, Form::Plain)
    }

    /// Like [`read`](Self::read), but the blocks stay compressed. Merged chunks are still
    /// decompressed to check them, and other blocks are not checked.
    pub fn read_compressed(
        &self,
        outputs: &MapOutputs,
        partitions: Range<i32>,
    ) -> Result<PartitionBlocks, ReadError> {
        self.start(outputs, partitions, Form::Compressed)
    }

    fn start(
        &self,
        outputs: &MapOutputs,
        partitions: Range<i32>,
        form: Form,
    ) -> Result<PartitionBlocks, ReadError> {
        let reader = PartitionReader::new(outputs.clone(), partitions, &self.config.client)?;
        let unpacker = Unpacker {
            format: self.settings.block_format().map_err(ReadError::Format)?,
            max_len: self.config.max_block_len,
            form,
        };
        Ok(PartitionBlocks::new(reader, &self.client, unpacker))
    }

    async fn resolve(&self, packed: Packed) -> Result<Statuses, ReadError> {
        let mut broadcast = match packed {
            Packed::Direct(statuses) => return Ok(statuses),
            Packed::Broadcast(broadcast) => broadcast,
        };
        while let Some((broadcast_id, piece)) = broadcast.next_piece() {
            let request = DriverRequest::PieceLocations(broadcast_id, piece);
            let block = BlockId::BroadcastPiece {
                broadcast_id,
                piece,
            };
            let mut outcome = Err(ReadError::BroadcastGone(block));
            for location in Location::all_from_reply(&self.driver.ask(request).await?)? {
                outcome = self.fetch_piece(location, block, &mut broadcast).await;
                if outcome.is_ok() {
                    break;
                }
            }
            outcome?;
        }
        let settings = self.settings.clone();
        let finish = move || broadcast.finish(&settings);
        Ok(self.client.transport.blocking(finish).await?)
    }

    async fn fetch_piece(
        &self,
        location: Location,
        block: BlockId,
        broadcast: &mut Broadcast,
    ) -> Result<(), ReadError> {
        let wanted = [(block, BROADCAST_PIECE_LEN)];
        let mut fetch = self
            .client
            .fetch(&location.address, &location.exec_id, wanted);
        let piece = fetch.next_block().await;
        let piece = piece.map_err(|error| ReadError::Fetch(location, error.into()))?;
        let piece = piece.ok_or(ReadError::BroadcastGone(block))?;
        Ok(broadcast.handle_piece(&piece.into_bytes())?)
    }
}

#[derive(Debug, Clone)]
struct Driver {
    env: RpcEnv,
    address: RpcAddress,
}

impl Driver {
    fn new(env: RpcEnv, url: &str) -> Result<Self, RpcError> {
        let url = url.trim().trim_end_matches('/');
        let rest = url.strip_prefix("spark://").unwrap_or(url);
        let address = rest.split_once('@').map_or(rest, |(_, address)| address);
        let address = address.parse()?;
        Ok(Self { env, address })
    }

    async fn ask(&self, request: DriverRequest) -> Result<JavaValue, RpcError> {
        self.endpoint(request).ask(request.message()).await
    }

    async fn check_is_driver(&self) -> Result<(), ReadError> {
        let tracker = self.endpoint(DriverRequest::MapStatuses(0));
        match self
            .env
            .lookup::<JavaValue, JavaValue>(&tracker.address().to_string())
            .await
        {
            Ok(_) => Ok(()),
            Err(RpcError::NotFound(_)) => Err(ReadError::NotADriver(self.address.clone())),
            Err(error) => Err(error.into()),
        }
    }

    fn endpoint(&self, request: DriverRequest) -> EndpointRef<JavaValue, JavaValue> {
        let address = Some(self.address.clone());
        (self.env).endpoint(EndpointAddress::new(request.endpoint(), address))
    }
}

/// The default of `spark.broadcast.blockSize`.
const BROADCAST_PIECE_LEN: u64 = 4 << 20;
