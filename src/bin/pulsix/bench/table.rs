//! The figures as a table, for the terminal and for the report.

use comfy_table::{CellAlignment, Table, presets};

use super::figures::{Call, Ending, Figures, Run};
use super::human;

pub const HEADINGS: [&str; 12] = [
    "scenario",
    "msg/s",
    "p50",
    "p99",
    "waiting",
    "flush",
    "close",
    "memory",
    "stored",
    "not stored",
    "maybe",
    "promises",
];

pub const LEGEND: &str = "\
p50, p99: from when a message was due until it was stored. waiting: the share of the time that senders waited for room.
memory: the most that the producer held. maybe: written but never confirmed. *: called while the queue was full.";

const NOTABLE_PAUSE_MS: f64 = 50.0;

pub fn render(runs: &[Run]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(HEADINGS).add_rows(runs.iter().map(row));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((if index == 0 { 0 } else { 2 }, 0));
        column.set_cell_alignment(if index == 0 { CellAlignment::Left } else { CellAlignment::Right });
    }
    let mut remarks: Vec<_> = runs
        .iter()
        .flat_map(|run| remarks(run).into_iter().map(|remark| format!("{}: {remark}", run.scenario)))
        .collect();
    remarks.dedup();
    remarks.extend(busy_machine(runs));
    [table.trim_fmt(), LEGEND.into(), remarks.join("\n")].join("\n\n").trim_end().to_owned()
}

/// A warning, if the lab itself was kept waiting for long enough to show in the figures.
pub fn busy_machine(runs: &[Run]) -> Option<String> {
    let pause = runs.iter().filter_map(Run::figures).map(|figures| figures.longest_pause_ms).fold(0.0, f64::max);
    (pause > NOTABLE_PAUSE_MS)
        .then(|| format!("The machine was busy: it held the lab up for as long as {}.", human::time(pause)))
}

pub fn remarks(run: &Run) -> Vec<String> {
    match &run.ending {
        Ending::Ran(figures) => figures.remarks().collect(),
        Ending::Skipped { reason } => vec![format!("cannot run there: {reason}")],
    }
}

pub fn row(run: &Run) -> Vec<String> {
    let Some(figures @ Figures { latency_ms, outcomes, .. }) = run.figures() else {
        let blanks = std::iter::repeat_n("-".into(), HEADINGS.len() - 2);
        return [run.label()].into_iter().chain(blanks).chain(["skipped".into()]).collect();
    };
    let call = |call: Call| format!("{}{}", human::time(call.ms), if call.queue_was_full { "*" } else { " " });
    vec![
        run.label(),
        human::count(figures.stored_per_second),
        latency_ms.map_or("-".into(), |latency| human::time(latency.p50)),
        latency_ms.map_or("-".into(), |latency| human::time(latency.p99)),
        human::percent(figures.waiting_share),
        call(figures.flush),
        call(figures.close),
        human::bytes(figures.memory.peak_bytes as f64),
        human::exact(outcomes.stored),
        human::exact(outcomes.not_stored),
        human::exact(outcomes.maybe_stored),
        if figures.broken_promises.is_empty() { "kept" } else { "BROKEN" }.into(),
    ]
}
