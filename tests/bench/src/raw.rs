//! A peer on a blocking socket, which can misbehave in ways that a real client does not.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Result, bail, ensure};
use flintwire_tests::PATIENCE;
use flintwire_tokio::Bytes;
use flintwire_tokio::protocol::wire::{Decoded, Decoder, Message};

pub(crate) struct RawPeer(pub(crate) TcpStream);

impl RawPeer {
    pub(crate) fn connect(server: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(server)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(socket))
    }

    /// Connects `count` times, with one RPC on each connection.
    pub(crate) fn crowd(server: SocketAddr, count: usize) -> Result<Vec<Self>> {
        let join = |_| {
            let mut peer = Self::connect(server)?;
            peer.rpc(vec![0; 64].into())?;
            Ok(peer)
        };
        (0..count).map(join).collect()
    }

    pub(crate) fn send(&mut self, messages: impl IntoIterator<Item = Message>) -> Result<()> {
        let mut frames = Vec::new();
        messages
            .into_iter()
            .try_for_each(|message| message.encode(&mut frames))?;
        Ok(self.0.write_all(&frames)?)
    }

    pub(crate) fn rpc(&mut self, body: Bytes) -> Result<Bytes> {
        self.send([Message::RpcRequest {
            request_id: 1,
            body,
        }])?;
        let (mut decoder, mut buffer) = (Decoder::default(), [0; 1024]);
        loop {
            let len = self.0.read(&mut buffer)?;
            ensure!(len > 0, "the server closed");
            match decoder.decode(&mut Bytes::copy_from_slice(&buffer[..len]))? {
                Some(Decoded::Message(Message::RpcResponse { body, .. })) => return Ok(body),
                Some(other) => bail!("the server answered {other:?}"),
                None => {}
            }
        }
    }
}
