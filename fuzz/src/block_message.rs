//! Any bytes as a block message, a block name and an index file. Whatever is accepted encodes to
//! something that reads back the same, and an index never points backwards.

use flintwire_protocol::blocks::{BlockCommand, BlockId, BlockMessage, DirLayout, ShuffleIndex};

/// Checks one input.
pub fn run(input: &[u8]) {
    if BlockCommand::decode(input, None).is_ok() {
        BlockMessage::decode(input).expect("a command comes from a whole message");
    }
    if let Ok(message) = BlockMessage::decode(input) {
        check_message(&message);
        let padded = [input, b"\xff"].concat();
        assert_eq!(BlockMessage::decode(&padded), Ok(message));
    }
    if let Ok(Ok(block)) = str::from_utf8(input).map(str::parse::<BlockId>) {
        assert_eq!(block.to_string().parse(), Ok(block));
    }
    if let Ok(index) = ShuffleIndex::decode(input) {
        assert_eq!(index.to_bytes(), input);
        let partitions = index.partitions() as i64;
        for partition in 0..partitions {
            let bytes = index.bytes_of(partition..partition + 1).unwrap();
            assert!(bytes.start <= bytes.end);
        }
        assert!(index.bytes_of(partitions..partitions + 1).is_err());
    }
}

fn check_message(message: &BlockMessage) {
    let bytes = message.to_bytes();
    assert_eq!(BlockMessage::decode(&bytes).as_ref(), Ok(message));
    assert!(BlockMessage::decode(&bytes[..bytes.len() - 1]).is_err());

    if let BlockMessage::RegisterExecutor {
        local_dirs,
        sub_dirs_per_local_dir,
        ..
    } = message
        && let Ok(layout) = DirLayout::new(local_dirs, *sub_dirs_per_local_dir)
    {
        let path = layout.path("rdd_0_0");
        assert!(local_dirs.iter().any(|dir| path.starts_with(dir)));
    }
}

#[test]
fn seeds() {
    crate::replay_seeds("block_message", run);
}
