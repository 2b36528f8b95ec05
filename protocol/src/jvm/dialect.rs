use std::collections::{BTreeMap, BTreeSet};

use super::JavaValue;

/// What one JVM expects of the values written for it: its Scala version's form of a case object, and
/// the `serialVersionUID`s of its classes, which change from one build of Spark to the next.
///
/// The default guesses Scala 2.13. A [`Probe`](crate::rpc::Probe) asks the JVM. To keep the result
/// for another run, save its [`uids`](Self::uids), and `collect` them into a new one.
#[derive(Debug, Clone, Default)]
pub struct Dialect {
    /// The UIDs that the peer has asked for.
    corrected: BTreeMap<String, i64>,
    /// The classes that the peer has read without complaint.
    confirmed: BTreeSet<String>,
}

/// The default dialect, which has confirmed nothing.
pub(crate) static ANY_PEER: Dialect = Dialect {
    corrected: BTreeMap::new(),
    confirmed: BTreeSet::new(),
};

impl Dialect {
    /// The first guess for a peer known to run Scala 2.12.
    pub fn scala_2_12() -> Self {
        Self {
            corrected: [(CHECK_EXISTENCE.to_owned(), CHECK_EXISTENCE_2_12 as i64)].into(),
            ..Self::default()
        }
    }

    /// Whether `value` can be written without a guess.
    #[inline]
    pub fn knows(&self, value: &JavaValue) -> bool {
        value
            .classes_without_uid()
            .all(|(class, _)| self.confirmed.contains(class))
    }

    /// Each class whose `serialVersionUID` the peer has named, with that UID.
    pub fn uids(&self) -> impl Iterator<Item = (&str, i64)> {
        (self.corrected.iter()).map(|(class, &uid)| (class.as_str(), uid))
    }

    /// Takes the UIDs of `other` as guesses, except where the peer has shown otherwise.
    pub(crate) fn learn_from(&mut self, other: &Self) {
        let version = other.uid(CHECK_EXISTENCE);
        if version != self.uid(CHECK_EXISTENCE) {
            if self.confirmed.contains(CHECK_EXISTENCE) {
                return;
            }
            self.correct(CHECK_EXISTENCE, version);
        }
        for (class, uid) in other.uids() {
            if !self.confirmed.contains(class) {
                self.correct(class, uid);
            }
        }
    }

    /// A JVM's own look-up shows which Scala version it runs.
    pub(crate) fn learn_from_look_up(&mut self, request: &JavaValue) {
        if let Some(version) = request.uid_of(CHECK_EXISTENCE)
            && self.confirmed.insert(CHECK_EXISTENCE.to_owned())
        {
            self.correct(CHECK_EXISTENCE, version);
        }
    }

    /// Whether anything but the default speaks for one Scala version.
    pub(crate) fn has_scala_version(&self) -> bool {
        self.confirmed.contains(CHECK_EXISTENCE) || self.corrected.contains_key(CHECK_EXISTENCE)
    }

    /// Guesses the Scala version from the trace with which a JVM says that it lacks an endpoint.
    pub(crate) fn guess_from_refusal(&mut self, trace: &str) {
        if !self.has_scala_version() && trace.contains(REFUSING_FRAME_3_5) {
            self.correct(CHECK_EXISTENCE, CHECK_EXISTENCE_2_12 as i64);
        }
    }

    /// Records that the peer has read `classes` without complaint.
    pub(crate) fn confirm(&mut self, classes: impl IntoIterator<Item = String>) {
        self.confirmed.extend(classes);
    }

    pub(crate) fn correct(&mut self, class: &str, uid: i64) {
        // The look-up's UID tells the Scala version, and guesses made for another are worthless.
        if class == CHECK_EXISTENCE && uid != self.uid(class) {
            (self.corrected).retain(|class, _| self.confirmed.contains(class));
        }
        self.corrected.insert(class.to_owned(), uid);
    }

    pub(crate) fn proxies_case_objects(&self) -> bool {
        self.corrected.get(CHECK_EXISTENCE) != Some(&(CHECK_EXISTENCE_2_12 as i64))
    }

    pub(crate) fn uid(&self, class: &str) -> i64 {
        let guess = || {
            let (_, old, new) = GUESSES.iter().find(|(name, ..)| *name == class)?;
            Some(*if self.proxies_case_objects() {
                new
            } else {
                old
            } as i64)
        };
        let corrected = self.corrected.get(class).copied();
        corrected.or_else(guess).unwrap_or(0)
    }
}

