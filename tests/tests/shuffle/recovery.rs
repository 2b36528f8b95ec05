use std::fs;
use std::time::Duration;

use flintwire_shuffle::*;
use flintwire_tests::{Adapter, on_each_adapter};

use crate::support::*;

on_each_adapter!(
    the_latest_registration_survives_a_restart,
    two_services_cannot_share_a_state_directory,
    an_executor_is_forgotten_once_its_directories_are_gone,
    an_operator_removes_an_application_for_good,
    a_state_directory_that_is_deleted_under_the_service_comes_back,
);

async fn the_latest_registration_survives_a_restart(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    let old = write_map(&node.layout, MAP, &[5]).concat();
    assert_eq!(node.read(MAP.block(0)).await, Ok(old));

    let layout = layout_in(&node.path("root"), "new");
    let new = write_map(&layout, MAP, &[6]).concat();
    node.client
        .register(node.address(), EXEC, &layout)
        .await
        .unwrap();
    assert_eq!(node.read(MAP.block(0)).await, Ok(new.clone()));
    node.restart(node.config()).await;
    assert_eq!(node.read(MAP.block(0)).await, Ok(new));
}

async fn two_services_cannot_share_a_state_directory(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let second = ShuffleService::start(&node.transport, "127.0.0.1:0", node.config()).await;
    assert_fails(second, "in use by another shuffle service");
    assert_eq!(node.applications(), [APP]);
}

async fn an_executor_is_forgotten_once_its_directories_are_gone(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    node.restart(node.config().sweep_interval(Duration::ZERO))
        .await;
    let staying = layout_in(&node.path("root"), "8");
    node.client
        .register(node.address(), "8", &staying)
        .await
        .unwrap();
    for dir in staying.dirs()[..1].iter().chain(node.layout.dirs()) {
        fs::remove_dir(dir).unwrap();
    }
    node.until_metric("registered_executors", 1).await;
    assert_fails(node.read(MAP.block(0)).await, "Executor is not registered");
}

async fn an_operator_removes_an_application_for_good(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    write_map(&node.layout, MAP, &[5]);
    let other = BlockClient::new(&node.transport, "app-2", no_retries());
    other
        .register(node.address(), EXEC, &node.layout)
        .await
        .unwrap();

    assert_eq!(node.remove_application(APP), 1);
    assert_fails(node.read(MAP.block(0)).await, "Executor is not registered");
    node.restart(node.config()).await;
    assert_eq!(node.applications(), ["app-2"]);
    assert!(node.layout.path(&MAP.data_file()).exists());
}

async fn a_state_directory_that_is_deleted_under_the_service_comes_back(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    fs::rename(node.path("state"), node.path("trash")).unwrap();
    while !node.path("state/admin.sock").exists() {
        node.transport.sleep(POLL).await;
    }
    assert_eq!(node.applications(), [APP]);
    node.restart(node.config()).await;
    assert_eq!(node.metric("registered_executors"), 1);
}
