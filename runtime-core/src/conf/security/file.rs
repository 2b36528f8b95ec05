//! A file that holds a secret, a key or certificates.

use std::fs::{File, Metadata};
use std::io::{self, Read};

use zeroize::Zeroizing;

/// The error leaves out a `path` that names nothing: it may be the secret itself, set by mistake.
pub(super) fn read(path: &str) -> Result<Zeroizing<Vec<u8>>, String> {
    let file = File::open(path).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => format!("cannot read {path}: {error}"),
        _ => format!("cannot read the file that it names: {error}"),
    })?;
    // A buffer that grew would leave copies behind.
    let len = file
        .metadata()
        .ok()
        .filter(Metadata::is_file)
        .map(|file| file.len());
    let capacity = len.unwrap_or(u64::MAX).min(MAX_SIZE as u64) as usize + 1;
    let mut contents = Zeroizing::new(Vec::with_capacity(capacity));
    match file.take(MAX_SIZE as u64 + 1).read_to_end(&mut contents) {
        Ok(0) => Err(format!("{path} is empty")),
        Ok(..=MAX_SIZE) => Ok(contents),
        Ok(_) => Err(format!("{path} exceeds the limit of {MAX_SIZE} bytes")),
        Err(error) => Err(format!("cannot read {path}: {error}")),
    }
}

/// Five times a store of every public authority.
const MAX_SIZE: usize = 1 << 20;
