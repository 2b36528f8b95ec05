//! The ceiling for a driver on each runtime: the bare socket's echo, as one task on its default
//! threads.

use anyhow::{Result, ensure};
use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_util::compat::TokioAsyncReadCompatExt;

use super::Load;
use super::bare::{self, BUFFER, HEADER, Pipeline};
use crate::contender::Contender;

/// Echoes if there is no `load`, and otherwise asks.
pub(super) async fn run(contender: Contender, load: Option<Load>) -> Result<()> {
    let socket = match load {
        Some(load) => std::net::TcpStream::connect(load.server)?,
        None => bare::accept()?,
    };
    socket.set_nodelay(true)?;
    socket.set_nonblocking(true)?;
    match contender {
        Contender::BareTokio => talk(tokio::net::TcpStream::from_std(socket)?.compat(), load).await,
        _ => talk(async_std::net::TcpStream::from(socket), load).await,
    }
}

async fn talk(mut socket: impl AsyncRead + AsyncWrite + Unpin, load: Option<Load>) -> Result<()> {
    let mut buffer = vec![0; BUFFER];
    let Some(load) = load else {
        while let len @ 1.. = socket.read(&mut buffer).await? {
            socket.write_all(&buffer[..len]).await?;
        }
        return Ok(());
    };
    let frame_len = HEADER + load.size;
    let requests = vec![0; frame_len * load.in_flight];
    let mut pipeline = Pipeline::new(&load, frame_len);
    loop {
        let batch = &requests[..pipeline.send() * frame_len];
        socket.write_all(batch).await?;
        let len = socket.read(&mut buffer).await?;
        ensure!(len > 0, "the server closed");
        if pipeline.receive(len).is_break() {
            return pipeline.report();
        }
    }
}
