use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use flintwire_runtime::protocol::blocks::BlockMessage;
use flintwire_runtime::{Config, Error, Module, SparkConf, Transport};
use flintwire_shuffle::*;
use flintwire_tests::{Adapter, on_each_adapter};

use crate::support::*;

on_each_adapter!(
    an_application_is_let_in_by_its_own_secret_until_it_is_removed,
    a_secret_that_is_taken_away_before_the_first_request_is_refused,
    a_service_that_would_not_ask_for_a_stored_secret_does_not_start,
    an_idle_executor_is_served_after_retention_has_passed,
    retention_waits_for_the_end_of_a_veto,
    an_application_that_has_ended_is_known_until_its_blocks_are_deleted,
    what_cannot_be_added_is_refused_with_the_cause,
    a_fetch_counts_as_a_use_across_a_restart,
);

pub(crate) fn with_secret(adapter: Adapter, secret: &str, is_aes: bool) -> Transport {
    let conf = SparkConf::from_iter([
        ("spark.authenticate", "true"),
        ("spark.authenticate.secret", secret),
        ("spark.network.crypto.enabled", &is_aes.to_string()),
    ]);
    adapter.transport(Config::from_spark(&conf, Module::Shuffle).unwrap())
}

async fn an_application_is_let_in_by_its_own_secret_until_it_is_removed(adapter: Adapter) {
    for is_aes in [false, true] {
        let mut node = Node::start_on(with_secret(adapter, "shared", is_aes)).await;
        node.restart(node.config().per_app_secrets(true)).await;
        let admin = Admin::new(node.path("state"));
        let add =
            |app_id, secret| admin.add_application(app_id, AppConfig::default().secret(secret));
        let connect = async |app_id, secret| {
            let transport = with_secret(adapter, secret, is_aes).with_app_id(app_id);
            transport.connect(node.address()).await
        };
        connect(APP, "shared").await.unwrap_err();

        add(APP, "one").unwrap();
        add("app-2", "two").unwrap();
        connect(APP, "two").await.unwrap_err();
        let first = connect(APP, "one").await.unwrap();
        let second = connect("app-2", "two").await.unwrap();
        add(APP, "one").unwrap();
        open(&first, &["rdd_1_1"]).await.unwrap();

        assert_eq!(node.remove_application(APP), 1);
        first.closed().await;
        connect(APP, "one").await.unwrap_err();
        assert_fails(open(&second, &["rdd_1_1"]).await, "not authorized");

        add("app-2", "changed").unwrap();
        second.closed().await;
        connect("app-2", "changed").await.unwrap();
    }
}

/// Under AES the server knows a connection's application only from its first request on.
async fn a_secret_that_is_taken_away_before_the_first_request_is_refused(adapter: Adapter) {
    for is_aes in [false, true] {
        let mut node = Node::start_on(with_secret(adapter, "shared", is_aes)).await;
        node.restart(node.config().per_app_secrets(true)).await;
        let (admin, block) = (
            Admin::new(node.path("state")),
            write(&node.layout, "rdd_1_1", b"x"),
        );
        let add = |secret| admin.add_application(APP, AppConfig::default().secret(secret));
        let changes: [&dyn Fn(); 2] = [&|| add("new").unwrap(), &|| {
            _ = node.remove_application(APP)
        }];
        for change in changes {
            add("old").unwrap();
            let transport = with_secret(adapter, "old", is_aes).with_app_id(APP);
            let peer = transport.connect(node.address()).await.unwrap();
            change();
            let remove = BlockMessage::RemoveBlocks {
                app_id: APP.into(),
                exec_id: EXEC.into(),
                block_ids: vec!["rdd_1_1".into()],
            };
            assert!(matches!(ask(&peer, remove).await, Err(Error::Closed(_))));
            assert!(block.exists());
        }
    }
}

async fn a_service_that_would_not_ask_for_a_stored_secret_does_not_start(adapter: Adapter) {
    let dir = tempfile::tempdir().unwrap();
    let (admin, config) = (
        Admin::new(dir.path()),
        ServiceConfig::new(dir.path(), [dir.path()]),
    );
    (admin.add_application(APP, AppConfig::default().secret("own"))).unwrap();
    for transport in [
        adapter.transport(Config::default()),
        with_secret(adapter, "shared", false),
    ] {
        let started = ShuffleService::start(&transport, "127.0.0.1:0", config.clone()).await;
        assert_fails(started, "start it with --per-app-secrets");
    }
}

async fn an_idle_executor_is_served_after_retention_has_passed(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    write_map(&node.layout, MAP, &[5]);
    node.restart(node.config().retention(Some(Duration::from_millis(50))))
        .await;
    node.until_metric("deleted_bytes_total", 21).await;
    node.restart(node.config()).await;
    // As an executor does, which never makes a folder twice.
    let [index, data] = [MAP.index_file(), MAP.data_file()].map(|name| node.layout.path(&name));
    fs::write(index, ShuffleIndex::from_lengths([3]).to_bytes()).unwrap();
    fs::write(data, "new").unwrap();
    assert_eq!(node.read(MAP.block(0)).await.unwrap(), b"new");
}

