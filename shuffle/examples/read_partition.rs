//! Counts the rows in one partition of a running Spark SQL job's shuffle.
use flintwire_shuffle::{ReaderConfig, ShuffleReader};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arg = |n| std::env::args().nth(n).ok_or("give URL SHUFFLE PARTITION");
    let (url, shuffle, partition) = (arg(1)?, arg(2)?.parse()?, arg(3)?.parse()?);
    let transport = flintwire_tokio::transport(Default::default());
    let reader = ShuffleReader::connect(&transport, url, ReaderConfig::default()).await?;
    let outputs = reader.map_outputs(shuffle).await?;
    let (mut blocks, mut rows) = (reader.read(&outputs, partition..partition + 1)?, 0);
    while let Some(block) = blocks.next_block().await? {
        let mut data = &block.data()[..];
        while let Some((len, rest)) = data.split_first_chunk() {
            let len = u32::from_be_bytes(*len) as usize;
            (data, rows) = (rest.get(len..).ok_or("these are not SQL rows")?, rows + 1);
        }
    }
    println!("{rows} rows");
    Ok(())
}
