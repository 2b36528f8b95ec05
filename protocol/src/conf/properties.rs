//! The syntax of `spark-defaults.conf`.

use std::path::Path;

use java_properties::{LineContent, PropertiesIter};

use super::{ConfError, Environment, Settings, fold, keys};

impl<E: Environment> Settings<E> {
    /// Reads a file such as `spark-defaults.conf`: Java properties in UTF-8, values trimmed. The
    /// last line for a key wins.
    ///
    /// A line that was meant as a setting of Spark's, but that Spark would ignore, is an error.
    /// Any other key outside `spark.` gets a warning.
    pub fn from_properties_file(path: impl AsRef<Path>, environment: E) -> Result<Self, ConfError> {
        let mut errors = Vec::new();
        let settings = Self::from_valid_lines(path, environment, &mut errors);
        errors.into_iter().next().map_or(Ok(settings), Err)
    }

    /// The same, but it goes on after a faulty line, and adds every fault to `errors`.
    pub fn from_valid_lines(
        path: impl AsRef<Path>,
        environment: E,
        errors: &mut Vec<ConfError>,
    ) -> Self {
        let path = path.as_ref();
        errors.push(match environment.read_file(path, MAX_FILE_SIZE + 1) {
            Ok(bytes) if bytes.len() <= MAX_FILE_SIZE => {
                return parse(path, &bytes, environment, errors);
            }
            Ok(_) => {
                let reason = format_args!("it exceeds the limit of {MAX_FILE_SIZE} bytes");
                ConfError::unreadable(path, reason)
            }
            Err(error) => ConfError::unreadable(path, error),
        });
        Self::new(environment)
    }
}

fn parse<E: Environment>(
    path: &Path,
    bytes: &[u8],
    environment: E,
    errors: &mut Vec<ConfError>,
) -> Settings<E> {
    // The parser drops a last line that ends in a backslash, so give it one more.
    let text = encoding_rs::UTF_8.decode(bytes).0 + "\n";
    let text = join_surrogates(&text.replace("\r\n", "\n"));
    let lines: Vec<_> = text.split(['\n', '\r']).collect();

    let mut conf = Settings::new(environment);
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        if errors.len() >= MAX_ERRORS {
            break;
        }
        let line = match line {
            Ok(line) => line,
            Err(error) => match error.line_number().unwrap_or(1) {
                // Unlike Java, the parser looks for escapes in comments, as in `# C:\users`.
                number if lines[number - 1].trim_start().starts_with(['#', '!']) => continue,
                number => {
                    errors.push(ConfError::at_line(path, number, MALFORMED_ESCAPE));
                    continue;
                }
            },
        };
        if let LineContent::KVPair(key, value) = line.content() {
            let at_line = |reason| ConfError::at_line(path, line.line_number(), reason);
            if let Err(reason) = check_line(key, value) {
                errors.push(at_line(reason));
                continue;
            }
            // A file of another format would get a warning for each line.
            if !fold(key).starts_with("spark.") && errors.is_empty() {
                // A word without a dot may be a secret that has slipped onto a line of its own.
                let name = if key.contains('.') { key } else { "the key" };
                let warning = at_line(format!("ignoring {name}, which is not under spark."));
                conf.environment.warn(format_args!("{warning}"));
            }
            conf.set(key, value.trim_matches(is_padding));
        }
    }
    conf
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

/// Refuses a line that was meant as a setting, but that Spark would take for someone else's key.
fn check_line(key: &str, value: &str) -> Result<(), String> {
    // In `--conf spark.a=1` or `spark:spark.a=1`, the setting has become the value of a prefix.
    let is_prefix = !key.contains('.');
    let reason = if key.contains('\0') {
        "not UTF-8 text"
    } else if key.starts_with('<') {
        "this is XML; write each setting on a line of its own, as spark.some.key=value"
    } else if is_prefix && [key, value].iter().any(|text| text.starts_with("_SPARK_")) {
        "this sets an environment variable, which a settings file cannot do"
    } else if is_prefix && (fold(key) == "spark" || keys::names_spark_key(value)) {
        keys::PLAIN_SYNTAX
    } else {
        return keys::check(key);
    };
    Err(reason.into())
}

/// Spark keeps line ends, which only an escape can have put there.
fn is_padding(c: char) -> bool {
    c <= ' ' && !matches!(c, '\r' | '\n')
}

const MALFORMED_ESCAPE: &str = r"malformed \u escape; write a backslash as \\";

/// A file with more faults is no settings file at all.
const MAX_ERRORS: usize = 50;

