//! The unit that comparisons and reports set side by side.

use std::collections::HashMap;

use super::cases::{describe_device, group_by, index_by};
use crate::measure::results::{Device, Results, Row};

/// What one file holds for one device.
pub struct Run<'a> {
    pub file: &'a str,
    pub results: &'a Results,
    pub device: &'a Device,
    pub rows: Vec<&'a Row>,
    by_suite: HashMap<&'a str, Vec<&'a Row>>,
}

impl<'a> Run<'a> {
    /// One for each device that has rows.
    pub fn split(file: &'a str, results: &'a Results) -> Vec<Self> {
        let run = |(device, rows): (usize, Vec<&'a Row>)| {
            let by_suite = index_by(rows.iter().copied(), |row| row.suite.as_str());
            Some(Run { file, results, device: results.devices.get(device)?, rows, by_suite })
        };
        let groups = group_by(&results.rows, |row| row.device);
        groups.into_iter().filter_map(run).collect()
    }

    pub fn is_peer(&self) -> bool {
        self.rows.iter().any(|row| !row.peer_of.is_empty())
    }

    pub fn describe(&self) -> String {
        format!("{}: {}", self.file, describe_device(self.device))
    }

    pub fn rows_of(&self, suite: &str) -> Vec<&'a Row> {
        self.by_suite.get(suite).cloned().unwrap_or_default()
    }
}
