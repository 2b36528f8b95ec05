use std::fmt::Display;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flintwire_runtime::protocol::blocks::BlockMessage;
use flintwire_runtime::{Client, Config, Error, Transport};
use flintwire_shuffle::*;
use flintwire_tests::{Adapter, noise};
use futures::TryStreamExt;
use tempfile::TempDir;

pub(crate) const APP: &str = "app-1";
pub(crate) const EXEC: &str = "7";
pub(crate) const MAP: MapOutputId = MapOutputId::new(1, 2);

/// A service over a root of its own, with one executor registered.
pub(crate) struct Node {
    service: Option<ShuffleService>,
    pub(crate) transport: Transport,
    pub(crate) client: BlockClient,
    pub(crate) layout: DirLayout,
    pub(crate) dir: TempDir,
}

impl Node {
    pub(crate) async fn start(adapter: Adapter) -> Self {
        Self::start_on(adapter.transport(Config::default())).await
    }

    pub(crate) async fn start_on(transport: Transport) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut node = Self {
            service: None,
            client: BlockClient::new(&transport, APP, no_retries()),
            transport,
            layout: layout_in(&dir.path().join("root"), EXEC),
            dir,
        };
        node.restart(node.config()).await;
        node.client
            .register(node.address(), EXEC, &node.layout)
            .await
            .unwrap();
        node
    }

    pub(crate) fn config(&self) -> ServiceConfig {
        ServiceConfig::new(self.path("state"), [self.path("root")])
    }

    pub(crate) fn stop(&mut self) {
        self.service = None;
    }

    pub(crate) async fn shut_down(&mut self) {
        self.service.take().unwrap().shutdown(Duration::ZERO).await;
    }

    pub(crate) async fn restart(&mut self, config: ServiceConfig) {
        self.stop();
        while self.service.is_none() {
            match ShuffleService::start(&self.transport, "127.0.0.1:0", config.clone()).await {
                // The tasks of the one before have yet to end.
                Err(ServiceError::InUse(_)) => self.transport.sleep(POLL).await,
                started => self.service = Some(started.unwrap()),
            }
        }
    }

    /// Starts a service that takes over, and gives the one that has handed over.
    pub(crate) async fn upgrade(
        &mut self,
        config: ServiceConfig,
    ) -> Result<ShuffleService, ServiceError> {
        let new =
            ShuffleService::start(&self.transport, "127.0.0.1:0", config.upgrade(true)).await?;
        assert_eq!(new.local_addr(), self.address());
        let old = self.service.replace(new).unwrap();
        old.handed_over().await;
        Ok(old)
    }

    pub(crate) fn service(&self) -> &ShuffleService {
        self.service.as_ref().unwrap()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn applications(&self) -> Vec<String> {
        let apps = Admin::new(self.path("state")).describe_applications(false);
        apps.unwrap().into_iter().map(|app| app.app_id).collect()
    }

    /// Keeps its files, and gives the number of its executors.
    pub(crate) fn remove_application(&self, app_id: &str) -> usize {
        let removal = Admin::new(self.path("state")).end_application(app_id, false);
        removal.unwrap().unwrap().executors
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.service.as_ref().unwrap().local_addr()
    }

    pub(crate) async fn connect(&self) -> Client {
        self.transport.connect(self.address()).await.unwrap()
    }

    pub(crate) async fn read(&self, block: BlockId) -> Result<Vec<u8>, FetchError> {
        let blocks = contents(self.client.fetch(self.address(), EXEC, [(block, 1)])).await?;
        Ok(blocks.concat())
    }

    pub(crate) fn metric(&self, name: &str) -> u64 {
        let page = self.service.as_ref().unwrap().metrics();
        let prefix = format!("flintwire_shuffle_{name} ");
        let value = page.lines().find_map(|line| line.strip_prefix(&prefix));
        value.expect(name).parse().unwrap()
    }

    pub(crate) async fn until_metric(&self, name: &str, value: u64) {
        while self.metric(name) != value {
            self.transport.sleep(POLL).await;
        }
    }
}

pub(crate) const POLL: Duration = Duration::from_millis(2);

pub(crate) fn no_retries() -> ClientConfig {
    ClientConfig::default()
        .max_retries(0)
        .registration_timeout(flintwire_tests::PATIENCE)
}

/// Two new directories for an executor.
pub(crate) fn layout_in(root: &Path, name: &str) -> DirLayout {
    let dirs = ["a", "b"].map(|disk| format!("{}/{disk}/blockmgr-{name}", root.display()));
    dirs.iter().for_each(|dir| fs::create_dir_all(dir).unwrap());
    DirLayout::new(dirs, 64).unwrap()
}

