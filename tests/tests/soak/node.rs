//! The program of a node: this test again, as a child that serves, asks, and obeys its input.

use std::alloc::System;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::{env, fs, io, mem, panic, process};

use fastrand::Rng;
use flintwire_runtime::rpc::{RpcConfig, RpcEnv};
use flintwire_runtime::{Server, Transport};
use flintwire_shuffle::{AppConfig, BlockClient, ClientConfig, ShuffleMergeId, ShuffleService};
use flintwire_tests::Adapter;
use futures::FutureExt;
use futures::future::join_all;
use rustix::process::{Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use crate::data::{Data, Piece};
use crate::keys::Keys;
use crate::services::{
    self, APP, ENDPOINT, EXECUTOR, MODES, Mirror, PORTS_PER_MODE, Pieces, SHARED_SECRET,
};
use crate::tally::Tally;
use crate::tenant::until_saved;
use crate::traffic::Route;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

pub(crate) const ROLE_VARIABLE: &str = "FLINTWIRE_SOAK_NODE";

/// Sets a node's replies apart from the test runner's lines.
pub(crate) const REPLY: &str = "reply:";

const WORKERS: usize = 8;

#[derive(Serialize, Deserialize)]
pub(crate) struct Role {
    pub(crate) index: usize,
    /// Higher than any that this node used before it was killed.
    pub(crate) first_merge_id: i32,
    pub(crate) data_seed: u64,
    pub(crate) traffic_seed: u64,
    pub(crate) dir: PathBuf,
    /// The proxy's ports for the other nodes, in the order in which each announces its own.
    pub(crate) others: Vec<SocketAddr>,
}

/// A node's first reply.
#[derive(Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub(crate) addresses: Vec<SocketAddr>,
    /// How many it had before its first connection.
    pub(crate) descriptors: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Order {
    TryEverything,
    StartTraffic,
    /// The reply comes once every request has its outcome.
    StopTraffic,
    /// Gives a connection in each mode more to write than a stalled proxy takes.
    Flood,
    TakeTally,
    MeasureHeap,
}

impl Role {
    pub(crate) fn of_this_process() -> Option<Self> {
        Some(serde_json::from_str(&env::var(ROLE_VARIABLE).ok()?).unwrap())
    }

    pub(crate) fn adapter(&self) -> Adapter {
        Adapter::ALL[self.index % 2]
    }
}

pub(crate) fn run(role: &Role) {
    // Runtimes and handlers survive a panic, which must not go unnoticed here.
    let file_size = getrlimit(Resource::Fsize);
    panic::set_hook(Box::new(move |panic| {
        // Its standard error is a file too.
        let _ = setrlimit(Resource::Fsize, file_size);
        eprintln!("{panic}");
        process::exit(1);
    }));
    let adapter = role.adapter();
    let data = Arc::new(Data::new(role.data_seed, &role.dir));
    let keys = Keys::in_dir(&role.dir);
    let transports = MODES.map(|mode| (mode, adapter.transport(services::config(mode, &keys))));
    let _listeners = adapter.block_on(serve(role.index, &transports, &data, &keys));

    let tally = Arc::<Mutex<Tally>>::default();
    let (ports, _) = role.others.as_chunks::<PORTS_PER_MODE>();
    let stage = ShuffleMergeId::new(role.index as i32, role.first_merge_id);
    let routes: Arc<[Route]> = (ports.iter().zip(transports.iter().cycle()))
        .map(|(&ports, (mode, transport))| {
            Route::new(mode, transport, ports, stage, data.clone(), tally.clone())
        })
        .collect();

    let mut rng = Rng::with_seed(role.traffic_seed);
    let (is_stopping, mut workers) = (Arc::new(AtomicBool::new(false)), Vec::new());
    for line in io::stdin().lines() {
        match serde_json::from_str(&line.unwrap()).unwrap() {
            Order::TryEverything => {
                let tries = routes.iter().map(|route| route.try_everything(rng.fork()));
                adapter.block_on(join_all(tries));
                reply(());
            }
            Order::StartTraffic => {
                for _ in 0..WORKERS {
                    let work = work(routes.clone(), rng.fork(), is_stopping.clone());
                    let (work, handle) = work.remote_handle();
                    transports[0].1.spawn(work);
                    workers.push(handle);
                }
                reply(());
            }
            Order::StopTraffic => {
                is_stopping.store(true, Relaxed);
                adapter.block_on(join_all(mem::take(&mut workers)));
                reply(());
            }
            Order::Flood => {
                for (index, (_, transport)) in transports.iter().enumerate() {
                    let (routes, piece) = (routes.clone(), Piece::of_len(1 << 20, &mut rng));
                    transport.spawn(async move { routes[index].flood(piece).map(drop).await });
                }
                reply(());
            }
            Order::TakeTally => reply(mem::take(&mut *tally.lock().unwrap())),
            Order::MeasureHeap => {
                let heap = HEAP.stats();
                reply(heap.bytes_allocated - heap.bytes_deallocated);
            }
        }
    }
}

/// Starts every service, and greets the parent.
async fn serve(
    node: usize,
    transports: &[(&str, Transport)],
    data: &Arc<Data>,
    keys: &Keys,
) -> Vec<(Server, RpcEnv, ShuffleService)> {
    const ANY_PORT: &str = "127.0.0.1:0";
    let is_first_life = !data.state_dir(node).exists();
    let (mut listeners, mut addresses) = (Vec::new(), Vec::new());
    for (mode, transport) in transports {
        let pieces = transport.listen(ANY_PORT, Pieces::new(data.clone()));
        let env = RpcEnv::listen(transport, ANY_PORT, RpcConfig::default());
        let config = services::shuffle_config(node, mode, data);
        let blocks = ShuffleService::start(transport, ANY_PORT, config);
        let (pieces, env) = (pieces.await.unwrap(), env.await.unwrap());
        let blocks = blocks.await.unwrap();
        env.register(ENDPOINT, Mirror).unwrap();
        let mirror = env.local_addr().unwrap();
        addresses.extend([pieces.local_addr(), mirror, blocks.local_addr()]);
        listeners.push((pieces, env, blocks));
    }
    let descriptors = lasting_descriptors(keys);

    // After a kill, the secrets and registrations must come back from the disk.
    if is_first_life {
        let (config, layout) = (
            ClientConfig::default().registration_attempts(30),
            data.layout(),
        );
        for ((mode, transport), (.., blocks)) in transports.iter().zip(&listeners) {
            let app = match services::AES_MODES.contains(mode) {
                true => AppConfig::default().secret(SHARED_SECRET),
                false => AppConfig::default(),
            };
            until_saved(|| blocks.admin().add_application(APP, app.clone()));
            let (address, merge_dir) = (blocks.local_addr(), format!("merge-{node}-{mode}"));
            data.make_merge_dir(&merge_dir);
            let client = BlockClient::new(transport, APP, config.clone());
            let registered = client.register_for_merging(address, EXECUTOR, &layout, &merge_dir);
            registered.await.unwrap();
        }
    }
    reply(Greeting {
        addresses,
        descriptors,
    });
    listeners
}

/// Leaves out the listing itself, and a TLS file that is being read again at this moment.
fn lasting_descriptors(keys: &Keys) -> usize {
    let tls = keys.dir.canonicalize().unwrap();
    let entries = fs::read_dir("/proc/self/fd").unwrap();
    let targets = entries.flat_map(|entry| entry.unwrap().path().read_link());
    targets.filter(|target| !target.starts_with(&tls)).count() - 1
}

async fn work(routes: Arc<[Route]>, mut rng: Rng, is_stopping: Arc<AtomicBool>) {
    while !is_stopping.load(Relaxed) {
        routes[rng.usize(..routes.len())].burst(&mut rng).await;
    }
}

fn reply(value: impl Serialize) {
    println!("{REPLY}{}", serde_json::to_string(&value).unwrap());
}
