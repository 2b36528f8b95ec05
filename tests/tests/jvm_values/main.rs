//! JVM values and the standalone cluster's messages, against real Spark.

mod collections;
mod messages;
mod worker;

use flintwire_protocol::rpc::{Dialect, JavaLimits, JavaValue, Payload, Probe};
use flintwire_tests::{Process, Spark};

/// `tests/spark/java/JvmValues.java`.
struct Jvm {
    process: Process,
    dialect: Dialect,
}

impl Jvm {
    fn start(spark: Spark) -> Self {
        let process = spark.start("JvmValues", [""; 0]).quiet();
        let dialect = match spark {
            Spark::V4 => Dialect::default(),
            Spark::V3 => Dialect::scala_2_12(),
        };
        Self { process, dialect }
    }

    fn run(&mut self, line: &str) -> String {
        self.process.send(line);
        self.process.line()
    }

    /// Runs a command on `value`, once the JVM has corrected the UIDs of its classes.
    fn run_on(&mut self, command: &str, value: &JavaValue) -> String {
        let mut probe = Probe::new("").with_classes_of(value);
        loop {
            let mut bytes = Vec::new();
            value.encode(&self.dialect, &mut bytes).unwrap();
            let answer = self.run(&format!("{command} {}", hex::encode(bytes)));
            if !probe.handle_failure(&answer, &mut self.dialect) {
                return answer;
            }
        }
    }
}

#[track_caller]
fn read(hex: &str) -> JavaValue {
    JavaValue::decode(&hex::decode(hex).expect(hex), &JavaLimits::default()).unwrap()
}
