//! The program of a node: this test again, as a child that serves, asks, and obeys its input.

use std::alloc::System;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs, io, mem, panic, process};

use fastrand::Rng;
use flintwire_runtime::rpc::{RpcConfig, RpcEnv};
use flintwire_runtime::{Server, Transport};
use flintwire_shuffle::{BlockClient, ClientConfig, ServiceConfig, ShuffleService};
use flintwire_tests::Adapter;
use futures::FutureExt;
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use crate::data::{Data, Piece};
use crate::services::{self, APP, ENDPOINT, EXECUTOR, MODES, Mirror, PORTS_PER_MODE, Pieces};
use crate::tally::Tally;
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
    panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::exit(1);
    }));
    let adapter = role.adapter();
    let data = Arc::new(Data::new(role.data_seed, &role.dir));
    let transports = MODES.map(|mode| (mode, adapter.transport(services::config(mode))));
    let _listeners = adapter.block_on(serve(role, &transports, &data));

    let tally = Arc::<Mutex<Tally>>::default();
    let (ports, _) = role.others.as_chunks::<PORTS_PER_MODE>();
    let routes: Arc<[Route]> = (ports.iter().zip(transports.iter().cycle()))
        .map(|(&ports, (mode, transport))| {
            Route::new(mode, transport, ports, data.clone(), tally.clone())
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
    role: &Role,
    transports: &[(&str, Transport)],
    data: &Arc<Data>,
) -> Vec<(Server, RpcEnv, ShuffleService)> {
    const ANY_PORT: &str = "127.0.0.1:0";
    let state = role.dir.join(format!("state-{}", role.index));
    let is_first_life = !state.exists();
    let (mut listeners, mut addresses) = (Vec::new(), Vec::new());
    for (mode, transport) in transports {
        let pieces = transport.listen(ANY_PORT, Pieces::new(data.clone()));
        let env = RpcEnv::listen(transport, ANY_PORT, RpcConfig::default());
        let config = ServiceConfig::new(state.join(mode), [data.shuffle_root()])
            .sweep_interval(Duration::from_secs(1));
        let blocks = ShuffleService::start(transport, ANY_PORT, config);
        let (pieces, env) = (pieces.await.unwrap(), env.await.unwrap());
        let blocks = blocks.await.unwrap();
        env.register(ENDPOINT, Mirror).unwrap();
        let mirror = env.local_addr().unwrap();
        addresses.extend([pieces.local_addr(), mirror, blocks.local_addr()]);
        listeners.push((pieces, env, blocks));
    }
    // The listing is one of them.
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().count() - 1;

    // After a kill, the registrations must come back from the disk.
    if is_first_life {
        let config = ClientConfig::default().registration_attempts(30);
        for ((_, transport), (.., blocks)) in transports.iter().zip(&listeners) {
            let (client, layout) = (
                BlockClient::new(transport, APP, config.clone()),
                data.layout(),
            );
            let registered = client.register(blocks.local_addr(), EXECUTOR, &layout);
            registered.await.unwrap();
        }
    }
    reply(Greeting {
        addresses,
        descriptors,
    });
    listeners
}

async fn work(routes: Arc<[Route]>, mut rng: Rng, is_stopping: Arc<AtomicBool>) {
    while !is_stopping.load(Relaxed) {
        routes[rng.usize(..routes.len())].burst(&mut rng).await;
    }
}

fn reply(value: impl Serialize) {
    println!("{REPLY}{}", serde_json::to_string(&value).unwrap());
}
