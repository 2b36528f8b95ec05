//! The ways to start a single connection.

use std::sync::Arc;

use crate::driver::{self, Bind, SocketSource};
use crate::runtime::Socket;
use crate::{Client, Error, Handler, Transport};

/// # Connections
impl Transport {
    /// Connects, and authenticates if so configured. The connection refuses the peer's requests;
    /// [`dial`](Self::dial) makes one that serves them.
    pub async fn connect(&self, address: impl ToString) -> Result<Client, Error> {
        let client = self.dial(address, ());
        client.ready().await?;
        Ok(client)
    }

    /// Starts to connect, and gives a client that can be used at once: requests wait in order for
    /// the connection, and fail if it does. `handler` serves the peer's requests.
    ///
    /// ```
    /// # use flintwire_tokio::*;
    /// /// Answers with what the caller's own handler says.
    /// struct Mirror;
    ///
    /// impl Handler for Mirror {
    ///     async fn rpc(&self, peer: &Client, body: Bytes) -> Result<Bytes, Failure> {
    ///         Ok(peer.rpc(body).await?)
    ///     }
    /// }
    /// # struct Echo;
    /// # impl Handler for Echo {
    /// #     async fn rpc(&self, _: &Client, body: Bytes) -> Result<Bytes, Failure> { Ok(body) }
    /// # }
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let transport = transport(Config::default());
    /// let server = transport.listen("127.0.0.1:0", Mirror).await?;
    /// let client = transport.dial(server.local_addr(), Echo);
    /// assert_eq!(client.rpc("there and back").await?, "there and back");
    /// # Ok(()) }
    /// ```
    pub fn dial(&self, address: impl ToString, handler: impl Handler) -> Client {
        self.dial_bound(address.to_string(), &Arc::new(handler))
    }

    /// Like [`dial`](Self::dial), over a stream that the caller has connected to `address`.
    pub fn dial_over(
        &self,
        socket: impl Socket,
        address: impl ToString,
        handler: impl Handler,
    ) -> Client {
        let source = SocketSource::Connected(Box::new(socket), address.to_string().into());
        self.start(source, &Arc::new(handler)).owning()
    }

    /// Serves one stream that the caller has accepted, until either end closes it. The client calls
    /// back down that stream; dropping it closes nothing.
    pub fn accept_over(&self, socket: impl Socket, handler: impl Handler) -> Client {
        self.start(
            SocketSource::Accepted(Box::new(socket), None),
            &Arc::new(handler),
        )
    }

    pub(crate) fn dial_bound(&self, address: String, handler: &dyn Bind) -> Client {
        self.start(SocketSource::Dial(address.into()), handler)
            .owning()
    }

    fn start(&self, source: SocketSource, handler: &dyn Bind) -> Client {
        let client = Client::new(self.clone());
        driver::spawn(&client, source, handler, |_| {}, || {});
        client
    }
}
