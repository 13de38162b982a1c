//! Why Vulkan shows no GPU on a Linux system, and what to do about it.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::system::{MOUNTED_DRIVER, System};

/// Either one holds NVIDIA's Vulkan driver. The first needs no X libraries.
const NVIDIA_LIBRARIES: [&str; 2] = ["libEGL_nvidia.so.0", "libGLX_nvidia.so.0"];
/// Parts of the library names of drivers that run on the CPU.
const SOFTWARE_DRIVERS: [&str; 2] = ["_lvp", "swiftshader"];

#[derive(Debug)]
pub struct Finding {
    pub problem: String,
    pub fix: String,
}

struct Diagnosis<'a> {
    system: &'a System,
    has_nvidia_gpu: bool,
    render_nodes: Vec<PathBuf>,
    findings: Vec<Finding>,
}

/// There is always at least one finding.
pub fn diagnose(system: &System) -> Vec<Finding> {
    let mut diagnosis = Diagnosis {
        system,
        has_nvidia_gpu: system.has("/dev/nvidiactl") || system.has("/proc/driver/nvidia/version"),
        render_nodes: system.list("/dev/dri", |name| name.starts_with("renderD")),
        findings: Vec::new(),
    };
    diagnosis.check_devices();
    diagnosis.require_library("libvulkan.so.1", "the Vulkan loader", "libvulkan1");
    diagnosis.check_drivers();
    if diagnosis.findings.is_empty() {
        diagnosis.add(
            "The loader, a driver and a GPU are all there, but the driver offers no device.",
            "run again with VK_LOADER_DEBUG=error,warn for the loader's reasons; after a driver update, reboot",
        );
    }
    diagnosis.findings
}

