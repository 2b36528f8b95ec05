//! The proxy through which all traffic goes. It cuts, stalls and trickles, and alters no byte.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{io, mem};

use fastrand::Rng;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::services::IDLE_TIMEOUT;
use crate::tally::{Fault, Tally};

pub(crate) struct Proxy {
    pub(crate) addresses: Vec<SocketAddr>,
    shared: Arc<Shared>,
    _runtime: Runtime,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Weather {
    #[default]
    Calm,
    Stormy,
    /// No byte moves.
    Frozen,
}

#[derive(Default)]
struct Shared(Mutex<State>);

#[derive(Default)]
struct State {
    weather: Weather,
    targets: Vec<Option<SocketAddr>>,
    connections: JoinSet<io::Result<()>>,
    tally: Tally,
}

impl Proxy {
    pub(crate) fn start(ports: usize, rng: &mut Rng) -> Self {
        let (runtime, shared) = (Runtime::new().unwrap(), Arc::<Shared>::default());
        shared.state().targets = vec![None; ports];
        let listen = |port| {
            let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
            let address = listener.local_addr().unwrap();
            runtime.spawn(shared.clone().accept(listener, port, rng.fork()));
            address
        };
        Self {
            addresses: (0..ports).map(listen).collect(),
            shared,
            _runtime: runtime,
        }
    }

    /// Says where one of its ports leads. With no target, it hangs up.
    pub(crate) fn route(&self, port: usize, target: Option<SocketAddr>) {
        self.shared.state().targets[port] = target;
    }

    pub(crate) fn set(&self, weather: Weather) {
        self.shared.state().weather = weather;
    }

    pub(crate) fn cut_all(&self) {
        self.shared.state().connections.abort_all();
    }

    pub(crate) fn take_tally(&self) -> Tally {
        mem::take(&mut self.shared.state().tally)
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: TcpListener, port: usize, mut rng: Rng) {
        loop {
            let (client, _) = listener.accept().await.unwrap();
            let mut state = self.state();
            while state.connections.try_join_next().is_some() {}
            if let Some(target) = state.targets[port] {
                let relay = self.clone().relay(client, target, rng.fork());
                state.connections.spawn(relay);
            }
        }
    }

    async fn relay(
        self: Arc<Self>,
        mut client: TcpStream,
        target: SocketAddr,
        mut rng: Rng,
    ) -> io::Result<()> {
        let mut server = TcpStream::connect(target).await?;
        for socket in [&client, &server] {
            socket.set_nodelay(true)?;
            SockRef::from(socket).set_recv_buffer_size(128 << 10)?;
            // Half of all cuts are resets.
            SockRef::from(socket).set_linger(rng.bool().then_some(Duration::ZERO))?;
        }
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let up = self.pump(from_client, to_server, rng.fork());
        let down = self.pump(from_server, to_client, rng.fork());
        tokio::try_join!(up, down).map(drop)
    }

    async fn pump(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        mut rng: Rng,
    ) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        let (mut until_fault, mut drips) = (gap(&mut rng), 0);
        loop {
            let mut most = until_fault.min(buffer.len());
            if drips > 0 {
                drips -= 1;
                most = most.min(rng.usize(1..=8));
                sleep(MILLISECOND).await;
            }
            let len = from.read(&mut buffer[..most]).await?;
            while self.weather() == Weather::Frozen {
                sleep(20 * MILLISECOND).await;
            }
            if len == 0 {
                return to.shutdown().await;
            }
            to.write_all(&buffer[..len]).await?;
            until_fault -= len;
            if until_fault > 0 {
                continue;
            }
            until_fault = gap(&mut rng);
            match self.draw_fault(&mut rng) {
                Some(Fault::Cut) => return Err(io::ErrorKind::ConnectionAborted.into()),
                Some(Fault::Stall) if rng.u8(..16) == 0 => sleep(IDLE_TIMEOUT * 3 / 2).await,
                Some(Fault::Stall) => sleep(rng.u32(..100) * MILLISECOND).await,
                Some(_) => drips = rng.u32(1..64),
                None => {}
            }
        }
    }

    fn draw_fault(&self, rng: &mut Rng) -> Option<Fault> {
        let fault = rng.choice([Fault::Cut, Fault::Stall, Fault::Trickle])?;
        let mut state = self.state();
        (state.weather == Weather::Stormy).then(|| {
            state.tally.count(fault);
            fault
        })
    }

    fn weather(&self) -> Weather {
        self.state().weather
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

/// How many bytes pass before the next fault. The short gaps land in handshakes and headers.
fn gap(rng: &mut Rng) -> usize {
    let most = if rng.u8(..8) == 0 { 1 << 10 } else { 6 << 20 };
    rng.usize(1..most)
}

const MILLISECOND: Duration = Duration::from_millis(1);