pub(crate) fn write(layout: &DirLayout, name: &str, content: &[u8]) -> PathBuf {
    let path = layout.path(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    path
}

/// Writes a map output with partitions of these lengths, and gives their contents.
pub(crate) fn write_map(layout: &DirLayout, map: MapOutputId, lengths: &[u64]) -> Vec<Vec<u8>> {
    let content = |(seed, &len)| noise(seed ^ ((map.map_id as u64) << 20), len as usize);
    let partitions: Vec<_> = (0..).zip(lengths).map(content).collect();
    let index = ShuffleIndex::from_lengths(lengths.iter().copied());
    write(layout, &map.index_file(), &index.to_bytes());
    write(layout, &map.data_file(), &partitions.concat());
    partitions
}

pub(crate) async fn contents(fetch: Fetch<Block>) -> Result<Vec<Vec<u8>>, FetchError> {
    fetch
        .map_ok(|block| block.into_bytes().into())
        .try_collect()
        .await
}

pub(crate) async fn ask(peer: &Client, request: BlockMessage) -> Result<BlockMessage, Error> {
    Ok(BlockMessage::decode(&peer.rpc(request.to_bytes()).await?).unwrap())
}

/// Opens a stream by the old protocol.
pub(crate) async fn open(peer: &Client, names: &[&str]) -> Result<i64, Error> {
    open_of(peer, EXEC, names).await
}

pub(crate) async fn open_of(peer: &Client, exec_id: &str, names: &[&str]) -> Result<i64, Error> {
    let block_ids = names.iter().map(|&name| name.into()).collect();
    let request = BlockMessage::OpenBlocks {
        app_id: APP.into(),
        exec_id: exec_id.into(),
        block_ids,
    };
    match ask(peer, request).await? {
        BlockMessage::StreamHandle { stream_id, .. } => Ok(stream_id),
        other => panic!("{other:?}"),
    }
}

#[track_caller]
pub(crate) fn assert_fails<T>(outcome: Result<T, impl Display>, cause: &str) {
    let text = outcome.err().expect(cause).to_string();
    assert!(text.contains(cause), "{text:?} lacks {cause:?}");
}

/// A map task without output writes an index and no data file.
pub(crate) async fn read_output_without_data(
    client: &BlockClient,
    address: SocketAddr,
    layout: &DirLayout,
) {
    let map = MapOutputId::new(3, 0);
    write_map(layout, map, &[0, 0]);
    fs::remove_file(layout.path(&map.data_file())).unwrap();
    let wanted = [(map.block(0), 1), (map.block(1), 1)];
    let blocks = contents(client.fetch(address, EXEC, wanted)).await;
    assert_eq!(blocks, Ok(vec![vec![]; 2]));
}

/// Fetches every kind of block from a service that has `layout` registered, then removes one.
pub(crate) async fn exercise(client: &BlockClient, address: SocketAddr, layout: &DirLayout) {
    let (mut wanted, mut expected) = (Vec::new(), Vec::new());
    for map in [MAP, MapOutputId::new(1, 1 << 40), MapOutputId::new(2, 0)] {
        let partitions = write_map(layout, map, &[10, 0, 4096, 70_000, 1 << 20]);
        wanted.extend([4, 0, 1, 2, 3].map(|reduce_id| map.block(reduce_id)));
        expected.extend([4, 0, 1, 2, 3].map(|reduce_id| partitions[reduce_id].clone()));
        if map != MAP {
            wanted.push(map.batch(0, 4));
            expected.push(partitions[..4].concat());
        }
    }
    let rdd = write(layout, "rdd_9_0", b"persisted");
    wanted.push("rdd_9_0".parse().unwrap());
    expected.push(b"persisted".into());
    let sized = || {
        wanted
            .iter()
            .zip(&expected)
            .map(|(&id, bytes)| (id, bytes.len() as u64))
    };
    assert!(
        contents(client.fetch(address, EXEC, sized()))
            .await
            .unwrap()
            == expected
    );

    let dir = tempfile::tempdir().unwrap();
    let saved = client.fetch_to_dir(address, EXEC, sized(), dir.path());
    let saved: Vec<_> = saved.try_collect().await.unwrap();
    assert!(
        saved
            .iter()
            .map(|block| (block.id(), block.len()))
            .eq(sized())
    );
    assert!(
        saved
            .iter()
            .map(|block| fs::read(block.path()).unwrap())
            .eq(expected)
    );

    let unknown = client.fetch(address, "stranger", [(MAP.block(0), 1)]);
    assert_fails(contents(unknown).await, "Executor is not registered");
    assert_eq!(
        client.remove(address, EXEC, ["rdd_9_0", "rdd_9_1"]).await,
        Ok(1)
    );
    assert!(!rdd.exists());
}