impl Diagnosis<'_> {
    fn add(&mut self, problem: impl Into<String>, fix: impl Into<String>) {
        self.findings.push(Finding { problem: problem.into(), fix: fix.into() });
    }

    fn require_library(&mut self, library: &str, role: &str, package: &str) {
        if !self.system.has_library(library) {
            self.add(
                format!("{library}, {role}, is missing."),
                format!("on Debian or Ubuntu, apt install {package}"),
            );
        }
    }

    fn has_gpu(&self) -> bool {
        self.has_nvidia_gpu || !self.render_nodes.is_empty()
    }

    fn check_devices(&mut self) {
        if !self.has_gpu() {
            let fix = match self.system.is_container() {
                true => "start the container with --gpus all (NVIDIA) or --device /dev/dri (others)",
                false => "if the machine has a GPU, install and load its kernel driver",
            };
            self.add("No GPU is visible: there is no /dev/nvidiactl and no /dev/dri/renderD*.", fix);
        }
        let is_forbidden = |node: &&PathBuf| {
            let opened = File::options().read(true).write(true).open(self.system.locate(node));
            opened.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        };
        if let Some(node) = self.render_nodes.iter().find(is_forbidden) {
            let problem = format!("This user may not open {}.", node.display());
            self.add(problem, "join its group (usermod -aG render $USER) and log in again");
        }
    }

    /// Whether a manifest's library could drive this machine's GPU.
    fn serves_gpu(&self, manifest: &Path) -> bool {
        self.system.driver_library(manifest).is_ok_and(|library| {
            let name = library.file_name().unwrap_or_default().to_string_lossy();
            match self.has_nvidia_gpu {
                true => name.contains("nvidia"),
                false => self.has_gpu() && !SOFTWARE_DRIVERS.iter().any(|part| name.contains(part)),
            }
        })
    }

    fn check_drivers(&mut self) {
        let system = self.system;
        let in_all = |directories: Vec<PathBuf>| -> Vec<PathBuf> {
            directories.iter().flat_map(|directory| system.manifests_in(directory)).collect()
        };
        let installed = in_all(system.manifest_directories.clone());
        // The first of these that is set replaces the loader's search.
        let replacing =
            ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"].into_iter().find(|name| system.variable(name).is_some());
        let used = match replacing {
            Some(variable) => self.named_by(variable),
            None => [self.named_by("VK_ADD_DRIVER_FILES"), installed.clone()].concat(),
        };
        used.iter().for_each(|manifest| self.check_manifest(manifest));
        for filter in ["VK_LOADER_DRIVERS_SELECT", "VK_LOADER_DRIVERS_DISABLE"] {
            if let Some(value) = system.variable(filter) {
                self.add(format!("{filter}={value} hides some drivers."), format!("unset {filter}"));
            }
        }

        let others = [
            MOUNTED_DRIVER.to_owned() + "/share",
            MOUNTED_DRIVER.into(),
            "/usr/local/share".into(),
            "/usr/share".into(),
        ];
        let elsewhere = in_all(others.iter().map(|root| Path::new(root).join("vulkan/icd.d")).collect());
        let serving =
            [&used, &installed, &elsewhere].into_iter().flatten().find(|path| self.serves_gpu(path));
        match (serving, replacing) {
            (Some(manifest), _) if used.contains(manifest) => {}
            (Some(manifest), Some(variable)) if installed.contains(manifest) => self.add(
                format!("{variable} hides the GPU's driver, {}.", manifest.display()),
                format!("unset {variable}"),
            ),
            (Some(manifest), _) => {
                self.add(
                    format!(
                        "The driver manifest {} lies outside the loader's search path.",
                        manifest.display()
                    ),
                    format!("export VK_DRIVER_FILES={}", manifest.display()),
                );
                self.check_manifest(manifest);
            }
            (None, _) if self.has_nvidia_gpu => self.explain_missing_nvidia_driver(),
            (None, _) if self.has_gpu() || (used.is_empty() && installed.is_empty()) => self.add(
                if self.has_gpu() {
                    "No Vulkan driver manifest is for a GPU."
                } else {
                    "There is no Vulkan driver manifest."
                },
                "on Debian or Ubuntu, apt install mesa-vulkan-drivers (AMD, Intel, and lavapipe for the CPU)",
            ),
            (None, _) => {}
        }
        if self.has_nvidia_gpu {
            self.check_nvidia_needs(serving.map(PathBuf::as_path));
        }
    }

    /// The manifests that a variable names; entries that name none are findings.
    fn named_by(&mut self, variable: &str) -> Vec<PathBuf> {
        let mut manifests = Vec::new();
        for entry in self.system.paths(variable, "") {
            let named = self.system.manifests_named(&entry);
            if named.is_empty() {
                let problem = format!("{variable} names {}, but no manifest is there.", entry.display());
                self.add(problem, format!("correct the path, or unset {variable}"));
            }
            manifests.extend(named);
        }
        manifests
    }

    fn check_manifest(&mut self, manifest: &Path) {
        let (system, shown) = (self.system, manifest.display());
        let reinstall = "reinstall that driver, or remove the manifest";
        match system.driver_library(manifest) {
            Err(fault) => self.add(format!("The driver manifest {shown} {fault}."), reinstall),
            Ok(library) if system.has_library(&library) => {}
            Ok(library) => {
                let problem =
                    format!("The driver manifest {shown} names {}, which is not found.", library.display());
                let fix = system.mounted_library_directory(&library).map_or(reinstall.into(), |directory| {
                    format!("export LD_LIBRARY_PATH={}:$LD_LIBRARY_PATH", directory.display())
                });
                self.add(problem, fix);
            }
        }
    }

    /// The path or name by which a manifest could reach NVIDIA's driver.
    fn nvidia_library(&self) -> Option<PathBuf> {
        NVIDIA_LIBRARIES.iter().find_map(|name| match self.system.has_library(name) {
            true => Some(name.into()),
            false => Some(self.system.mounted_library_directory(name)?.join(name)),
        })
    }

    fn explain_missing_nvidia_driver(&mut self) {
        if let Some(library) = self.nvidia_library() {
            let driver = serde_json::json!({ "library_path": library, "api_version": "1.3.0" });
            let manifest = serde_json::json!({ "file_format_version": "1.0.0", "ICD": driver });
            self.add(
                "NVIDIA's Vulkan driver is there, but it has no driver manifest.",
                format!("write {manifest} to /etc/vulkan/icd.d/nvidia_icd.json"),
            );
        } else if !self.lacks_graphics_capability() {
            self.add(
                "NVIDIA's driver is installed for compute only: its Vulkan library is missing.",
                "on the host, install libnvidia-gl-VERSION (Ubuntu) or nvidia-vulkan-icd (Debian)",
            );
        }
    }

    fn lacks_graphics_capability(&self) -> bool {
        let granted = self.system.variable("NVIDIA_DRIVER_CAPABILITIES").unwrap_or_default();
        self.system.is_container()
            && !granted.split(',').any(|name| matches!(name.trim(), "graphics" | "all"))
    }

    fn check_nvidia_needs(&mut self, manifest: Option<&Path>) {
        let system = self.system;
        let library = manifest.and_then(|manifest| system.driver_library(manifest).ok());
        // A runtime that mounts the whole driver pays the variable no heed.
        let has_driver =
            self.nvidia_library().is_some() || library.as_ref().is_some_and(|path| system.has_library(path));
        if !has_driver && self.lacks_graphics_capability() {
            let granted = system.variable("NVIDIA_DRIVER_CAPABILITIES").unwrap_or("unset");
            self.add(
                format!(
                    "This container lacks the graphics capability: NVIDIA_DRIVER_CAPABILITIES is {granted}."
                ),
                "start it with -e NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics",
            );
        }
        self.require_library("libEGL.so.1", "which NVIDIA's driver needs without a display", "libegl1");
        if library.is_some_and(|library| library.to_string_lossy().contains("libGLX_nvidia")) {
            self.require_library("libXext.so.6", "which libGLX_nvidia links to", "libxext6");
        }

        let nvidia_in = |directory: PathBuf| system.list(directory, |name| name.contains("nvidia")).pop();
        let directories = system
            .paths("__EGL_VENDOR_LIBRARY_DIRS", "/etc/glvnd/egl_vendor.d:/usr/share/glvnd/egl_vendor.d");
        let is_known = match system.variable("__EGL_VENDOR_LIBRARY_FILENAMES") {
            Some(files) => files.contains("nvidia"),
            None => directories.into_iter().find_map(nvidia_in).is_some(),
        };
        if !is_known && let Some(file) = nvidia_in(Path::new(MOUNTED_DRIVER).join("share/glvnd/egl_vendor.d"))
        {
            self.add(
                format!("The EGL vendor file {} lies outside libEGL's search path.", file.display()),
                format!("export __EGL_VENDOR_LIBRARY_FILENAMES={}", file.display()),
            );
        }
    }
}
