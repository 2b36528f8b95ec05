use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use flintwire_runtime::protocol::blocks::BlockMessage;
use flintwire_runtime::{ChunkId, Config, Module, SparkConf};
use flintwire_shuffle::*;
use flintwire_tests::{Adapter, on_each_adapter};

use crate::support::*;

on_each_adapter!(
    only_directories_in_a_root_can_be_registered,
    no_link_or_name_leads_a_read_or_a_removal_outside,
    a_root_that_is_no_longer_given_is_no_longer_touched,
    only_files_named_as_blocks_can_be_removed,
    an_application_reaches_only_what_is_its_own,
    no_spelling_parent_or_child_of_a_directory_leads_to_its_files,
);

const RDD: BlockId = BlockId::Rdd {
    rdd_id: 1,
    split: 1,
};

async fn only_directories_in_a_root_can_be_registered(adapter: Adapter) {
    let node = Node::start(adapter).await;
    fs::create_dir(node.path("root-beside")).unwrap();
    symlink(node.path("root-beside"), node.path("root/out")).unwrap();
    symlink(node.path("nowhere"), node.path("root/dangling")).unwrap();
    symlink(node.path("root"), node.path("alias")).unwrap();
    let register = async |dir: &str| {
        let dirs = [
            &node.layout.dirs()[0],
            &node.path(dir).display().to_string(),
        ];
        node.client
            .register(node.address(), "8", &DirLayout::new(dirs, 1).unwrap())
            .await
    };
    for dir in [
        "",
        "root-beside",
        "root/..",
        "root/out",
        "root/out/new",
        "root/dangling",
        "root/new/../..",
        "root/\0",
    ] {
        assert_fails(
            register(dir).await,
            "not under any of the service's local directories",
        );
    }
    assert_eq!(node.metric("registered_executors"), 1);
    assert_eq!(register("alias/a").await, Ok(()));
}

async fn no_link_or_name_leads_a_read_or_a_removal_outside(adapter: Adapter) {
    let node = Node::start(adapter).await;
    let file = write(&node.layout, "rdd_1_1", b"secret");
    let remove = async |name: &str| node.client.remove(node.address(), EXEC, [name]).await;

    // Each step of the path in turn is moved out, and a link left in its place.
    let outside = node.path("outside");
    for step in file.ancestors().take(4) {
        fs::rename(step, &outside).unwrap();
        symlink(&outside, step).unwrap();
        assert_fails(node.read(RDD).await, "Failed to open file");
        assert_eq!(remove("rdd_1_1").await, Ok(usize::from(step == file)));
        if step != file {
            fs::remove_file(step).unwrap();
        }
        fs::rename(&outside, step).unwrap();
        assert_eq!(node.read(RDD).await.unwrap(), b"secret");
    }

    fs::write(&outside, "secret").unwrap();
    let climb = "../../../../outside";
    fs::create_dir_all(node.layout.path(climb).ancestors().nth(5).unwrap()).unwrap();
    assert!(node.layout.path(climb).exists());
    for name in [climb, outside.to_str().unwrap(), "", ".", "..", "a\0"] {
        assert_eq!(remove(name).await, Ok(0));
    }
    assert!(outside.exists());
}

async fn a_root_that_is_no_longer_given_is_no_longer_touched(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    write(&node.layout, "rdd_1_1", b"secret");
    fs::create_dir(node.path("other")).unwrap();
    node.restart(ServiceConfig::new(node.path("state"), [node.path("other")]))
        .await;
    assert_fails(node.read(RDD).await, "no longer under any");
    assert_eq!(
        node.client.remove(node.address(), EXEC, ["rdd_1_1"]).await,
        Ok(0)
    );
}

async fn only_files_named_as_blocks_can_be_removed(adapter: Adapter) {
    let mut node = Node::start(adapter).await;
    let layout = DirLayout::new(node.path("root").to_str(), 1).unwrap();
    let store = layout.path("executors.redb");
    let config = ServiceConfig::new(store.parent().unwrap(), [node.path("root")]);
    node.restart(config).await;
    let (client, address) = (&node.client, node.address());
    client.register(address, EXEC, &layout).await.unwrap();
    let log = write(&layout, "app.log", b"the user's");
    let names = ["executors.redb", "lock", "admin.sock", "app.log"];
    assert_eq!(client.remove(address, EXEC, names).await, Ok(0));
    assert!(store.exists() && log.exists());
}

