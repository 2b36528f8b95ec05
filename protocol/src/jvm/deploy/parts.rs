//! What the messages hold.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

use crate::jvm::EndpointAddress;

/// Resources such as GPUs, by name.
pub type Resources = BTreeMap<String, ResourceInformation>;

/// Declares Rust structs for Spark's classes.
macro_rules! classes {
    ($($(#[$doc:meta])* $name:ident = $class:literal { $($(#[$attr:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename = $class, rename_all = "camelCase")]
        pub struct $name {
            $($(#[$attr])* pub $field: $type,)*
        }
    )*};
}

classes! {
    /// How to start a JVM. A Worker replaces the `{{NAMES}}` in its arguments.
    Command = "org.apache.spark.deploy.Command" {
        main_class: String,
        arguments: Vec<String>,
        environment: BTreeMap<String, String>,
        class_path_entries: Vec<String>,
        library_path_entries: Vec<String>,
        java_opts: Vec<String>,
    }
    /// An application. Spark's `defaultProfile` and `eventLogDir` are left out.
    ApplicationDescription = "org.apache.spark.deploy.ApplicationDescription" {
        name: String,
        max_cores: Option<i32>,
        command: Command,
        app_ui_url: String,
        event_log_codec: Option<String>,
        initial_executor_limit: Option<i32>,
        user: String,
    }
    /// A driver to run on a Worker.
    DriverDescription = "org.apache.spark.deploy.DriverDescription" {
        jar_url: String,
        mem: i32,
        cores: i32,
        supervise: bool,
        command: Command,
        resource_reqs: Vec<ResourceRequirement>,
    }
    /// An executor that a Worker runs.
    ExecutorDescription = "org.apache.spark.deploy.ExecutorDescription" {
        app_id: String,
        exec_id: i32,
        rp_id: i32,
        cores: i32,
        memory_mb: i32,
        state: ExecutorState,
    }
    /// The devices of one kind.
    ResourceInformation = "org.apache.spark.resource.ResourceInformation" {
        name: String,
        #[serde(serialize_with = "strings")]
        addresses: Vec<String>,
    }
    /// How many devices of one kind a driver needs.
    ResourceRequirement = "org.apache.spark.resource.ResourceRequirement" {
        resource_name: String,
        amount: i32,
        num_parts: i32,
    }
    /// A Worker that has registered. Spark sends no state with it, and its `resources` are left out.
    WorkerInfo = "org.apache.spark.deploy.master.WorkerInfo" {
        id: String,
        host: String,
        port: i32,
        cores: i32,
        memory: i32,
        endpoint: EndpointAddress,
        web_ui_address: String,
    }
    /// An application that has registered, without the Master's own counts. Its start is in
    /// milliseconds since 1970. It is for reading: a JVM refuses one that has no `defaultProfile`.
    ApplicationInfo = "org.apache.spark.deploy.master.ApplicationInfo" {
        id: String,
        start_time: i64,
        desc: ApplicationDescription,
        driver: EndpointAddress,
    }
    /// A driver that has been submitted, without its resources. Its start is in milliseconds since 1970.
    DriverInfo = "org.apache.spark.deploy.master.DriverInfo" {
        id: String,
        start_time: i64,
        desc: DriverDescription,
    }
}

/// A JVM exception's message, or its class if it has none.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename = "java.lang.Exception")]
pub struct Exception(pub String);

/// Declares Rust enums for Spark's enumerations.
macro_rules! enumerations {
    ($($(#[$doc:meta])* $name:ident = $class:literal { $($value:ident),* })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(rename = $class, rename_all = "SCREAMING_SNAKE_CASE")]
        #[non_exhaustive]
        pub enum $name { $($value),* }
    )*};
}

enumerations! {
    /// The state of an executor.
    ExecutorState = "enumeration org.apache.spark.deploy.ExecutorState" {
        Launching, Running, Killed, Failed, Lost, Exited, Decommissioned
    }
    /// The state of a driver.
    DriverState = "enumeration org.apache.spark.deploy.master.DriverState" {
        Submitted, Running, Finished, Relaunching, Unknown, Killed, Failed, Error
    }
    /// The state of a Master.
    RecoveryState = "enumeration org.apache.spark.deploy.master.RecoveryState" {
        Standby, Alive, Recovering, CompletingRecovery
    }
}

/// Declares functions that write a `Vec` as an array.
macro_rules! arrays {
    ($($name:ident: $element:ty = $class:literal,)*) => {$(
        pub(super) fn $name<S: Serializer>(items: &[$element], to: S) -> Result<S::Ok, S::Error> {
            to.serialize_newtype_struct($class, items)
        }
    )*};
}

arrays! {
    strings: String = "java.lang.String[]",
    workers: WorkerInfo = "org.apache.spark.deploy.master.WorkerInfo[]",
    applications: ApplicationInfo = "org.apache.spark.deploy.master.ApplicationInfo[]",
    drivers: DriverInfo = "org.apache.spark.deploy.master.DriverInfo[]",
}
