//! The subcommands of `run`, which the suites list.

use clap::error::{Error, ErrorKind};
use clap::{ArgMatches, Args, FromArgMatches, Subcommand};

use super::Operation;
use crate::suites::SUITES;

/// A tensor's name, which ends in `?` if it is not always there, and its shape in words.
pub type Described = (&'static str, &'static str);

/// One operator of `run`.
pub struct Command {
    pub name: &'static str,
    /// In the order of the Python function's arguments. The gradient of the first output, if any, is `d` and its name.
    pub inputs: &'static [Described],
    /// The main one is first. An input's gradient is `d` and its name.
    pub outputs: &'static [Described],
    describe: fn(clap::Command) -> clap::Command,
    parse: fn(&ArgMatches) -> Result<Box<dyn Operation>, Error>,
}

impl Command {
    /// The documentation of `Flags` is its line in the help.
    pub const fn of<Flags: Args + Operation + 'static>(
        name: &'static str,
        inputs: &'static [Described],
        outputs: &'static [Described],
    ) -> Self {
        Self {
            name,
            inputs,
            outputs,
            describe: Flags::augment_args,
            parse: |given| Ok(Box::new(Flags::from_arg_matches(given)?)),
        }
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        SUITES.iter().flat_map(|suite| suite.commands)
    }

    /// Its help and its flags.
    pub fn flags(&self) -> clap::Command {
        (self.describe)(clap::Command::new(self.name))
    }

    pub fn choose(&'static self, flags: &ArgMatches) -> Result<Chosen, Error> {
        Ok(Chosen { command: self, operation: (self.parse)(flags)? })
    }

    fn named(name: &str) -> Option<&'static Self> {
        Self::all().find(|command| command.name == name)
    }
}

/// The operator that a command line names, with its flags.
pub struct Chosen {
    command: &'static Command,
    pub operation: Box<dyn Operation>,
}

impl Chosen {
    /// The names of the tensors that it takes.
    pub fn input_names(&self) -> Vec<&'static str> {
        let names = self.command.inputs.iter().map(|(name, _)| name.trim_end_matches('?'));
        names.filter(|name| self.operation.takes(name)).collect()
    }
}

impl FromArgMatches for Chosen {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let chosen = matches.subcommand().and_then(|(name, flags)| Some(Command::named(name)?.choose(flags)));
        chosen.unwrap_or_else(|| Err(Error::new(ErrorKind::MissingSubcommand)))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|chosen| *self = chosen)
    }
}

impl Subcommand for Chosen {
    fn augment_subcommands(run: clap::Command) -> clap::Command {
        run.subcommands(Command::all().map(Command::flags))
    }

    fn augment_subcommands_for_update(run: clap::Command) -> clap::Command {
        Self::augment_subcommands(run)
    }

    fn has_subcommand(name: &str) -> bool {
        Command::named(name).is_some()
    }
}
