//! Starting from the rows of Spark's recovery stores, and giving them back.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use flintwire_shuffle::*;
use flintwire_tests::{Adapter, on_each_adapter};

use crate::applications::with_secret;
use crate::support::*;

on_each_adapter!(sparks_rows_are_served_and_written_back_and_no_ended_application_returns);

async fn sparks_rows_are_served_and_written_back_and_no_ended_application_returns(
    adapter: Adapter,
) {
    let mut node = Node::start_on(with_secret(adapter, "0123abcd", false)).await;
    let (own, merge) = (node.path("root/own"), ShuffleMergeId::new(7, 1));
    let layout = layout_in(&own, "10");
    let block = write_map(&layout, MAP, &[5]);
    let (dirs, merge_dir) = (layout.dirs(), own.join("merge_manager_2"));
    // In the order in which they are written back.
    let rows = [
        (r#"AppCreds;{"appId":"A"}"#, r#""MDEyM2FiY2Q=""#.into()),
        (
            r#"AppExecShuffleInfo;{"appId":"A","execId":"10"}"#,
            format!(
                r#"{{"localDirs":[{:?},{:?}],"subDirsPerLocalDir":64,"shuffleManager":"org.apache.spark.shuffle.sort.SortShuffleManager"}}"#,
                dirs[0], dirs[1]
            ),
        ),
        (
            r#"AppAttemptPathInfo;{"appId":"A","attemptId":2}"#,
            format!(r#"{{"activeLocalDirs":[{merge_dir:?}],"subDirsPerLocalDir":64}}"#),
        ),
        (
            r#"AppAttemptShuffleFinalized;{"appId":"A","attemptId":2,"shuffleId":7,"shuffleMergeId":1}"#,
            String::new(),
        ),
    ]
    .map(|(key, value)| (key.to_owned(), value));
    let ignored = [
        (rows[1].0.replace("\"A\"", "\"ended\""), rows[1].1.clone()),
        (
            rows[1].0.replace("10", "outside"),
            rows[1].1.replace("/own/", "/"),
        ),
        (rows[1].0.replace("10", "malformed"), "{".into()),
        (rows[2].0.replace('2', "1"), rows[2].1.replace("_2", "_1")),
        (
            rows[3].0.replace(":2", ":1").replace(":7", ":8"),
            String::new(),
        ),
        (rows[3].0.replace(":1", ":0"), String::new()),
    ];
    let running = BTreeMap::from([("A".to_owned(), vec![own.clone()])]);
    let takeover = Takeover::new([&rows[..], &ignored].concat(), running.clone());

    let config = node.config().per_app_secrets(true);
    node.restart(config.clone().take_over(takeover.clone()))
        .await;
    assert_eq!(node.applications(), ["A", APP]);
    let later = SystemTime::now() + Duration::from_secs(1);
    node.restart(config.clone().take_over(takeover.complete_at(later)))
        .await;
    // Rows that are older than the application's last use do not replace its executors.
    let stale = (
        rows[1].0.clone(),
        rows[1].1.replace("/own/", "/own/earlier/"),
    );
    let stale = Takeover::new(vec![stale], running).complete_at(SystemTime::UNIX_EPOCH);
    node.restart(config.clone().take_over(stale)).await;
    node.restart(config).await;
    assert_eq!(node.applications(), ["A"]);

    let client = BlockClient::new(&node.transport, "A", no_retries()).with_attempt(2);
    let fetch = client.fetch(node.address(), "10", [(MAP.block(0), 5)]);
    assert_eq!(contents(fetch).await, Ok(block));
    let late = client.push(node.address(), merge, 0, [(0, "x")]).await;
    assert_eq!(late, Ok(vec![PushOutcome::TooLate]));
    node.stop();
    assert_eq!(Admin::new(node.path("state")).spark_rows().unwrap(), rows);
}
