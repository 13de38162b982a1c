//! The flags that choose cases and set the sampling.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;
use wgsparse_bench::measure::sampler::Sampling;
use wgsparse_bench::measure::selection::{Request, Selected};
use wgsparse_bench::measure::suite::{Preset, Suite};
use wgsparse_bench::suites::{MATRIX, MODEL, SUITES};
use wgsparse_formats::checkpoint::Checkpoint;
use wgsparse_gpu::{Context, distinct};

use super::{Outcome, complain};

#[derive(Args)]
pub struct SuiteOptions {
    #[arg(value_name = "SUITE", help = suites_help())]
    suites: Vec<String>,
    /// `full` is the real workloads, `quick` the same rows at small sizes, `check` ragged sizes in every type
    #[arg(long, value_name = "quick|full|check")]
    pub preset: Option<Preset>,
    /// Keep the cases that have all of these terms, as in `experts=128,skewed`; repeat for alternatives
    #[arg(long = "case", value_name = "TERMS")]
    cases: Vec<String>,
    /// Keep only these variants
    #[arg(long = "variant", value_name = "NAMES", value_delimiter = ',')]
    variants: Vec<String>,
    /// The seed of the generated inputs
    #[arg(long, default_value_t = 0)]
    pub seed: u32,
    #[command(flatten)]
    dimensions: DimensionFlags,
}

fn suites_help() -> String {
    let names: Vec<&str> = SUITES.iter().map(|suite| suite.name).collect();
    format!("Any of {}; by default all. Name one before --help to see its own flags", names.join(", "))
}

impl SuiteOptions {
    /// The cases, or the usage error's outcome once it has been printed.
    pub(super) fn select(&self, suites: &'static [Suite], preset: Preset) -> Result<Vec<Selected>, Outcome> {
        let request = Request {
            suites: self.suites.clone(),
            dimensions: self.dimensions.0.clone(),
            cases: self.cases.clone(),
            variants: self.variants.clone(),
        };
        request.select(suites, preset, self.seed).map_err(|error| complain(&error, Outcome::Usage))
    }

    /// Whether a flag chooses among the suites' cases or variants.
    pub fn picks_cases(&self) -> bool {
        !(self.dimensions.0.is_empty() && self.cases.is_empty() && self.variants.is_empty())
    }

    /// The checkpoints and matrices that the cases read, which no output may replace.
    pub fn input_files(&self) -> Vec<PathBuf> {
        let given = |name| self.dimensions.0.get(name).into_iter().flatten();
        let models = given(MODEL).filter_map(|path| Checkpoint::open(path).ok());
        models.flat_map(|model| model.paths()).chain(given(MATRIX).map(PathBuf::from)).collect()
    }

    /// The preset for timing: by default `full`, unless a device is a CPU.
    pub fn timing_preset(&self, contexts: &[Context]) -> Preset {
        let all_real =
            !contexts.is_empty() && contexts.iter().all(|context| !context.capabilities().software);
        self.preset.unwrap_or(if all_real { Preset::Full } else { Preset::Quick })
    }
}

/// A flag for each dimension of any suite.
struct DimensionFlags(BTreeMap<String, Vec<String>>);

/// Each dimension, with the suites that have it.
fn dimension_owners() -> BTreeMap<&'static str, Vec<&'static str>> {
    let mut owners = BTreeMap::<_, Vec<_>>::new();
    for suite in SUITES {
        for dimension in (suite.dimensions)(Preset::Full) {
            owners.entry(dimension.name).or_default().push(suite.name);
        }
    }
    owners
}

/// Hides the dimensions that none of the named suites has, and says what the others mean there.
pub fn describe(command: Command, names: &[&String]) -> Command {
    let suites: Vec<&Suite> =
        SUITES.iter().filter(|suite| names.iter().any(|name| *name == suite.name)).collect();
    if suites.is_empty() {
        return command;
    }
    let help_in = |suite: &Suite, name: &str| {
        let (_, meaning) = suite.flags.iter().find(|(flag, _)| *flag == name)?;
        let axes = [(suite.dimensions)(Preset::Full), (suite.grids)(Preset::Full).concat()].concat();
        let values = distinct(axes.into_iter().filter(|axis| axis.name == name).flat_map(|axis| axis.values));
        let prefix = if suites.len() > 1 { format!("In {}: ", suite.name) } else { String::new() };
        let values =
            if values.is_empty() { String::new() } else { format!(" [full preset: {}]", values.join(",")) };
        Some(format!("{prefix}{meaning}{values}"))
    };
    let variants = distinct(suites.iter().flat_map(|suite| suite.variants).copied()).join(", ");
    let dimensions = dimension_owners();
    command.mut_args(|flag| match flag.get_id().as_str() {
        "variants" => flag.help(format!("Keep only these of the variants {variants}")),
        name if dimensions.contains_key(name) => {
            let lines: Vec<String> = suites.iter().filter_map(|suite| help_in(suite, name)).collect();
            flag.hide(lines.is_empty()).help(lines.join("\n"))
        }
        _ => flag,
    })
}

impl Args for DimensionFlags {
    fn augment_args(command: Command) -> Command {
        command.args(dimension_owners().into_iter().map(|(name, suites)| {
            let flag = match name {
                MODEL => Arg::new(name).value_name("PATH"),
                // As a shell's wildcard gives them.
                MATRIX => Arg::new(name).value_name("FILE").num_args(1..),
                _ => Arg::new(name).value_name("A,B").value_delimiter(','),
            };
            flag.long(name)
                .allow_negative_numbers(true)
                .action(ArgAction::Append)
                .help(format!("In {}", suites.join(", ")))
                .help_heading("Dimensions")
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for DimensionFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given =
            |name: &str| Some((name.to_owned(), matches.get_many::<String>(name)?.cloned().collect()));
        Ok(Self(dimension_owners().into_keys().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

#[derive(Args)]
pub struct SamplingOptions {
    /// Take exactly this many samples [default: until they settle, or time is up]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    samples: Option<u32>,
    /// Warm up for this many milliseconds before each case [default: 600 after a pause]
    #[arg(long, value_name = "MS", value_parser = parse_milliseconds)]
    warmup: Option<Duration>,
}

fn parse_milliseconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse::<f64>().ok().and_then(|ms| Duration::try_from_secs_f64(ms / 1e3).ok());
    duration.ok_or("expected a number of milliseconds, zero or more")
}

impl SamplingOptions {
    pub fn sampling(&self) -> Sampling {
        Sampling { samples: self.samples.map(|samples| samples as usize), warm_up: self.warmup }
    }
}
