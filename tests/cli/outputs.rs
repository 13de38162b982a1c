//! Nothing is lost: not an input, not another output, and not the work when a stream or the process ends early.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use wgsparse::DType;

use crate::compare::write_results;
use crate::support::{Sandbox, random};

const SMALL: &str = "sigma --steps 2 --shift 3";

#[test]
fn run_does_not_replace_its_input() {
    let sandbox = Sandbox::new();
    sandbox.write("model.safetensors", &[("KEY", &random(DType::F32, &[2, 8], 0))]);
    let before = fs::read(sandbox.path("model.safetensors")).unwrap();
    symlink("model.safetensors", sandbox.path("link")).unwrap();
    for (input, output) in [
        ("model.safetensors", "model.safetensors"),
        ("model.safetensors", "link"),
        ("link", "./model.safetensors"),
    ] {
        sandbox.fails(
            1,
            &format!("run gelu-sparse --input x={input}:KEY --output {output}"),
            &[output, "an input"],
        );
    }
    assert_eq!(fs::read(sandbox.path("model.safetensors")).unwrap(), before);
}

#[test]
fn no_subcommand_writes_one_file_twice_or_over_what_it_reads() {
    let sandbox = Sandbox::new();
    write_results(&sandbox, "a.json", "Card", &[(8, 1.0), (16, 2.0)]);
    for arguments in [
        &format!("bench {SMALL} --json X --csv X"),
        &format!("check {SMALL} --csv X --markdown ./X"),
        "compare a.json a.json --json X --markdown X",
        "report a.json --html X --csv X",
        "report a.json --svg plots --html plots/dense-dtype-f32.svg",
    ] {
        sandbox.fails(1, arguments, &["another output"]);
    }
    assert!(!sandbox.path("X").exists());

    let tuning = r#"{"format": "wgsparse-tuning", "version": 1, "devices": []}"#;
    fs::write(sandbox.path("tuning.json"), tuning).unwrap();
    symlink("../a.json", sandbox.path("plots/dense-dtype-f32.svg")).unwrap();
    for arguments in [
        &format!("check {SMALL} --tuning tuning.json --json tuning.json"),
        "run sigma-schedule --steps 2 --shift 3 --tuning tuning.json --output tuning.json",
        "report a.json --svg plots",
    ] {
        sandbox.fails(1, arguments, &["an input"]);
    }
    assert_eq!(fs::read_to_string(sandbox.path("tuning.json")).unwrap(), tuning);
}

#[test]
fn a_closed_or_full_stream_costs_no_result() {
    let sandbox = Sandbox::new();
    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    let full = || Stdio::from(File::create("/dev/full").unwrap());
    let code = |arguments: &str, stdout, stderr| {
        sandbox.command(arguments).stdout(stdout).stderr(stderr).status().unwrap().code()
    };

    assert_eq!(code(&format!("check {SMALL} --json closed.json"), closed(), closed()), Some(0));
    assert_eq!(code(&format!("check {SMALL} --csv full.csv"), full(), full()), Some(1));
    assert_eq!(code("run sigma-schedule --steps 5 --shift 3 --output y", Stdio::null(), full()), Some(0));
    assert_eq!(code("bench absent", closed(), closed()), Some(64));
    assert_eq!(sandbox.read_json("closed.json")["complete"], true);
    assert_eq!(fs::read_to_string(sandbox.path("full.csv")).unwrap().lines().count(), 4);
    assert_eq!(sandbox.read("y")["sigmas"].shape(), [5]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_signal_leaves_no_unfinished_file() {
    let sandbox = Sandbox::new();
    // The file that is being written has no name, so only the process's descriptors show it.
    let is_writing = |child: &std::process::Child| {
        let open = fs::read_dir(format!("/proc/{}/fd", child.id())).into_iter().flatten().flatten();
        open.map(|entry| entry.path()).any(|path| {
            fs::read_link(&path).is_ok_and(|file| file.starts_with(sandbox.path("")))
                && fs::metadata(path).is_ok_and(|file| file.len() > 0)
        })
    };
    let others = || {
        fs::read_dir(sandbox.path(""))
            .unwrap()
            .filter(|entry| entry.as_ref().unwrap().file_name() != "y")
            .count()
    };
    let before = others();
    let send = |signal: &str, child: &std::process::Child| {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -s {signal} {}", child.id())])
                .status()
                .unwrap()
                .success()
        );
    };
    for (signal, number) in [("INT", 2), ("TERM", 15)] {
        // A shell has its background jobs ignore SIGINT, and their children inherit that.
        let mut command = sandbox.command_under(
            "env --default-signal",
            "run sigma-schedule --steps 16000000 --shift 3 --reference --output y",
        );
        // The write may end before the signal arrives, which shows nothing; then try again.
        let is_interrupted = (0..20).any(|_| {
            let mut child = command.stderr(Stdio::null()).spawn().unwrap();
            while !is_writing(&child) && child.try_wait().unwrap().is_none() {
                std::thread::yield_now();
            }
            if child.try_wait().unwrap().is_none() {
                send(signal, &child);
            }
            let status = child.wait().unwrap();
            assert_eq!(others(), before);
            fs::remove_file(sandbox.path("y")).is_err() && status.signal() == Some(number)
        });
        assert!(is_interrupted, "no SIG{signal} arrived during a write");
    }
}

#[test]
fn two_tunings_at_once_both_store_their_choices() {
    let sandbox = Sandbox::new();
    let start = |case: &str| {
        let arguments = format!("tune dense {case} --dtype f32 --samples 2 --warmup 0 --output tuning.json");
        sandbox.command(&arguments).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
    };
    let outputs = [start("--size 40"), start("--size 70")].map(|child| child.wait_with_output().unwrap());
    let file = sandbox.read_json("tuning.json");
    let choices = file["devices"][0]["choices"].as_object().unwrap();
    assert_eq!(choices.len(), 2, "{choices:?}");
    for output in outputs {
        let listing = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success() && choices.keys().any(|class| listing.contains(class)), "{listing}");
    }
}

#[test]
fn a_full_stdout_that_does_not_block_is_waited_for() {
    for (flags, expected) in [("--verbose", "same bits"), ("--json /dev/stdout", "\"complete\":true")] {
        let (mut reader, mut writer) = UnixStream::pair().unwrap();
        writer.set_nonblocking(true).unwrap();
        while writer.write(&[b' '; 1024]).is_ok() {}
        let sandbox = Sandbox::new();
        let mut child = sandbox
            .command(&format!("check {SMALL} {flags}"))
            .stdout(OwnedFd::from(writer))
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        // Long enough for the command to meet the full stream.
        std::thread::sleep(std::time::Duration::from_secs(2));
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        assert!(child.wait().unwrap().success() && text.contains(expected), "{}", text.trim());
    }
}
