//! Runs the command in a directory of its own, and makes and reads its files.

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use std::collections::BTreeMap;
use std::path::PathBuf;
use wgsparse::{DType, HostTensor};

pub type Tensors = BTreeMap<String, HostTensor>;

const TYPES: [(DType, Dtype); 4] = [
    (DType::F32, Dtype::F32),
    (DType::F16, Dtype::F16),
    (DType::Bf16, Dtype::BF16),
    (DType::I32, Dtype::I32),
];

pub struct Sandbox {
    directory: tempfile::TempDir,
    variables: Vec<(&'static str, &'static str)>,
}

pub struct Output {
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { directory: tempfile::tempdir().unwrap(), variables: Vec::new() }
    }

    /// From now on, no Vulkan or OpenGL driver is found.
    pub fn without_drivers(self) -> Self {
        let names = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES", "__EGL_VENDOR_LIBRARY_FILENAMES"];
        Self { variables: names.map(|name| (name, "/nonexistent.json")).into(), ..self }
    }

    pub fn with_variable(mut self, name: &'static str, value: &'static str) -> Self {
        self.variables.push((name, value));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// The command, with `arguments` split at spaces.
    pub fn command(&self, arguments: &str) -> std::process::Command {
        self.command_under("", arguments)
    }

    /// The same, started by another program, such as `prlimit`.
    pub fn command_under(&self, starter: &str, arguments: &str) -> std::process::Command {
        let mut words = starter
            .split_whitespace()
            .chain([env!("CARGO_BIN_EXE_wgsparse")])
            .chain(arguments.split_whitespace());
        let mut command = std::process::Command::new(words.next().unwrap());
        command.args(words).current_dir(self.directory.path());
        // The user's own tuning file stays out of the tests, but Mesa's compiled shaders are kept.
        command.envs(mesa_cache().map(|directory| ("MESA_SHADER_CACHE_DIR", directory)));
        // So wide that no line is wrapped.
        command
            .env("COLUMNS", "1000")
            .env("XDG_CACHE_HOME", self.path("cache"))
            .envs(self.variables.iter().copied());
        command
    }

    /// Runs the command, which must exit with `code`.
    #[track_caller]
    pub fn exits(&self, code: i32, arguments: &str) -> Output {
        let output = self.command(arguments).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(code), "wgsparse {arguments}\n{stdout}\n{stderr}");
        Output { stdout, stderr }
    }

    /// Runs the command, which must exit with `code` and say each of `parts`.
    #[track_caller]
    pub fn fails(&self, code: i32, arguments: &str, parts: &[&str]) {
        let stderr = self.exits(code, arguments).stderr;
        assert!(parts.iter().all(|part| stderr.contains(part)), "{stderr:?} lacks one of {parts:?}");
    }

    pub fn write(&self, name: &str, tensors: &[(&str, &HostTensor)]) {
        let contents: Vec<_> = tensors.iter().map(|(_, tensor)| tensor.bytes()).collect();
        let views = tensors.iter().zip(&contents).map(|((key, tensor), bytes)| {
            let dtype = TYPES.iter().find(|(ours, _)| *ours == tensor.dtype()).unwrap().1;
            (*key, TensorView::new(dtype, tensor.shape().to_vec(), bytes).unwrap())
        });
        std::fs::write(self.path(name), safetensors::serialize(views, None).unwrap()).unwrap();
    }

    /// Reads a safetensors file; `name` may be an absolute path.
    pub fn read(&self, name: &str) -> Tensors {
        let bytes = std::fs::read(self.path(name)).unwrap();
        let convert = |(key, view): (String, TensorView)| {
            let dtype = TYPES.iter().find(|(_, theirs)| *theirs == view.dtype()).unwrap().0;
            (key, HostTensor::from_bytes(dtype, view.shape(), view.data().to_vec()).unwrap())
        };
        SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter().map(convert).collect()
    }

    pub fn read_json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&std::fs::read(self.path(name)).unwrap()).unwrap()
    }

    /// Runs `wgsparse run ARGUMENTS`, and gives what it wrote.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Tensors {
        self.exits(0, &format!("run {arguments} --output out.safetensors"));
        self.read("out.safetensors")
    }

    /// Runs an operator on the GPU and with `--reference`. Each output must agree within `bound`.
    #[track_caller]
    pub fn run_beside_reference(&self, arguments: &str, bound: f64) -> Tensors {
        let (outputs, references) = (self.run(arguments), self.run(&format!("{arguments} --reference")));
        assert!(outputs.keys().eq(references.keys()));
        for (name, reference) in &references {
            let error = relative_error(&outputs[name], reference);
            assert!(error <= bound, "`{name}` is off by {error:e}");
        }
        outputs
    }
}

/// Where Mesa keeps its cache outside a sandbox.
fn mesa_cache() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    variable("MESA_SHADER_CACHE_DIR")
        .or_else(|| variable("XDG_CACHE_HOME"))
        .or_else(|| Some(variable("HOME")?.join(".cache")))
}

pub fn random(dtype: DType, shape: &[usize], seed: u32) -> HostTensor {
    HostTensor::random(dtype, shape, seed, 1.0).unwrap()
}

pub fn indices(values: &[i32]) -> HostTensor {
    HostTensor::from_i32(&[values.len()], values).unwrap()
}

/// ‖a − b‖ / ‖b‖, for tensors of one type and shape.
#[track_caller]
pub fn relative_error(a: &HostTensor, b: &HostTensor) -> f64 {
    assert_eq!((a.dtype(), a.shape()), (b.dtype(), b.shape()));
    let pairs = a.to_f32().into_iter().map(f64::from).zip(b.to_f32().into_iter().map(f64::from));
    let (error, size) =
        pairs.fold((0.0, 0.0), |(error, size), (a, b)| (error + (a - b).powi(2), size + b * b));
    if error == 0.0 { 0.0 } else { (error / size).sqrt() }
}

/// The path of HuggingFaceTB/SmolLM2-135M-Instruct's weights, which `scripts/test.sh` downloads.
pub fn model_path() -> String {
    std::env::var("WGSPARSE_TEST_MODEL").expect("WGSPARSE_TEST_MODEL names the model's safetensors file")
}
