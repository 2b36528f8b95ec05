//! Values of Scala's `Enumeration`. The JVM tells them apart by number. Scala 2.12 sends the whole
//! enumeration along, whose fields have the names, and 2.13 sends only its class.

use super::graph::{ENUMERATION_VALUE, Node};
use super::{JavaObject, JavaRef, JavaValue};

impl JavaValue {
    /// The value numbered `id` of the Scala `Enumeration` object `class`. Values are numbered from 0,
    /// in the order of the source.
    ///
    /// ```
    /// # use flintwire_protocol::jvm::JavaValue;
    /// let state = JavaValue::enumeration("org.apache.spark.deploy.ExecutorState", 1);
    /// assert_eq!(state.root().as_enum(), Some("RUNNING"));
    /// ```
    pub fn enumeration(class: &str, id: i32) -> Self {
        // The JVM swaps this for its own value of that number.
        let value = JavaObject::new("scala.Enumeration$Value").uid(7091335633555234129);
        JavaObject::new(ENUMERATION_VALUE)
            .uid(-3501153230598116017)
            .field("i", id)
            .extends(value.field("$outer", Self::case_object(class)))
            .into()
    }
}

impl<'a> JavaRef<'a> {
    /// A value of a Scala `Enumeration`: the class of that object without its final `$`, and the
    /// value's number. [`as_enum`](Self::as_enum) gives its name.
    pub fn as_enumeration(self) -> Option<(&'a str, i32)> {
        let owner = self.enumeration()?;
        let class = (owner.as_case_object()).or_else(|| owner.class_name()?.strip_suffix('$'))?;
        Some((class, self.source_field("i")?.as_i64()?.try_into().ok()?))
    }

    pub(super) fn enumeration_name(self) -> Option<&'a str> {
        let (class, id) = self.as_enumeration()?;
        let given = self.source_field("name").and_then(Self::as_str);
        given
            .or_else(|| Some(self.enumeration()?.fields().find(|(_, v)| v.is(self))?.0))
            .or_else(|| spark_names(class).get(usize::try_from(id).ok()?).copied())
    }

    /// The cost of finding an enumeration value's name, in the unit of `Node::weight`.
    #[cfg(feature = "serde")]
    pub(super) fn enumeration_cost(self) -> usize {
        let owner = self.enumeration().and_then(Self::node);
        owner.map_or(0, Node::weight)
    }

    fn enumeration(self) -> Option<Self> {
        let Node::Instance(class, _) = self.node()? else {
            return None;
        };
        let mut lineage = self.graph.lineage(*class).into_iter();
        lineage.find(|&class| self.graph.class(class).name == ENUMERATION_VALUE)?;
        self.fields()
            .find(|&(name, _)| name == "$outer")
            .map(|(_, owner)| owner)
    }
}

/// The names of one of Spark's enumerations, by number. They are the same in Spark 3.5 and 4.
#[rustfmt::skip]
pub(super) fn spark_names(class: &str) -> &'static [&'static str] {
    match class.strip_prefix("org.apache.spark.").unwrap_or_default() {
        "TaskState" => &["LAUNCHING", "RUNNING", "FINISHED", "FAILED", "KILLED", "LOST"],
        "deploy.ExecutorState" =>
            &["LAUNCHING", "RUNNING", "KILLED", "FAILED", "LOST", "EXITED", "DECOMMISSIONED"],
        "deploy.master.ApplicationState" =>
            &["WAITING", "RUNNING", "FINISHED", "FAILED", "KILLED", "UNKNOWN"],
        "deploy.master.DriverState" =>
            &["SUBMITTED", "RUNNING", "FINISHED", "RELAUNCHING", "UNKNOWN", "KILLED", "FAILED", "ERROR"],
        "deploy.master.RecoveryState" => &["STANDBY", "ALIVE", "RECOVERING", "COMPLETING_RECOVERY"],
        "deploy.master.WorkerState" => &["ALIVE", "DEAD", "DECOMMISSIONED", "UNKNOWN"],
        _ => &[],
    }
}
