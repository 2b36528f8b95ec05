//! The program over two disks, of which one is a FUSE file system that hangs or is slow.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use flintwire_runtime::{Config, Transport};
use flintwire_shuffle::*;
use flintwire_tests::{Adapter, Process, flintwire};
use tempfile::TempDir;

use crate::cold::{LENGTHS, Shuffle, write_shuffle};
use crate::faulty_disk::{Call, FaultyDisk};
use crate::merging::make_merge_dirs;
use crate::support::*;

const MERGE: ShuffleMergeId = ShuffleMergeId::new(1, 0);

/// The roots are `bad` and `good`. What `bad` shows lies in `content`.
pub(crate) struct Host {
    /// Recovers before the service is killed, or that could wait for it.
    pub(crate) disk: FaultyDisk,
    _service: Process,
    pub(crate) address: SocketAddr,
    pub(crate) http: String,
    transport: Transport,
    dir: TempDir,
}

impl Host {
    pub(crate) fn run(args: &[&str], test: impl AsyncFnOnce(Self)) {
        let dir = tempfile::tempdir().unwrap();
        let disk = FaultyDisk::mount(&dir.path().join("content"), &dir.path().join("bad"));
        ["good", "content/state"]
            .iter()
            .try_for_each(|name| fs::create_dir(dir.path().join(name)))
            .unwrap();
        let mut command = flintwire();
        command.args([
            "shuffle-service",
            "--listen=127.0.0.1:0",
            "--http=127.0.0.1:0",
        ]);
        command.args([
            "--root=bad",
            "--root=good",
            "--conf=spark.flintwire.shuffle.diskTimeout=6s",
        ]);
        let mut service = Process::spawn(command.args(args).current_dir(&dir));
        let host = Self {
            disk,
            address: service.line_after("listening on").parse().unwrap(),
            http: service.line_after("http://"),
            _service: service,
            transport: Adapter::Tokio.transport(Config::default()),
            dir,
        };
        Adapter::Tokio.block_on(test(host));
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Makes an executor's directory, and gives its layout for the test and then for the service.
    pub(crate) fn layouts(&self, disk: &str, name: &str) -> [DirLayout; 2] {
        let own = if disk == "bad" { "content" } else { disk };
        fs::create_dir_all(self.path(&format!("{own}/{name}/blockmgr"))).unwrap();
        let dir = |disk| self.path(&format!("{disk}/{name}/blockmgr"));
        [own, disk].map(|disk| DirLayout::new(dir(disk).to_str(), 4).unwrap())
    }

    /// It has its own connection, and waits for a registration as long as Spark does.
    pub(crate) fn client(&self, app_id: &str) -> BlockClient {
        let config = ClientConfig::default()
            .max_retries(0)
            .registration_attempts(1);
        BlockClient::new(&self.transport, app_id, config)
    }

    /// Registers the executor that is named after `disk`, and writes its outputs.
    async fn executor(&self, app_id: &str, disk: &str, maps: i64, lengths: &[u64]) -> Shuffle {
        let ([own, registered], client) = (self.layouts(disk, app_id), self.client(app_id));
        (client.register(self.address, disk, &registered).await).unwrap();
        write_shuffle(&own, maps, lengths)
    }

    pub(crate) fn get(&self, page: &str) -> String {
        let (mut socket, mut response) = (TcpStream::connect(&self.http).unwrap(), String::new());
        write!(socket, "GET {page} HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
        socket.read_to_string(&mut response).unwrap();
        response
    }

    pub(crate) async fn until(&self, holds: impl Fn() -> bool) {
        while !holds() {
            self.transport.sleep(10 * POLL).await;
        }
    }
}

#[test]
#[ignore = "needs root, to mount FUSE"]
fn a_disk_that_hangs_is_named_and_fails_its_own_requests_alone() {
    Host::run(&["--state-dir=state"], async |host| {
        let bad = host.executor(APP, "bad", 14, &LENGTHS).await;
        let good = host.executor(APP, "good", 14, &LENGTHS).await;
        let client = host.client(APP);
        let fetch = async |client: &BlockClient, disk, shuffle: &Shuffle| {
            let blocks = contents(client.fetch(host.address, disk, shuffle.wanted.clone())).await;
            blocks.map(|blocks| assert!(blocks == shuffle.contents))
        };
        fetch(&client, "bad", &bad).await.unwrap();

        // These are in the middle of large blocks, with files open, when the disk stops.
        let mut streams = Vec::new();
        for _ in 0..4 {
            let peer = host.transport.connect(host.address).await.unwrap();
            let stream = open_of(&peer, "bad", &["shuffle_1_6_1"; 8]).await.unwrap();
            let download = |index| peer.download(format!("{stream}_{index}"));
            streams.push((
                download(0).await.unwrap(),
                Vec::from_iter((1..8).map(download)),
                peer,
            ));
        }
        host.disk.hang_whole();
        drop(streams);
        let waiting = Vec::from_iter(
            (0..40).map(|_| (host.client(APP)).fetch(host.address, "bad", bad.wanted.clone())),
        );
        fetch(&client, "good", &good).await.unwrap();

        let named = format!("the disk {:?} is not answering", host.path("bad"));
        host.until(|| host.get("/health").contains(&named)).await;
        let metric = |disk, value| format!("disk_hung{{disk={:?}}} {value}", host.path(disk));
        assert!(host.get("/metrics").contains(&metric("bad", 1)));
        assert!(host.get("/ready").starts_with("HTTP/1.1 200"));
        let dirs = ["bad/new", "good/new"].map(|dir| host.path(dir).display().to_string());
        (client
            .register(host.address, "new", &DirLayout::new(dirs, 4).unwrap())
            .await)
            .unwrap();

        for fetch in waiting {
            assert_fails(contents(fetch).await, &named);
        }
        assert!(host.disk.calls_held() <= 16 + 4);
        assert_fails(fetch(&client, "bad", &bad).await, &named);
        fetch(&client, "good", &good).await.unwrap();

        host.disk.recover();
        host.until(|| host.get("/health").ends_with("\r\n\r\nok\n"))
            .await;
        assert!(host.get("/metrics").contains(&metric("bad", 0)));
        fetch(&client, "bad", &bad).await.unwrap();
    });
}

#[test]
#[ignore = "needs root, to mount FUSE"]
fn a_write_that_hangs_costs_no_other_application_a_push() {
    Host::run(&["--state-dir=state"], async |host| {
        let [stuck, other] = ["bad", "good"].map(|disk| host.client(disk));
        for (client, disk) in [(&stuck, "bad"), (&other, "good")] {
            let [own, registered] = host.layouts(disk, disk);
            make_merge_dirs(&own, "merge_manager");
            let registered =
                client.register_for_merging(host.address, EXEC, &registered, "merge_manager");
            registered.await.unwrap();
        }
        let push = async |client: &BlockClient, map| {
            let pushed = client.push(host.address, MERGE, map, [(0, vec![7_u8; 1 << 20])]);
            pushed.await.unwrap() == [PushOutcome::Accepted]
        };
        host.disk.hang(&[Call::Write]);
        let mut map = 0;
        while push(&stuck, map).await {
            map += 1;
        }
        for map in 0..100 {
            assert!(!push(&stuck, 1000 + map).await && push(&other, map).await);
        }
        let merged = other.finalize_merge(host.address, MERGE).await.unwrap();
        assert!(merged[0].maps.iter().eq(0..100));
        assert_fails(
            stuck.finalize_merge(host.address, MERGE).await,
            "is not answering",
        );

        // The write could still land, in a file that a new process would take for its own.
        let config = ServiceConfig::new(host.path("state"), [host.path("good")]).upgrade(true);
        let upgrade = ShuffleService::start(&host.transport, host.address, config);
        assert_fails(upgrade.await, "merged files are waiting for a disk");
        let next = ShuffleMergeId::new(2, 0);
        let pushed = other.push(host.address, next, 0, [(0, vec![7_u8; 8])]);
        assert_eq!(pushed.await, Ok(vec![PushOutcome::Accepted]));
    });
}

#[test]
#[ignore = "needs root, to mount FUSE"]
fn retention_goes_on_beside_a_disk_that_hangs() {
    let args = [
        "--state-dir=state",
        "--conf=spark.flintwire.shuffle.retention=2s",
    ];
    Host::run(&args, async |host| {
        host.executor("both", "bad", 1, &[5]).await;
        host.disk.hang_whole();
        for app_id in ["both", "other"] {
            host.executor(app_id, "good", 1, &[5]).await;
            let data = host.layouts("good", app_id)[0].path("shuffle_1_0_0.data");
            host.until(|| !Path::exists(&data)).await;
        }
    });
}

#[test]
#[ignore = "needs root, to mount FUSE"]
fn a_state_disk_that_never_syncs_fails_no_registration() {
    Host::run(&["--state-dir=bad/state"], async |host| {
        host.disk.hang(&[Call::Sync]);
        for app_id in ["first", "second", "third"] {
            let shuffle = host.executor(app_id, "good", 1, &[5]).await;
            let fetch = host
                .client(app_id)
                .fetch(host.address, "good", shuffle.wanted);
            assert_eq!(contents(fetch).await.unwrap(), shuffle.contents);
        }
        host.until(|| host.get("/health").contains("the store cannot be written"))
            .await;
        host.disk.recover();
        host.until(|| host.get("/health").ends_with("\r\n\r\nok\n"))
            .await;
        let store = || fs::read(host.path("content/state/executors.redb")).unwrap();
        (host.until(|| String::from_utf8_lossy(&store()).contains("third"))).await;
    });
}

#[test]
#[ignore = "needs root, to mount FUSE"]
fn one_connection_gets_about_half_of_a_slow_disk_beside_sixty_four() {
    Host::run(&["--state-dir=state"], async |host| {
        let busy = host.executor("busy", "bad", 400, &[4096]).await;
        let lone = host.executor("lone", "bad", 400, &[4096]).await;
        host.disk.slow_down(Duration::from_millis(10));
        let served = Arc::new(AtomicUsize::new(0));
        for _ in 0..64 {
            let (mut fetch, served) = (
                host.client("busy")
                    .fetch(host.address, "bad", busy.wanted.clone()),
                served.clone(),
            );
            tokio::spawn(async move {
                while let Ok(Some(_)) = fetch.next_block().await {
                    served.fetch_add(1, Relaxed);
                }
            });
        }
        // By then its indexes are cached, as the other application's never are.
        host.until(|| served.load(Relaxed) > 128).await;
        let before = served.load(Relaxed);
        let fetch = host.client("lone").fetch(host.address, "bad", lone.wanted);
        assert!(contents(fetch).await.unwrap() == lone.contents);
        let (lone_reads, busy_reads) = (2 * 400, served.load(Relaxed) - before);
        let part = lone_reads as f64 / (lone_reads + busy_reads) as f64;
        println!("the lone connection made {part:.2} of the reads");
        assert!((0.35..0.65).contains(&part), "{part}");
    });
}
