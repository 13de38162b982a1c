//! `generate`, `run model` and the suite `model`.

use serde_json::Value;
use std::fs;
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use wgsparse::DType;

use crate::support::{Sandbox, indices, model_path, random, relative_error};

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");
const GENERATE: &str = "generate --model tiny --dtype f32";

/// With `tiny`: a small Llama whose embedding is as large as a small tokenizer's vocabulary.
fn with_tiny_model() -> Sandbox {
    let (sandbox, data) = (Sandbox::new(), Path::new(DATA));
    fs::create_dir(sandbox.path("tiny")).unwrap();
    let mut tensors = sandbox.read(&format!("{DATA}/models/llama/model.safetensors"));
    tensors.insert("model.embed_tokens.weight".into(), random(DType::Bf16, &[400, 64], 0));
    sandbox.write(
        "tiny/model.safetensors",
        &tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect::<Vec<_>>(),
    );
    let config = fs::read_to_string(data.join("models/llama/config.json")).unwrap();
    let config = config
        .replace("\"vocab_size\": 96", "\"vocab_size\": 400")
        .replace("\"eos_token_id\": 1", "\"eos_token_id\": 397");
    fs::write(sandbox.path("tiny/config.json"), config).unwrap();
    for name in ["tokenizer.json", "tokenizer_config.json"] {
        fs::copy(data.join("text/smollm").join(name), sandbox.path("tiny").join(name)).unwrap();
    }
    sandbox
}

/// Its exit code, stdout and stderr.
fn with_stdin(mut command: Command, input: &[u8]) -> (Option<i32>, String, String) {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn run_gives_the_logits_of_transformers_by_every_path() {
    let (sandbox, truth) = (Sandbox::new(), format!("{DATA}/models/mixtral.expected.safetensors"));
    for how in ["--dtype f32", "--dtype f32 --step 1", "--reference"] {
        let outputs =
            sandbox.run(&format!("model --model {DATA}/models/mixtral --input ids={truth}:ids {how}"));
        assert!(relative_error(&outputs["logits"], &sandbox.read(&truth)["logits"]) < 1e-5, "{how}");
    }
}

#[test]
fn run_names_what_is_wrong_with_its_ids_and_its_model() {
    let sandbox = Sandbox::new();
    let run =
        |model: &str, flags: &str| format!("run model --model {model} --input ids --output out.npz {flags}");
    let mixtral = &format!("{DATA}/models/mixtral");
    for (ids, flags, cause) in
        [([1, 96], "", "entry 1 is 96"), ([-1, 2], "", "entry 0 is -1"), ([1, 2], "--context 1", "holds 1")]
    {
        sandbox.write("ids", &[("ids", &indices(&ids))]);
        sandbox.fails(1, &run(mixtral, flags), &["`ids`", cause]);
    }
    let whole = fs::read(format!("{DATA}/models/gguf_llama.gguf")).unwrap();
    fs::write(sandbox.path("cut.gguf"), &whole[..whole.len() - 100]).unwrap();
    sandbox.fails(1, &run("cut.gguf", ""), &["cut.gguf"]);
    sandbox.fails(1, &run("./absent", ""), &["absent"]);
    sandbox.fails(64, &run(mixtral, "--step 0"), &["--step"]);
}

#[test]
fn the_seed_and_the_prompt_decide_the_text_however_the_prompt_is_given() {
    let (sandbox, flags) = (with_tiny_model(), format!("{GENERATE} --max-tokens 12 --temperature 30"));
    let text = |seed| sandbox.exits(0, &format!("{flags} --prompt Grüße --seed {seed}"));
    let first = text(1);
    assert!(
        first.stdout != text(2).stdout && first.stderr.contains("generated: 12 tokens"),
        "{}",
        first.stderr
    );

    let utf16: Vec<_> = "\u{feff}Grüße\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for input in ["Grüße".as_bytes(), "\u{feff}Grüße\n".as_bytes(), &utf16] {
        assert_eq!(with_stdin(sandbox.command(&format!("{flags} --seed 1")), input).1, first.stdout);
    }
    let (code, _, stderr) = with_stdin(sandbox.command(&flags), b"Gr\xfc\xdfe");
    assert!(code == Some(1) && stderr.contains("not UTF-8"), "{stderr}");
}

