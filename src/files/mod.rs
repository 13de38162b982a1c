//! Tensor files: safetensors, npy and npz.

mod array;
mod atomic;
mod container;
mod inputs;
mod numpy;
mod outputs;
mod safetensors;
mod target;
mod temporary;
#[cfg(test)]
mod tests;

pub use atomic::{
    check_outputs, check_writable, make_directory, update_exclusively, write_atomically, write_bytes,
    write_json,
};
pub use inputs::Inputs;
pub use outputs::{check_format, write_tensors};
pub use target::{is_stdout, is_stream};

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
