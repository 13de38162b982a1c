//! Groups rows, and tells cases apart in few words.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use crate::measure::results::{Case, Device};

/// Groups in order of first appearance.
pub fn group_by<T, K: Hash + Eq + Clone>(
    items: impl IntoIterator<Item = T>,
    key_of: impl Fn(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let mut places = HashMap::new();
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    for item in items {
        let place = *places.entry(key_of(&item)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(item);
    }
    groups
}

/// The groups, to be looked up.
pub fn index_by<T, K: Hash + Eq + Clone>(
    items: impl IntoIterator<Item = T>,
    key_of: impl Fn(&T) -> K,
) -> HashMap<K, Vec<T>> {
    group_by(items, key_of).into_iter().collect()
}

/// Each value once, in order of first appearance.
pub fn distinct<T: Hash + Eq + Clone>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let groups = group_by(items, T::clone);
    groups.into_iter().map(|(value, _)| value).collect()
}

/// Each of some distinct values with its place.
pub fn places<T: Hash + Eq>(values: impl IntoIterator<Item = T>) -> HashMap<T, usize> {
    values.into_iter().zip(0..).collect()
}

/// The keys of some cases, split by whether the cases agree on them.
pub struct Dimensions<'a> {
    /// As `key=value` words.
    pub constant: String,
    /// The one that changes least often from case to case comes first.
    pub varying: Vec<&'a String>,
}

impl<'a> Dimensions<'a> {
    pub fn of(cases: impl IntoIterator<Item = &'a Case>) -> Self {
        let cases = distinct(cases);
        let changes = |key: &String| {
            let neighbours = cases.windows(2);
            neighbours.filter(|w| w[0].get(key) != w[1].get(key)).count()
        };
        let keys: BTreeSet<_> = cases.iter().flat_map(|case| case.keys()).collect();
        let (mut varying, constant): (Vec<_>, Vec<_>) = keys.into_iter().partition(|key| changes(key) > 0);
        varying.sort_by_cached_key(|key| changes(key));
        let constant = cases.first().map(|case| describe(case, constant));
        Self { constant: constant.unwrap_or_default(), varying }
    }
}

/// The case's values of `keys`, as `key=value` words.
pub fn describe<'a>(case: &Case, keys: impl IntoIterator<Item = &'a String>) -> String {
    let word = |key| Some(format!("{key}={}", case.get(key)?));
    let words: Vec<String> = keys.into_iter().filter_map(word).collect();
    words.join(" ")
}

/// The name, with the back end and driver that are known.
pub fn describe_device(device: &Device) -> String {
    let details = join_present([&device.backend, &device.driver], ", ");
    if details.is_empty() { device.name.clone() } else { format!("{} ({details})", device.name) }
}

/// Joins the parts that are not empty.
pub fn join_present(parts: impl IntoIterator<Item = impl AsRef<str>>, separator: &str) -> String {
    let parts = parts.into_iter().map(|part| part.as_ref().to_owned());
    let present: Vec<String> = parts.filter(|part| !part.is_empty()).collect();
    present.join(separator)
}
