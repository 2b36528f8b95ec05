//! The URIs under which a file server hands out its files, jars and directories.

use std::fmt::{self, Write};
use std::str::FromStr;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::jvm::{AddressError, RpcAddress};

/// A stream on a server: `spark://host:port/files/name`.
///
/// It displays with Spark's escaping, and parses with or without it, except that `?` and `#` must
/// be escaped: Spark would drop them and all that follows, and fetch another file.
///
/// ```
/// use flintwire_protocol::files::FileUri;
///
/// let uri = FileUri::new("[::1]:7077".parse()?, "/files/été #1.csv");
/// assert_eq!(uri.to_string(), "spark://[::1]:7077/files/été%20%231.csv");
/// assert_eq!(uri.to_string().parse::<FileUri>()?.stream_name(), "/files/été #1.csv");
/// # Ok::<(), flintwire_protocol::rpc::AddressError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct FileUri {
    address: RpcAddress,
    stream_name: String,
}

impl FileUri {
    /// The stream `stream_name`, unescaped, of the server at `address`. Its leading `/` is optional.
    pub fn new(address: RpcAddress, stream_name: &str) -> Self {
        let path = stream_name.strip_prefix('/').unwrap_or(stream_name);
        Self {
            address,
            stream_name: format!("/{path}"),
        }
    }

    /// The URI of `relative_path` below this one, which names a directory.
    #[must_use]
    pub fn join(&self, relative_path: &str) -> Self {
        let directory = self.stream_name.trim_end_matches('/');
        let relative_path = relative_path.trim_start_matches('/');
        Self::new(
            self.address.clone(),
            &format!("{directory}/{relative_path}"),
        )
    }

    /// Where the server listens.
    pub fn address(&self) -> &RpcAddress {
        &self.address
    }

    /// The name to ask that server for: the path, unescaped, with its leading `/`.
    pub fn stream_name(&self) -> &str {
        &self.stream_name
    }
}

impl FromStr for FileUri {
    type Err = AddressError;

    fn from_str(uri: &str) -> Result<Self, AddressError> {
        let invalid = |reason| AddressError::new(uri, reason);
        let (_, rest) = uri
            .split_once("://")
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("spark"))
            .ok_or_else(|| invalid("it must start with spark://"))?;
        let (address, path) = rest
            .split_once('/')
            .filter(|(_, path)| !path.is_empty())
            .ok_or_else(|| invalid("it names no file, as spark://HOST:PORT/files/NAME does"))?;
        if path.contains(['?', '#']) {
            return Err(invalid("write '?' as %3F and '#' as %23"));
        }
        let path = percent_decode_str(path)
            .decode_utf8()
            .map_err(|_| invalid("its escapes are not UTF-8"))?;
        Ok(Self {
            address: address.parse()?,
            stream_name: format!("/{path}"),
        })
    }
}

impl fmt::Display for FileUri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "spark://{}", self.address)?;
        self.stream_name.chars().try_for_each(|c| {
            match c.is_alphanumeric() || "/-._+&=@:;,$!'()*~".contains(c) {
                true => f.write_char(c),
                false => utf8_percent_encode(c.encode_utf8(&mut [0; 4]), NON_ALPHANUMERIC).fmt(f),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn files() -> FileUri {
        "spark://spark_driver:7077/files/".parse().unwrap()
    }

    #[test]
    fn escapes_as_spark_does() {
        let vectors: Vec<_> = include_str!("../tests/vectors/rpc.txt")
            .lines()
            .filter_map(|line| line.strip_prefix("file_uri_path\tspark=both name="))
            .collect();
        assert_eq!(vectors.len(), 5);
        for vector in vectors {
            let (name, escaped) = vector.split_once('\t').unwrap();
            let uri = files().join(&percent_decode_str(name).decode_utf8().unwrap());
            let escaped = String::from_utf8(hex::decode(escaped).unwrap()).unwrap();
            let text = format!("spark://spark_driver:7077/files/{escaped}");
            assert_eq!(uri.to_string(), text);
            assert_eq!(text.parse(), Ok(uri));
        }
    }

    #[test]
    fn takes_names_as_they_are_typed() {
        let uri: FileUri = "SPARK://h:1/files/a b+100%.txt".parse().unwrap();
        assert_eq!(uri.stream_name(), "/files/a b+100%.txt");
    }

    #[test]
    fn says_what_is_wrong() {
        for (uri, reason) in [
            ("http://h:1/files/a", "must start with spark://"),
            ("spark://h:1", "names no file"),
            ("spark://h:1/", "names no file"),
            ("spark://h/files/a", "no port"),
            ("spark://::1:1/files/a", "brackets"),
            ("spark://h:1/files/a#b", "%23"),
            ("spark://h:1/files/%ff", "not UTF-8"),
        ] {
            let error = uri.parse::<FileUri>().unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_name_survives_and_stays_text(name in "(?s).*") {
            let uri = files().join(&name);
            let text = uri.to_string();
            prop_assert_eq!(crate::Printable(&text).to_string(), &*text);
            prop_assert_eq!(text.parse(), Ok(uri));
        }
    }
}
