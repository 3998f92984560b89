//! A run's load and figures, in sentences. Pure.

use std::time::Duration;

use crate::bench::figures::{Figures, Outcomes, Sample};
use crate::bench::human;
use crate::bench::scenario::{Pace, Trial};

/// With no fault, senders that wait for more of their time than this have met the limit of the server or the machine.
const OVERLOADED: f64 = 0.5;

pub fn load(trial: &Trial, message_bytes: usize) -> String {
    let pace = match trial.pace {
        Pace::Every { period, messages } if period < Duration::from_millis(100) => {
            format!("{} a second", human::exact((messages as f64 / period.as_secs_f64()).round() as u64))
        }
        Pace::Every { period, messages } => {
            format!("{} at once every {}", human::exact(messages), human::time(human::millis(period)))
        }
        Pace::FlatOut => "as fast as they are accepted".into(),
    };
    let senders = if trial.senders == 1 { "one sender".into() } else { format!("{} senders", trial.senders) };
    format!("Load: messages of {} from {senders}, {pace}.", human::bytes(message_bytes as f64))
}

pub fn run(trial: &Trial, figures: &Figures) -> String {
    let peak = |level: fn(&Sample) -> u64| human::exact(figures.samples.iter().map(level).max().unwrap_or(0));
    let queue = if trial.slows_the_consumer() {
        format!(
            "the consumer had fetched at most {} messages ahead, while up to {} waited on the broker.",
            peak(|sample| sample.prefetched),
            peak(Sample::on_broker),
        )
    } else {
        format!(
            "the queue held at most {} messages, in {}, and sending waited for room {} of the time.",
            peak(|sample| sample.pending),
            human::bytes(figures.memory.peak_bytes as f64),
            human::percent(figures.waiting_share),
        )
    };
    let is_overloaded =
        trial.fault.is_none() && matches!(trial.pace, Pace::Every { .. }) && figures.waiting_share > OVERLOADED;
    let overload = if is_overloaded { " So this server did not keep up, even without a fault." } else { "" };
    format!("{queue}{overload} {}", outcomes(figures.outcomes))
}

fn outcomes(Outcomes { accepted, stored, not_stored, maybe_stored, .. }: Outcomes) -> String {
    let [all, stored_ones, absent, in_doubt] = [accepted, stored, not_stored, maybe_stored].map(human::exact);
    if stored == accepted {
        format!("All {all} accepted messages were stored.")
    } else {
        format!(
            "Of {all} accepted messages, {stored_ones} were stored, {absent} were not, and {in_doubt} may have been."
        )
    }
}
