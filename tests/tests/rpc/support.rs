use std::time::Duration;

use flintwire_runtime::rpc::{
    BoxError, Endpoint, EndpointRef, Peer, Responder, RpcAddress, RpcConfig, RpcEnv,
};
use flintwire_runtime::{Config, ConnectionError};
use flintwire_tests::{Adapter, PATIENCE};
use futures::channel::{mpsc, oneshot};
use futures::future::Shared;
use futures::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};

pub(crate) const SOON: Duration = Duration::from_millis(10);

pub(crate) async fn server(adapter: Adapter) -> RpcEnv {
    server_at(adapter, "127.0.0.1:0").await
}

pub(crate) async fn server_at(adapter: Adapter, address: impl ToString) -> RpcEnv {
    let transport = adapter.transport(Config::default());
    RpcEnv::listen(&transport, address, RpcConfig::default())
        .await
        .unwrap()
}

pub(crate) fn client(adapter: Adapter) -> RpcEnv {
    client_with(adapter, RpcConfig::default())
}

pub(crate) fn client_with(adapter: Adapter, config: RpcConfig) -> RpcEnv {
    RpcEnv::client(&adapter.transport(Config::default()), config)
}

/// `target` as `env` reaches it.
pub(crate) fn from<M, R>(env: &RpcEnv, target: &EndpointRef<M, R>) -> EndpointRef<M, R> {
    env.endpoint(target.address().clone())
}

pub(crate) async fn eventually(env: &RpcEnv, holds: impl Fn() -> bool) {
    while !holds() {
        env.transport().sleep(SOON).await;
    }
}

pub(crate) type ActorRef = EndpointRef<Order, u32>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Order {
    Echo(u32),
    Fail,
    Panic,
    Forget,
    /// Answered by the next `Release`.
    Later,
    Release(u32),
    /// Does not return until the gate opens.
    Stall,
    /// The same, blocking its thread.
    Block,
    /// Asks the other, after the gate has opened.
    Relay(ActorRef),
}

/// Does as it is told, and reports each call.
pub(crate) struct Actor {
    log: mpsc::UnboundedSender<String>,
    gate: Shared<oneshot::Receiver<()>>,
    later: Vec<Responder<u32>>,
    reports_events: bool,
}

pub(crate) struct Watch {
    log: mpsc::UnboundedReceiver<String>,
    gate: Option<oneshot::Sender<()>>,
}

pub(crate) fn actor() -> (Actor, Watch) {
    let ((log, lines), (open, gate)) = (mpsc::unbounded(), oneshot::channel());
    let actor = Actor {
        log,
        gate: gate.shared(),
        later: Vec::new(),
        reports_events: false,
    };
    (
        actor,
        Watch {
            log: lines,
            gate: Some(open),
        },
    )
}

/// An actor that has started, under the name `actor`.
pub(crate) async fn spawn(env: &RpcEnv) -> (ActorRef, Watch) {
    let (actor, mut watch) = actor();
    // On a loaded machine, a pause must not count as a stall.
    let reference = env
        .registration("actor", actor)
        .stalled_after(PATIENCE)
        .register()
        .unwrap();
    watch.expect(&["start"]).await;
    (reference, watch)
}

impl Watch {
    pub(crate) fn open_gate(&mut self) {
        self.gate = None;
    }

    pub(crate) async fn next(&mut self) -> String {
        self.log.next().await.expect("the actor has gone")
    }

    pub(crate) async fn expect(&mut self, lines: &[impl AsRef<str>]) {
        for line in lines {
            assert_eq!(self.next().await, line.as_ref());
        }
    }

    pub(crate) fn mute(&mut self) {
        self.log.close();
    }
}

impl Actor {
    pub(crate) fn with_events(self) -> Self {
        Self {
            reports_events: true,
            ..self
        }
    }

    fn note(&self, line: impl Into<String>) -> Result<(), BoxError> {
        // Nobody may be watching.
        let _ = self.log.unbounded_send(line.into());
        Ok(())
    }

    fn event(&self, line: String) -> Result<(), BoxError> {
        if self.reports_events {
            self.note(line)
        } else {
            Ok(())
        }
    }

    async fn obey(&mut self, order: Order) -> Result<u32, BoxError> {
        self.note(format!("{order:?}"))?;
        match order {
            Order::Echo(n) => return Ok(n),
            Order::Fail => return Err("as ordered".into()),
            Order::Panic => std::panic::resume_unwind(Box::new("as ordered")),
            Order::Release(n) => self.later.drain(..).for_each(|asker| asker.reply(n)),
            Order::Stall => assert!(self.gate.clone().await.is_err()),
            Order::Block => {
                let gate = self.gate.clone();
                let blocked = std::thread::spawn(|| futures::executor::block_on(gate));
                assert!(blocked.join().unwrap().is_err());
            }
            Order::Relay(other) => {
                assert!(self.gate.clone().await.is_err());
                return Ok(other.ask(Order::Echo(7)).await?);
            }
            Order::Forget | Order::Later => {}
        }
        Ok(0)
    }
}

impl Clone for Actor {
    fn clone(&self) -> Self {
        Self {
            log: self.log.clone(),
            gate: self.gate.clone(),
            later: Vec::new(),
            ..*self
        }
    }
}

impl Endpoint for Actor {
    type Message = Order;
    type Reply = u32;

    async fn on_start(&mut self, _: ActorRef) -> Result<(), BoxError> {
        self.note("start")
    }

    async fn receive(&mut self, order: Order, _: &Peer) -> Result<(), BoxError> {
        self.obey(order).await.map(drop)
    }

    async fn receive_and_reply(
        &mut self,
        order: Order,
        _: &Peer,
        asker: Responder<u32>,
    ) -> Result<(), BoxError> {
        let outcome = self.obey(order.clone()).await?;
        match order {
            Order::Later => self.later.push(asker),
            Order::Forget => {}
            _ => asker.reply(outcome),
        }
        Ok(())
    }

    async fn on_connected(&mut self, address: &RpcAddress) -> Result<(), BoxError> {
        self.event(format!("connected {address}"))
    }

    async fn on_disconnected(&mut self, address: &RpcAddress) -> Result<(), BoxError> {
        self.event(format!("disconnected {address}"))
    }

    async fn on_network_error(
        &mut self,
        _: &ConnectionError,
        address: &RpcAddress,
    ) -> Result<(), BoxError> {
        self.event(format!("network error {address}"))
    }

    async fn on_error(&mut self, error: BoxError) {
        self.note(format!("error: {error}")).unwrap();
    }

    async fn on_stop(&mut self) -> Result<(), BoxError> {
        self.note("stop")
    }
}
