use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flintwire_protocol::rpc::{Envelope, EnvelopeError, Probe};

use super::config::Timeout;
use super::content::Content;
use super::error::Fault;
use super::link::{Kind, Link, Posted};
use super::mailbox::{Letter, Place};
use super::responder::{self, Reply};
use super::{
    EndpointAddress, JavaValue, Payload, Peer, RemoteException, RouteError, RpcEnv, RpcError,
};

/// Sends and asks messages of type `M` of one endpoint, which replies with `R`. Cloning is cheap, and
/// it keeps its environment running.
///
/// Delivery is at most once. A message is queued by the call itself, so those from one environment
/// to one address arrive in the order of the calls, for as long as the connection lasts. The next
/// message after a failure reconnects. Dropping a future withdraws a message that is still waiting.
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
    header: Result<Vec<u8>, EnvelopeError>,
}

pub(super) enum Route {
    Local,
    /// Through the outbox for its address. Without an address there is no way.
    Outbox,
    /// Down the connection that it came on, and through the outbox once that has closed.
    Back(Arc<Link>),
}

/// A message that has its place in the order.
enum Started {
    Local(Option<Place>, Option<Reply>, Instant),
    Remote(Arc<Link>, Posted, Option<Instant>),
}

impl<M: Payload, R: Payload> EndpointRef<M, R> {
    /// Sends a message that is not answered. Success means that it is queued on an open connection,
    /// or in a local inbox; nothing says whether it arrives.
    pub fn send(
        &self,
        message: M,
    ) -> impl Future<Output = Result<(), RpcError>> + Send + use<M, R> {
        let (this, started) = (self.clone(), self.start(Kind::Send, message));
        async move { this.finish(started).await.map(drop) }
    }

    /// Sends a message, and gives the reply.
    pub fn ask(&self, message: M) -> impl Future<Output = Result<R, RpcError>> + Send + use<M, R> {
        let (this, started) = (self.clone(), self.start(Kind::Ask, message));
        async move {
            let (content, link) = this.finish(started).await?;
            let reply: R = content.open(&Peer {
                env: this.env().clone(),
                link,
            })?;
            match reply.as_java().and_then(RemoteException::from_reply) {
                Some(exception) => Err(RpcError::Failed(exception.into())),
                None => Ok(reply),
            }
        }
    }

    /// Asks again after a [transient](RpcError::is_transient) failure, as often as
    /// [`ask_attempts`](super::RpcConfig::ask_attempts) allows. The endpoint may get the message more
    /// than once, so it must be safe to repeat.
    pub async fn ask_with_retries(&self, message: M) -> Result<R, RpcError>
    where
        M: Clone,
    {
        let config = &self.env().shared.config;
        for _ in 1..config.ask_attempts {
            let asked = self.ask(message.clone());
            match asked.await {
                Err(error) if error.is_transient() => tracing::debug!(%error, "asking again"),
                outcome => return outcome,
            }
            self.env().transport().sleep(config.retry_wait).await;
        }
        self.ask(message).await
    }

    fn start(&self, kind: Kind, message: M) -> Result<Started, Fault> {
        let Target {
            env,
            endpoint,
            header,
            ..
        } = &*self.target;
        let Some(link) = self.link()? else {
            let (content, from) = (
                Content::Value(Box::new(message)),
                Peer {
                    env: env.clone(),
                    link: None,
                },
            );
            let (letter, reply) = match kind {
                Kind::Send => (Letter::Send(content, from), None),
                Kind::Ask => {
                    let (reply_to, reply) = responder::channel(true);
                    (Letter::Ask(content, from, reply_to), Some(reply))
                }
            };
            let place = env.mailbox(endpoint.name())?.post(letter)?;
            return Ok(Started::Local(place, reply, env.transport().now()));
        };
        let header = header
            .as_ref()
            .map_err(|error| Fault::Other(error.clone().into()))?;
        let content = Content::for_the_wire(header, message)?;
        let posted = link.post(kind, header, content, self.timeout.duration)?;
        let held_since = matches!(posted, Posted::Held(_)).then(|| env.transport().now());
        Ok(Started::Remote(link, posted, held_since))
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
        let link = match &self.target.route {
            Route::Outbox => return self.env().endpoint(endpoint),
            Route::Back(link) => Some(link.clone()),
            Route::Local => None,
        };
        Peer {
            env: self.env().clone(),
            link,
        }
        .endpoint(endpoint)
    }

    /// An `RpcEndpointRef` for a JVM. It is `None` unless the endpoint is one of this environment's,
    /// because a JVM sends everything for it down the connection on which it came.
    pub fn to_java(&self) -> Option<JavaValue> {
        matches!(self.target.route, Route::Local)
            .then(|| JavaValue::endpoint(self.address(), self.timeout.duration))
    }

