//! How a vocabulary writes the bytes of its tokens.

/// SentencePiece's stand-in for a space.
pub(crate) const SPACE_MARK: &str = "▁";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spelling {
    /// Each byte is one visible character, as in GPT-2.
    ByteLevel,
    /// Text with a mark for each space. With byte fallback, a token such as `<0x0A>` is one byte.
    SentencePiece { has_byte_fallback: bool },
}

impl Spelling {
    pub(crate) fn bytes(self, token: &str) -> Vec<u8> {
        match self {
            Self::ByteLevel => {
                token.chars().map(byte_of).collect::<Option<_>>().unwrap_or_else(|| token.into())
            }
            Self::SentencePiece { has_byte_fallback } => match fallback_byte(token) {
                Some(byte) if has_byte_fallback => vec![byte],
                _ => token.replace(SPACE_MARK, " ").into(),
            },
        }
    }
}

/// The visible bytes of Latin-1 are themselves. The other 68 are numbered from U+0100, in order.
fn byte_of(character: char) -> Option<u8> {
    let byte = match u32::from(character) {
        code @ (0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) => code,
        code @ 0x100..=0x120 => code - 0x100,
        code @ 0x121..=0x142 => code - 0x121 + 0x7f,
        0x143 => 0xad,
        _ => return None,
    };
    Some(byte as u8)
}

fn fallback_byte(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}
