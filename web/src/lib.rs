//! The page's worker, in Rust: it opens WebGPU, and runs the suites of the `wgsparse` command on it.

#![cfg(target_family = "wasm")]

mod advice;

use js_sys::{Function, JSON, Reflect};
use serde::Deserialize;
use serde_json::{Value, json};
use std::cell::OnceCell;
use wasm_bindgen::prelude::*;
use wgsparse_bench::harness::{self, Harness, Identity, Review};
use wgsparse_gpu::{Context, ContextOptions, Error, Result};

/// The run that a visitor's is plotted beside.
const PUBLISHED: &str = include_str!("../../results/h200.json");

/// `static/messages.d.ts` describes jobs and their replies.
#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Job {
    Survey { choices: Choices },
    Run { choices: Choices, suites: Vec<String> },
    Review { file: String },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Choices {
    preset: String,
    filter: String,
    memory_bytes: u64,
    browser: String,
}

thread_local! {
    /// A panic hook cannot hold a JavaScript value.
    static LISTENER: OnceCell<Function> = const { OnceCell::new() };
}

fn reply(message: Value) {
    let message = JSON::parse(&message.to_string()).unwrap_throw();
    LISTENER.with(|listener| listener.get().unwrap_throw().call1(&JsValue::NULL, &message).unwrap_throw());
}

/// Does a worker's one job, given as JSON. The last reply is `done` or `failed`.
#[wasm_bindgen]
pub async fn work(job: &str, listener: Function) {
    LISTENER.with(|known| _ = known.set(listener));
    std::panic::set_hook(Box::new(|panic| {
        reply(json!({ "kind": "failed", "cause": panic.to_string(), "advice": advice::FOR_A_BUG }));
    }));
    reply(match perform(job).await {
        Ok(()) => json!({ "kind": "done" }),
        Err(error) => {
            json!({ "kind": "failed", "cause": error.to_string(), "advice": advice::advise(&error) })
        }
    });
}

async fn perform(job: &str) -> Result<()> {
    match serde_json::from_str(job).map_err(|error| Error::InvalidArgument(error.to_string()))? {
        Job::Survey { choices } => {
            let tell = |suite: &str, fit| reply(json!({ "kind": "fit", "suite": suite, "fit": fit }));
            let mismatch = open(choices).await?.survey(tell)?;
            reply(json!({ "kind": "surveyed", "mismatch": mismatch }));
        }
        Job::Run { choices, suites } => {
            let announce = |done, cases, title: &str| {
                reply(json!({ "kind": "progress", "done": done, "cases": cases, "title": title }));
            };
            let save = |snapshot| reply(json!({ "kind": "snapshot", "snapshot": snapshot }));
            open(choices).await?.run(&suites, announce, save).await?;
        }
        Job::Review { file } => reply(json!({ "kind": "review", "review": Review::new(&file, PUBLISHED)? })),
    }
    Ok(())
}

async fn open(Choices { preset, filter, memory_bytes, browser }: Choices) -> Result<Harness> {
    let context = Context::new_async(&ContextOptions::with_software_fallback()).await?;
    let name = adapter_name(context.device());
    reply(json!({
        "kind": "adapter",
        "name": name,
        "isSoftware": context.adapter_info().device_type == wgpu::DeviceType::Cpu,
        "hasTimestamps": context.device().features().contains(wgpu::Features::TIMESTAMP_QUERY),
        "suites": harness::suite_names(),
    }));
    Harness::new(&context, Identity { name, driver: browser, memory_bytes }, &preset, &filter)
}

/// wgpu passes on only the description, which most browsers leave empty.
fn adapter_name(device: &wgpu::Device) -> String {
    let info = device.as_webgpu().and_then(|device| Reflect::get(device, &"adapterInfo".into()).ok());
    let field = |name: &str| Reflect::get(info.as_ref()?, &name.into()).ok()?.as_string();
    let mut parts: Vec<String> =
        ["vendor", "architecture", "description"].into_iter().filter_map(field).collect();
    parts.retain(|part| !part.is_empty());
    parts.dedup();
    if parts.is_empty() { "an unnamed WebGPU adapter".into() } else { parts.join(" ") }
}
