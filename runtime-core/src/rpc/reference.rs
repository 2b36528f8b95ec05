use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use flintwire_protocol::connection::Retries;
use flintwire_protocol::rpc::{
    EndpointAddress, EnvelopeError, JavaValue, LinkError, Payload, Recipient, RemoteException,
    RouteError, RpcAddress,
};
use futures::FutureExt;
use futures::channel::oneshot;

use super::channel::{Channel, PendingCall, Submission};
use super::config::Timeout;
use super::content::{Content, Request};
use super::env::{Peer, RpcEnv};
use super::error::{CallError, RpcError, separate_refusal};
use super::mailbox::InboxItem;
use super::outbox::SharedOutbox;
use super::responder::{Asker, reply_from};
use crate::sync::until;

/// Sends and asks messages of type `M` of one endpoint, which replies with `R`. Cloning is cheap, and
/// it keeps its environment running.
///
/// Delivery is at most once. A message is queued by the call itself, so those from one environment
/// to one address arrive in the order of the calls, through any of its references, for as long as the
/// connection lasts. The next message after a failure reconnects. Dropping the future of an ask
/// withdraws it if it is still waiting; for a send, see [`send`](Self::send).
///
/// It can be a field of a typed message; for a JVM, see [`to_java`](Self::to_java).
///
/// ```no_run
/// # use flintwire_tokio::rpc::*;
/// # async fn example(env: RpcEnv) -> Result<(), RpcError> {
/// let master: EndpointRef = env.lookup("spark://Master@localhost:7077").await?;
/// let request = JavaValue::case_object("org.apache.spark.deploy.DeployMessages$RequestMasterState");
/// let state = master.ask(request).await?;
/// println!("{:?} workers", state.field("workers").and_then(JavaRef::elements).map(|w| w.len()));
/// # Ok(()) }
/// ```
pub struct EndpointRef<M = JavaValue, R = JavaValue> {
    target: Arc<Target>,
    timeout: Timeout,
    types: PhantomData<fn(M) -> R>,
}

struct Target {
    env: RpcEnv,
    endpoint: EndpointAddress,
    route: Route,
    recipient: Result<Recipient, EnvelopeError>,
    /// The outbox of its address, kept here to spare each message the environment's table.
    outbox: OnceLock<Arc<SharedOutbox>>,
}

pub(super) enum Route {
    Local,
    /// Over the connection dialled to its address. Without an address there is no way.
    Dial,
    /// Down the connection that it came on, until that closes or its address is dialled.
    Back(Arc<Channel>),
}

impl<M: Payload, R: Payload> EndpointRef<M, R> {
    /// Sends a message that is not answered. Success means that it is queued on an open connection,
    /// or in a local inbox; nothing says whether it arrives.
    ///
    /// Dropping the future withdraws the message only if it waits for room: in a full inbox or send
    /// buffer, or behind 1,024 other sends while its classes are tried out. It makes no difference whether
    /// the connection is open or still connecting.
    pub fn send(
        &self,
        message: M,
    ) -> impl Future<Output = Result<(), RpcError>> + Send + use<M, R> {
        let (this, (channel, pending)) = (self.clone(), self.start(message, false));
        pending.map(move |response| {
            // The connection stays open for as long as the message waits.
            drop(channel);
            this.finish(response).map(drop)
        })
    }

    /// Sends a message without waiting, as Spark's `send` does, and logs a failure. Nothing slows the
    /// caller down, so while the endpoint is slower, messages take memory until their timeout.
    pub fn send_and_forget(&self, message: M) {
        self.env().transport().forget(self.send(message));
    }

    /// Sends a message, and gives the reply.
    pub fn ask(&self, message: M) -> impl Future<Output = Result<R, RpcError>> + Send + use<M, R> {
        self.ask_for(message)
    }

    /// Asks, and gives a reply of the request's own type.
    pub fn request<Q: Request + Into<M>>(
        &self,
        request: Q,
    ) -> impl Future<Output = Result<Q::Reply, RpcError>> + Send + use<M, R, Q> {
        self.ask_for(request.into())
    }

    /// Asks again after a [transient](RpcError::is_transient) failure, as often as
    /// [`ask_attempts`](super::RpcConfig::ask_attempts) allows. The endpoint may get the message more
    /// than once, so it must be safe to repeat.
    pub async fn ask_with_retries(&self, message: M) -> Result<R, RpcError>
    where
        M: Clone,
    {
        let config = &self.env().state.config;
        let mut retries = Retries::for_attempts(config.ask_attempts, config.retry_wait);
        loop {
            let asked = self.ask(message.clone());
            let error = match asked.await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            let Some(wait) = retries.handle_failure(error.is_transient()) else {
                return Err(error);
            };
            tracing::debug!(%error, "asking again");
            self.env().transport().sleep(wait).await;
        }
    }