#[test]
fn the_text_stops_at_an_end_token_and_at_a_full_context() {
    let sandbox = with_tiny_model();
    let cut = sandbox.exits(0, &format!("{GENERATE} --prompt a --context 4"));
    assert!(
        cut.stderr.contains("generated: 4 tokens") && cut.stderr.contains("the context is full"),
        "{}",
        cut.stderr
    );
    let every_token =
        serde_json::json!({ "eos_token_id": Vec::from_iter(0..400), "top_p": 1, "repetition_penalty": 1.05 });
    fs::write(sandbox.path("tiny/generation_config.json"), every_token.to_string()).unwrap();
    let ended = sandbox.exits(0, &format!("{GENERATE} --prompt a --context 4"));
    assert!(ended.stdout.is_empty() && ended.stderr.contains("generated: 1 token"), "{}", ended.stderr);
    assert!(ended.stderr.contains("recommends repetition_penalty 1.05\n"), "{}", ended.stderr);
}

#[test]
fn bad_requests_fail_before_the_model_is_loaded() {
    let sandbox = with_tiny_model();
    fs::write(sandbox.path("tiny/chat_template.jinja"), "{{ raise_exception('no chat today') }}").unwrap();
    for (code, flags, cause) in [
        (1, "--prompt 123456 --context 5", "the context holds 5"),
        (1, "--prompt=", "the prompt is empty"),
        (1, "--prompt a --context 99999999999999", "would fit"),
        (1, "--prompt a --chat", "no chat today"),
        (64, "--prompt a --temperature -1", "temperature"),
        (64, "--prompt a --top-p 2", "top-p"),
    ] {
        let output = sandbox.exits(code, &format!("{GENERATE} {flags}"));
        assert!(
            output.stderr.contains(cause) && !output.stderr.contains("model: ") && output.stdout.is_empty(),
            "{}",
            output.stderr
        );
    }
}

#[test]
#[cfg(unix)]
fn ctrl_c_and_a_reader_that_leaves_each_end_the_text_cleanly() {
    let sandbox = with_tiny_model();
    for (interrupts, code) in [(true, 130), (false, 0)] {
        let mut command = sandbox.command(&format!("{GENERATE} --prompt a --context 8000"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        if interrupts {
            assert!(
                Command::new("sh")
                    .args(["-c", &format!("kill -INT {}", child.id())])
                    .status()
                    .unwrap()
                    .success()
            );
        } else {
            child.stdout = None;
        }
        let output = child.wait_with_output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(code) && stderr.contains("generated: ") && !stderr.contains("full"),
            "{stderr}"
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn on_a_terminal_a_conversation_keeps_its_cache() {
    let sandbox = with_tiny_model();
    let plain = sandbox.command(&format!("{GENERATE} --chat --max-tokens 3 --context 200"));
    let words: Vec<_> =
        [plain.get_program()].into_iter().chain(plain.get_args()).map(|word| format!("{word:?}")).collect();
    // util-linux's `script` gives it a terminal.
    let mut on_terminal = Command::new("script");
    on_terminal.args(["--quiet", "--return", "--command", &words.join(" "), "/dev/null"]);
    on_terminal
        .current_dir(sandbox.path(""))
        .envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let (code, screen, _) =
        with_stdin(on_terminal, format!("Hello\n{}\nAgain\n\x04", "1".repeat(300)).as_bytes());
    assert!(code == Some(0) && screen.matches("generated: 3 tokens").count() == 2, "{screen}");
    assert!(
        screen.contains("the context holds 200") && screen.matches("in the cache").count() == 1,
        "{screen}"
    );
}

#[test]
fn the_suite_reports_tokens_experts_and_kernels_for_a_users_model() {
    let (sandbox, flags) = (Sandbox::new(), "--tokens 6 --depth 3 --dtype f32 --samples 2 --verbose");
    let table = sandbox.exits(0, &format!("bench model --model {DATA}/models/mixtral {flags}")).stdout;
    for part in ["prefill", "decode", "tokens/s", "copy", "distinct experts a layer: ", "decode attention"] {
        assert!(table.contains(part), "{table} lacks {part}");
    }
}

#[test]
#[ignore = "downloads a model"]
fn smollm2_from_the_hub_gives_the_greedy_text_of_transformers_needs_model() {
    let truth: Value =
        serde_json::from_slice(&fs::read(format!("{DATA}/models/smollm2.json")).unwrap()).unwrap();
    for (case, flag) in [(&truth["plain"], ""), (&truth["chat"], "--chat")] {
        let flags = format!("--dtype f32 --context 128 --max-tokens {} {flag}", case["max_tokens"]);
        let mut command =
            Sandbox::new().command(&format!("generate --model HuggingFaceTB/SmolLM2-135M-Instruct {flags}"));
        command.current_dir(DATA).env("HF_HOME", Path::new(&model_path()).with_file_name("huggingface"));
        let (code, text, stderr) = with_stdin(command, case["prompt"].as_str().unwrap().as_bytes());
        assert_eq!((code, text.as_str()), (Some(0), case["text"].as_str().unwrap()), "{stderr}");
    }
}
