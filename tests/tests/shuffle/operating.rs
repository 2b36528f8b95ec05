//! What an operator sees of applications, and imposes on them.

use std::time::{Duration, Instant};

use flintwire_runtime::{ChunkId, Config};
use flintwire_shuffle::*;
use flintwire_tests::{Adapter, on_each_adapter};

use crate::merging::make_merge_dirs;
use crate::support::*;

on_each_adapter!(
    each_application_has_its_own_figures_until_it_ends,
    a_fetch_is_timed_until_its_last_byte_has_gone,
    a_throttled_fetch_waits_and_does_not_fail,
    a_blocked_application_is_refused_also_after_a_restart,
    ten_thousand_applications_have_a_hundred_sets_of_series,
);

const MERGE: ShuffleMergeId = ShuffleMergeId::new(1, 0);

fn report(node: &Node) -> ServiceReport {
    node.service().admin().report(usize::MAX).unwrap()
}

async fn register_for_merging(node: &Node) -> Result<(), BlockError> {
    make_merge_dirs(&node.layout, "merged");
    node.client
        .register_for_merging(node.address(), EXEC, &node.layout, "merged")
        .await
}

async fn each_application_has_its_own_figures_until_it_ends(adapter: Adapter) {
    let node = Node::start(adapter).await;
    register_for_merging(&node).await.unwrap();
    write_map(&node.layout, MAP, &[10, 20, 30]);
    node.read(MAP.batch(0, 3)).await.unwrap();
    node.client
        .push(node.address(), MERGE, 0, [(0, vec![1; 500])])
        .await
        .unwrap();
    for app_id in ["other", "stranger"] {
        let client = BlockClient::new(&node.transport, app_id, no_retries());
        if app_id == "other" {
            client
                .register(
                    node.address(),
                    EXEC,
                    &layout_in(&node.path("root"), "other"),
                )
                .await
                .unwrap();
        }
        for exec_id in [EXEC, EXEC, "unknown"] {
            contents(client.fetch(node.address(), exec_id, [(MAP.block(0), 1)]))
                .await
                .unwrap_err();
        }
    }

    // The other clients have gone, and the disks' figures are gathered each second.
    let is_gathered = |apps: &[AppReport]| {
        apps.iter().all(|app| {
            app.disk_wait_seconds > 0.0 && app.connections == usize::from(app.app_id == APP)
        })
    };
    while !is_gathered(&report(&node).applications) {
        node.transport.sleep(10 * POLL).await;
    }
    let ServiceReport {
        applications,
        unknown_applications,
        disks,
        ..
    } = report(&node);
    let [own, other] =
        [APP, "other"].map(|id| applications.iter().find(|app| app.app_id == id).unwrap());
    assert_eq!(
        (
            own.bytes,
            own.blocks,
            own.pushes,
            own.pushed_bytes,
            own.failures.len()
        ),
        (60, 3, 1, 500, 0)
    );
    let failures = other
        .failures
        .iter()
        .map(|kind| (&*kind.reason, kind.count));
    assert!(other.bytes == 0 && failures.eq([("not_registered", 1), ("missing_file", 2)]));
    assert!(
        matches!(&unknown_applications[..], [(id, kind)] if id == "stranger" && kind.count == 3)
    );
    assert_eq!((disks[0].read_bytes, disks[0].written_bytes), (60, 500));
    assert!(disks[0].free_bytes.unwrap() <= disks[0].size_bytes.unwrap());

    let series = r#"app_failures_total{app_id="other",reason="missing_file"}"#;
    assert_eq!(node.metric(series), 2);
    node.remove_application("other");
    let page = node.service().metrics();
    assert!(page.contains(APP) && !page.contains("other") && !page.contains("stranger"));
}