/// One that authenticates, and whose executor has written [`RDD`].
async fn secured_node(adapter: Adapter) -> Node {
    let conf = SparkConf::from_iter([
        ("spark.authenticate", "true"),
        ("spark.authenticate.secret", "s"),
    ]);
    let config = Config::from_spark(&conf, Module::Shuffle).unwrap();
    let node = Node::start_on(adapter.transport(config)).await;
    write(&node.layout, "rdd_1_1", b"secret");
    node
}

async fn no_spelling_parent_or_child_of_a_directory_leads_to_its_files(adapter: Adapter) {
    let node = secured_node(adapter).await;
    let other = BlockClient::new(&node.transport, "app-2", no_retries());
    let claim = async |dir: &Path| {
        let layout = DirLayout::new([dir.to_str().unwrap(); 2], 64).unwrap();
        other.register(node.address(), EXEC, &layout).await
    };
    let file = node.layout.path("rdd_1_1");
    let [child, dir, parent] = [1, 2, 3].map(|up| file.ancestors().nth(up).unwrap());
    let link = node.path("root/link");
    symlink(dir, &link).unwrap();
    for spelling in [link, dir.join(""), dir.join("."), child.join("..")] {
        assert_fails(claim(&spelling).await, "belongs to another application");
    }
    for near in [parent, child] {
        claim(near).await.unwrap();
        let read = contents(other.fetch(node.address(), EXEC, [(RDD, 1)])).await;
        assert_fails(read, "No such file");
        assert_eq!(other.remove(node.address(), EXEC, ["rdd_1_1"]).await, Ok(0));
    }
    assert_eq!(node.read(RDD).await.unwrap(), b"secret");
}

async fn an_application_reaches_only_what_is_its_own(adapter: Adapter) {
    let node = secured_node(adapter).await;
    let connect_as = async |app_id| {
        node.transport
            .with_app_id(app_id)
            .connect(node.address())
            .await
    };
    let (owner, other) = (
        connect_as(APP).await.unwrap(),
        connect_as("app-2").await.unwrap(),
    );

    let (app_id, exec_id) = (|| APP.to_owned(), || EXEC.to_owned());
    for request in [
        BlockMessage::OpenBlocks {
            app_id: app_id(),
            exec_id: exec_id(),
            block_ids: vec!["rdd_1_1".into()],
        },
        BlockMessage::FetchShuffleBlocks {
            app_id: app_id(),
            exec_id: exec_id(),
            shuffle_id: 0,
            map_ids: vec![],
            reduce_ids: vec![],
            batch_fetch_enabled: false,
        },
        BlockMessage::RemoveBlocks {
            app_id: app_id(),
            exec_id: exec_id(),
            block_ids: vec!["rdd_1_1".into()],
        },
        BlockMessage::RegisterExecutor {
            app_id: app_id(),
            exec_id: exec_id(),
            local_dirs: node.layout.dirs().into(),
            sub_dirs_per_local_dir: 1,
            shuffle_manager: String::new(),
        },
        BlockMessage::GetLocalDirsForExecutors {
            app_id: app_id(),
            exec_ids: vec![],
        },
        BlockMessage::DiagnoseCorruption {
            app_id: app_id(),
            exec_id: exec_id(),
            shuffle_id: 0,
            map_id: 0,
            reduce_id: 0,
            checksum: 0,
            algorithm: "CRC32".into(),
        },
    ] {
        assert_fails(
            ask(&other, request).await,
            "Client for app-2 not authorized for application app-1.",
        );
    }
    let claimant = BlockClient::new(&node.transport, "app-2", no_retries());
    let claim = claimant.register(node.address(), EXEC, &node.layout).await;
    assert_fails(claim, "belongs to another application");

    let chunk = ChunkId::new(open(&owner, &["rdd_1_1"]).await.unwrap(), 0);
    assert_fails(
        other.fetch_chunk(chunk).await,
        "not authorized to read stream",
    );
    assert_eq!(owner.fetch_chunk(chunk).await.unwrap(), "secret");
}