    pub(super) fn new(env: RpcEnv, endpoint: EndpointAddress, route: Route) -> Self {
        let header = Envelope::header(env.address(), endpoint.address(), endpoint.name());
        let timeout = env.shared.config.ask_timeout;
        Self {
            target: Arc::new(Target {
                env,
                endpoint,
                route,
                header,
            }),
            timeout,
            types: PhantomData,
        }
    }

    /// A receiver takes an endpoint without an address for one of the sender's own.
    #[cfg(feature = "serde")]
    pub(super) fn address_for_others(&self) -> Result<&EndpointAddress, String> {
        match (&self.target.route, self.address()) {
            (Route::Local, endpoint) => Ok(endpoint),
            (_, endpoint) if endpoint.address().is_some() => Ok(endpoint),
            (_, endpoint) => Err(format!(
                "{endpoint} cannot be passed on: it does not listen"
            )),
        }
    }

    /// Asks the endpoint's environment whether it exists.
    pub(super) async fn verify(&self) -> Result<(), RpcError> {
        let (env, name) = (self.env(), self.address().name());
        let timeout = env.shared.config.lookup_timeout;
        let check = async {
            let Some(link) = self.link()? else {
                return Ok(env.mailbox(name).map(drop)?);
            };
            let answer = link.probe(Probe::new(name), Duration::MAX).await;
            let answer = JavaValue::decode(
                &self.note(&link, answer)?,
                &env.shared.config.payload_limits,
            )?;
            match (
                answer.root().as_bool(),
                RemoteException::from_reply(&answer),
            ) {
                (Some(true), _) => Ok(()),
                (_, Some(exception)) => Err(Fault::Other(RpcError::Failed(exception.into()))),
                _ => Err(RouteError::NotFound(name.to_owned()).into()),
            }
        };
        let checked = env.transport().timeout(timeout.duration, check).await;
        checked
            .unwrap_or(Err(Fault::TimedOut))
            .map_err(|fault| fault.about(self.address(), timeout))
    }

    /// The connection to use; none for a local endpoint.
    fn link(&self) -> Result<Option<Arc<Link>>, RouteError> {
        let Target {
            env,
            endpoint,
            route,
            ..
        } = &*self.target;
        match (route, endpoint.address()) {
            (Route::Local, _) => Ok(None),
            (Route::Back(link), None) => Ok(Some(link.clone())),
            (Route::Back(link), _) if !link.client.is_closed() => Ok(Some(link.clone())),
            (_, Some(address)) => env.shared.outboxes.open(env, address).map(Some),
            (Route::Outbox, None) => Err(RouteError::NotFound(endpoint.name().to_owned())),
        }
    }

    /// The reply, which for a send is empty, and the connection that it came on.
    async fn finish(
        &self,
        started: Result<Started, Fault>,
    ) -> Result<(Content, Option<Arc<Link>>), RpcError> {
        let finished = match started {
            Ok(Started::Remote(link, posted, held_since)) => {
                let outcome = match held_since {
                    // The connection keeps the time itself, with one timer for all its requests.
                    None => posted.outcome().await,
                    Some(since) => Box::pin(self.in_time(since, posted.outcome())).await,
                };
                self.note(&link, outcome)
                    .map(|body| (Content::Encoded(body), Some(link)))
            }
            Ok(Started::Local(None, None, _)) => Ok((Content::EMPTY, None)),
            Ok(Started::Local(place, reply, since)) => {
                let delivered = Box::pin(self.in_time(since, self.deliver(place, reply)));
                delivered.await.map(|content| (content, None))
            }
            Err(fault) => Err(fault),
        };
        finished.map_err(|fault| fault.about(self.address(), self.timeout))
    }

    async fn deliver(&self, place: Option<Place>, reply: Option<Reply>) -> Result<Content, Fault> {
        if let Some(place) = place {
            place.wait_or_refuse(self.env().transport()).await?;
        }
        match reply {
            Some(reply) => reply.await.map_err(Fault::Trace),
            None => Ok(Content::EMPTY),
        }
    }

    async fn in_time<T>(
        &self,
        since: Instant,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let transport = self.env().transport();
        let left = self
            .timeout
            .duration
            .saturating_sub(transport.now() - since);
        transport
            .timeout(left, work)
            .await
            .unwrap_or(Err(Fault::TimedOut))
    }

    fn note<T>(&self, link: &Arc<Link>, outcome: Result<T, Fault>) -> Result<T, Fault> {
        if outcome.as_ref().is_err_and(Fault::is_fatal) {
            self.env().shared.outboxes.forget(link);
        }
        outcome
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
