//! Runs other compilers, and remembers which shaders they have accepted.

use rayon::prelude::*;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn helper(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compilers").join(name)
}

pub fn read(path: impl AsRef<Path>) -> Vec<u8> {
    std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.as_ref().display()))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Its standard output, or all that it said if it failed.
pub fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(format!("{}{}{}", text(&output.stdout), text(&output.stderr), output.status))
    }
}

/// Gives the shaders to a script as a directory of files, whose names sort in the same order.
pub fn compile(
    mut interpreter: Command,
    script: &str,
    shaders: &[(&str, impl AsRef<[u8]>)],
) -> Result<String, String> {
    let directory = tempfile::tempdir().unwrap();
    for (number, (path, code)) in shaders.iter().enumerate() {
        let name = format!("{number:04}-{}", path.replace('/', "-"));
        std::fs::write(directory.path().join(name), code).unwrap();
    }
    run(interpreter.arg(helper(script)).arg(directory.path()))
}

/// Gives the compiler the shaders that `record` does not list as accepted, and lists those that it accepts, each with
/// the line that it reports. `identity` is all that a verdict depends on besides the shader.
/// Tells each shader's line, and how many were reused.
fn compile_changed<Code: ?Sized + Hash + Sync>(
    record: &Path,
    identity: impl Hash,
    compiler: impl Sync + Fn(&[(&str, &Code)]) -> Result<Vec<String>, String>,
    shaders: &[(&str, impl AsRef<Code>)],
) -> Result<(Vec<String>, usize), String> {
    let identity = hash(identity);
    let key = |code: &Code| format!("{:016x}", hash((identity, code)));
    let earlier = std::fs::read_to_string(record).unwrap_or_default();
    let earlier: HashMap<_, _> = earlier.lines().filter_map(|line| line.split_once(' ')).collect();
    let keys: Vec<_> = shaders.iter().map(|(_, code)| key(code.as_ref())).collect();
    let (mut accepted, mut changed) = (HashMap::new(), Vec::new());
    for ((path, code), key) in shaders.iter().zip(&keys) {
        match earlier.get(&**key) {
            Some(report) => drop(accepted.insert(key.clone(), report.to_string())),
            None => changed.push((*path, code.as_ref())),
        }
    }
    let accept = |part: &[(&str, &Code)]| {
        let reports = compiler(part)?;
        assert_eq!(reports.len(), part.len());
        Ok(Vec::from_iter(part.iter().map(|(_, code)| key(code)).zip(reports)))
    };
    let verdicts: Vec<Result<_, String>> = changed.par_chunks(25).with_max_len(1).map(accept).collect();
    accepted.extend(verdicts.iter().flatten().flatten().cloned());
    let lines = accepted.iter().map(|(key, report)| format!("{key} {report}\n"));
    std::fs::write(record, lines.collect::<String>()).unwrap();
    verdicts.into_iter().try_for_each(|verdict| verdict.map(drop))?;
    Ok((keys.iter().map(|key| accepted[key].clone()).collect(), shaders.len() - changed.len()))
}

/// What the compiler reports of each shader; fails if it refuses one. Keeps its record in cargo's target directory.
pub fn reports<Code: ?Sized + Hash + Sync>(
    name: &str,
    identity: impl Hash,
    compiler: impl Sync + Fn(&[(&str, &Code)]) -> Result<Vec<String>, String>,
    shaders: &[(&str, impl AsRef<Code>)],
) -> Vec<String> {
    let record = std::env::current_exe().unwrap().with_file_name(format!("accepted-by-{name}.txt"));
    let (reports, reused) =
        compile_changed(&record, identity, compiler, shaders).unwrap_or_else(|refusals| panic!("{refusals}"));
    println!("note: {name} accepts {} shaders; {reused} of these verdicts were reused", shaders.len());
    reports
}

#[test]
fn only_the_same_compilers_acceptance_of_the_same_text_is_reused() {
    let record = tempfile::NamedTempFile::new().unwrap();
    let compiler = |shaders: &[(&str, &str)]| match shaders.iter().find(|(_, text)| *text == "bad") {
        Some((path, _)) => Err(path.to_string()),
        None => Ok(shaders.iter().map(|(_, text)| text.to_uppercase()).collect()),
    };
    let reused = |version: u32, second: &str| {
        let (reports, reused) =
            compile_changed(record.path(), version, compiler, &[("first", "good"), ("second", second)])?;
        assert_eq!(reports, ["GOOD", &second.to_uppercase()]);
        Ok::<_, String>(reused)
    };
    assert_eq!([reused(1, "a"), reused(1, "a"), reused(1, "b"), reused(2, "b")], [0, 2, 1, 0].map(Ok));
    assert_eq!([reused(2, "bad"), reused(2, "bad")], ["second"; 2].map(|path| Err(path.into())));
}
