use super::diagnosis::diagnose;
use super::system::System;

const MANIFEST: &str = "/usr/share/vulkan/icd.d/nvidia_icd.json";
const LAVAPIPE: &str = "/usr/share/vulkan/icd.d/lvp_icd.json";
const DRIVER: &str = "/usr/lib/libGLX_nvidia.so.0";
const NO_CAUSE: [&str; 2] = ["all there", "VK_LOADER_DEBUG"];

/// A system in a temporary directory.
struct Machine {
    system: System,
    _root: tempfile::TempDir,
}

impl Machine {
    fn bare() -> Self {
        let root = tempfile::tempdir().unwrap();
        let manifest_directories = vec!["/etc/vulkan/icd.d".into(), "/usr/share/vulkan/icd.d".into()];
        let system = System { root: root.path().into(), variables: Default::default(), manifest_directories };
        Self { system, _root: root }
    }

    fn with_lavapipe() -> Self {
        let libraries = ["/usr/lib/libvulkan.so.1", "/usr/lib/libvulkan_lvp.so"];
        Self::bare().files(&libraries).manifest(LAVAPIPE, "../../../lib/libvulkan_lvp.so")
    }

    /// One on which nothing is missing.
    fn nvidia() -> Self {
        let files = ["/dev/nvidiactl", "/usr/lib/libEGL.so.1", "/usr/lib64/libXext.so.6", DRIVER];
        Self::with_lavapipe().files(&files).manifest(MANIFEST, "libGLX_nvidia.so.0")
    }

