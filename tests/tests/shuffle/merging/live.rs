use flintwire_runtime::{Config, Transport};
use flintwire_tests::{Adapter, Spark, on_each_spark};

use super::*;
use crate::clusters::passes;

on_each_spark!(
    the_same_pushes_give_the_same_answers_and_files_as_in_spark,
    job_on_yarn_reads_merged_blocks_also_after_a_kill,
    ten_upgrades_under_a_merging_job_cause_no_retry,
);

fn job_on_yarn_reads_merged_blocks_also_after_a_kill(spark: Spark) {
    passes("merge_job.py", spark);
}

fn ten_upgrades_under_a_merging_job_cause_no_retry(spark: Spark) {
    passes("upgrade_job.py", spark);
}

fn the_same_pushes_give_the_same_answers_and_files_as_in_spark(spark: Spark) {
    const CHUNK_SIZE: u64 = 4096;
    let root = tempfile::tempdir().unwrap();
    let arguments = [
        "service".into(),
        format!("local-dir={}", root.path().display()),
        format!("spark.shuffle.push.server.minChunkSizeInMergedShuffleFile={CHUNK_SIZE}"),
    ];
    let mut sparks = spark.start("SparkMerger", arguments);
    let address = sparks.line_after("listening on").parse().unwrap();

    Adapter::Tokio.block_on(async {
        let mut node = Node::start(Adapter::Tokio).await;
        let config = MergeConfig::default().min_chunk_size(CHUNK_SIZE);
        node.restart(node.config().merging(Some(config))).await;
        let sparks_layout = layout_in(root.path(), EXEC);
        let mut kinds = BTreeSet::new();
        for attempt in 1..=4 {
            let mut theirs = Subject::register(address, &sparks_layout, attempt).await;
            let mut ours = Subject::register(node.address(), &node.layout, attempt).await;
            for (step, request) in requests(attempt).enumerate() {
                let expected = theirs.answer(request).await;
                let answer = ours.answer(request).await;
                assert_eq!(answer, expected, "step {step} of {attempt}: {request:?}");
                kinds.insert(answer.kind());
            }
        }
        let expected = "Accepted OtherAttempt StaleMerge TooLate empty failure merged none";
        assert_eq!(Vec::from_iter(kinds).join(" "), expected);
    });
}

#[derive(Debug, Clone, Copy)]
struct Request {
    attempt: i32,
    merge: ShuffleMergeId,
    action: Action,
}

#[derive(Debug, Clone, Copy)]
enum Action {
    Push {
        map: u32,
        reduce_id: i32,
        len: usize,
    },
    Finalize,
    Remove,
}

/// Mostly pushes to the current merges of three shuffles at a time. The attempt is also the seed.
fn requests(attempt: i32) -> impl Iterator<Item = Request> {
    let mut random = fastrand::Rng::with_seed(attempt as u64);
    let mut merge_ids = [0; 5];
    (0..450).map(move |step| {
        let shuffle_id = step / 150 + random.usize(..3);
        let current = &mut merge_ids[shuffle_id];
        *current += i32::from(random.u8(..40) == 0);
        let (action, strays) = match random.u8(..100) {
            0..4 => (Action::Finalize, 4),
            4 => (Action::Remove, 3),
            _ => {
                // Maps beyond 65,535 have a container of their own in a bitmap.
                let map = random.u32(..12) << [0, 14][random.usize(..2)];
                let (reduce_id, len) = (random.i32(0..3), random.usize(8..5000));
                (
                    Action::Push {
                        map,
                        reduce_id,
                        len,
                    },
                    20,
                )
            }
        };
        let mut merge_id = (*current - i32::from(random.u8(..strays) == 0)).max(0);
        if matches!(action, Action::Remove) && random.bool() {
            merge_id = -1;
        }
        Request {
            attempt: attempt + [-1, 1].get(random.usize(..100)).unwrap_or(&0),
            merge: ShuffleMergeId::new(shuffle_id as i32, merge_id),
            action,
        }
    })
}

#[derive(Debug, PartialEq)]
enum Answer {
    None,
    /// The texts differ.
    Failure,
    Pushed(PushOutcome),
    Finalized(Vec<Observed>),
}

/// All that can be seen of a finalized partition.
#[derive(Debug, PartialEq)]
struct Observed {
    report: MergedPartition,
    files: [Vec<u8>; 3],
    chunks: (Vec<Bitmap>, Vec<Vec<u8>>),
}

impl Answer {
    fn kind(&self) -> String {
        match self {
            Self::None => "none".into(),
            Self::Failure => "failure".into(),
            Self::Pushed(outcome) => format!("{outcome:?}"),
            Self::Finalized(partitions) if partitions.is_empty() => "empty".into(),
            Self::Finalized(_) => "merged".into(),
        }
    }
}

/// One of the two services.
struct Subject {
    transport: Transport,
    pusher: Pusher,
}

impl Subject {
    async fn register(address: SocketAddr, layout: &DirLayout, attempt: i32) -> Self {
        let transport = Adapter::Tokio.transport(Config::default());
        let client = BlockClient::new(&transport, APP, no_retries()).with_attempt(attempt);
        let merge_dir = format!("{MERGE_DIR}_{attempt}");
        let pusher = Pusher::register(client, address, layout, &merge_dir).await;
        Self { transport, pusher }
    }

    async fn answer(&mut self, request: Request) -> Answer {
        let Request {
            attempt,
            merge,
            action,
        } = request;
        self.pusher.client = self.pusher.client.with_attempt(attempt);
        let Pusher {
            client, address, ..
        } = &self.pusher;
        let answer = match action {
            Action::Push {
                map,
                reduce_id,
                len,
            } => (self.pusher.push(merge, map, reduce_id, len).await).map(Answer::Pushed),
            Action::Remove => (client.remove_merge(address, merge).await).map(|()| Answer::None),
            Action::Finalize => match client.finalize_merge(address, merge).await {
                Ok(reports) => Ok(Answer::Finalized(self.observe(merge, reports).await)),
                Err(error) => Err(error),
            },
        };
        if answer == Ok(Answer::Pushed(PushOutcome::OtherAttempt)) {
            // Spark closes the connection.
            self.pusher.client = BlockClient::new(&self.transport, APP, no_retries());
        }
        answer.unwrap_or_else(|error| match error {
            BlockError::Transport(flintwire_runtime::Error::Remote(_)) => Answer::Failure,
            other => panic!("{other} after {request:?}"),
        })
    }

    async fn observe(&self, merge: ShuffleMergeId, reports: Vec<MergedPartition>) -> Vec<Observed> {
        let mut partitions = Vec::new();
        for report in reports {
            let read = |file| fs::read(self.pusher.path(merge, report.reduce_id, file)).unwrap();
            partitions.push(Observed {
                files: MergedFile::ALL.map(read),
                chunks: self.pusher.chunks(merge, report.reduce_id).await.unwrap(),
                report,
            });
        }
        partitions
    }
}
