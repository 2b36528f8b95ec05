//! The types of `rpc::deploy` against the classes in Spark's jars.

use std::collections::{BTreeMap, BTreeSet};

use flintwire_protocol::rpc::deploy::*;
use flintwire_protocol::rpc::{EndpointAddress, JavaRef, JavaValue};
use flintwire_tests::{Spark, on_each_spark};

use crate::{Jvm, read};

on_each_spark!(each_type_has_the_fields_of_its_class);

/// The fields that the types' documentation says they lack.
const LEFT_OUT: [(&str, &str); 4] = [
    ("ApplicationDescription", "defaultProfile eventLogDir"),
    (
        "ApplicationInfo",
        "_retryCount defaultCores requestedCores submitDate",
    ),
    ("DriverInfo", "_resources submitDate"),
    ("WorkerInfo", "resources"),
];

fn each_type_has_the_fields_of_its_class(spark: Spark) {
    let (mut jvm, mut classes) = (Jvm::start(spark), BTreeMap::new());
    for mut message in one_of_each() {
        collect_fields(JavaValue::from(message.clone()).root(), &mut classes);
        // An `ApplicationInfo` is for reading only, which the test of the worker does.
        if let DeployMessage::MasterStateResponse {
            active_apps,
            completed_apps,
            ..
        } = &mut message
        {
            (*active_apps, *completed_apps) = Default::default();
        }
        let value = JavaValue::from(message.clone());
        // The JVM checks the type of each field, and writes back only those that it has.
        assert_eq!(read(&jvm.run_on("echo", &value)).to_typed(), Ok(message));
    }
    assert!(classes.len() >= 30, "{classes:?}");
    for (class, mut fields) in classes {
        let left_out = LEFT_OUT.iter().filter(|(name, _)| class.ends_with(name));
        fields.extend(left_out.flat_map(|(_, names)| names.split(' ').map(String::from)));
        let declared = jvm.run(&format!("fields {class}"));
        assert_eq!(
            fields,
            declared.split(' ').map(String::from).collect(),
            "{class}"
        );
    }
}

#[test]
fn the_samples_have_every_message() {
    let error = JavaValue::case_object("a.B")
        .to_typed::<DeployMessage>()
        .unwrap_err()
        .to_string();
    let (_, variants) = error.split_once("one of ").unwrap();
    let samples = one_of_each()
        .into_iter()
        .map(|message| format!("{message:?}"));
    let names = samples.map(|text| format!("`{}`", text.split(' ').next().unwrap()));
    assert_eq!(names.collect::<Vec<_>>().join(", "), variants);
}

fn collect_fields(value: JavaRef<'_>, classes: &mut BTreeMap<String, BTreeSet<String>>) {
    let is_ours = |class: &&str| {
        class.starts_with("org.apache.spark.deploy")
            || class.starts_with("org.apache.spark.resource")
    };
    if let Some(class) = value
        .class_name()
        .filter(is_ours)
        .filter(|class| !class.ends_with('$'))
    {
        classes.insert(
            class.into(),
            value.fields().map(|(name, _)| name.into()).collect(),
        );
    }
    let fields = value.fields().map(|(_, field)| field);
    let entries = value
        .entries()
        .into_iter()
        .flatten()
        .map(|(_, value)| value);
    for part in fields
        .chain(entries)
        .chain(value.elements().into_iter().flatten())
    {
        collect_fields(part, classes);
    }
}

pub(crate) fn driver() -> DriverDescription {
    let list = |name: &str| vec![format!("{name} 1"), format!("{name} 2")];
    let command = Command {
        main_class: "com.example.Main".into(),
        arguments: list("argument"),
        environment: [("TZ".into(), "UTC".into())].into(),
        class_path_entries: list("class path"),
        library_path_entries: Vec::new(),
        java_opts: list("option"),
    };
    DriverDescription {
        jar_url: "file:///main.jar".into(),
        mem: 512,
        cores: 1,
        supervise: false,
        command,
        resource_reqs: Vec::new(),
    }
}

