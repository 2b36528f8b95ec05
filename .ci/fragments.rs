//! What the fragments in the last release's docs take for granted. `.ci/upgrade` extracts them.

#![allow(unused, non_local_definitions)]

use std::time::Duration;

use flintwire_shuffle::{BlockClient, ClientConfig, MapOutputId};
use flintwire_tokio::rpc::*;
use flintwire_tokio::{Config, Module, SparkConf, Transport};
use serde::{Deserialize, Serialize};
use tower::{ServiceBuilder, ServiceExt};

#[derive(Serialize, Deserialize)]
enum Count {
    Add(u64),
}

#[derive(Serialize, Deserialize)]
struct Length(String);

#[derive(Serialize, Deserialize)]
struct Words(String);

#[derive(Serialize, Deserialize)]
enum Query {
    Length(Length),
    Words(Words),
}

impl Request for Words {
    type Reply = Vec<String>;
}

async fn endpoints(
    transport: Transport,
    env: RpcEnv,
    master: RpcAddress,
    counter: EndpointRef<Count, u64>,
    texts: EndpointRef<Query, ()>,
    query: Query,
    asker: Responder<()>,
    words_of: fn(&str) -> Vec<String>,
) -> Result<(), BoxError> {
    include!("rpc_1.rs");
    include!("rpc_2.rs");
    include!("rpc_3.rs");
    include!("rpc_4.rs");
    include!("rpc_5.rs");
    include!("rpc_6.rs");
    Ok(())
}

async fn others(transport: Transport, secret: String) -> Result<(), BoxError> {
    include!("security_1.rs");
    include!("settings_1.rs");
    include!("shuffle_1.rs");
    Ok(())
}
