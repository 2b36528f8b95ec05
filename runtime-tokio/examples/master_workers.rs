//! A master and three workers, as in Spark's standalone mode. Workers register and send heartbeats,
//! and the master gives each a task. One worker then exits and another hangs; the master notices both.
//!
//! The workers do not listen: the master calls them back through the references they register with.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use flintwire_tokio::rpc::{
    BoxError, Endpoint, EndpointRef, Peer, Responder, RpcAddress, RpcConfig, RpcEnv,
};
use flintwire_tokio::{Config, Transport};
use futures::StreamExt;
use futures::channel::mpsc;
use serde::{Deserialize, Serialize};

const HEARTBEAT: Duration = Duration::from_millis(50);
const WORKER_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
enum ToMaster {
    Register {
        id: u32,
        worker: EndpointRef<Square, u64>,
    },
    Heartbeat {
        id: u32,
    },
    CheckWorkers,
}

#[derive(Serialize, Deserialize)]
struct Square(u64);

struct Master {
    workers: BTreeMap<u32, Registered>,
    lost: mpsc::UnboundedSender<u32>,
}

struct Registered {
    address: Option<RpcAddress>,
    last_heard: Instant,
}

impl Master {
    fn lose(&mut self, why: &str, is_lost: impl Fn(&Registered) -> bool) -> Result<(), BoxError> {
        let lost = self.workers.iter().filter(|(_, worker)| is_lost(worker));
        for id in lost.map(|(&id, _)| id).collect::<Vec<_>>() {
            println!("master: lost worker {id}: {why}");
            self.workers.remove(&id);
            self.lost.unbounded_send(id)?;
        }
        Ok(())
    }
}

impl Endpoint for Master {
    type Message = ToMaster;
    type Reply = ();

    async fn on_start(&mut self, this: EndpointRef<ToMaster, ()>) -> Result<(), BoxError> {
        tokio::spawn(repeat(this, || ToMaster::CheckWorkers));
        Ok(())
    }

    async fn receive_and_reply(
        &mut self,
        message: ToMaster,
        from: &Peer,
        asker: Responder<()>,
    ) -> Result<(), BoxError> {
        let ToMaster::Register { id, worker } = message else {
            return Err("only a registration is answered".into());
        };
        let square = worker.ask(Square(id.into())).await?;
        println!("master: worker {id} has registered, and says that {id} squared is {square}");
        let (address, last_heard) = (from.address().cloned(), Instant::now());
        self.workers.insert(
            id,
            Registered {
                address,
                last_heard,
            },
        );
        asker.reply(());
        Ok(())
    }

    async fn receive(&mut self, message: ToMaster, _: &Peer) -> Result<(), BoxError> {
        match message {
            ToMaster::Heartbeat { id } => {
                let worker = self
                    .workers
                    .get_mut(&id)
                    .ok_or("a heartbeat from an unknown worker")?;
                worker.last_heard = Instant::now();
                Ok(())
            }
            ToMaster::CheckWorkers => self.lose("no heartbeat", |worker| {
                worker.last_heard.elapsed() > WORKER_TIMEOUT
            }),
            ToMaster::Register { .. } => Err("a registration must be asked".into()),
        }
    }

    async fn on_disconnected(&mut self, address: &RpcAddress) -> Result<(), BoxError> {
        self.lose("disconnected", |worker| {
            worker.address.as_ref() == Some(address)
        })
    }
}

struct Worker;

impl Endpoint for Worker {
    type Message = Square;
    type Reply = u64;

    async fn receive_and_reply(
        &mut self,
        Square(n): Square,
        _: &Peer,
        asker: Responder<u64>,
    ) -> Result<(), BoxError> {
        asker.reply(n * n);
        Ok(())
    }
}

/// Gives the worker's environment, and the task that sends its heartbeats.
async fn start_worker(
    transport: &Transport,
    id: u32,
    master: &str,
) -> Result<(RpcEnv, tokio::task::JoinHandle<()>), BoxError> {
    let env = RpcEnv::client(transport, RpcConfig::default());
    let worker = env.register("worker", Worker)?;
    let master: EndpointRef<ToMaster, ()> = env.lookup(master).await?;
    master.ask(ToMaster::Register { id, worker }).await?;
    Ok((
        env,
        tokio::spawn(repeat(master, move || ToMaster::Heartbeat { id })),
    ))
}

async fn repeat(master: EndpointRef<ToMaster, ()>, message: impl Fn() -> ToMaster) {
    while master.send(message()).await.is_ok() {
        tokio::time::sleep(HEARTBEAT).await;
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let transport = flintwire_tokio::transport(Config::default());
    let env = RpcEnv::listen(&transport, "127.0.0.1:0", RpcConfig::default()).await?;
    let (lost, losses) = mpsc::unbounded();
    let workers = BTreeMap::new();
    let uri = env
        .register("master", Master { workers, lost })?
        .address()
        .to_string();

    let _steady = start_worker(&transport, 1, &uri).await?;
    let (exiting, _) = start_worker(&transport, 2, &uri).await?;
    let (_hanging, heartbeats) = start_worker(&transport, 3, &uri).await?;

    exiting.shutdown(Duration::from_secs(5)).await;
    heartbeats.abort();
    let expected = losses.filter(|&id| std::future::ready(id != 1)).take(2);
    assert_eq!(expected.collect::<Vec<_>>().await.len(), 2);
    env.shutdown(Duration::from_secs(5)).await;
    Ok(())
}

#[test]
fn the_master_notices_both_losses() {
    main().unwrap();
}
