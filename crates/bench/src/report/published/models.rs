//! The table of whole models beside llama.cpp.

use super::path;
use crate::measure::results::{Results, Row, Status};
use crate::report::document::Grid;
use crate::report::numbers::{factor, percent};
use crate::report::store;

/// Ours on the best tier and on the portable one, and the peer's.
const FILES: [&str; 3] = ["h200-model.json", "h200-model-portable.json", "h200-model-llama-cpp.json"];

pub(super) fn load() -> [Results; 3] {
    FILES.map(|name| store::load(&path(&format!("results/{name}"))).unwrap())
}

pub(super) fn table() -> Grid {
    let runs @ [best, _, peer] = &load();
    for run in runs {
        assert!(run.complete && run.rows.iter().all(|row| row.status == Status::Ok), "{:?}", run.command);
        assert_eq!(run.devices[0].name, best.devices[0].name);
    }
    let of_peer = |row: &Row| peer.rows.iter().find(|other| other.case == row.case).unwrap();
    let lines: Vec<(&Row, &Row)> =
        runs[..2].iter().flat_map(|run| &run.rows).map(|row| (row, of_peer(row))).collect();
    let rate = |row: &Row| Some(format!("{:.0}", row.tokens_per_s()?));

    let mut grid = Grid::default();
    grid.text("workload", &lines, |(row, _)| {
        let tier = if row.tier == best.rows[0].tier { "" } else { " on the portable tier" };
        let (is_prompt, tokens) = (row.case["phase"] == "prefill", &row.case["tokens"]);
        Some(if is_prompt { format!("a prompt of {tokens}{tier}") } else { format!("decoding{tier}") })
    });
    grid.numbers("in the cache", &lines, |(row, _)| row.case.get("depth").cloned());
    grid.numbers("tokens/s", &lines, |(row, _)| rate(row));
    grid.numbers("llama.cpp", &lines, |(_, peer)| rate(peer));
    grid.numbers("speed-up", &lines, |(row, peer)| Some(factor(peer.median_ms()? / row.median_ms()?)));
    grid.numbers("of copy speed", &lines, |(row, _)| row.share_of_copy(&best.devices[0]).map(percent));
    grid
}
