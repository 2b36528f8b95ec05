use std::sync::Arc;

use super::list::{BlockList, RequestFields};
use super::{BlockStream, Refusal};
use crate::blocks::{BlockMessage, DirLayout, ExecutorId, MapOutputId};
use crate::wire::Reader;

/// A peer's block message that has been checked and authorized: what a service is to do.
#[derive(Debug)]
#[non_exhaustive]
pub enum BlockCommand {
    /// Open this stream with [`BlockServer::open`](super::BlockServer::open), which gives the answer.
    Open(BlockStream),
    /// Note where an executor keeps its files, and answer with an empty body.
    #[non_exhaustive]
    Register {
        /// The executor.
        executor: ExecutorId,
        /// Where it keeps its files.
        layout: DirLayout,
        /// The class that writes its shuffles.
        shuffle_manager: String,
    },
    /// Answer with an empty body: an executor with no directories has nothing to serve.
    Acknowledge,
    /// Delete files, and answer with `BlocksRemoved`.
    #[non_exhaustive]
    Remove {
        /// Whose files they are.
        executor: ExecutorId,
        /// Plain names: neither empty, `.` nor `..`, and free of separators.
        file_names: Vec<String>,
    },
    /// Answer with `LocalDirsForExecutors` for these executors, of which none is repeated.
    LocalDirs(Vec<ExecutorId>),
    /// Find why a reader could not use a partition, and answer with `CorruptionCause`.
    #[non_exhaustive]
    Diagnose {
        /// Whose partition it is.
        executor: ExecutorId,
        /// The map output.
        map: MapOutputId,
        /// The partition.
        reduce_id: i32,
        /// The name of the checksum's algorithm.
        algorithm: String,
        /// The checksum of the bytes that the reader received.
        checksum: i64,
    },
    /// Act on `PushBlockStream`, `FinalizeShuffleMerge` or `RemoveShuffleMerge`.
    Merge(BlockMessage),
}

impl BlockCommand {
    /// Reads and checks the `body` of a request from a peer that has authenticated as the
    /// application `client`, if as any: such a peer reaches that application alone.
    pub fn decode(body: &[u8], client: Option<&str>) -> Result<Self, Refusal> {
        let name = BlockMessage::name_of(body)?;
        let read_blocks = match name {
            "FetchShuffleBlocks" => BlockList::of_shuffle,
            "FetchShuffleBlockChunks" => BlockList::of_merged_chunks,
            "OpenBlocks" => BlockList::of_names,
            _ => return Self::authorize(BlockMessage::decode(body)?, client),
        };
        let reader = Reader::new(&body[1..]);
        let fields = &mut RequestFields { name, reader };
        let (app_id, exec_id): (String, String) = (fields.read("app_id")?, fields.read("exec_id")?);
        check_ids(client, &app_id, &exec_id)?;
        let executor = ExecutorId::new(app_id, exec_id);
        Ok(Self::Open(BlockStream::new(executor, read_blocks(fields)?)))
    }

    fn authorize(message: BlockMessage, client: Option<&str>) -> Result<Self, Refusal> {
        use BlockMessage::*;
        let executor = |app_id: &str, exec_id: &str| {
            check_ids(client, app_id, exec_id).map(|()| ExecutorId::new(app_id, exec_id))
        };
        Ok(match message {
            RegisterExecutor {
                app_id,
                exec_id,
                local_dirs,
                ..
            } if local_dirs.is_empty() => executor(&app_id, &exec_id).map(|_| Self::Acknowledge)?,
            RegisterExecutor {
                app_id,
                exec_id,
                local_dirs,
                sub_dirs_per_local_dir,
                shuffle_manager,
            } => Self::Register {
                executor: executor(&app_id, &exec_id)?,
                layout: DirLayout::new(local_dirs, sub_dirs_per_local_dir)?,
                shuffle_manager,
            },
            RemoveBlocks {
                app_id,
                exec_id,
                block_ids: mut file_names,
            } => {
                file_names.retain(|name| is_plain_file_name(name));
                Self::Remove {
                    executor: executor(&app_id, &exec_id)?,
                    file_names,
                }
            }
            GetLocalDirsForExecutors {
                app_id,
                mut exec_ids,
            } => {
                check_ids(client, &app_id, "")?;
                // Repeating an id must not multiply the answer, nor each id copy the application's.
                exec_ids.sort_unstable();
                exec_ids.dedup();
                let app_id = Arc::<str>::from(app_id);
                let executors = exec_ids.into_iter().map(|exec_id| {
                    check_ids(client, &app_id, &exec_id)?;
                    Ok(ExecutorId::new(app_id.clone(), exec_id))
                });
                Self::LocalDirs(executors.collect::<Result<_, Refusal>>()?)
            }
            DiagnoseCorruption {
                app_id,
                exec_id,
                shuffle_id,
                map_id,
                reduce_id,
                checksum,
                algorithm,
            } => Self::Diagnose {
                executor: executor(&app_id, &exec_id)?,
                map: MapOutputId::new(shuffle_id, map_id),
                reduce_id,
                algorithm,
                checksum,
            },
            PushBlockStream { ref app_id, .. }
            | FinalizeShuffleMerge { ref app_id, .. }
            | RemoveShuffleMerge { ref app_id, .. } => {
                Self::authorize_application(app_id, client)?;
                Self::Merge(message)
            }
            other => return Err(Refusal::Unexpected(other.name())),
        })
    }

    /// The same check for a request that names an application outside a block message, as
    /// [`Request::MergedBlockMeta`](crate::connection::Request::MergedBlockMeta) does.
    pub fn authorize_application(app_id: &str, client: Option<&str>) -> Result<(), Refusal> {
        check_ids(client, app_id, "")
    }
}

fn check_ids(client: Option<&str>, app_id: &str, exec_id: &str) -> Result<(), Refusal> {
    match client {
        _ if app_id.len().max(exec_id.len()) > MAX_ID_LEN => Err(Refusal::IdTooLong(MAX_ID_LEN)),
        Some(client) if client != app_id => Err(Refusal::OtherApplication {
            client: client.into(),
            app_id: app_id.into(),
        }),
        _ => Ok(()),
    }
}

fn is_plain_file_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\\', '\0'])
}

/// Ids are kept with every stream and registration. Spark's have a few dozen bytes.
const MAX_ID_LEN: usize = 512;
