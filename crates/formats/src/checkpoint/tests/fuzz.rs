//! Seeded damage to the fixtures' headers gives an error or a layer that can be read.

use wgsparse_gpu::host::random::bits;

use super::*;

const CASES: u32 = 600;

/// Changes or cuts the first `header` bytes.
fn damage(bytes: &mut Vec<u8>, header: usize, is_text: bool, case: u32) {
    for step in 0..1 + case % 3 {
        let draw = |which, below: usize| bits(case, step, which) as usize % below;
        let at = draw(0, header.min(bytes.len()));
        match draw(1, 12) {
            0 => return bytes.truncate(at),
            1 => drop(bytes.remove(at)),
            // Text mostly stays JSON if a digit becomes another.
            2..=9 if is_text => {
                if let Some(digit) = bytes[at..].iter_mut().find(|byte| byte.is_ascii_digit()) {
                    *digit = b'0' + draw(2, 10) as u8;
                }
            }
            2..=4 => {
                let edge = [0, 1, 1 << 24, 1 << 31, 1 << 32, 1 << 63, u64::MAX][draw(2, 7)];
                bytes[at..].iter_mut().zip(edge.to_le_bytes()).for_each(|(byte, new)| *byte = new);
            }
            5..=7 => bytes[at] = draw(2, 42) as u8,
            _ => bytes[at] ^= 1 << draw(2, 8),
        }
    }
}

/// Every key has a value, and every tensor is refused or has its last row in the file.
fn read_everything(checkpoint: &Checkpoint, case: u32) {
    for key in checkpoint.keys() {
        assert!(checkpoint.get::<Value>(key).is_ok(), "case {case}: {key:?}");
    }
    for weights in checkpoint.tensor_names().filter_map(|name| checkpoint.tensor(name).ok()) {
        let last = weights.rows().saturating_sub(1)..weights.rows();
        assert!(weights.read(last).is_ok(), "case {case}: {weights:?}");
    }
}

fn fuzz(name: &str, file: &str) {
    let draft = Draft::of(name);
    let (is_text, original) = (!file.ends_with(".gguf"), fs::read(draft.path(file)).unwrap());
    let header = match file {
        SINGLE => 8 + usize::from(u16::from_le_bytes([original[0], original[1]])),
        _ if is_text => original.len(),
        _ => 1200,
    };
    let mut loaded = 0;
    for case in 0..CASES {
        let mut bytes = original.clone();
        damage(&mut bytes, header, is_text, case);
        fs::write(draft.path(file), bytes).unwrap();
        if let Ok(checkpoint) = Checkpoint::open(draft.path(if is_text { "" } else { name })) {
            read_everything(&checkpoint, case);
        }
        let Ok((config, parameters)) = load(draft.path(if is_text { "" } else { name })).map_err(|error| {
            assert!(matches!(error, Error::File { .. }), "case {case}: {error:?}");
            assert!(!error.to_string().contains(char::is_control), "case {case}: {error:?}");
        }) else {
            continue;
        };
        loaded += 1;
        for (parameter, spec) in config.parameters() {
            let weights = &parameters[&parameter];
            assert_eq!((weights.format(), weights.shape()), (spec.format, &spec.shape[..]), "case {case}");
            for row in [0, weights.rows() - 1] {
                assert_eq!(weights.values(row..row + 1).unwrap().len(), weights.cols());
            }
        }
    }
    assert!((1..CASES).contains(&loaded), "{loaded} cases of {file} loaded");
}

#[test]
fn damaged_gguf_headers() {
    fuzz(PARTS[0], PARTS[1]);
    for name in [PARTS[0], "gpt_oss_gguf.gguf", "qwen2moe.gguf", "qwen3next_fused.gguf"] {
        fuzz(name, name);
    }
}

#[test]
fn damaged_directories() {
    fuzz("qwen3_moe", INDEX);
    fuzz("gpt_oss_mxfp4", SINGLE);
    for name in ["deepseek_v3_fp8", "gpt_oss_oblong"] {
        fuzz(name, "config.json");
    }
}
