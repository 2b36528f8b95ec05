//! An application with a secret of its own, which an operator adds to one service and removes.
//!
//! It bypasses the proxy, so that a refusal cannot be mistaken for a cut.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;
use flintwire_runtime::protocol::blocks::BlockMessage;
use flintwire_runtime::protocol::connection::SecurityErrorKind;
use flintwire_runtime::{Client, ConnectionError, Error, MergedBlockId, Transport};
use flintwire_shuffle::{
    Admin, AppConfig, BlockClient, BlockError, ClientConfig, DirLayout, MapOutputId, ServiceError,
    ShuffleIndex,
};
use flintwire_tests::Adapter;

use crate::data::{Data, Piece, replace_file};
use crate::outcome::Outcome;
use crate::services::{self, APP, EXECUTOR, SHARED_SECRET};
use crate::tally::{Operation, Tally};

const MAP: MapOutputId = MapOutputId::new(0, 0);

pub(crate) struct Tenant {
    /// The node and the mode of its service.
    pub(crate) home: (usize, &'static str),
    admin: Admin,
    id: String,
    secret: String,
    dir: PathBuf,
    block: Piece,
}

impl Tenant {
    /// Adds it to the service at `address`, and registers an executor with one block.
    pub(crate) fn add(
        home: (usize, &'static str),
        address: SocketAddr,
        data: &Data,
        rng: &mut Rng,
    ) -> Self {
        let id = format!("app-{}", rng.u64(..));
        let tenant = Self {
            home,
            admin: Admin::new(data.state_dir(home.0).join(home.1)),
            secret: rng.u128(..).to_string(),
            dir: data.tenant_root().join(&id),
            block: Piece::up_to(16, rng),
            id,
        };
        let layout = DirLayout::new([tenant.dir.display().to_string()], 1).unwrap();
        let index = ShuffleIndex::from_lengths([tenant.block.len as u64]);
        replace_file(&layout.path(&MAP.index_file()), &index.to_bytes());
        replace_file(&layout.path(&MAP.data_file()), &data.bytes(tenant.block));

        let config = (AppConfig::default().secret(&tenant.secret)).confine_to([&tenant.dir]);
        until_saved(|| tenant.admin.add_application(&tenant.id, config.clone()));
        let client = tenant.client();
        (Adapter::Tokio.block_on(client.register(address, EXECUTOR, &layout))).unwrap();
        tenant
    }

    /// Its own secret works. The secret of the service's other application does not.
    pub(crate) fn check_admitted(&self, address: SocketAddr, data: &Data, tally: &mut Tally) {
        let client = self.client();
        let block = Adapter::Tokio.block_on(async {
            loop {
                let mut fetch = client.fetch(address, EXECUTOR, [(MAP.block(0), 1)]);
                match fetch.next_block().await {
                    Ok(block) => break block.unwrap().into_bytes(),
                    Err(error) => _ = Outcome::from(error.cause),
                }
            }
        });
        data.check(self.block, &block);
        self.check_refused(address, SHARED_SECRET, tally);
    }

    /// It can neither read the other application's blocks, nor register their directory as its own.
    pub(crate) fn check_confined(&self, address: SocketAddr, data: &Data, tally: &mut Tally) {
        let open = BlockMessage::OpenBlocks {
            app_id: APP.into(),
            exec_id: EXECUTOR.into(),
            block_ids: vec![MAP.block(0).to_string()],
        };
        let merged = MergedBlockId {
            app_id: APP.into(),
            shuffle_id: 0,
            shuffle_merge_id: 0,
            reduce_id: 0,
        };
        let (transport, client) = (self.transport(&self.secret), self.client());
        let read_plain = async || {
            let peer = transport.connect(address).await?;
            Ok(peer.rpc(open.to_bytes()).await.map(drop)?)
        };
        let read_merged = async || {
            let peer = transport.connect(address).await?;
            Ok(peer
                .fetch_merged_block_meta(merged.clone())
                .await
                .map(drop)?)
        };
        let register = async || client.register(address, "2", &data.layout()).await;
        expect_refusal(read_plain, "not authorized");
        expect_refusal(read_merged, "not authorized");
        expect_refusal(register, "not within application");
        tally.count(Operation::TrespassRefused);
    }

    /// Removes it, with its files and its connections.
    pub(crate) fn remove(&self, address: SocketAddr) {
        let peer = Adapter::Tokio.block_on(self.connect(address));
        until_saved(|| self.admin.end_application(&self.id, true).map(drop));
        assert!(!self.dir.exists(), "{} has left its files", self.id);
        Adapter::Tokio.block_on(peer.closed());
    }

    pub(crate) fn check_removed(&self, address: SocketAddr, tally: &mut Tally) {
        self.check_refused(address, &self.secret, tally);
    }

    fn check_refused(&self, address: SocketAddr, secret: &str, tally: &mut Tally) {
        let transport = self.transport(secret);
        Adapter::Tokio.block_on(async {
            loop {
                match transport.connect(address).await {
                    Ok(_) => panic!("{} is let in with the secret {secret}", self.id),
                    Err(Error::Closed(ConnectionError::Security(error)))
                        if error.kind() == SecurityErrorKind::Authentication =>
                    {
                        break;
                    }
                    Err(error) => _ = Outcome::from(error),
                }
            }
        });
        tally.count(Operation::SecretRefused);
    }

    async fn connect(&self, address: SocketAddr) -> Client {
        loop {
            match self.transport(&self.secret).connect(address).await {
                Ok(peer) => return peer,
                Err(error) => _ = Outcome::from(error),
            }
        }
    }

    fn client(&self) -> BlockClient {
        let config = ClientConfig::default()
            .registration_attempts(30)
            .retry_wait(Duration::from_millis(20));
        BlockClient::new(&self.transport(&self.secret), &self.id, config)
    }

    fn transport(&self, secret: &str) -> Transport {
        let config = services::aes_config(self.home.1, secret);
        Adapter::Tokio.transport(config).with_app_id(&self.id)
    }
}

/// Repeats `request` until the service answers, since a busy machine can make it time out.
#[track_caller]
fn expect_refusal(request: impl AsyncFn() -> Result<(), BlockError>, cause: &str) {
    let refusal = Adapter::Tokio.block_on(async {
        loop {
            match request().await {
                Ok(()) => break "no refusal".to_owned(),
                Err(BlockError::Transport(Error::Remote(error))) => break error.text().into(),
                Err(error) => _ = Outcome::from(error),
            }
        }
    });
    assert!(refusal.contains(cause), "{refusal}");
}

/// A change that is not yet in the store would not survive the next kill.
pub(crate) fn until_saved(change: impl Fn() -> Result<(), ServiceError>) {
    let mut outcomes = (0..10).map(|_| change());
    let saved = outcomes.find(|outcome| !matches!(outcome, Err(ServiceError::Unsaved(_))));
    saved.expect("the store stays unwritable").unwrap();
}
