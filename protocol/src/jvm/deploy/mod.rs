//! The messages of Spark's standalone Master, its Workers and their clients, as Rust types.
//!
//! Names and fields are those of Spark's `DeployMessages`, in 3.5 and 4 alike. Memory is in MiB. The
//! example `spark_worker` of `flintwire-tokio` registers with a Master.
//!
//! ```
//! use flintwire_protocol::jvm::JavaValue;
//! use flintwire_protocol::jvm::deploy::DeployMessage;
//!
//! let request = DeployMessage::RequestDriverStatus { driver_id: "driver-0001".into() };
//! let value = JavaValue::from(request.clone());
//! assert_eq!(value.to_typed(), Ok(request));
//! ```

#![expect(
    missing_docs,
    reason = "the fields and the states are Spark's, by Spark's names"
)]

mod parts;

use serde::{Deserialize, Serialize};

pub use self::parts::*;
use crate::jvm::{EndpointAddress, JavaValue, RpcAddress};

/// A message, which converts into a [`JavaValue`] and is read with [`JavaValue::to_typed`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    rename = "org.apache.spark.deploy.DeployMessages$",
    rename_all_fields = "camelCase"
)]
#[non_exhaustive]
pub enum DeployMessage {
    /// Worker to Master, which sends back `RegisteredWorker`, `RegisterWorkerFailed` or `MasterInStandby`.
    RegisterWorker {
        id: String,
        host: String,
        port: i32,
        worker: EndpointAddress,
        cores: i32,
        memory: i32,
        worker_web_ui_url: String,
        master_address: RpcAddress,
        resources: Resources,
    },
    /// Worker to Master, which drops a worker that is silent for `spark.worker.timeout`, 60 seconds.
    Heartbeat {
        worker_id: String,
        worker: EndpointAddress,
    },
    /// Worker to Master.
    ExecutorStateChanged {
        app_id: String,
        exec_id: i32,
        state: ExecutorState,
        message: Option<String>,
        exit_status: Option<i32>,
    },
    /// Worker to Master.
    DriverStateChanged {
        driver_id: String,
        state: DriverState,
        exception: Option<Exception>,
    },
    /// Worker to Master, after registering: what it is running.
    WorkerLatestState {
        id: String,
        executors: Vec<ExecutorDescription>,
        driver_ids: Vec<String>,
    },
    /// Worker to Master: it takes no more work.
    WorkerDecommissioning {
        id: String,
        worker_ref: EndpointAddress,
    },

    /// Master to Worker.
    RegisteredWorker {
        master: EndpointAddress,
        master_web_ui_url: String,
        master_address: RpcAddress,
        duplicate: bool,
    },
    /// Master to Worker.
    RegisterWorkerFailed { message: String },
    /// Master to Worker: another Master is the leader.
    MasterInStandby,
    /// Master to Worker: register again.
    ReconnectWorker { master_url: String },
    /// Master to Workers and applications: it has become the leader.
    MasterChanged {
        master: EndpointAddress,
        master_web_ui_url: String,
    },
    /// Master to Worker.
    LaunchExecutor {
        master_url: String,
        app_id: String,
        exec_id: i32,
        rp_id: i32,
        app_desc: ApplicationDescription,
        cores: i32,
        memory: i32,
        resources: Resources,
    },
    /// Master to Worker.
    KillExecutor {
        master_url: String,
        app_id: String,
        exec_id: i32,
    },
    /// Master to Worker.
    LaunchDriver {
        driver_id: String,
        driver_desc: DriverDescription,
        resources: Resources,
    },
    /// Master to Worker.
    KillDriver { driver_id: String },
    /// Master to Worker: the application's files can go.
    ApplicationFinished { id: String },
    /// Master to Worker.
    DecommissionWorker,

    /// Asked of the Master, which replies with `MasterStateResponse`.
    RequestMasterState,
    /// The Master's reply.
    MasterStateResponse {
        host: String,
        port: i32,
        rest_port: Option<i32>,
        #[serde(serialize_with = "parts::workers")]
        workers: Vec<WorkerInfo>,
        #[serde(serialize_with = "parts::applications")]
        active_apps: Vec<ApplicationInfo>,
        #[serde(serialize_with = "parts::applications")]
        completed_apps: Vec<ApplicationInfo>,
        #[serde(serialize_with = "parts::drivers")]
        active_drivers: Vec<DriverInfo>,
        #[serde(serialize_with = "parts::drivers")]
        completed_drivers: Vec<DriverInfo>,
        status: RecoveryState,
    },
    /// Asked of the Master, which replies with `SubmitDriverResponse`.
    RequestSubmitDriver {
        driver_description: DriverDescription,
    },
    /// The Master's reply.
    SubmitDriverResponse {
        master: EndpointAddress,
        success: bool,
        driver_id: Option<String>,
        message: String,
    },
    /// Asked of the Master, which replies with `KillDriverResponse`.
    RequestKillDriver { driver_id: String },
    /// The Master's reply.
    KillDriverResponse {
        master: EndpointAddress,
        driver_id: String,
        success: bool,
        message: String,
    },
    /// Asked of the Master, which replies with `DriverStatusResponse`.
    RequestDriverStatus { driver_id: String },
    /// The Master's reply.
    DriverStatusResponse {
        found: bool,
        state: Option<DriverState>,
        worker_id: Option<String>,
        worker_host_port: Option<String>,
        exception: Option<Exception>,
    },
}

impl From<DeployMessage> for JavaValue {
    fn from(message: DeployMessage) -> Self {
        Self::from_typed(&message).expect("each type names its class, and each number fits")
    }
}
