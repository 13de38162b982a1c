//! Foreign text: decoded, and made safe to show.

use std::borrow::Cow;

/// UTF-8, or UTF-16 after a byte order mark, which is what Windows PowerShell's `>` writes.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Like [`decode`], for text in which no character may be replaced.
pub fn decode_exactly(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(bytes);
    (!has_errors).then_some(text)
}

/// Text from a file or a driver on one line, with nothing that a terminal or XML would act on.
pub fn printable(text: &str) -> String {
    let shown = |character| match character {
        '\n' | '\r' | '\t' | '\u{2028}' | '\u{2029}' => ' ',
        // Marks that reorder the text around them, and the two characters that XML forbids.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}' => '\u{fffd}',
        _ if character.is_control() => '\u{fffd}',
        _ => character,
    };
    text.chars().map(shown).collect()
}

/// Like `eprintln!`, but a closed or full stderr costs only the message, not the work.
#[macro_export]
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr().lock(), $($argument)*);
    }};
}
