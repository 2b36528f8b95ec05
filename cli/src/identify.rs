//! Finds out what listens on a port, with requests that change nothing there.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail};
use flintwire_protocol::blocks::BlockMessage;
use flintwire_protocol::rpc::VERIFIER;
use flintwire_tokio::rpc::{EndpointAddress, EndpointRef, JavaValue, RpcAddress, RpcEnv, RpcError};
use flintwire_tokio::{Client, Error, Failure};

pub(crate) enum Service {
    /// An RPC environment, and which of Spark's well-known endpoints it has.
    Rpc(Vec<&'static str>),
    Shuffle,
    ExecutorBlocks,
    Files,
}

/// The outcome of a look-up.
pub(crate) enum Found<M = JavaValue, R = JavaValue> {
    Endpoint(EndpointRef<M, R>),
    /// The port is not an RPC environment.
    OtherService(Service),
}

/// A port without endpoints answers a look-up with a puzzling failure or, if it is an executor's,
/// not at all. Either way this finds out what it is.
pub(crate) async fn look_up<M, R>(
    env: &RpcEnv,
    endpoint: &EndpointAddress,
) -> Result<Found<M, R>, RpcError> {
    let identify_after = async |pause| {
        tokio::time::sleep(pause).await;
        let client = env.transport().connect(endpoint.address()?).await.ok()?;
        without_endpoints(&client).await.ok()?
    };
    let uri = endpoint.to_string();
    tokio::select! {
        found = env.lookup(&uri) => match found {
            Err(error @ RpcError::Failed(_)) => {
                identify_after(Duration::ZERO).await.map(Found::OtherService).ok_or(error)
            }
            found => found.map(Found::Endpoint),
        },
        Some(service) = identify_after(LOOK_UP_PATIENCE) => Ok(Found::OtherService(service)),
    }
}

/// Starts from the guess that the port is an RPC environment.
pub(crate) async fn with_endpoints(env: &RpcEnv, address: &RpcAddress) -> Result<Option<Service>> {
    let mut names = Vec::new();
    for name in WELL_KNOWN_ENDPOINTS {
        let endpoint = EndpointAddress::new(name, Some(address.clone()));
        match look_up(env, &endpoint).await {
            Ok::<Found, _>(Found::Endpoint(_)) => names.push(name),
            Ok(Found::OtherService(service)) => return Ok(Some(service)),
            Err(RpcError::NotFound(_)) => {}
            Err(RpcError::Failed(_) | RpcError::Payload(_)) => return Ok(None),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(Some(Service::Rpc(names)))
}

/// One round trip that every RPC environment answers.
pub(crate) async fn reach(env: &RpcEnv, address: &RpcAddress) -> Result<(), RpcError> {
    let verifier = EndpointAddress::new(VERIFIER, Some(address.clone()));
    let _: EndpointRef = env.lookup(&verifier.to_string()).await?;
    Ok(())
}

/// Starts from the guess that the port is a block service.
pub(crate) async fn without_endpoints(client: &Client) -> Result<Option<Service>> {
    // The directories of no executors. An executor's own port insists on exactly one.
    let request = BlockMessage::GetLocalDirsForExecutors {
        app_id: client.app_id().unwrap_or("flintwire-ping").into(),
        exec_ids: Vec::new(),
    };
    let refusal = match client.rpc(request.to_bytes()).await {
        Ok(answer) => {
            let answer = BlockMessage::decode(&answer);
            let fits = matches!(answer, Ok(BlockMessage::LocalDirsForExecutors { .. }));
            return Ok(fits.then_some(Service::Shuffle));
        }
        Err(Error::Remote(refusal)) => refusal,
        Err(error) => return Err(error.into()),
    };
    if refusal.text().contains("Invalid GetLocalDirsForExecutors") {
        return Ok(Some(Service::ExecutorBlocks));
    }
    if asks_for_credentials(refusal.text()) {
        bail!("it requires credentials: set spark.authenticate=true and the secret");
    }
    if !refusal.text().contains("RPCs are not supported") {
        return Ok(None);
    }
    // No file has this name, and only a file server says so in these words.
    let not_found = Failure::stream_not_found("/").to_string();
    match client.download("/").await {
        Err(Error::Remote(refusal)) if refusal.text() == not_found => Ok(Some(Service::Files)),
        Ok(_) | Err(Error::Remote(_)) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// In flintwire's words, or in those of Spark's SASL and AES handlers.
fn asks_for_credentials(refusal: &str) -> bool {
    let signs = [
        "spark.authenticate",
        "Expected SaslMessage",
        "Unknown challenge message",
    ];
    signs.iter().any(|sign| refusal.contains(sign))
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rpc(names) if names.is_empty() => f.write_str("an RPC environment"),
            Self::Rpc(names) => write!(f, "an RPC environment ({})", names.join(", ")),
            Self::Shuffle => f.write_str("a block service (an external shuffle service)"),
            Self::ExecutorBlocks => f.write_str("a block service (an executor's or a driver's)"),
            Self::Files => f.write_str("a flintwire file server"),
        }
    }
}

/// The endpoints of a standalone Master, a Worker, and a driver with or without a cluster.
const WELL_KNOWN_ENDPOINTS: [&str; 4] = [
    "Master",
    "Worker",
    "CoarseGrainedScheduler",
    "BlockManagerMaster",
];

/// How long a look-up may go unanswered before the port is also tried as a block service. A slow
/// RPC environment is still waited for, and that try only leaves a line in its log.
const LOOK_UP_PATIENCE: Duration = Duration::from_secs(2);
