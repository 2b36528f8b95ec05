//! A file that holds a secret, a key or certificates.

use std::io::ErrorKind;

use zeroize::Zeroizing;

use super::Environment;

/// If the file is missing, the error leaves out `path`, which may be the secret itself.
pub(crate) fn read(
    environment: &impl Environment,
    path: &str,
) -> Result<Zeroizing<Vec<u8>>, String> {
    let contents = environment.read_file(path.as_ref(), MAX_SIZE + 1);
    let contents = contents
        .map(Zeroizing::new)
        .map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied | ErrorKind::IsADirectory => {
                format!("cannot read {path}: {error}")
            }
            _ => format!("cannot read the file that it names: {error}"),
        })?;
    match contents.len() {
        0 => Err(format!("{path} is empty")),
        1..=MAX_SIZE => Ok(contents),
        _ => Err(format!("{path} exceeds the limit of {MAX_SIZE} bytes")),
    }
}

/// Five times the size of a trust store that holds every public authority.
const MAX_SIZE: usize = 1 << 20;
