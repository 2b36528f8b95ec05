//! The HTTP port. It only reports: nothing on it changes the service.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use flintwire_protocol::Printable;
use flintwire_shuffle::ShuffleService;
use futures::future::{AbortHandle, abortable};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use hyper::header::{ACCEPT, ALLOW, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, warn};

use crate::logging;

pub(super) fn adopt(listener: std::net::TcpListener) -> io::Result<TcpListener> {
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

/// Returns once the service has handed over, and the last answer has gone. A connection carries one
/// request, so the oldest is also the longest idle, and it makes way when there are too many.
pub(super) async fn serve(listener: TcpListener, service: &ShuffleService) {
    let evicted = Cell::new(0);
    let mut open = BTreeMap::<(Instant, SocketAddr), AbortHandle>::new();
    let mut conversations = FuturesUnordered::new();
    loop {
        let is_full = open.len() >= MAX_CONNECTIONS;
        let oldest = open.keys().next().filter(|_| is_full);
        let room_at = oldest.map(|&(since, _)| since + MIN_CONVERSATION);
        tokio::select! {
            biased;
            Some(ended) = conversations.next() => drop(open.remove(&ended)),
            _ = service.handed_over() => break,
            (stream, peer) = accept(&listener, room_at) => {
                if is_full && let Some(((_, peer), oldest)) = open.pop_first() {
                    warn!(%peer, "closed the longest idle HTTP connection to make room");
                    oldest.abort();
                    evicted.set(evicted.get() + 1);
                }
                let (conversation, handle) = abortable(converse(stream, peer, service, &evicted));
                let key = (Instant::now(), peer);
                open.insert(key, handle);
                conversations.push(conversation.map(move |_| key));
            }
        }
    }
    drop(listener);
    conversations.count().await;
}

async fn accept(listener: &TcpListener, not_before: Option<Instant>) -> (TcpStream, SocketAddr) {
    if let Some(time) = not_before {
        sleep_until(time).await;
    }
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            // Most likely out of descriptors, which trying again at once would not mend.
            Err(error) => warn!(%error, "cannot accept an HTTP connection"),
        }
        sleep(Duration::from_millis(100)).await;
    }
}

async fn converse(
    stream: TcpStream,
    peer: SocketAddr,
    service: &ShuffleService,
    evicted: &Cell<u64>,
) {
    let answer =
        service_fn(async |request| Ok::<_, Infallible>(respond(&request, service, evicted.get())));
    let conversation = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), answer);
    if let Ok(Err(error)) = timeout(MAX_CONVERSATION, conversation).await {
        debug!(%peer, %error, "an HTTP connection failed");
    }
}

fn respond<B>(request: &Request<B>, service: &ShuffleService, evicted: u64) -> Response<String> {
    const TEXT: &str = "text/plain; charset=utf-8";
    const CLASSIC: &str = "text/plain; version=0.0.4; charset=utf-8";
    const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let probe = |passes| match passes {
        true => (StatusCode::OK, TEXT, condition(service)),
        false => (StatusCode::SERVICE_UNAVAILABLE, TEXT, condition(service)),
    };
    let (status, content_type, body) = match request.uri().path() {
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => (
            StatusCode::METHOD_NOT_ALLOWED,
            TEXT,
            "this port is read-only\n".into(),
        ),
        "/metrics" if prefers_open_metrics(request) => (
            StatusCode::OK,
            OPEN_METRICS,
            own_counters(evicted, "") + &service.metrics(),
        ),
        "/metrics" => (
            StatusCode::OK,
            CLASSIC,
            own_counters(evicted, "_total") + &service.classic_metrics(),
        ),
        "/health" | "/healthz" => probe(service.problem().is_none()),
        "/ready" => probe(service.is_serving()),
        _ => (
            StatusCode::NOT_FOUND,
            TEXT,
            "try /health, /ready or /metrics\n".into(),
        ),
    };
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, content_type)
        .header(ALLOW, "GET, HEAD")
        .body(body)
        .expect("the headers are valid")
}

/// Whether `Accept` names OpenMetrics, and gives plain text no more weight.
fn prefers_open_metrics<B>(request: &Request<B>) -> bool {
    let weight = |wanted: &str| {
        let headers = request.headers().get_all(ACCEPT).iter();
        let ranges = headers.flat_map(|header| header.to_str().unwrap_or_default().split(','));
        let weights = ranges.filter_map(|range| {
            let mut parts = range.split(';').map(str::trim);
            parts
                .next()
                .filter(|kind| kind.eq_ignore_ascii_case(wanted))?;
            parts
                .find_map(|part| part.strip_prefix("q="))
                .map_or(Some(1.0), |q| q.parse().ok())
        });
        weights.fold(0.0, f32::max)
    };
    let open_metrics = weight("application/openmetrics-text");
    open_metrics > 0.0 && open_metrics >= weight("text/plain")
}

/// The two formats differ in the `suffix` with which they name a counter in its description.
fn own_counters(evicted: u64, suffix: &str) -> String {
    let counters = [
        (
            "evicted_http_connections",
            "Idle HTTP connections closed to make room",
            evicted,
        ),
        (
            "log_lines_dropped",
            "Log lines that standard error did not take",
            logging::dropped_lines(),
        ),
    ];
    let counters = counters.map(|(name, help, count)| {
        let name = format!("flintwire_shuffle_{name}");
        format!(
            "# HELP {name}{suffix} {help}.\n# TYPE {name}{suffix} counter\n{name}_total {count}\n"
        )
    });
    counters.concat()
}

/// A line for each fault, or `ok`.
fn condition(service: &ShuffleService) -> String {
    let warnings = service.warnings().into_iter();
    let faults = (service.problem().into_iter())
        .chain(warnings.map(|warning| format!("degraded: {warning}")));
    match String::from_iter(faults.map(|fault| format!("{}\n", Printable(&fault)))) {
        lines if lines.is_empty() => "ok\n".into(),
        lines => lines,
    }
}

const MAX_CONNECTIONS: usize = 16;
/// Time to send a request, however many others wait. It lets through 1,600 silent ones a second.
const MIN_CONVERSATION: Duration = Duration::from_millis(10);
const MAX_CONVERSATION: Duration = Duration::from_secs(5);