    fn write(self, path: &str, text: &str) -> Self {
        let path = self.system.locate(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
        self
    }

    fn files(self, paths: &[&str]) -> Self {
        paths.iter().fold(self, |machine, path| machine.write(path, ""))
    }

    fn manifest(self, path: &str, library: &str) -> Self {
        self.write(path, &format!(r#"{{"ICD": {{"library_path": "{library}"}}}}"#))
    }

    fn without(self, path: &str) -> Self {
        std::fs::remove_file(self.system.locate(path)).unwrap();
        self
    }

    fn set(mut self, name: &str, value: &str) -> Self {
        self.system.variables.insert(name.into(), value.into());
        self
    }

    /// Fails unless the findings are exactly these: part of each one's problem, and part of its fix.
    #[track_caller]
    fn finds(self, expected: &[[&str; 2]]) -> Self {
        let findings = diagnose(&self.system);
        let mut pairs = findings.iter().zip(expected);
        let alike =
            pairs.all(|(found, [problem, fix])| found.problem.contains(problem) && found.fix.contains(fix));
        assert!(alike && findings.len() == expected.len(), "{findings:#?}");
        self
    }
}

#[test]
fn a_complete_system_is_not_blamed() {
    Machine::nvidia().finds(&[NO_CAUSE]).set("VK_DRIVER_FILES", "").finds(&[NO_CAUSE]);
    for entry in [MANIFEST, "nvidia_icd.json", "/usr/share/vulkan/icd.d"] {
        Machine::nvidia().set("VK_DRIVER_FILES", entry).finds(&[NO_CAUSE]);
    }
}

#[test]
fn a_machine_without_a_gpu_is_told_so() {
    let no_gpu = ["No GPU is visible", "kernel driver"];
    Machine::bare().finds(&[
        no_gpu,
        ["Vulkan loader", "libvulkan1"],
        ["no Vulkan driver", "mesa-vulkan-drivers"],
    ]);
    Machine::with_lavapipe().finds(&[no_gpu]).files(&["/.dockerenv"]).finds(&[["No GPU", "--gpus all"]]);
}

#[test]
fn a_render_node_needs_more_than_lavapipe() {
    let machine = Machine::with_lavapipe().files(&["/dev/dri/renderD128", "/usr/lib/libvulkan_radeon.so"]);
    let machine = machine.finds(&[["is for a GPU", "mesa-vulkan-drivers"]]);
    machine.manifest("/etc/vulkan/icd.d/radeon.json", "libvulkan_radeon.so").finds(&[NO_CAUSE]);
}

#[test]
fn missing_libraries_are_named_with_their_packages() {
    Machine::nvidia().without("/usr/lib/libEGL.so.1").finds(&[["libEGL.so.1", "libegl1"]]);
    Machine::nvidia().without("/usr/lib64/libXext.so.6").finds(&[["libXext.so.6", "libxext6"]]);
    let machine = Machine::nvidia().without("/usr/lib/libvulkan.so.1").files(&["/opt/sdk/libvulkan.so.1"]);
    let machine = machine.finds(&[["Vulkan loader", "libvulkan1"]]);
    machine.write("/etc/ld.so.conf.d/sdk.conf", "# The SDK\n/opt/sdk\n").finds(&[NO_CAUSE]);
}

#[test]
fn a_missing_manifest_is_spelt_out() {
    let machine = Machine::nvidia().without(MANIFEST).finds(&[["no driver manifest", "libGLX_nvidia.so.0"]]);
    let fix = diagnose(&machine.system).remove(0).fix;
    let (text, path) = fix.strip_prefix("write ").unwrap().split_once(" to ").unwrap();
    machine.write(path, text).finds(&[NO_CAUSE]);
}

#[test]
fn dangling_and_damaged_manifests_are_named() {
    Machine::nvidia().without(DRIVER).finds(&[["nvidia_icd.json names libGLX_nvidia.so.0", "reinstall"]]);
    for (text, fault) in [("", "is damaged"), ("{\"ICD\": ", "is damaged"), ("[]", "has no ICD.library_path")]
    {
        Machine::nvidia().write(LAVAPIPE, text).finds(&[[&format!("lvp_icd.json {fault}"), "reinstall"]]);
    }
    #[cfg(unix)]
    {
        let machine = Machine::nvidia().without(LAVAPIPE);
        std::os::unix::fs::symlink("gone.json", machine.system.locate(LAVAPIPE)).unwrap();
        machine.finds(&[["leads nowhere", "reinstall"]]);
    }
}

#[test]
fn the_fixes_for_a_mounted_driver_leave_nothing_to_find() {
    let manifest = "/usr/local/nvidia/share/vulkan/icd.d/nvidia_icd.json";
    let vendor = "/usr/local/nvidia/share/glvnd/egl_vendor.d/10_nvidia.json";
    Machine::nvidia()
        .without(MANIFEST)
        .without(DRIVER)
        .files(&["/.dockerenv", "/usr/local/nvidia/lib64/libGLX_nvidia.so.0", vendor])
        .manifest(manifest, "libGLX_nvidia.so.0")
        .finds(&[
            ["outside the loader's search path", &format!("export VK_DRIVER_FILES={manifest}")],
            ["not found", "export LD_LIBRARY_PATH=/usr/local/nvidia/lib64"],
            ["EGL vendor file", &format!("export __EGL_VENDOR_LIBRARY_FILENAMES={vendor}")],
        ])
        .set("VK_DRIVER_FILES", manifest)
        .set("LD_LIBRARY_PATH", "/usr/local/nvidia/lib64")
        .set("__EGL_VENDOR_LIBRARY_FILENAMES", vendor)
        .finds(&[NO_CAUSE]);
}

#[test]
fn a_compute_only_driver_is_blamed_on_the_container_or_on_the_host() {
    let compute_only = ["compute only", "libnvidia-gl"];
    let fix = "NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics";
    Machine::nvidia()
        .without(MANIFEST)
        .without(DRIVER)
        .finds(&[compute_only])
        .files(&["/.dockerenv"])
        .finds(&[["CAPABILITIES is unset", fix]])
        .set("NVIDIA_DRIVER_CAPABILITIES", "compute,utility")
        .finds(&[["CAPABILITIES is compute,utility", fix]])
        .set("NVIDIA_DRIVER_CAPABILITIES", "all")
        .finds(&[compute_only]);
}

#[test]
fn variables_that_hide_the_driver_are_named() {
    for variable in ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"] {
        let hidden = ["hides the GPU's driver", &format!("unset {variable}")];
        Machine::nvidia().set(variable, LAVAPIPE).finds(&[hidden]);
        Machine::nvidia()
            .set(variable, "/typo.json")
            .finds(&[["names /typo.json", "correct the path"], hidden]);
    }
    Machine::nvidia().set("VK_ADD_DRIVER_FILES", LAVAPIPE).finds(&[NO_CAUSE]);
    Machine::nvidia().set("VK_LOADER_DRIVERS_DISABLE", "nv*").finds(&[["DISABLE=nv*", "unset"]]);
    let mut redirected = Machine::nvidia();
    redirected.system.manifest_directories = vec!["/opt/share/vulkan/icd.d".into()];
    redirected.finds(&[["outside the loader's", MANIFEST]]);
}

#[test]
fn sizes_take_the_largest_unit() {
    let sizes = [0, 48 << 10, 3 << 19, (1 << 31) - 16, 1 << 42].map(super::size);
    assert_eq!(sizes, ["0 bytes", "48 KiB", "1.5 MiB", "2 GiB", "4096 GiB"]);
}

#[test]
fn a_failed_trial_is_shown_with_the_tier_that_is_left() {
    let adapter = wgsparse_gpu::list_adapters(wgpu::Backends::all()).swap_remove(0);
    let mut capabilities = wgsparse_gpu::Capabilities::of_adapter(&adapter);
    (capabilities.subgroup_sizes, capabilities.fragment) = (Some(32..=32), Some(16));
    capabilities.fail_matrix_trial("row 0 is wrong");
    let text = super::describe_as(0, &adapter, &capabilities).join("\n");
    for part in
        ["tier         subgroup", "f16 by FMA", "note         matrix units are not used", "row 0 is wrong"]
    {
        assert!(text.contains(part), "{text}");
    }
}
