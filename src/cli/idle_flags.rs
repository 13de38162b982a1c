//! The flags that would have no effect. clap's own conflicts miss a global flag that stands before the subcommand.

use clap::ArgMatches;
use clap::parser::ValueSource;

const DEVICE: &[&str] = &["adapter", "backend", "tier", "tuning", "no_tuning"];
const TUNING: &[&str] = &["tuning", "no_tuning"];
const OF_A_RUN: &[&str] = &["json", "csv", "markdown", "seed", "verbose", "tuning", "no_tuning"];

/// A subcommand, the flag that it must have for the rule to apply, and the flags that are then idle.
const RULES: &[(&str, Option<&str>, &[&str])] = &[
    ("compare", None, DEVICE),
    ("report", None, DEVICE),
    ("devices", None, TUNING),
    ("run", Some("reference"), DEVICE),
    ("check", Some("list"), OF_A_RUN),
    ("check", Some("list"), &["tier", "all_adapters", "all_tilings"]),
    ("bench", Some("list"), OF_A_RUN),
    ("bench", Some("list"), &["mode", "samples", "warmup"]),
    ("tune", None, &["no_tuning"]),
    ("tune", Some("output"), &["tuning"]),
];

/// The usage error for the first such flag.
pub fn find(matches: &ArgMatches) -> Option<String> {
    let (command, flags) = matches.subcommand()?;
    let value = |id| flags.get_raw(id)?.next();
    // `auto` asks for nothing.
    let is_given = |id| {
        flags.value_source(id) == Some(ValueSource::CommandLine)
            && !(["backend", "tier"].contains(&id) && value(id).is_some_and(|value| value == "auto"))
    };
    let mut rules = RULES.iter().filter(|&&(name, with, _)| name == command && with.is_none_or(is_given));
    let by_rule = rules.find_map(|(_, with, idle)| {
        let flag = idle.iter().find(|&&id| is_given(id))?.replace('_', "-");
        let with = with.map_or(String::new(), |with| format!(" --{with}"));
        Some(format!("--{flag} has no effect on `{command}{with}`"))
    });
    by_rule.or_else(|| match command {
        "devices" if value("tier")? == "matrix" => {
            Some("--tier matrix has no effect on `devices`, which shows each adapter's best tier".into())
        }
        "report" if is_given("baseline") && !is_given("html") && !is_given("svg") => {
            Some("--baseline has no effect without --html or --svg".into())
        }
        _ => None,
    })
}