    fn ask_for<T: Payload>(
        &self,
        message: M,
    ) -> impl Future<Output = Result<T, RpcError>> + Send + use<M, R, T> {
        let (this, (channel, pending)) = (self.clone(), self.start(message, true));
        pending.map(move |response| {
            let content = this.finish(response)?;
            let (env, is_local) = (this.env().clone(), channel.is_none());
            let reply: T = Peer { env, channel }.read(content)?;
            match (reply.as_java().filter(|_| is_local)).and_then(RemoteException::from_reply) {
                Some(exception) => Err(RpcError::Failed(exception.into())),
                None => Ok(reply),
            }
        })
    }

    /// Gives the message its place in the order, and says which connection it is on.
    fn start(&self, message: M, is_ask: bool) -> (Option<Arc<Channel>>, PendingCall) {
        let start = || {
            if self.is_local() {
                let content = Content::Local(Box::new(message));
                return Ok((None, self.start_locally(content, is_ask)?));
            }
            let recipient = self.target.recipient.as_ref().map_err(Clone::clone)?;
            let submission = Submission {
                message: recipient.message(message)?,
                is_ask,
                timeout: self.timeout.duration,
            };
            // Once the session has a message it keeps the time, with one timer for all of them.
            Ok(match self.post(submission)? {
                (channel, held @ PendingCall::Held(_)) => (Some(channel), self.in_time(held)),
                (channel, pending) => (Some(channel), pending),
            })
        };
        start().unwrap_or_else(|error| (None, PendingCall::ended(Err(error))))
    }
}

impl<M, R> EndpointRef<M, R> {
    /// The endpoint's name and address. It displays as its URI.
    pub fn address(&self) -> &EndpointAddress {
        &self.target.endpoint
    }

    /// The environment that it sends from.
    pub fn env(&self) -> &RpcEnv {
        &self.target.env
    }

    /// A reference to the same endpoint with another timeout than the environment's.
    #[must_use]
    pub fn with_timeout(&self, duration: Duration) -> Self {
        let setting = "EndpointRef::with_timeout";
        Self {
            timeout: Timeout { duration, setting },
            ..self.clone()
        }
    }

    /// A reference to an endpoint that a reply from this one has named. See [`Peer::endpoint`].
    pub fn resolve<N, S>(&self, endpoint: EndpointAddress) -> EndpointRef<N, S> {
        let channel = match &self.target.route {
            Route::Dial => return self.env().endpoint(endpoint),
            Route::Back(channel) => Some(channel.clone()),
            Route::Local => None,
        };
        let env = self.env().clone();
        Peer { env, channel }.endpoint(endpoint)
    }

    /// An `RpcEndpointRef` for a JVM. It is `None` unless the endpoint is one of this environment's,
    /// because a JVM sends everything for it down the connection on which it came.
    pub fn to_java(&self) -> Option<JavaValue> {
        self.is_local()
            .then(|| JavaValue::endpoint(self.address(), self.timeout.duration))
    }

    pub(super) fn new(env: RpcEnv, endpoint: EndpointAddress, route: Route) -> Self {
        Self {
            timeout: env.state.config.ask_timeout,
            target: Arc::new(Target {
                recipient: Recipient::new(env.address(), &endpoint),
                outbox: OnceLock::new(),
                env,
                endpoint,
                route,
            }),
            types: PhantomData,
        }
    }

    pub(super) fn is_local(&self) -> bool {
        matches!(self.target.route, Route::Local)
    }

    /// Gives a remote message to a link or an outbox, and says which connection it is for.
    fn post(&self, submission: Submission) -> Result<(Arc<Channel>, PendingCall), RouteError> {
        let has_address = self.address().address().is_some();
        let came_on = match &self.target.route {
            Route::Back(back) if !has_address || !back.client.is_closed() => Some(back),
            _ => None,
        };
        if let Some(back) = came_on {
            let link = back.link.machine.lock();
            if !has_address || !back.link.uses_outbox.load(Ordering::Relaxed) {
                return Ok((back.clone(), back.post(link, submission)));
            }
        } else {
            self.env().check_running()?;
        }
        let (outbox, address) = self.outbox()?;
        outbox.post(submission, came_on, || self.env().dial(address))
    }

    fn outbox(&self) -> Result<(&Arc<SharedOutbox>, &RpcAddress), RouteError> {
        let not_found = || RouteError::NotFound(self.address().name().into());
        let address = self.address().address().ok_or_else(not_found)?;
        let from_table = || self.env().state.outboxes.get(address);
        Ok((self.target.outbox.get_or_init(from_table), address))
    }