#[rustfmt::skip]
fn one_of_each() -> Vec<DeployMessage> {
    use DeployMessage::*;
    let text = || "text".to_owned();
    let endpoint = || "spark://name@host:1".parse::<EndpointAddress>().unwrap();
    let gpus = ResourceInformation { name: "gpu".into(), addresses: vec!["0".into()] };
    let resources = || Resources::from([("gpu".into(), gpus.clone())]);
    let gpu = ResourceRequirement { resource_name: "gpu".into(), amount: 1, num_parts: 1 };
    let driver = || DriverDescription { resource_reqs: vec![gpu.clone()], ..driver() };
    let app = || ApplicationDescription {
        name: text(), max_cores: Some(4), command: driver().command, app_ui_url: text(),
        event_log_codec: Some(text()), initial_executor_limit: None, user: text(),
    };
    let (state, exception) = (ExecutorState::Exited, Some(Exception("lost".into())));
    let executor = ExecutorDescription { app_id: text(), exec_id: 1, rp_id: 2, cores: 3, memory_mb: 4, state };
    let worker = WorkerInfo {
        id: text(), host: text(), port: 1, cores: 2, memory: 3, endpoint: endpoint(), web_ui_address: text(),
    };
    let apps = || vec![ApplicationInfo { id: text(), start_time: 1 << 40, desc: app(), driver: endpoint() }];
    let drivers = || vec![DriverInfo { id: text(), start_time: 1 << 40, desc: driver() }];
    let master_address = || "host:1".parse().unwrap();
    vec![
        RegisterWorker {
            id: text(), host: text(), port: 1, worker: endpoint(), cores: 2, memory: 3,
            worker_web_ui_url: text(), master_address: master_address(), resources: resources(),
        },
        Heartbeat { worker_id: text(), worker: endpoint() },
        ExecutorStateChanged { app_id: text(), exec_id: 1, state, message: None, exit_status: Some(2) },
        DriverStateChanged { driver_id: text(), state: DriverState::Error, exception: exception.clone() },
        WorkerLatestState { id: text(), executors: vec![executor], driver_ids: vec![text()] },
        WorkerDecommissioning { id: text(), worker_ref: endpoint() },
        RegisteredWorker {
            master: endpoint(), master_web_ui_url: text(), master_address: master_address(), duplicate: true,
        },
        RegisterWorkerFailed { message: text() },
        MasterInStandby,
        ReconnectWorker { master_url: text() },
        MasterChanged { master: endpoint(), master_web_ui_url: text() },
        LaunchExecutor {
            master_url: text(), app_id: text(), exec_id: 1, rp_id: 2, app_desc: app(), cores: 3, memory: 4,
            resources: resources(),
        },
        KillExecutor { master_url: text(), app_id: text(), exec_id: 1 },
        LaunchDriver { driver_id: text(), driver_desc: driver(), resources: resources() },
        KillDriver { driver_id: text() },
        ApplicationFinished { id: text() },
        DecommissionWorker,
        RequestMasterState,
        MasterStateResponse {
            host: text(), port: 1, rest_port: Some(2), workers: vec![worker], active_apps: apps(),
            completed_apps: apps(), active_drivers: drivers(), completed_drivers: drivers(),
            status: RecoveryState::CompletingRecovery,
        },
        RequestSubmitDriver { driver_description: driver() },
        SubmitDriverResponse { master: endpoint(), success: true, driver_id: Some(text()), message: text() },
        RequestKillDriver { driver_id: text() },
        KillDriverResponse { master: endpoint(), driver_id: text(), success: true, message: text() },
        RequestDriverStatus { driver_id: text() },
        DriverStatusResponse {
            found: true, state: Some(DriverState::Running), worker_id: Some(text()), worker_host_port: None, exception,
        },
    ]
}
