//! Registers with a standalone Master as a Worker, sends heartbeats, and prints the command of each
//! executor that it is told to launch. Usage: `spark_worker MASTER_HOST:PORT [LISTEN_HOST:PORT]`

use std::time::Duration;

use flintwire_tokio::rpc::deploy::DeployMessage;
use flintwire_tokio::rpc::{BoxError, Endpoint, JavaValue, Peer, RpcConfig, RpcEnv};

struct Worker;

impl Endpoint for Worker {
    type Message = JavaValue;
    type Reply = JavaValue;

    async fn receive(&mut self, message: JavaValue, _: &Peer) -> Result<(), BoxError> {
        match message.to_typed()? {
            DeployMessage::RegisteredWorker { master, .. } => println!("registered with {master}"),
            DeployMessage::LaunchExecutor { app_desc, .. } => {
                let command = app_desc.command;
                println!("launch {:?} {:?}", command.main_class, command.arguments);
            }
            other => println!("{other:?}"),
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let mut args = std::env::args().skip(1);
    let master_address = args.next().ok_or("name the Master, as HOST:PORT")?;
    let listen = args.next().unwrap_or("127.0.0.1:0".into());

    let transport = flintwire_tokio::transport(Default::default());
    let env = RpcEnv::listen(&transport, listen, RpcConfig::default()).await?;
    let worker = env.register("Worker", Worker)?.address().clone();
    let address = env.address().ok_or("the worker does not listen")?;
    let id = format!("worker-{}-{}", address.host(), address.port());

    let uri = format!("spark://Master@{master_address}");
    let master = env.lookup::<JavaValue, JavaValue>(&uri).await?;
    let register = DeployMessage::RegisterWorker {
        id: id.clone(),
        host: address.host().into(),
        port: address.port(),
        worker: worker.clone(),
        cores: 2,
        memory: 2048,
        worker_web_ui_url: String::new(),
        master_address: master_address.parse()?,
        resources: Default::default(),
    };
    master.send(register.into()).await?;

    let worker_id = id;
    let heartbeat = JavaValue::from(DeployMessage::Heartbeat { worker_id, worker });
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        master.send(heartbeat.clone()).await?;
    }
}
