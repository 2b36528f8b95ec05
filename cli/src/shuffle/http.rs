//! The HTTP port. It only reports: nothing on it changes the service.

use std::convert::Infallible;
use std::time::Duration;

use flintwire_shuffle::ShuffleService;
use futures::{StreamExt, stream};
use hyper::header::{ALLOW, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

/// Never returns.
pub(super) async fn serve(listener: TcpListener, service: &ShuffleService) {
    let answer_one = async |()| {
        match listener.accept().await {
            Ok((stream, _)) => converse(stream, service).await,
            // Most likely out of descriptors, which trying again at once would not mend.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    };
    stream::repeat(())
        .for_each_concurrent(MAX_CONNECTIONS, answer_one)
        .await;
}

async fn converse(stream: TcpStream, service: &ShuffleService) {
    let answer = service_fn(async |request| {
        Ok::<_, Infallible>(respond(request.method(), request.uri().path(), service))
    });
    let conversation = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), answer);
    if let Ok(Err(error)) = timeout(MAX_CONVERSATION, conversation).await {
        tracing::debug!(%error, "an HTTP connection failed");
    }
}

fn respond(method: &Method, path: &str, service: &ShuffleService) -> Response<String> {
    const TEXT: &str = "text/plain; charset=utf-8";
    const METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let (status, content_type, body) = match path {
        _ if !matches!(*method, Method::GET | Method::HEAD) => (
            StatusCode::METHOD_NOT_ALLOWED,
            TEXT,
            "this port is read-only\n".into(),
        ),
        "/metrics" => (StatusCode::OK, METRICS, service.metrics()),
        "/health" | "/healthz" => match service.problem() {
            None => (StatusCode::OK, TEXT, "ok\n".into()),
            Some(problem) => (
                StatusCode::SERVICE_UNAVAILABLE,
                TEXT,
                format!("{problem}\n"),
            ),
        },
        _ => (
            StatusCode::NOT_FOUND,
            TEXT,
            "try /health or /metrics\n".into(),
        ),
    };
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, content_type)
        .header(ALLOW, "GET, HEAD")
        .body(body)
        .expect("the headers are valid")
}

const MAX_CONNECTIONS: usize = 16;
const MAX_CONVERSATION: Duration = Duration::from_secs(5);
