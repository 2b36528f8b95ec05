use flintwire_runtime::{Body, Bytes, ChunkId, Client, Config, Error, Failure, Handler, Incoming};
use flintwire_tests::Adapter;

/// Passes each request on to the handler that a suite wrote for Spark's server. The suite then
/// finds its own data in the answers, and can check what that handler received.
pub(crate) struct Relay {
    address: String,
    suite: Client,
}

impl Relay {
    pub(crate) fn to(address: String) -> Self {
        let suite = dial(&address);
        Self { address, suite }
    }
}

impl Handler for Relay {
    async fn rpc(&self, _: &Client, body: Bytes) -> Result<Bytes, Failure> {
        self.suite.rpc(body).await.map_err(passed_on)
    }

    async fn one_way(&self, _: &Client, body: Bytes) {
        self.suite.send(body).await.unwrap();
    }

    async fn chunk(&self, _: &Client, chunk: ChunkId) -> Result<Body, Failure> {
        let data = self.suite.fetch_chunk(chunk).await.map_err(passed_on)?;
        Ok(data.into())
    }

    async fn stream(&self, _: &Client, name: &str) -> Result<Body, Failure> {
        let data = self.suite.download(name).await.map_err(passed_on)?;
        Ok(data.read_all(usize::MAX).await?.into())
    }

    async fn upload(&self, _: &Client, meta: Bytes, data: Incoming) -> Result<Bytes, Failure> {
        let data = data.read_all(usize::MAX).await?;
        // Spark's server closes the connection of a failed upload, so each has its own.
        let suite = dial(&self.address);
        suite.upload(meta, data).await.map_err(passed_on)
    }
}

fn dial(address: &str) -> Client {
    let transport = Adapter::Tokio.transport(Config::default());
    transport.dial(address, ())
}

fn passed_on(error: Error) -> Failure {
    match error {
        Error::Remote(failure) => Failure::new(failure.text()),
        other => other.into(),
    }
}
