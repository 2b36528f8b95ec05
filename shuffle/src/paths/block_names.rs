//! The names that Spark gives to the files of blocks. No file with another name is ever deleted.

pub(crate) fn is_block_file(name: &str) -> bool {
    // Spark writes a file under its name and a UUID, and then renames it.
    let name = match name.rsplit_once('.') {
        Some((final_name, suffix)) if is_uuid(suffix) => final_name,
        _ => name,
    };
    if let Some(rest) = name.strip_prefix("shuffleMerged_") {
        // An application's id may hold dots and underscores.
        let (stem, extension) = rest.rsplit_once('.').unwrap_or_default();
        return matches!(extension, "data" | "index" | "meta")
            && matches!(*Vec::from_iter(stem.rsplitn(4, '_')), [a, b, c, _] if are_numbers(&[a, b, c]));
    }
    let parts = Vec::from_iter(name.splitn(5, '_'));
    match *parts {
        ["shuffle", shuffle, map, rest] => {
            let (reduce, extension) = rest.split_once('.').unwrap_or_default();
            let algorithm = extension.strip_prefix("checksum.");
            are_numbers(&[shuffle, map, reduce])
                && (matches!(extension, "data" | "index" | "checksum")
                    || matches!(algorithm, Some("ADLER32" | "CRC32" | "CRC32C")))
        }
        ["rdd", rdd, split] => are_numbers(&[rdd, split]),
        ["broadcast" | "taskresult", id] => are_numbers(&[id]),
        ["broadcast", id, piece] => {
            (piece.strip_prefix("piece")).is_some_and(|n| are_numbers(&[id, n]))
        }
        ["temp", "shuffle" | "local", uuid] => is_uuid(uuid),
        ["cache", session, hash] => is_uuid(session) && hash.bytes().all(|b| b.is_ascii_hexdigit()),
        [stream] => {
            let ids = (stream.strip_prefix("input-")).or(stream.strip_prefix("python-stream-"));
            ids.and_then(|ids| ids.split_once('-'))
                .is_some_and(|(a, b)| are_numbers(&[a, b]))
        }
        _ => false,
    }
}

fn are_numbers(parts: &[&str]) -> bool {
    (parts.iter()).all(|part| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit()))
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|b| b == b'-' || b.is_ascii_hexdigit())
}

#[test]
fn only_sparks_names_are_blocks() {
    let uuid = "3f2b8c1e-0a4d-4c6b-9e7f-5d1a2b3c4d5e";
    let blocks = "shuffle_0_12_0.data shuffle_0_12_0.index shuffle_0_12_0.checksum.ADLER32 \
        shuffle_0_12_0.data.UUID rdd_9_0 broadcast_3 broadcast_3_piece0 taskresult_7 input-0-17 \
        temp_shuffle_UUID temp_local_UUID cache_UUID_9f86d0 shuffleMerged_app_1.x_0_0_4.meta";
    for name in blocks.replace("UUID", uuid).split(' ') {
        assert!(is_block_file(name), "{name}");
    }
    let others = "app.log executors.redb shuffle_notes.data shuffle_0_12_0 shuffle_0_12_0.data.bak \
        rdd_9_0.txt rdd_9_ broadcast_plan temp_local_notes thesis.UUID ../rdd_9_0 input-data \
        shuffleMerged_0_0_4.data shuffleMerged_app_0_0_4.txt shuffle_0_12_0.checksum.py ";
    for name in others.replace("UUID", uuid).split(' ') {
        assert!(!is_block_file(name), "{name}");
    }
}