/// Makes a dialect whose first guesses are the UIDs that [`Dialect::uids`] gave in an earlier run.
impl<C: Into<String>> FromIterator<(C, i64)> for Dialect {
    fn from_iter<I: IntoIterator<Item = (C, i64)>>(uids: I) -> Self {
        let corrected = uids.into_iter().map(|(class, uid)| (class.into(), uid));
        Self {
            corrected: corrected.collect(),
            ..Self::default()
        }
    }
}

pub(crate) const CHECK_EXISTENCE: &str =
    "org.apache.spark.rpc.netty.RpcEndpointVerifier$CheckExistence";
const CHECK_EXISTENCE_2_12: u64 = 0x6c19_1eae_8e40_c01f;
/// Where Spark 3.5 refuses an ask for an endpoint that it lacks. Spark 4.3 does so three lines later.
///
/// The trace has no frame of Scala's own to go by. A wrong guess costs only a correction.
const REFUSING_FRAME_3_5: &str = "Dispatcher.postMessage(Dispatcher.scala:178)";

/// The classes of the messages that a reducer sends to a driver.
pub(crate) mod class {
    pub(crate) const GET_MAP_STATUSES: &str = "org.apache.spark.GetMapOutputStatuses";
    pub(crate) const GET_MAP_AND_MERGE_STATUSES: &str =
        "org.apache.spark.GetMapAndMergeResultStatuses";
    pub(crate) const RETRIEVE_APP_CONFIG: &str =
        "org.apache.spark.scheduler.cluster.CoarseGrainedClusterMessages$RetrieveSparkAppConfig";
    pub(crate) const GET_LOCATIONS: &str =
        "org.apache.spark.storage.BlockManagerMessages$GetLocations";
    pub(crate) const BROADCAST_BLOCK_ID: &str = "org.apache.spark.storage.BroadcastBlockId";
}

/// The UIDs of Spark 3.5 on Scala 2.12 and of Spark 4.3 on 2.13. A right guess saves a round trip,
/// and an error in the JVM's log.
#[rustfmt::skip]
const GUESSES: &[(&str, u64, u64)] = &[
    (CHECK_EXISTENCE, CHECK_EXISTENCE_2_12, 0x4aa5_1e9e_e4c1_9ac4),
    (class::GET_MAP_STATUSES, 0xe518_924d_5d52_09ad, 0x3833_37de_2116_5597),
    (class::GET_MAP_AND_MERGE_STATUSES, 0xe326_97b1_b60c_9180, 0x595c_966d_6fb1_c898),
    (class::RETRIEVE_APP_CONFIG, 0xa2d7_2c60_b64c_4fc1, 0x6163_809d_be7e_89e9),
    (class::GET_LOCATIONS, 0x57da_2412_d66b_cd73, 0x0a3d_590a_6f04_8a05),
    (class::BROADCAST_BLOCK_ID, 0xdf5c_0650_b829_dab8, 0x3475_5c7f_b4b8_8447),
    ("org.apache.spark.rpc.RpcAddress", 0xec0a_0950_b549_8bc8, 0x2b6a_5679_f51c_5dc4),
    ("org.apache.spark.rpc.RpcEndpointAddress", 0x1339_6d2c_e391_455d, 0x9efd_c9fe_a547_a6d2),
    ("org.apache.spark.rpc.RpcEndpointRef", 0xe1af_4d9d_287e_8ebd, 0xabdf_2be7_8a22_e2ee),
    ("org.apache.spark.rpc.RpcTimeout", 0xb584_49ce_fd9b_5015, 0x1832_b8d0_551b_69aa),
    ("org.apache.spark.rpc.netty.NettyRpcEndpointRef", 0xa520_0a58_1a04_1ff8, 0xa520_0a58_1a04_1ff8),
    ("scala.Some", 0x1122_f269_5ea1_8b74, 0x1122_f269_5ea1_8b74),
    ("scala.Tuple2", 0x2e94_667d_5b92_f9f5, 0x01fb_ddcd_22e7_347a),
    ("scala.concurrent.duration.FiniteDuration", 0xc03c_652a_84a4_0d8b, 0xa59a_5211_4cf8_ca03),
];