/// Far beyond any real settings file, yet a wrong path is refused at once.
const MAX_FILE_SIZE: usize = 4 << 20;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conf::fake::Fake;

    fn read(contents: impl Into<Vec<u8>>) -> Result<Settings<Fake>, ConfError> {
        let mut empty = Settings::new(Fake::default());
        empty.write_file("spark.conf", contents);
        Settings::from_properties_file("spark.conf", empty.environment)
    }

    #[test]
    fn reads_what_java_reads() {
        let text = "\u{feff}spark.a   1 \t\r\n# C:\\users\r! too\n\n  spark.b = é\\u00e9\n\
                    spark.c:x, \\\n   y\nspark.d \\n\nspark.e\nspark.f 1\nspark.f 2\\";
        let expected = Settings::of([
            ("spark.a", "1"),
            ("spark.b", "éé"),
            ("spark.c", "x, y"),
            ("spark.d", "\n"),
            ("spark.e", ""),
            ("spark.f", "2"),
        ]);
        assert_eq!(
            format!("{:?}", read(text).unwrap()),
            format!("{expected:?}")
        );
    }

    #[test]
    fn characters_beyond_16_bits_are_read_as_java_stores_them() {
        for (written, expected) in [
            (r"x \uD83D\uDE00", "x 😀"),
            (r"\ud83d\ude00\uD83D\uDE00\u00e9", "😀😀é"),
            (r"\\uD83D\\\uD83D\uDE00", r"\uD83D\😀"),
            (r"\uDE00 \uD83D", "? ?"),
        ] {
            let conf = read(format!("spark.\\uD83D\\uDE00={written}")).unwrap();
            assert_eq!(conf.get("spark.😀"), Some(expected));
        }
    }

    #[test]
    fn a_setting_in_another_syntax_is_refused_and_its_line_named() {
        for (line, cause) in [
            (r#""spark.authenticate" = true"#, "no quotes"),
            ("'spark.authenticate.secret=hunter2'", "no quotes"),
            ("“spark.authenticate” true", "no quotes"),
            (r#"{"spark.authenticate": "true"}"#, "no quotes"),
            (
                r#"spark.conf.set("spark.authenticate", "true")"#,
                "no quotes",
            ),
            ("spark.authenticate.secret,hunter2", "no quotes"),
            ("--conf spark.authenticate=true \\", "nothing before"),
            ("--conf=spark.authenticate.secret=hunter2", "nothing before"),
            ("-Dspark.authenticate=true", "nothing before"),
            ("spark:spark.authenticate=true", "nothing before"),
            ("spark-defaults:spark.authenticate=true", "nothing before"),
            ("- spark.authenticate=true", "nothing before"),
            ("SET spark.authenticate=true;", "nothing before"),
            ("spark:\n  authenticate: true", "nothing before"),
            (
                r#"export SPARK_SHUFFLE_OPTS="-Dspark.authenticate=true""#,
                "nothing before",
            ),
            ("export _SPARK_AUTH_SECRET=hunter2", "environment variable"),
            ("_SPARK_AUTH_SECRET=hunter2", "environment variable"),
            (r#"<?xml version="1.0"?>"#, "XML"),
            ("  <property><name>spark.authenticate</name>", "XML"),
            (
                "spark.flintwire.sendfiles false",
                "spark.flintwire.sendfile?",
            ),
        ] {
            let error = read(format!("spark.a 1\n{line}\n"))
                .unwrap_err()
                .to_string();
            assert!(error.starts_with("spark.conf, line 2: "), "{error}");
            assert!(error.contains(cause), "{line}: {error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn other_keys_outside_spark_get_a_warning() {
        let text = "hive.execution.engine spark\nspark.a -Dspark.b=1\nhunter2\n\
                    fs.defaultFS hdfs://spark.example.com";
        let warning = |line, key| {
            format!("spark.conf, line {line}: ignoring {key}, which is not under spark.")
        };
        assert_eq!(
            read(text).unwrap().environment.warnings.take(),
            [
                warning(1, "hive.execution.engine"),
                warning(3, "the key"),
                warning(4, "fs.defaultFS"),
            ]
        );
    }

    #[test]
    fn a_fault_names_the_file_and_line() {
        let missing = Settings::from_properties_file("spark.conf", Fake::default()).unwrap_err();
        assert!(missing.to_string().starts_with("cannot read spark.conf: "));

        let failure = |contents: &str| read(contents).unwrap_err().to_string();
        assert!(failure("a 1\r\nb C:\\users\r\n").starts_with("spark.conf, line 2: malformed"));
        assert!(failure("a\0 \x001\0").ends_with("line 1: not UTF-8 text"));
        let no_break_space = failure("spark.authenticate\u{a0}true");
        assert!(no_break_space.contains("line 1: the key holds a no-break space"));
        assert!(failure(&"#".repeat(MAX_FILE_SIZE + 1)).contains("exceeds the limit"));
    }
}
