//! What the Vulkan loader and the dynamic linker would find on a Linux system.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Where container runtimes mount NVIDIA's driver, out of the loaders' sight.
pub const MOUNTED_DRIVER: &str = "/usr/local/nvidia";

/// A file tree and an environment. Paths that go in and out are as that system's programs see them.
pub struct System {
    pub root: PathBuf,
    pub variables: BTreeMap<String, String>,
    /// Where the Vulkan loader looks for manifests by itself.
    pub manifest_directories: Vec<PathBuf>,
}

impl System {
    pub fn current() -> Self {
        let text = |value: std::ffi::OsString| value.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        let xdg::BaseDirectories { config_home, config_dirs, data_home, data_dirs, .. } =
            xdg::BaseDirectories::new();
        let bases = config_home
            .into_iter()
            .chain(config_dirs)
            .chain(["/etc".into()])
            .chain(data_home)
            .chain(data_dirs);
        let manifest_directories = bases.map(|base| base.join("vulkan/icd.d")).collect();
        Self { root: "/".into(), variables: variables.collect(), manifest_directories }
    }

    /// An empty variable counts as unset.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The paths in a variable that lists them with colons.
    pub fn paths(&self, name: &str, default: &str) -> Vec<PathBuf> {
        let list = self.variable(name).unwrap_or(default);
        list.split(':').filter(|path| !path.is_empty()).map(PathBuf::from).collect()
    }

    pub fn locate(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        path.strip_prefix("/").map_or_else(|_| path.to_owned(), |inside| self.root.join(inside))
    }

    /// False for a link that leads nowhere.
    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.locate(path).exists()
    }

    /// The entries of a directory whose names pass `wanted`, sorted.
    pub fn list(&self, directory: impl AsRef<Path>, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.locate(&directory)).into_iter().flatten().flatten();
        let names = entries.map(|entry| entry.file_name()).filter(|name| wanted(&name.to_string_lossy()));
        let mut paths: Vec<PathBuf> = names.map(|name| directory.as_ref().join(name)).collect();
        paths.sort();
        paths
    }

    pub fn manifests_in(&self, directory: impl AsRef<Path>) -> Vec<PathBuf> {
        self.list(directory, |name| name.ends_with(".json"))
    }

    /// The manifests that one entry of `VK_DRIVER_FILES` stands for: a file, a directory or a bare name.
    pub fn manifests_named(&self, entry: &Path) -> Vec<PathBuf> {
        if self.locate(entry).is_dir() {
            return self.manifests_in(entry);
        }
        let searched = self.manifest_directories.iter().map(|directory| directory.join(entry));
        [entry.to_owned()].into_iter().chain(searched).filter(|path| self.has(path)).take(1).collect()
    }

    /// The library that a manifest names: a bare name, or a path.
    pub fn driver_library(&self, manifest: &Path) -> Result<PathBuf, String> {
        let file = self.locate(manifest);
        // A pipe or a device would never end.
        if !file.is_file() {
            return Err("is no file, or a link that leads nowhere".into());
        }
        let text = std::fs::read_to_string(file).map_err(|error| format!("cannot be read: {error}"))?;
        let json: serde_json::Value =
            serde_json::from_str(&text).map_err(|error| format!("is damaged: {error}"))?;
        let library = json["ICD"]["library_path"].as_str().ok_or("has no ICD.library_path")?;
        Ok(if library.contains('/') { manifest.with_file_name("").join(library) } else { library.into() })
    }

    /// Whether the dynamic linker would find a library, by its path or its bare name.
    pub fn has_library(&self, library: impl AsRef<Path>) -> bool {
        let library = library.as_ref();
        if library.components().count() > 1 {
            return self.has(library);
        }
        let multiarch = format!("{}-linux-gnu", std::env::consts::ARCH);
        let built_in = ["/lib", "/usr/lib"]
            .into_iter()
            .flat_map(|base| [base.to_owned(), format!("{base}64"), format!("{base}/{multiarch}")]);
        let configurations = self.list("/etc/ld.so.conf.d", |name| name.ends_with(".conf"));
        let configurations = configurations.into_iter().chain(["/etc/ld.so.conf".into()]);
        let texts: Vec<_> =
            configurations.flat_map(|file| std::fs::read_to_string(self.locate(file))).collect();
        let configured = texts.iter().flat_map(|text| text.lines()).filter(|line| line.starts_with('/'));
        let directories = built_in.chain(configured.map(|line| line.trim().to_owned())).map(PathBuf::from);
        directories
            .chain(self.paths("LD_LIBRARY_PATH", ""))
            .any(|directory| self.has(directory.join(library)))
    }

    /// The directory of a mounted driver that holds a library.
    pub fn mounted_library_directory(&self, library: impl AsRef<Path>) -> Option<PathBuf> {
        let directories = ["lib64", "lib"].map(|name| Path::new(MOUNTED_DRIVER).join(name));
        directories.into_iter().find(|directory| self.has(directory.join(&library)))
    }

    pub fn is_container(&self) -> bool {
        let variables = ["NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES", "KUBERNETES_SERVICE_HOST"];
        self.has("/.dockerenv")
            || self.has("/run/.containerenv")
            || variables.iter().any(|name| self.variable(name).is_some())
    }
}
