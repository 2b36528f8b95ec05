use std::fmt::{self, Write};

/// Displays text from a peer or a user with its control characters escaped, so that it cannot
/// forge a log line or drive a terminal.
///
/// ```
/// use flintwire_protocol::Printable;
///
/// assert_eq!(Printable("é\n\x1b[2J").to_string(), r"é\n\u{1b}[2J");
/// ```
#[derive(Debug, Clone, Copy)]
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            // Line separators and the marks that reverse the direction of text.
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                write!(f, "{}", c.escape_unicode())
            }
            _ if c.is_control() => write!(f, "{}", c.escape_default()),
            _ => f.write_char(c),
        })
    }
}
