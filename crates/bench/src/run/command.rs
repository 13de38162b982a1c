//! The subcommands of `run`, which the suites list.

use clap::error::{Error, ErrorKind};
use clap::{ArgMatches, Args, FromArgMatches, Subcommand};

use super::Operation;
use crate::suites::SUITES;

/// One operator of `run`.
pub struct Command {
    name: &'static str,
    describe: fn(clap::Command) -> clap::Command,
    parse: fn(&ArgMatches) -> Result<Box<dyn Operation>, Error>,
}

impl Command {
    /// The documentation of `Flags` is its line in the help.
    pub const fn of<Flags: Args + Operation + 'static>(name: &'static str) -> Self {
        Self {
            name,
            describe: Flags::augment_args,
            parse: |given| Ok(Box::new(Flags::from_arg_matches(given)?)),
        }
    }

    fn all() -> impl Iterator<Item = &'static Self> {
        SUITES.iter().flat_map(|suite| suite.commands)
    }

    fn named(name: &str) -> Option<&'static Self> {
        Self::all().find(|command| command.name == name)
    }
}

/// The operator that a command line names, with its flags.
pub struct Chosen(pub Box<dyn Operation>);

impl FromArgMatches for Chosen {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let chosen =
            matches.subcommand().and_then(|(name, flags)| Some((Command::named(name)?.parse)(flags)));
        chosen.unwrap_or_else(|| Err(Error::new(ErrorKind::MissingSubcommand))).map(Self)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|chosen| *self = chosen)
    }
}

impl Subcommand for Chosen {
    fn augment_subcommands(run: clap::Command) -> clap::Command {
        run.subcommands(Command::all().map(|command| (command.describe)(clap::Command::new(command.name))))
    }

    fn augment_subcommands_for_update(run: clap::Command) -> clap::Command {
        Self::augment_subcommands(run)
    }

    fn has_subcommand(name: &str) -> bool {
        Command::named(name).is_some()
    }
}
