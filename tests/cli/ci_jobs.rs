//! The job of `docs/ci.md` that keeps a baseline, run step by step.

use std::path::Path;
use std::process::Command;

use crate::support::Sandbox;

const PAGE: &str = include_str!("../../docs/ci.md");

/// Runs the job's shell commands but the installation, until one fails. Gives that one's exit code, or 0.
fn run_job(sandbox: &Sandbox) -> i32 {
    let job = PAGE.split_once("name: speed").unwrap().1.split_once("```").unwrap().0;
    let commands = job.lines().filter_map(|line| line.trim_start_matches([' ', '-']).strip_prefix("run: "));
    let commands: Vec<_> = commands.filter(|command| !command.starts_with("cargo install")).collect();
    assert_eq!(commands.len(), 3);
    let own = sandbox.command("");
    let directories = std::env::var_os("PATH").unwrap();
    let directories = Path::new(own.get_program())
        .parent()
        .map(Path::to_owned)
        .into_iter()
        .chain(std::env::split_paths(&directories));
    let mut shell = Command::new("sh");
    shell.args(["-ec", &commands.join("\n")]).current_dir(sandbox.path(""));
    shell.envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.env("PATH", std::env::join_paths(directories).unwrap()).env("GITHUB_STEP_SUMMARY", "summary.md");
    shell.output().unwrap().status.code().unwrap()
}

/// Real times would make the verdict depend on this machine's load.
fn scale_baseline(sandbox: &Sandbox, factor: f64) -> Vec<u8> {
    let mut file = sandbox.read_json("baseline.json");
    for row in file["rows"].as_array_mut().unwrap() {
        for (name, value) in row["timing"].as_object_mut().unwrap() {
            let times = if name == "samples_ms" {
                &mut value.as_array_mut().unwrap()[..]
            } else {
                std::slice::from_mut(value)
            };
            for ms in times.iter_mut().filter(|_| name.ends_with("_ms")) {
                *ms = (ms.as_f64().unwrap() * factor).into();
            }
        }
    }
    std::fs::write(sandbox.path("baseline.json"), file.to_string()).unwrap();
    file.to_string().into_bytes()
}

#[test]
#[ignore = "needs time"]
fn needs_time_the_job_stores_a_baseline_and_fails_on_a_regression() {
    let sandbox = Sandbox::new();
    let baseline = || std::fs::read(sandbox.path("baseline.json")).unwrap();
    assert_eq!(run_job(&sandbox), 0);
    assert_eq!(baseline(), std::fs::read(sandbox.path("score.json")).unwrap());

    let slow = scale_baseline(&sandbox, 1e6);
    assert_eq!((run_job(&sandbox), baseline()), (0, slow));
    let fast = scale_baseline(&sandbox, 1e-12);
    assert_eq!((run_job(&sandbox), baseline()), (3, fast));
    assert!(std::fs::read_to_string(sandbox.path("summary.md")).unwrap().contains("slower than the old one"));
}