async fn a_fetch_is_timed_until_its_last_byte_has_gone(adapter: Adapter) {
    let (node, count) = (Node::start(adapter).await, "fetch_latency_seconds_count");
    write(&node.layout, "rdd_1_1", b"small");
    write(&node.layout, "rdd_1_2", &vec![0; 32 << 20]);
    let peer = node.connect().await;
    let stream = open(&peer, &["rdd_1_1", "rdd_1_2"]).await.unwrap();
    peer.fetch_chunk(ChunkId::new(stream, 0)).await.unwrap();
    let unread = peer.download_chunk(ChunkId::new(stream, 1)).await.unwrap();
    assert_eq!(node.metric(count), 0);
    unread.read_all(usize::MAX).await.unwrap();
    node.until_metric(count, 1).await;
    node.read("rdd_1_1".parse().unwrap()).await.unwrap();
    node.until_metric(count, 2).await;
}

async fn a_throttled_fetch_waits_and_does_not_fail(adapter: Adapter) {
    let timeout = Duration::from_secs(4);
    let config = Config::default().connection(|it| it.idle_timeout(Some(timeout)));
    let node = Node::start_on(adapter.transport(config)).await;
    register_for_merging(&node).await.unwrap();
    let partitions = write_map(&node.layout, MAP, &[10_000; 3]);
    let fetch = || {
        contents(
            node.client
                .fetch(node.address(), EXEC, (0..3).map(|id| (MAP.block(id), 1))),
        )
    };
    let throttle = |rate: Option<u64>| {
        let restriction = rate.map(|rate| Restriction::Throttled(rate.try_into().unwrap()));
        assert!(
            node.service()
                .admin()
                .restrict_application(APP, restriction)
                .unwrap()
        );
    };

    // Only lower bounds, which no busy machine can break.
    let start = Instant::now();
    throttle(Some(100_000));
    assert!(fetch().await.unwrap() == partitions && start.elapsed() >= Duration::from_millis(300));
    let pushed = node
        .client
        .push(node.address(), MERGE, 0, [(0, vec![1; 30_000])])
        .await;
    assert!(
        pushed == Ok(vec![PushOutcome::Accepted]) && start.elapsed() >= Duration::from_millis(600)
    );

    // At this rate a block would outlast the timeout by hours.
    throttle(Some(1));
    assert!(node.read(MAP.block(0)).await.unwrap() == partitions[0]);
    throttle(None);
    let waited = report(&node).applications[0].throttled_seconds;
    assert!(waited >= 1.0 && fetch().await.unwrap() == partitions);
    assert_eq!(report(&node).applications[0].throttled_seconds, waited);
}

async fn a_blocked_application_is_refused_also_after_a_restart(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    register_for_merging(&node).await.unwrap();
    write_map(&node.layout, MAP, &[10]);
    let admin = Admin::new(node.path("state"));
    assert!(
        !admin
            .restrict_application("unknown", Some(Restriction::Blocked))
            .unwrap()
    );
    assert!(
        admin
            .restrict_application(APP, Some(Restriction::Blocked))
            .unwrap()
    );
    node.restart(node.config()).await;

    let blocked = "An operator has blocked";
    assert_fails(node.read(MAP.block(0)).await, blocked);
    assert_fails(register_for_merging(&node).await, blocked);
    assert_fails(
        node.client.merged_chunks(node.address(), MERGE, 0).await,
        blocked,
    );
    assert_fails(
        node.client
            .push(node.address(), MERGE, 0, [(0, vec![1; 8])])
            .await,
        blocked,
    );
    let app = report(&node).applications.remove(0);
    assert!(
        app.failures.iter().all(|kind| kind.reason == "blocked"),
        "{app:?}"
    );
    admin.restrict_application(APP, None).unwrap();
    node.read(MAP.block(0)).await.unwrap();
}

async fn ten_thousand_applications_have_a_hundred_sets_of_series(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    let add = |config: ServiceConfig, id| {
        config.application(format!("a{id}"), AppConfig::default().persistent(false))
    };
    node.restart((1..10_000).fold(node.config(), add)).await;
    write_map(&node.layout, MAP, &[10]);
    node.read(MAP.block(0)).await.unwrap();
    while !node.service().metrics().contains(APP) {
        node.transport.sleep(100 * POLL).await;
    }
    assert_eq!(node.metric("unlisted_applications"), 9900);
    assert_eq!(node.service().metrics().matches("app_id=").count(), 800);
}
