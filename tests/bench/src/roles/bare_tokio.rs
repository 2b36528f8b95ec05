//! The ceiling for a driver on tokio: the bare socket's echo, in a task of the default runtime.

use anyhow::{Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::Load;
use super::bare::{BUFFER, HEADER, Pipeline};

pub(super) async fn echo() -> Result<()> {
    let listener = TcpListener::bind(super::LOOPBACK).await?;
    super::announce(listener.local_addr()?);
    let (mut socket, _) = listener.accept().await?;
    socket.set_nodelay(true)?;
    let mut buffer = vec![0; BUFFER];
    while let len @ 1.. = socket.read(&mut buffer).await? {
        socket.write_all(&buffer[..len]).await?;
    }
    Ok(())
}

pub(super) async fn rpc(load: Load) -> Result<()> {
    let mut socket = TcpStream::connect(load.server).await?;
    socket.set_nodelay(true)?;
    let frame_len = HEADER + load.size;
    let (requests, mut buffer) = (vec![0; frame_len * load.in_flight], vec![0; BUFFER]);
    let mut pipeline = Pipeline::new(&load, frame_len);
    loop {
        socket
            .write_all(&requests[..pipeline.send() * frame_len])
            .await?;
        let len = socket.read(&mut buffer).await?;
        ensure!(len > 0, "the server closed");
        if pipeline.receive(len).is_break() {
            return pipeline.report();
        }
    }
}