    fn start_locally(&self, content: Content, is_ask: bool) -> Result<PendingCall, CallError> {
        let (env, (reply_to, endpoint)) = (self.env(), is_ask.then(oneshot::channel).unzip());
        let now = env.transport().now();
        let message = InboxItem::Message {
            content,
            from: Peer {
                env: env.clone(),
                channel: None,
            },
            asker: reply_to.map(Asker::Local),
            posted: now,
        };
        let waiting = env.mailbox(self.address().name())?.post(message, now)?;
        if waiting.is_none() && !is_ask {
            return Ok(PendingCall::ended(Ok(Content::EMPTY)));
        }
        let target = self.target.clone();
        Ok(self.in_time(async move {
            if let Some(waiting) = waiting {
                waiting.wait(target.env.transport()).await?;
            }
            let Some(endpoint) = endpoint else {
                return Ok(Content::EMPTY);
            };
            let reply = reply_from(endpoint).await;
            Ok(reply.map_err(|text| LinkError::from_trace(&text, target.endpoint.name()))?)
        }))
    }

    /// The reply in `response`, or the failure that it stands for.
    fn finish(&self, response: Result<Content, CallError>) -> Result<Content, RpcError> {
        let explain = |error: CallError| error.about(self.address(), self.timeout);
        let outcome = match response {
            Ok(Content::Remote(body)) => Ok(body),
            Err(CallError::Transport(error)) => separate_refusal(Err(error)).map_err(explain)?,
            local_or_failed => return local_or_failed.map_err(explain),
        };
        let limits = &self.env().state.config.payload_limits;
        let reply = LinkError::read_reply(outcome, self.address().name(), limits);
        reply.map(Content::Remote).map_err(|e| explain(e.into()))
    }

    /// `work`, under a timeout that runs from now.
    fn in_time(
        &self,
        work: impl Future<Output = Result<Content, CallError>> + Send + 'static,
    ) -> PendingCall {
        let outcome = until(self.env().transport().sleep(self.timeout.duration), work);
        PendingCall::Other(
            (outcome.map(|outcome| outcome.unwrap_or(Err(CallError::TIMED_OUT)))).boxed(),
        )
    }
}

impl<M, R> Clone for EndpointRef<M, R> {
    fn clone(&self) -> Self {
        Self {
            target: self.target.clone(),
            timeout: self.timeout,
            types: PhantomData,
        }
    }
}

impl<M, R> fmt::Debug for EndpointRef<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "EndpointRef({})", self.address())
    }
}

/// # References
impl RpcEnv {
    /// A reference to `spark://name@host:port`, once its environment has said that it exists.
    pub async fn lookup<M, R>(&self, uri: &str) -> Result<EndpointRef<M, R>, RpcError> {
        let reference = self.endpoint(uri.parse()?);
        let timeout = self.state.config.lookup_timeout;
        let name = reference.address().name();
        let check = async {
            if reference.is_local() {
                return Ok(self.mailbox(name).map(drop)?);
            }
            self.check_running()?;
            let (outbox, address) = reference.outbox()?;
            let channel = outbox.connection(|| self.dial(address))?;
            let pending = channel.call(Duration::MAX, |link, caller| link.look_up(name, caller));
            pending.await.map(drop)
        };
        let checked = self.transport().timeout(timeout.duration, check).await;
        let checked = checked.unwrap_or(Err(CallError::TIMED_OUT));
        checked.map_err(|error| error.about(reference.address(), timeout))?;
        Ok(reference)
    }

    /// A reference to an endpoint that need not exist yet. Nothing is sent.
    ///
    /// Messages to this environment's own address touch no socket, and are not serialized.
    pub fn endpoint<M, R>(&self, endpoint: EndpointAddress) -> EndpointRef<M, R> {
        let route = match endpoint.address() {
            Some(address) if Some(address) == self.address() => Route::Local,
            _ => Route::Dial,
        };
        EndpointRef::new(self.clone(), endpoint, route)
    }
}

impl Peer {
    /// A reference to an endpoint that this peer has named, as with [`JavaRef::as_endpoint`].
    ///
    /// One of the peer's own is reached over the connection that the message came on, so a peer that
    /// does not listen can be called back. While this environment has dialled the peer's address
    /// itself, that connection is used instead, so that all messages to the peer keep one order.
    ///
    /// [`JavaRef::as_endpoint`]: super::JavaRef::as_endpoint
    pub fn endpoint<M, R>(&self, endpoint: EndpointAddress) -> EndpointRef<M, R> {
        let route = match (&self.channel, endpoint.address()) {
            (Some(back), address) if address.is_none() || address == back.link.advertised.get() => {
                Route::Back(back.clone())
            }
            (None, None) => Route::Local,
            _ => return self.env.endpoint(endpoint),
        };
        EndpointRef::new(self.env.clone(), endpoint, route)
    }
}
