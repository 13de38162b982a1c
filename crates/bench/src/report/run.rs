//! The unit that comparisons and reports set side by side.

use super::cases::{describe_device, group_by};
use crate::measure::results::{Device, Results, Row};

/// What one file holds for one device.
pub struct Run<'a> {
    pub file: &'a str,
    pub results: &'a Results,
    pub device: &'a Device,
    pub rows: Vec<&'a Row>,
}

impl<'a> Run<'a> {
    /// One for each device that has rows.
    pub fn split(file: &'a str, results: &'a Results) -> Vec<Self> {
        let run = |(device, rows): (usize, _)| {
            Some(Run { file, results, device: results.devices.get(device)?, rows })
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
        let rows = self.rows.iter().copied();
        rows.filter(|row| row.suite == suite).collect()
    }
}
