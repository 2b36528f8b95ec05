//! Which applications have ended, going by their pods on Kubernetes.

use std::collections::BTreeMap;

/// Decides from the API server's answers whose blocks a node keeps.
///
/// | The application's pods | [`Fate`] |
/// |---|---|
/// | At least one is live | `Live` |
/// | None is live, and its driver's has finished, or was there and has gone | `Ended`, at the second such answer in a row |
/// | None is live, and no driver's was ever seen | `LeftToRetention` |
/// | The API server has not answered | `Unknown` |
#[derive(Debug, Default)]
pub struct PodLedger {
    apps: BTreeMap<String, Entry>,
}

impl PodLedger {
    /// Takes all the pods that the API server has for `app_id`.
    pub fn handle_pods(&mut self, app_id: &str, pods: &[Pod]) {
        let entry = self.apps.entry(app_id.into()).or_default();
        entry.had_driver |= pods.iter().any(|pod| pod.is_driver);
        entry.fate = if pods.iter().any(|pod| pod.is_live) {
            Fate::Live
        } else if !entry.had_driver {
            Fate::LeftToRetention
        } else if matches!(entry.fate, Fate::Ending | Fate::Ended) {
            Fate::Ended
        } else {
            Fate::Ending
        };
    }

    /// The API server has not answered, so what it said earlier may no longer hold.
    pub fn handle_failure(&mut self) {
        for entry in self.apps.values_mut() {
            entry.fate = Fate::Unknown;
        }
    }

    /// Forgets the applications that the node no longer has.
    pub fn retain(&mut self, is_on_node: impl Fn(&str) -> bool) {
        self.apps.retain(|app_id, _| is_on_node(app_id));
    }

    /// What is to become of the application's blocks.
    pub fn fate(&self, app_id: &str) -> Fate {
        self.apps.get(app_id).map_or(Fate::Unknown, |app| app.fate)
    }
}

/// What counts of one of an application's pods.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pod {
    is_driver: bool,
    is_live: bool,
}

impl Pod {
    /// From its label `spark-role` and its `status.phase`. A pod that is pending, or whose node is
    /// out of reach, is live.
    pub fn new(role: Option<&str>, phase: Option<&str>) -> Self {
        Self {
            is_driver: role == Some("driver"),
            is_live: !matches!(phase, Some("Succeeded" | "Failed")),
        }
    }

    /// Whether it has yet to finish.
    pub fn is_live(self) -> bool {
        self.is_live
    }
}

/// What a [`PodLedger`] has decided about an application's blocks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Fate {
    /// They stay, until the API server answers.
    #[default]
    Unknown,
    /// They stay.
    Live,
    /// They stay until the next answer, in case the driver's pod is being replaced.
    Ending,
    /// They are deleted now. Retention may delete those that a faulty disk has kept.
    Ended,
    /// Pods do not tell: a driver in client mode has none, and may have released every executor.
    LeftToRetention,
}

impl Fate {
    /// Whether not even retention may delete the blocks.
    pub fn keeps_blocks(self) -> bool {
        !matches!(self, Self::Ended | Self::LeftToRetention)
    }
}

#[derive(Debug, Default)]
struct Entry {
    had_driver: bool,
    fate: Fate,
}

#[cfg(test)]
mod tests {
    use super::Fate::*;
    use super::*;

    /// Each answer is `None` for a failure, or pods as `role:phase`.
    fn fates(answers: &[Option<&str>]) -> Vec<Fate> {
        let mut ledger = PodLedger::default();
        let pod = |text: &str| {
            let (role, phase) = text.split_once(':').unzip();
            Pod::new(role, phase)
        };
        Vec::from_iter(answers.iter().map(|answer| {
            match answer {
                Some(pods) => {
                    ledger.handle_pods("app", &Vec::from_iter(pods.split_whitespace().map(pod)));
                }
                None => ledger.handle_failure(),
            }
            ledger.fate("app")
        }))
    }

    #[test]
    fn a_driver_that_has_finished_or_gone_ends_its_application() {
        for finished in ["driver:Succeeded", "driver:Failed executor:Failed"] {
            assert_eq!(fates(&[Some(finished); 2]), [Ending, Ended]);
        }
        let gone = [Some("driver:Running"), Some(""), Some("")];
        assert_eq!(fates(&gone), [Live, Ending, Ended]);
    }

    #[test]
    fn any_pod_that_has_not_finished_keeps_its_application() {
        for pods in [
            "driver:Pending",
            "driver:Unknown",
            "driver:APhaseOfTheFuture",
            "neither-role-nor-phase",
            "driver:Failed executor:Running",
            "driver:Failed driver:Running",
        ] {
            assert_eq!(fates(&[Some(pods); 2]), [Live; 2], "{pods}");
        }
    }

    #[test]
    fn an_application_without_a_driver_pod_is_left_to_retention() {
        let answers = ["executor:Running", "executor:Succeeded", "", ""].map(Some);
        assert_eq!(fates(&answers)[1..], [LeftToRetention; 3]);
    }

    #[test]
    fn no_history_deletes_without_an_answer_or_with_a_live_pod() {
        let live = [Some("driver:Running"), Some("executor:Running")];
        let kinds = [None, Some(""), Some("driver:Failed"), live[0], live[1]];
        for number in 0..5_usize.pow(5) {
            let answers = [0, 1, 2, 3, 4].map(|place| kinds[number / 5_usize.pow(place) % 5]);
            let protects = |at: usize| answers[at].is_none() || live.contains(&answers[at]);
            for (at, fate) in fates(&answers).into_iter().enumerate() {
                assert_eq!(matches!(fate, Unknown | Live), protects(at), "{answers:?}");
                assert!(fate.keeps_blocks() || !protects(at), "{answers:?}");
                assert!(fate != Ended || !protects(at - 1), "{answers:?}");
            }
        }
    }

    #[test]
    fn an_application_that_was_never_asked_about_or_was_forgotten_is_unknown() {
        let mut ledger = PodLedger::default();
        assert_eq!(ledger.fate("app"), Unknown);
        ledger.handle_pods("app", &[]);
        ledger.retain(|_| false);
        assert_eq!(ledger.fate("app"), Unknown);
    }
}
