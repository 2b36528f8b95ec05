//! Connections between two processes of one host.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use crate::driver::{self, SocketSource};
use crate::runtime::Socket;
use crate::{Client, Handler, Transport};

/// # Unix sockets
impl Transport {
    /// Like [`accept_over`](Self::accept_over), on any runtime.
    pub fn accept_unix(&self, stream: UnixStream, handler: impl Handler) -> io::Result<Client> {
        let transport = self.for_connection();
        let source = SocketSource::Accepted(transport.adopt(stream)?, None);
        Ok(transport.start_unix(source, handler))
    }

    /// Like [`dial_over`](Self::dial_over), on any runtime.
    pub fn dial_unix(&self, stream: UnixStream, handler: impl Handler) -> io::Result<Client> {
        let source = SocketSource::Connected(self.adopt(stream)?, "localhost".into());
        Ok(self.start_unix(source, handler).owning())
    }

    /// A runtime only reads and writes a stream's descriptor, which is the same for either family.
    fn adopt(&self, stream: UnixStream) -> io::Result<Box<dyn Socket>> {
        stream.set_nonblocking(true)?;
        self.runtime().socket(OwnedFd::from(stream).into())
    }

    fn start_unix(&self, source: SocketSource, handler: impl Handler) -> Client {
        let client = Client::new(self.clone());
        driver::spawn(&client, source, &Arc::new(handler), |_| {}, || {});
        client
    }
}
