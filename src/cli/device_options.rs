//! The flags that choose a device.

use clap::{Args, ValueEnum};
use etcetera::BaseStrategy;
use std::path::PathBuf;
use wgsparse_formats::say;
use wgsparse_formats::text::printable;
use wgsparse_gpu::{
    Context, ContextOptions, Error, Result, Tier, TuningFile, choose_adapter, describe_driver, list_adapters,
    with,
};

#[derive(Args)]
#[command(next_help_heading = "Device")]
pub struct DeviceOptions {
    /// The adapter: its index or part of its name, as `devices` lists them
    #[arg(long, global = true, value_name = "NAME|INDEX")]
    adapter: Option<String>,
    /// The graphics API
    #[arg(long, global = true, default_value = "auto")]
    backend: Backend,
    /// `matrix` requires cooperative matrices; `subgroup` uses subgroups without them; `portable` keeps to standard WGSL
    #[arg(long, global = true, default_value = "auto")]
    tier: TierChoice,
    /// The tuning file [default: wgsparse/tuning.json in the user's cache, if it exists]
    #[arg(long, global = true, value_name = "FILE")]
    tuning: Option<PathBuf>,
    /// Use the built-in rules even if there is a tuning file
    #[arg(long, global = true, conflicts_with = "tuning")]
    no_tuning: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Backend {
    Auto,
    Vulkan,
    Metal,
    Dx12,
    #[value(aliases = ["opengl", "gles"])]
    Gl,
}

#[derive(Clone, Copy, ValueEnum)]
enum TierChoice {
    Auto,
    Matrix,
    Subgroup,
    Portable,
}

impl DeviceOptions {
    pub fn backends(&self) -> wgpu::Backends {
        match self.backend {
            Backend::Auto => wgpu::Backends::all(),
            Backend::Vulkan => wgpu::Backends::VULKAN,
            Backend::Metal => wgpu::Backends::METAL,
            Backend::Dx12 => wgpu::Backends::DX12,
            Backend::Gl => wgpu::Backends::GL,
        }
    }

    /// Whether a back end or an adapter was asked for by name, so that nothing else may stand in.
    pub fn is_named(&self) -> bool {
        self.adapter.is_some() || !matches!(self.backend, Backend::Auto)
    }

    /// Fails if what was asked for by name is absent.
    pub fn check_named(&self) -> Result<()> {
        match self.is_named() {
            true => choose_adapter(self.backends(), self.adapter.as_deref()).map(drop),
            false => Ok(()),
        }
    }

    pub fn context_options(&self) -> ContextOptions {
        let tier = match self.tier {
            TierChoice::Auto => None,
            TierChoice::Matrix => Some(Tier::Matrix),
            TierChoice::Subgroup => Some(Tier::Subgroup),
            TierChoice::Portable => Some(Tier::Portable),
        };
        with!(
            ContextOptions::with_software_fallback(),
            adapter = self.adapter.clone(),
            backends = self.backends(),
            tier
        )
    }

    /// The chosen device with its built-in rules.
    pub fn open_untuned(&self) -> Result<Context> {
        Context::new(&self.context_options()).inspect(announce)
    }

    pub fn open(&self) -> Result<Context> {
        let tuning = self.load_tuning()?;
        Ok(tuned(self.open_untuned()?, &tuning))
    }

    /// For output that names the device itself.
    pub fn open_quietly(&self) -> Result<Context> {
        let tuning = self.load_tuning()?;
        Ok(tuned(Context::new(&self.context_options())?, &tuning))
    }

    /// Every adapter that has the tier.
    pub fn open_all(&self) -> Result<Vec<Context>> {
        let (tuning, mut contexts) = (self.load_tuning()?, Vec::new());
        for adapter in list_adapters(self.backends()) {
            match Context::from_adapter(&adapter, &self.context_options()) {
                Ok(context) => {
                    announce(&context);
                    contexts.push(tuned(context, &tuning));
                }
                Err(error) => say!("note: skipping an adapter: {error}"),
            }
        }
        if contexts.is_empty() {
            contexts.push(tuned(self.open_untuned()?, &tuning));
        }
        Ok(contexts)
    }

    pub fn tuning_path(&self) -> Result<PathBuf> {
        let path = self.tuning.clone().or_else(default_tuning_path);
        path.ok_or_else(|| Error::invalid("there is no cache directory; name a file with --tuning"))
    }

    /// The file that [`DeviceOptions::open`] reads.
    pub fn tuning_input(&self) -> Option<PathBuf> {
        self.tuning_path().ok().filter(|path| !self.no_tuning && (self.tuning.is_some() || path.exists()))
    }

    /// A file that was asked for must be sound. The one in the cache only makes things faster.
    fn load_tuning(&self) -> Result<Option<(PathBuf, TuningFile)>> {
        let Some(path) = self.tuning_input() else { return Ok(None) };
        match TuningFile::load(&path) {
            Err(error) if self.tuning.is_none() => {
                note_ignored(&error);
                Ok(None)
            }
            loaded => Ok(Some((path, loaded?))),
        }
    }
}

/// Where `tune` stores its choices, unless it is told otherwise.
pub fn default_tuning_path() -> Option<PathBuf> {
    Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("wgsparse").join("tuning.json"))
}

fn tuned(context: Context, tuning: &Option<(PathBuf, TuningFile)>) -> Context {
    let Some((path, file)) = tuning else { return context };
    file.apply(path, &context)
        .inspect(|_| say!("note: using the tuning in {}", path.display()))
        .inspect_err(note_ignored)
        .unwrap_or(context)
}

fn note_ignored(error: &Error) {
    say!("note: ignoring {error}; using the built-in rules");
}

fn announce(context: &Context) {
    let info = context.adapter_info();
    let (name, driver) = (printable(&info.name), printable(&describe_driver(info)));
    say!("adapter: {name} ({driver}, {}), up to the {} tier", info.backend, context.tier());
    context.notes().iter().for_each(|note| say!("note: {}", printable(note)));
    if context.capabilities().software {
        say!("note: this is a software adapter; the shaders run on the CPU");
    }
}
