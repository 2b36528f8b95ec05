use flintwire_runtime::{ConfError, SparkConf};

use crate::MergeConfig;

/// Applies the settings that are set to `current`. `None` means that merging is off.
pub(crate) fn from_spark(
    current: Option<MergeConfig>,
    conf: &SparkConf,
) -> Result<Option<MergeConfig>, ConfError> {
    // Spark merges nothing with its default class, and with any that it cannot load.
    let sparks_switch = conf.get("spark.shuffle.push.server.mergedShuffleFileManagerImpl");
    let is_on = (conf.boolean("spark.flintwire.shuffle.merge.enabled")?)
        .or(sparks_switch.map(|class| class.trim() == SPARKS_MERGER))
        .unwrap_or(current.is_some());

    let mut config = current.unwrap_or_default();
    let memory = |bytes: u64| bytes.try_into().unwrap_or(usize::MAX);
    if let Some(bytes) = conf.size(
        "spark.shuffle.push.server.minChunkSizeInMergedShuffleFile",
        1,
    )? {
        config = config.min_chunk_size(bytes);
    }
    if let Some(count) =
        conf.integer("spark.shuffle.push.server.ioExceptionsThresholdDuringMerge")?
    {
        config = config.io_error_threshold(count);
    }
    if let Some(bytes) = conf.size("spark.flintwire.shuffle.merge.maxBufferSize", 1)? {
        config = config.max_buffered_bytes(memory(bytes));
    }
    if let Some(count) = conf.count("spark.flintwire.shuffle.merge.maxOpenPartitions")? {
        config = config.max_open_partitions(count);
    }
    if let Some(bytes) = conf.size("spark.flintwire.shuffle.merge.maxBookkeepingSize", 1)? {
        config = config.max_bookkeeping_bytes(memory(bytes));
    }
    Ok(is_on.then_some(config))
}

const SPARKS_MERGER: &str = "org.apache.spark.network.shuffle.RemoteBlockPushResolver";

#[cfg(test)]
mod tests {
    use super::*;

    const SPARKS: &str = "spark.shuffle.push.server.mergedShuffleFileManagerImpl";
    const OURS: &str = "spark.flintwire.shuffle.merge.enabled";

    fn read(settings: &[(&str, &str)]) -> Result<Option<MergeConfig>, ConfError> {
        let conf = settings.iter().copied().collect();
        from_spark(Some(MergeConfig::default()), &conf)
    }

    #[test]
    fn merging_is_on_unless_a_switch_says_otherwise() {
        let no_op = "org.apache.spark.network.shuffle.NoOpMergedShuffleFileManager";
        for (settings, is_on) in [
            (&[][..], true),
            (&[(SPARKS, &*format!(" {SPARKS_MERGER}\r\n"))], true),
            (&[(SPARKS, no_op)], false),
            (&[(SPARKS, no_op), (OURS, "TRUE")], true),
            (&[(SPARKS, SPARKS_MERGER), (OURS, "false")], false),
        ] {
            assert_eq!(read(settings).unwrap().is_some(), is_on, "{settings:?}");
        }
    }

    #[test]
    fn each_limit_is_read_and_a_bad_value_names_its_key() {
        let default = MergeConfig::default;
        let spark = |name| format!("spark.shuffle.push.server.{name}");
        let ours = |name| format!("spark.flintwire.shuffle.merge.{name}");
        for (key, value, expected) in [
            (
                spark("minChunkSizeInMergedShuffleFile"),
                "1k",
                default().min_chunk_size(1024),
            ),
            (
                spark("ioExceptionsThresholdDuringMerge"),
                "0",
                default().io_error_threshold(0),
            ),
            (
                ours("maxBufferSize"),
                "1m",
                default().max_buffered_bytes(1 << 20),
            ),
            (
                ours("maxOpenPartitions"),
                "9",
                default().max_open_partitions(9),
            ),
            (
                ours("maxBookkeepingSize"),
                "77b",
                default().max_bookkeeping_bytes(77),
            ),
        ] {
            assert_eq!(read(&[(&key, value)]).unwrap(), Some(expected));
            assert!(
                read(&[(&key, "lots")])
                    .unwrap_err()
                    .to_string()
                    .contains(&key)
            );
        }
    }
}
