//! JSON as Python writes it. The parsers that take its extra numbers give serde a zero or a null for them,
//! either of which would pass for a setting.

const NON_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Makes those numbers texts, which whatever expects a number refuses.
pub fn quote_non_finite(json: &str) -> String {
    let (mut quoted, mut rest) = (String::with_capacity(json.len()), json);
    let (mut in_text, mut is_escaped) = (false, false);
    while let Some(next) = rest.chars().next() {
        if !in_text && let Some(word) = NON_FINITE.into_iter().find(|word| rest.starts_with(word)) {
            quoted.extend(["\"", word, "\""]);
            rest = &rest[word.len()..];
            continue;
        }
        in_text ^= next == '"' && !is_escaped;
        is_escaped = next == '\\' && !is_escaped;
        quoted.push(next);
        rest = &rest[next.len_utf8()..];
    }
    quoted
}