async fn retention_waits_for_the_end_of_a_veto(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    write_map(&node.layout, MAP, &[5]);
    let veto = Arc::new((AtomicBool::new(true), AtomicUsize::new(0)));
    let ((holds, sweeps), shared) = (&*veto, veto.clone());
    let config = node.config().retention(Some(Duration::from_millis(20)));
    let config = config.retention_veto(move |app_id| {
        shared.1.fetch_add(1, SeqCst);
        app_id == APP && shared.0.load(SeqCst)
    });
    node.restart(config).await;
    // Sweeps are at least 10 ms apart.
    while sweeps.load(SeqCst) < 10 {
        node.transport.sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(node.metric("deleted_bytes_total"), 0);
    holds.store(false, SeqCst);
    node.until_metric("deleted_bytes_total", 21).await;
}

async fn an_application_that_has_ended_is_known_until_its_blocks_are_deleted(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let (admin, block) = (node.service().admin(), write(&node.layout, "rdd_1_1", b"x"));
    node.remove_application(APP);
    assert!(node.applications().is_empty());
    assert_eq!(admin.known_applications().unwrap(), [APP]);

    admin.end_application(APP, true).unwrap();
    assert!(!block.exists() && admin.known_applications().unwrap().is_empty());
}

async fn what_cannot_be_added_is_refused_with_the_cause(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let (admin, plain) = (Admin::new(node.path("state")), AppConfig::default);
    for (app_id, config, cause) in [
        ("", plain(), "id cannot be empty"),
        (&"a".repeat(513), plain(), "at most 512 bytes"),
        ("new", plain().secret(""), "secret cannot be empty"),
        ("new", plain().secret("s".repeat(1 << 17)), "at most 65536"),
        ("new", plain().secret("s"), "without --per-app-secrets"),
        ("new", plain().confine_to(["relative"]), "absolute path"),
        ("new", plain().confine_to(["/a/../b"]), "absolute path"),
    ] {
        assert_fails(admin.add_application(app_id, config), cause);
    }
    assert_eq!(node.applications(), [APP]);

    let config = ServiceConfig::new(node.path("other"), [node.path("root")]).per_app_secrets(true);
    let unauthenticated = ShuffleService::start(&node.transport, "127.0.0.1:0", config).await;
    assert_fails(unauthenticated, "needs spark.authenticate=true");
}

async fn a_fetch_counts_as_a_use_across_a_restart(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    write_map(&node.layout, MAP, &[5]);
    let admin = Admin::new(node.path("state"));
    let describe = || admin.describe_applications(false).unwrap().remove(0);
    let registered = describe();
    while describe().last_used == registered.last_used {
        node.read(MAP.block(0)).await.unwrap();
    }
    let fetched = describe();
    assert_eq!(fetched.first_seen, registered.first_seen);
    node.shut_down().await;
    node.restart(node.config()).await;
    assert_eq!(describe(), fetched);
}

#[test]
fn fetches_go_on_while_100_000_files_are_deleted() {
    Adapter::Tokio.block_on(async {
        let node = Node::start(Adapter::Tokio).await;
        let content = write_map(&node.layout, MAP, &[5]).concat();
        let layout = layout_in(&node.path("root"), "doomed");
        let client = BlockClient::new(&node.transport, "doomed", no_retries());
        client
            .register(node.address(), EXEC, &layout)
            .await
            .unwrap();
        let folders = Vec::from_iter((0..100).map(|n| format!("{}/{n:02x}", layout.dirs()[0])));
        for folder in &folders {
            fs::create_dir(folder).unwrap();
            fs::write(format!("{folder}/rdd_0_0"), "").unwrap();
            // Links are much quicker to make than files.
            for n in 1..1000 {
                fs::hard_link(format!("{folder}/rdd_0_0"), format!("{folder}/rdd_0_{n}")).unwrap();
            }
        }
        let folders_left = || folders.iter().filter(|f| fs::exists(f).unwrap()).count();

        let admin = Admin::new(node.path("state"));
        let deleting = thread::spawn(move || admin.end_application("doomed", true));
        let mut served_meanwhile = 0;
        while !deleting.is_finished() {
            let has_begun = folders_left() < folders.len();
            assert_eq!(node.read(MAP.block(0)).await.unwrap(), content);
            served_meanwhile += usize::from(has_begun && folders_left() > 0);
        }
        let deleted = deleting.join().unwrap().unwrap().unwrap().deleted;
        assert_eq!((deleted.files, deleted.faults), (100_000, vec![]));
        assert!(served_meanwhile > 0);
    });
}
