//! GGUF files that must be refused, and oddities that must not matter.

use super::*;

const FILE: &str = "qwen2moe.gguf";
const GATE: &str = "blk.1.ffn_gate_exps.weight";
/// From the end of a name of three dimensions to its type.
const TO_TYPE: usize = 4 + 3 * 8;
const HUGE: [u8; 8] = [0xff; 8];

fn patched(name: &str, marker: &str, skipped: usize, patch: &[u8]) -> Result<Config> {
    Ok(load(Draft::of(name).patch(name, marker, skipped, patch).path(name))?.0)
}

fn renamed(name: &str, from: &str, to: &str) -> Result<Config> {
    Ok(load(Draft::of(name).rename(name, from, to).path(name))?.0)
}

/// A header of one list, whose type, count and items are `list`, and then the key `b` = −2.
fn with_list(draft: &Draft, list: &[u8]) -> Result<Checkpoint> {
    let (one, two) = (1u64.to_le_bytes(), 2u64.to_le_bytes());
    let file =
        [b"GGUF\x03\0\0\0", &[0; 8][..], &two, &one, b"a\x09\0\0\0", list, &one, b"b\x01\0\0\0\xfe"].concat();
    fs::write(draft.path(FILE), file).unwrap();
    Checkpoint::open(draft.path(FILE))
}

fn list(code: u32, count: u64) -> Vec<u8> {
    [&code.to_le_bytes()[..], &count.to_le_bytes()].concat()
}

#[test]
fn lists_are_skipped_within_bounds() {
    let draft = Draft(tempfile::tempdir().unwrap());
    let vocabulary = [list(8, 150_000), b"\x02\0\0\0\0\0\0\0ab".repeat(150_000)].concat();
    let nested = |depth| [list(9, 1).repeat(depth), list(4, 2), vec![0; 8]].concat();
    for items in [vocabulary, nested(3)] {
        assert_eq!(with_list(&draft, &items).unwrap().get("b").unwrap(), Some(-2));
    }
    assert_eq!(with_list(&draft, &nested(1)).unwrap().get("a").unwrap(), Some([[0, 0]]));
    let problem = |items: &[u8]| with_list(&draft, items).unwrap_err().to_string();
    assert!(problem(&nested(100_000)).contains("nests lists"));
    assert!(problem(&list(13, 1)).contains("unknown type 13"));
    for code in [0, 8, 9, 12] {
        assert!(problem(&list(code, u64::MAX)).contains("the header claims"));
    }
}

#[test]
fn a_header_that_claims_too_much_is_refused() {
    let cases: [(_, _, &[u8], _); _] = [
        ("GGUF", 0, &[1], "version is 1; supported: 2, 3"),
        ("GGUF", 0, &[0, 0, 0, 3], "big-endian"),
        ("GGUF", 4, &HUGE, "tensors, but at most"),
        ("GGUF", 12, &HUGE, "keys, but at most"),
        ("GGUF", 20, &HUGE, "bytes for a name"),
        ("general.architecture", 4, &HUGE, "the header claims"),
        (GATE, 0, &[5], "5 dimensions"),
        (GATE, 4, &HUGE, "too large"),
        (GATE, 4 + 3, &[1], "cut short"),
        (GATE, TO_TYPE, &[12], "a multiple of 256"),
        (GATE, TO_TYPE + 4, &HUGE, "cut short"),
    ];
    for (marker, skipped, patch, problem) in cases {
        assert_refused(patched(FILE, marker, skipped, patch), &[FILE, problem]);
    }
    assert_refused(renamed(FILE, "ffn_down_exps", "ffn_gate_exps"), &[GATE, "twice"]);
    let alignment = Draft::of("gpt_oss_gguf.gguf");
    let alignment = alignment.bytes("gpt_oss_gguf.gguf", |bytes| {
        bytes[16] += 1;
        bytes.splice(24..24, *b"\x11\0\0\0\0\0\0\0general.alignment\x04\0\0\0\0\0\0\0");
    });
    assert_refused(load(alignment.path("gpt_oss_gguf.gguf")), &["`general.alignment` is 0"]);
}

#[test]
fn cut_files_and_pointers_are_named() {
    let changed = |change: &dyn Fn(&mut Vec<u8>)| load(Draft::of(FILE).bytes(FILE, change).path(FILE));
    for length in [3, 6, 20, 500, 50_000] {
        assert_refused(changed(&|bytes| bytes.truncate(length)), &["cut short"]);
    }
    assert_refused(changed(&|bytes| *bytes = b"version https://git-lfs.github.com/".into()), &["Git LFS"]);
}

#[test]
fn no_router_is_guessed() {
    assert_refused(renamed(FILE, "qwen2moe", "phi\x1bmoe2"), &["moe2", "supported: deepseek2", "qwen3next"]);
    assert_refused(load(fixture("blocks.gguf")), &["dense"]);
    assert_refused(renamed(FILE, "expert_used", "expert_uses"), &["`qwen2moe.expert_used_count` is missing"]);
    let gating = |code| patched(PARTS[0], "expert_gating_func", 4, &[code]);
    assert_refused(gating(3), &["is 3", "1 (softmax), 2 (sigmoid)"]);
    assert_refused(gating(0), &["with a selection bias"]);
    assert_refused(gating(1), &["only for a sigmoid router"]);
    assert_refused(patched(PARTS[0], "expert_weights_scale", 4, &HUGE[..4]), &["NaN"]);
    assert_refused(renamed(PARTS[0], "blk.1.exp_probs", "blk.0.exp_probs"), &["no tensor", "probs_b.bias"]);
}

#[test]
fn only_the_layers_tensors_matter() {
    for (code, name) in [(16, "IQ2_XXS"), (21, "IQ3_S"), (200, "number 200")] {
        assert_refused(patched(FILE, GATE, TO_TYPE, &[code]), &[GATE, name, "q4_k", "mxfp4"]);
        let elsewhere = patched(PARTS[0], "blk.0.ffn_up.weight", TO_TYPE - 8, &[code]);
        assert_eq!(elsewhere.unwrap(), load(fixture(PARTS[0])).unwrap().0);
    }
    assert_refused(patched(FILE, "embedding_length", 4, &[32]), &["[8, 48]", "[8, 32]"]);
    let moved = |to| renamed(PARTS[0], "blk.0.ffn_gate.weight", to);
    assert_refused(moved("blk.1.ffn_gate.weight"), &["blk.1.ffn_gate.weight", "no use"]);
    assert!(moved("blk.1.ffn_norm.weight").is_ok());
}

#[test]
fn a_split_model_needs_its_own_parts() {
    let [first, second] = PARTS;
    assert_refused(load(fixture(second)), &["part 2 of 2; give the first", first]);
    assert_refused(load(Draft::of(first).without(second).path(first)), &[second, "part 2 of 2 is missing"]);
    let other = Draft::of(first).patch(second, "split.count", 4, &[3]);
    assert_refused(load(other.path(first)), &[second, "part 2 of 3, not 2 of 2"]);
    assert_refused(patched(first, "split.tensors.count", 4, &[12]), &["hold 11 tensors"]);
    fs::rename(other.path(first), other.path("model.gguf")).unwrap();
    assert_refused(load(other.path("model.gguf")), &["ends in -00001-of-00002.gguf"]);
}
