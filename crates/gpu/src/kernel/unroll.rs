//! `@unroll`, which WGSL lacks. Drivers keep an array in registers only if every index into it is a constant.
//!
//! `@unroll for (var i = 0u; i < END; i++) { … }` becomes a block for each trip, in which `i` is a `const`. `END` is any
//! constant expression, and naga evaluates it.

use naga::{Block, Function, Module, Statement};
use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;

use crate::kernel::loops::constant_range;
use crate::kernel::source::parse_unvalidated;
use crate::{Error, Result};

const MARK: &str = "@unroll for (var ";
/// As long as the mark, so that places in the two texts agree.
const UNMARKED: &str = "        for (var ";

/// By the place where a loop starts: the place where it ends, and its counter's end and stride if they are constants.
type Found = BTreeMap<usize, (usize, Option<[usize; 2]>)>;

pub(crate) fn unroll(path: &str, wgsl: String) -> Result<String> {
    if !wgsl.contains(MARK) {
        return Ok(wgsl);
    }
    let module = parse_unvalidated(path, &wgsl.replace(MARK, UNMARKED))?;
    let mut found = Found::new();
    let entries = module.entry_points.iter().map(|entry| &entry.function);
    for function in module.functions.iter().map(|(_, function)| function).chain(entries) {
        find_loops(&module, function, &function.body, &mut found);
    }
    expand(&wgsl, 0..wgsl.len(), &found).map_err(|place| {
        let line = wgsl[place..].lines().next().unwrap_or_default();
        Error::Validation(format!(
            "{path}: `{line}` must count from 0u up to a constant, with no `break` or `continue` in its body"
        ))
    })
}

fn find_loops(module: &Module, function: &Function, block: &Block, found: &mut Found) {
    for (statement, span) in block.span_iter() {
        let inner: Vec<&Block> = match statement {
            Statement::Block(block) => vec![block],
            Statement::If { accept, reject, .. } => vec![accept, reject],
            Statement::Switch { cases, .. } => cases.iter().map(|case| &case.body).collect(),
            Statement::Loop { body, continuing, .. } => {
                let range = constant_range(module, function, body, continuing);
                found.extend(span.to_range().map(|span| (span.start, (span.end, range))));
                vec![body, continuing]
            }
            _ => Vec::new(),
        };
        inner.into_iter().for_each(|block| find_loops(module, function, block, found));
    }
}

/// That part of the text with its marked loops unrolled, or the place of one that cannot be.
fn expand(wgsl: &str, part: Range<usize>, found: &Found) -> Result<String, usize> {
    let (mut text, mut done) = (String::new(), part.start);
    for (&start, &(end, range)) in found.range(part.clone()) {
        let mark = start.saturating_sub("@unroll ".len());
        if start < done || !wgsl.get(mark..).is_some_and(|rest| rest.starts_with(MARK)) {
            continue;
        }
        let opening = mark + wgsl[mark..].find('{').ok_or(mark)?;
        let (counter, _) = wgsl[mark + MARK.len()..opening].split_once(" = 0u;").ok_or(mark)?;
        let ([bound, stride], body) = (range.ok_or(mark)?, expand(wgsl, opening + 1..end, found)?);
        if body.contains("break;") || body.contains("continue;") {
            return Err(mark);
        }
        let indent = wgsl[..mark].len() - wgsl[..mark].trim_end_matches(' ').len();
        text += &wgsl[done..mark];
        for value in (0..bound).step_by(stride) {
            let _ = write!(text, "{{ const {counter} = {value}u;{body}\n{:indent$}", "");
        }
        text.truncate(text.trim_end().len());
        done = end;
    }
    Ok(text + &wgsl[done..part.end])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_error;

    fn unrolled(body: &str) -> Result<String> {
        unroll("test", format!("const N = 3u;\nfn f(n: u32) {{\n    var x = 0u;\n    {body}\n}}"))
    }

    #[test]
    fn nested_loops_become_blocks_with_constant_counters() {
        let inner = "@unroll for (var j = 0u; j < 8u; j += 4u) { x += i * j; }";
        let text = unrolled(&format!("@unroll for (var i = 0u; i < N - 1u; i++) {{ {inner} }}")).unwrap();
        let copies = "{ const j = 0u; x += i * j; } { const j = 4u; x += i * j; }";
        let expected = format!("var x = 0u; {{ const i = 0u; {copies} }} {{ const i = 1u; {copies} }} }}");
        assert!(text.split_whitespace().collect::<Vec<_>>().join(" ").ends_with(&expected), "{text}");
    }

    #[test]
    fn a_loop_of_no_trips_vanishes_and_an_unmarked_one_stays() {
        let text =
            unrolled("for (var i = 0u; i < N; i++) { @unroll for (var j = 0u; j < N / 4u; j++) { x++; } }");
        assert!(text.unwrap().ends_with("for (var i = 0u; i < N; i++) { }\n}"));
    }

    #[test]
    fn what_cannot_be_unrolled_is_refused() {
        for rest in ["0u; i < n; i++) {}", "1u; i < N; i++) {}", "0u; i < N; i++) { if i == n { break; } }"] {
            assert_error(unrolled(&format!("@unroll for (var i = {rest}")), &[rest, "must count from 0u"]);
        }
    }
}
