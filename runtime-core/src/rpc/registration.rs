use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use flintwire_protocol::rpc::{EndpointAddress, Inbox, InboxLimits, RouteError};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::executor::block_on;
use futures::future::join_all;

use super::endpoint::Endpoint;
use super::env::{Peer, RpcEnv};
use super::mailbox::Mailbox;
use super::reference::{EndpointRef, Route};
use super::worker::Worker;
use crate::Transport;
use crate::sync::until;

/// How many messages and events a serial endpoint takes from its inbox at once.
const BATCH: usize = 64;

/// # Endpoints
impl RpcEnv {
    /// Starts `endpoint` under `name`, to handle one message at a time. Fails if the name is taken or
    /// the environment has been shut down.
    pub fn register<E: Endpoint>(
        &self,
        name: &str,
        endpoint: E,
    ) -> Result<EndpointRef<E::Message, E::Reply>, RouteError> {
        self.registration(name, endpoint).register()
    }

    /// The same, with a choice of concurrency, threads and inbox.
    pub fn registration<'a, E: Endpoint>(
        &'a self,
        name: &'a str,
        endpoint: E,
    ) -> EndpointBuilder<'a, E> {
        EndpointBuilder {
            env: self,
            name,
            endpoint,
            limits: InboxLimits::default(),
            stalled_after: Duration::from_secs(1),
            is_isolated: false,
            copy: Box::new(|_| Vec::new()),
        }
    }
}

/// An endpoint about to be registered, and how it is to run. See [`RpcEnv::registration`].
///
/// ```
/// # use flintwire_tokio::rpc::*;
/// #[derive(Clone)]
/// struct Resizer;
/// # impl Endpoint for Resizer { type Message = JavaValue; type Reply = JavaValue; }
///
/// # #[tokio::main] async fn main() -> Result<(), BoxError> {
/// # let env = RpcEnv::client(&flintwire_tokio::transport(Default::default()), RpcConfig::default());
/// let resizer = env.registration("resizer", Resizer).concurrent(4).isolated().register()?;
/// # Ok(()) }
/// ```
#[must_use = "nothing runs until `register` is called"]
pub struct EndpointBuilder<'a, E> {
    env: &'a RpcEnv,
    name: &'a str,
    endpoint: E,
    limits: InboxLimits,
    stalled_after: Duration,
    is_isolated: bool,
    copy: MakeCopies<E>,
}

/// Makes the copies that run beside the endpoint itself.
type MakeCopies<E> = Box<dyn FnOnce(&E) -> Vec<E> + Send>;

impl<'a, E: Endpoint> EndpointBuilder<'a, E> {
    /// Handles up to `bound` messages at once. They are taken in order, but may overlap.
    ///
    /// After `on_start`, the endpoint is cloned until there are `bound`, and each message or event
    /// goes to one that is free. State that they share belongs behind an `Arc`. `on_stop` runs once,
    /// when all have finished.
    pub fn concurrent(mut self, bound: usize) -> Self
    where
        E: Clone,
    {
        self.copy = Box::new(move |endpoint| (1..bound).map(|_| endpoint.clone()).collect());
        self
    }

    /// Gives it a thread of its own, or one for each clone if it is concurrent. It may then block,
    /// and no other endpoint can keep it from running.
    pub fn isolated(mut self) -> Self {
        self.is_isolated = true;
        self
    }

    /// How much its inbox holds before senders wait.
    pub fn inbox(mut self, limits: InboxLimits) -> Self {
        self.limits = limits;
        self
    }

    /// How long it may finish no message, with a full inbox, before it counts as stalled. Asks and
    /// local sends are then refused until it moves again. The default is one second.
    pub fn stalled_after(mut self, time: Duration) -> Self {
        self.stalled_after = time;
        self
    }

    /// Starts the endpoint. Fails if the name is taken or the environment has been shut down.
    pub fn register(self) -> Result<EndpointRef<E::Message, E::Reply>, RouteError> {
        let (env, name, copy, is_isolated) = (self.env, self.name, self.copy, self.is_isolated);
        let mailbox = Arc::new(Mailbox::new(
            name,
            Inbox::new(self.limits, self.stalled_after),
        ));
        let running = RunningEndpoint {
            mailbox: mailbox.clone(),
            _holds_shutdown: env.state.running.lock().clone(),
        };
        env.state.router.write().register(name, mailbox.clone())?;

        let address = EndpointAddress::new(name, env.address().cloned());
        let reference = EndpointRef::new(env.clone(), address, Route::Local);
        let (this, transport) = (reference.clone(), env.transport().clone());
        let new_worker = move |endpoint| Worker {
            endpoint,
            mailbox: mailbox.clone(),
            transport: transport.clone(),
        };
        let mut worker = new_worker(self.endpoint);
        spawn(env.transport(), is_isolated, async move {
            let _running = running;
            worker.start(this).await;
            let mut copies = Vec::new();
            for (endpoint, id) in copy(&worker.endpoint).into_iter().zip(1..) {
                let (mut copy, (done, ended)) = (new_worker(endpoint), oneshot::channel::<()>());
                copies.push(ended);
                spawn(&worker.transport, is_isolated, async move {
                    copy.serve(id, 1).await;
                    drop((copy, done));
                });
            }
            let batch_size = if copies.is_empty() { BATCH } else { 1 };
            worker.serve(0, batch_size).await;
            join_all(copies).await;
            worker.stop().await;
        });
        Ok(reference)
    }
}

impl<E> fmt::Debug for EndpointBuilder<'_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EndpointBuilder")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

fn spawn(
    transport: &Transport,
    is_isolated: bool,
    task: impl Future<Output = ()> + Send + 'static,
) {
    if !is_isolated {
        return transport.spawn(task);
    }
    // A runtime that shuts down drops its tasks, which tells the thread to end.
    let (mut runtime_lives, runtime_ended) = oneshot::channel::<()>();
    transport.spawn(async move { runtime_lives.cancellation().await });
    let job = move || _ = block_on(until(runtime_ended.map(drop), task));
    if let Err(error) = transport.runtime().spawn_thread(Box::new(job)) {
        tracing::error!(%error, "cannot start a thread for an isolated endpoint");
    }
}

/// Ends however the endpoint's task does, so that nobody is left waiting on its mailbox.
struct RunningEndpoint {
    mailbox: Arc<Mailbox<Peer>>,
    _holds_shutdown: Option<Arc<oneshot::Sender<()>>>,
}

impl Drop for RunningEndpoint {
    fn drop(&mut self) {
        self.mailbox.close();
        let cx = Context::from_waker(Waker::noop());
        while self.mailbox.poll_take(&cx, 0, usize::MAX, &mut Vec::new()) == Poll::Ready(true) {}
    }
}
