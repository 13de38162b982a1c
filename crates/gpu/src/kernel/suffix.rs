//! The template filter `suffixed`. WGSL has no generics, so a kernel that needs the same functions with other constants
//! includes their file again, under other names.

use std::collections::HashSet;

const DECLARATIONS: [&str; 6] = ["fn ", "const ", "struct ", "alias ", "var<private> ", "var<workgroup> "];

fn is_in_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// Appends `suffix` to every name that `wgsl` declares at the start of a line, wherever it uses that name.
pub(crate) fn suffixed(wgsl: &str, suffix: &str) -> String {
    let declared: HashSet<&str> = wgsl
        .lines()
        .filter_map(|line| DECLARATIONS.iter().find_map(|keyword| line.strip_prefix(keyword)))
        .filter_map(|rest| rest.split(|letter| !is_in_name(letter)).next())
        .collect();
    let mut text = String::with_capacity(wgsl.len());
    for piece in wgsl.split_inclusive(|letter| !is_in_name(letter)) {
        let name = piece.trim_end_matches(|letter| !is_in_name(letter));
        let is_member = text.ends_with('.');
        text.extend([
            name,
            if declared.contains(name) && !is_member { suffix } else { "" },
            &piece[name.len()..],
        ]);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_text_declares_is_renamed() {
        let wgsl = "const N = 2u;\nalias Row = array<f32, N>;\nfn sum(row: Row) -> f32 {\n    const M = N × NN;\n    return tile.sum + sum_of(row, M);\n}";
        let renamed = "const N_8 = 2u;\nalias Row_8 = array<f32, N_8>;\nfn sum_8(row: Row_8) -> f32 {\n    const M = N_8 × NN;\n    return tile.sum + sum_of(row, M);\n}";
        assert_eq!(suffixed(wgsl, "_8"), renamed);
        assert_eq!(suffixed(wgsl, ""), wgsl);
    }
}
