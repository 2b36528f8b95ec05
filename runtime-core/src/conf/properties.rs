use std::fs::File;
use std::io::Read;
use std::path::Path;

use java_properties::{LineContent, PropertiesIter};

use super::{ConfError, SparkConf};

pub(super) fn read(path: &Path) -> Result<SparkConf, ConfError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes))
        .map_err(|error| ConfError::unreadable(path, error))?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        let reason = format_args!("it exceeds the limit of {MAX_FILE_SIZE} bytes");
        return Err(ConfError::unreadable(path, reason));
    }
    parse(&bytes).map_err(|(line, reason)| ConfError::at_line(path, line, reason))
}

fn parse(bytes: &[u8]) -> Result<SparkConf, (usize, &'static str)> {
    // The parser drops a last line that ends in a backslash, so give it one more.
    let text = encoding_rs::UTF_8.decode(bytes).0 + "\n";
    let text = join_surrogates(&text.replace("\r\n", "\n"));
    let lines: Vec<_> = text.split(['\n', '\r']).collect();

    let mut conf = SparkConf::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        let line = match line {
            Ok(line) => line,
            Err(error) => match error.line_number().unwrap_or(1) {
                // Unlike Java, the parser looks for escapes in comments, as in `# C:\users`.
                number if lines[number - 1].trim_start().starts_with(['#', '!']) => continue,
                number => return Err((number, r"malformed \u escape; write a backslash as \\")),
            },
        };
        if let LineContent::KVPair(key, value) = line.content() {
            check_key(key).map_err(|reason| (line.line_number(), reason))?;
            conf.set(key, value.trim_matches(is_padding));
        }
    }
    Ok(conf)
}

/// Java escapes a character beyond U+FFFF as two halves, and the parser refuses each. A half on its
/// own becomes `?`, as it does when Java encodes it.
fn join_surrogates(mut text: &str) -> String {
    let surrogate = |text: &str| {
        let unit = u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
        unit.filter(|unit| (0xd800..=0xdfff).contains(unit))
    };
    let mut joined = String::with_capacity(text.len());
    while let Some(at) = text.find('\\') {
        joined.push_str(&text[..at]);
        text = &text[at..];
        let mut units = Vec::new();
        while let Some(unit) = surrogate(text) {
            units.push(unit);
            text = &text[r"\ud800".len()..];
        }
        if units.is_empty() {
            // Another escape. An escaped backslash must not start one.
            let len = if text.starts_with(r"\\") { 2 } else { 1 };
            joined.push_str(&text[..len]);
            text = &text[len..];
        }
        joined.extend(char::decode_utf16(units).map(|c| c.unwrap_or('?')));
    }
    joined + text
}

/// Refuses a line that was meant as a setting, but would pass for a key of someone else's.
fn check_key(key: &str) -> Result<(), &'static str> {
    let is_unseen =
        |c: char| matches!(c, '\u{200b}' | '\u{feff}') || (c.is_whitespace() && !c.is_ascii());
    if key.contains('\0') {
        Err("not UTF-8 text")
    } else if key.trim().contains(is_unseen) {
        Err("the key holds a no-break space or an invisible character; retype it")
    } else {
        Ok(())
    }
}

/// Spark keeps line ends, which only an escape can have put there.
fn is_padding(c: char) -> bool {
    c <= ' ' && !matches!(c, '\r' | '\n')
}

/// Far beyond any real settings file, yet a wrong path is refused at once.
const MAX_FILE_SIZE: u64 = 4 << 20;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_java_reads() {
        let text = "\u{feff}spark.a   1 \t\r\n# C:\\users\r! too\n\n  spark.b = é\\u00e9\n\
                    spark.c:x, \\\n   y\nspark.d \\n\nspark.e\nspark.f 1\nspark.f 2\\";
        let expected = SparkConf::from_iter([
            ("spark.a", "1"),
            ("spark.b", "éé"),
            ("spark.c", "x, y"),
            ("spark.d", "\n"),
            ("spark.e", ""),
            ("spark.f", "2"),
        ]);
        assert_eq!(parse(text.as_bytes()), Ok(expected));
    }

    #[test]
    fn characters_beyond_16_bits_are_read_as_java_stores_them() {
        for (written, read) in [
            (r"x \uD83D\uDE00", "x 😀"),
            (r"\ud83d\ude00\uD83D\uDE00\u00e9", "😀😀é"),
            (r"\\uD83D\\\uD83D\uDE00", r"\uD83D\😀"),
            (r"\uDE00 \uD83D", "? ?"),
        ] {
            let conf = parse(format!("spark.\\uD83D\\uDE00={written}").as_bytes()).unwrap();
            assert_eq!(conf.get("spark.😀"), Some(read));
        }
    }

    #[test]
    fn a_fault_names_the_file_and_line() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("spark.conf");
        let failure = || read(&path).unwrap_err().to_string();
        assert!(failure().starts_with(&format!("cannot read {}: ", path.display())));

        std::fs::write(&path, "a 1\r\nb C:\\users\r\n").unwrap();
        assert!(failure().contains("spark.conf, line 2: malformed"));

        std::fs::write(&path, "a\0 \x001\0").unwrap();
        assert!(failure().ends_with("line 1: not UTF-8 text"));

        std::fs::write(&path, "spark.authenticate\u{a0}true").unwrap();
        assert!(failure().contains("line 1: the key holds a no-break space"));

        std::fs::write(&path, vec![b'#'; MAX_FILE_SIZE as usize + 1]).unwrap();
        assert!(failure().contains("exceeds the limit"));
    }
}
