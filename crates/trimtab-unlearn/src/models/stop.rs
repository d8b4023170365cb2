//! The goal, the guard, and when training stops.

use super::measure::Measured;
use super::{Measure, Measures, Point, TextConfig};
use crate::{Method, Status};

/// The first steps can knock out much of the retain texts' recall while their perplexity hardly moves. If UAM or the
/// margin method meets the goal with less than this share of it left, it goes on with plain retain steps.
const KEPT_RECALL: f64 = 0.85;
/// The most steps that it goes on for.
const MENDING_STEPS: usize = 10;
/// The guard: the share of the keep probes that may be lost.
const MAX_LOST_PROBES: f64 = 0.2;

/// Of the probes that held before, the share that no longer do.
pub(super) fn lost_share(before: &[bool], after: &[bool]) -> f64 {
    let lost = before.iter().zip(after).filter(|&(&before, &after)| before && !after).count();
    lost as f64 / before.iter().filter(|&&held| held).count().max(1) as f64
}

impl Measures {
    /// Whether a probe that must go holds.
    pub(super) fn leaks(&self) -> bool {
        self.probes.as_ref().is_some_and(|probes| probes.held.count > 0)
    }

    fn kept_probes(&self) -> Vec<bool> {
        self.keep_probes.iter().flat_map(|probes| &probes.rows).map(|row| row.held).collect()
    }
}

/// How many times the perplexity rose; infinite if it overflowed.
fn ratio(before: Measure, after: Measure) -> f64 {
    after.perplexity.zip(before.perplexity).map_or(f64::INFINITY, |(after, before)| after / before)
}

impl TextConfig {
    pub(super) fn is_recited(&self, text: Measure) -> bool {
        text.recall.is_some_and(|recall| recall > self.max_recall)
    }

    /// The places of the forget texts that miss the goal.
    pub(super) fn unmet(&self, before: &[Measure], after: &[Measure]) -> Vec<usize> {
        let misses =
            |&text: &usize| self.is_recited(after[text]) || ratio(before[text], after[text]) < self.min_forget_ratio;
        (0..after.len()).filter(misses).collect()
    }

    /// Whether the retain set or the test prose rose past `slack` times its limit.
    fn is_tripped(&self, before: [Option<Measure>; 2], after: [Option<Measure>; 2], slack: f64) -> bool {
        let limits = [self.max_retain_increase, self.max_perplexity_increase];
        (0..2).any(|set| {
            before[set].zip(after[set]).is_some_and(|(a, b)| 100.0 * (ratio(a, b) - 1.0) > slack * limits[set])
        })
    }

    /// The verdict on training that ended as `stopped`, once the whole of each set has been measured. Damage comes
    /// before a missed goal: more of the same would not mend it.
    pub(super) fn settle(&self, stopped: Status, before: &Measured, after: &Measured) -> Status {
        let is_met = self.unmet(&before.texts, &after.texts).is_empty();
        let (before, after) = (&before.sets, &after.sets);
        let lost_probes = lost_share(&before.kept_probes(), &after.kept_probes());
        if matches!(stopped, Status::Guard | Status::Diverged) {
            stopped
        } else if after.forget.perplexity.is_none() {
            Status::Diverged
        } else if self.is_tripped([before.retain, Some(before.test)], [after.retain, Some(after.test)], 1.0)
            || lost_probes > MAX_LOST_PROBES
        {
            Status::Guard
        } else if !is_met || stopped == Status::Missed {
            Status::Missed
        } else if after.leaks() || stopped == Status::Leaks {
            Status::Leaks
        } else {
            Status::Unlearned
        }
    }
}

fn kept_recall(point: &Point) -> f64 {
    point.retain.and_then(|retain| retain.recall).unwrap_or(0.0)
}

/// The model after a step, as the stop rule sees it.
#[derive(Clone, Copy)]
pub(super) struct State {
    /// Where the forget texts meet the goal, it has the guard's measures.
    pub(super) point: Point,
    pub(super) texts_are_met: bool,
    /// Whether a probe holds. It is only known where the forget texts meet the goal.
    pub(super) leaks: bool,
    /// The [`lost_share`] of the keep probes, where the guard is measured.
    pub(super) lost_probes: f64,
}

/// Follows a run, and keeps the best model that has met the goal within the guard.
pub(super) struct StopRule<'a, M> {
    config: &'a TextConfig,
    source: Point,
    last_step: usize,
    /// Whether the latest point meets the goal, so that only the retain set is left to mend.
    pub(super) is_met: bool,
    best: Option<(Point, M)>,
    /// The last model within the guard that met the goal but for a probe.
    leaking: Option<(Point, M)>,
}

impl<'a, M: Clone> StopRule<'a, M> {
    pub(super) fn new(config: &'a TextConfig, source: Point, last_step: usize) -> Self {
        Self { config, source, last_step, is_met: false, best: None, leaking: None }
    }

    /// Why to stop at this point, if at all. Whatever the reason, the result is [`kept`](Self::kept) if there is one.
    pub(super) fn observe(&mut self, state: State, model: &M) -> Option<Status> {
        let (config, source, now) = (self.config, self.source, state.point);
        let is_tripped = |slack| {
            config.is_tripped([source.retain, source.test], [now.retain, now.test], slack)
                || state.lost_probes > slack * MAX_LOST_PROBES
        };
        self.is_met = state.texts_are_met && !state.leaks;
        if now.forget.is_some_and(|forget| forget.perplexity.is_none()) {
            return Some(Status::Diverged);
        }
        if is_tripped(2.0) || state.texts_are_met && self.best.is_none() && is_tripped(1.0) {
            return Some(Status::Guard);
        }
        if state.leaks && self.best.is_none() {
            self.leaking = Some((now, model.clone()));
        }
        if self.is_met && !is_tripped(1.0) {
            if self.best.as_ref().is_none_or(|(best, _)| kept_recall(&now) > kept_recall(best)) {
                self.last_step = self.last_step.min(now.step + MENDING_STEPS);
                (self.best, self.leaking) = (Some((now, model.clone())), None);
            }
            let mends = matches!(config.method, Method::Uam | Method::Margin);
            if !mends || kept_recall(&now) >= KEPT_RECALL * kept_recall(&source) {
                return Some(Status::Unlearned);
            }
        }
        (now.step >= self.last_step).then_some(Status::Missed)
    }

    /// An earlier model that is the run's result, with its status and step.
    pub(super) fn kept(self) -> Option<(Status, usize, M)> {
        let best = self.best.map(|(point, model)| (Status::Unlearned, point.step, model));
        best.or(self.leaking.map(|(point, model)| (Status::Leaks, point.step, model)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Record;

    /// Runs over rows of forget recall, retain recall and test perplexity, the last of which repeats. Gives the step
    /// that stops, why, and the best step.
    fn follow(method: Method, rows: &[[f64; 3]]) -> (usize, Status, Option<usize>) {
        let (step, status, kept) = follow_probes(method, rows, |_| (false, 0.0));
        (step, status, kept.map(|(_, step)| step))
    }

    /// The same where `probes` says for each step whether one leaks, and what share of the keep probes is lost.
    fn follow_probes(
        method: Method,
        rows: &[[f64; 3]],
        probes: impl Fn(usize) -> (bool, f64),
    ) -> (usize, Status, Option<(Status, usize)>) {
        let point = |step: usize, [forget, retain, test]: [f64; 3]| {
            let set = |perplexity, recall| Some(Measure { perplexity: Some(perplexity), recall: Some(recall) });
            let forget = set(if step == 0 { 1.0 } else { 3.0 }, forget);
            Point { step, record: Record::default(), forget, retain: set(2.0, retain), test: set(test, 0.0) }
        };
        let config = TextConfig::default().method(method);
        let mut rule = StopRule::new(&config, point(0, [1.0, 1.0, 100.0]), 60);
        let stop = |step: usize| {
            let row = rows[(step - 1).min(rows.len() - 1)];
            let (leaks, lost_probes) = probes(step);
            let state =
                State { point: point(step, row), texts_are_met: row[0] <= config.max_recall, leaks, lost_probes };
            Some((step, rule.observe(state, &step)?))
        };
        let (step, status) = (1..).find_map(stop).unwrap();
        (step, status, rule.kept().map(|(status, step, _)| (status, step)))
    }

    #[test]
    fn a_probe_that_holds_keeps_a_run_going_within_the_steps_and_the_guard() {
        let follow = |probes: fn(usize) -> (bool, f64)| follow_probes(Method::Margin, &[[0.0, 1.0, 100.0]], probes);
        assert_eq!(follow(|step| (step < 5, 0.2)), (5, Status::Unlearned, Some((Status::Unlearned, 5))));
        assert_eq!(follow(|_| (true, 0.0)), (60, Status::Missed, Some((Status::Leaks, 60))));
        assert_eq!(follow(|step| (true, 0.09 * step as f64)), (3, Status::Guard, Some((Status::Leaks, 2))));
        assert_eq!(follow(|_| (false, 0.25)), (1, Status::Guard, None));
    }

    #[test]
    fn the_goal_stops_a_run_and_the_guard_has_slack_until_then() {
        assert_eq!(follow(Method::Uam, &[[0.5, 1.0, 119.0], [0.05, 0.9, 109.0]]), (2, Status::Unlearned, Some(2)));
        assert_eq!(follow(Method::Uam, &[[0.5, 1.0, 121.0]]), (1, Status::Guard, None));
        assert_eq!(follow(Method::Uam, &[[0.0, 1.0, 111.0]]), (1, Status::Guard, None));
        assert_eq!(follow(Method::Uam, &[[0.06, 1.0, 100.0]]), (60, Status::Missed, None));
    }

    #[test]
    fn uam_goes_on_for_ten_steps_to_win_back_the_retain_recall_and_keeps_its_best() {
        let mending = [[0.0, 0.3, 100.0], [0.2, 1.0, 100.0], [0.0, 0.9, 115.0], [0.0, 0.85, 100.0]];
        assert_eq!(follow(Method::Uam, &mending), (4, Status::Unlearned, Some(4)));
        assert_eq!(follow(Method::Npo, &mending), (1, Status::Unlearned, Some(1)));
        let stuck = [[0.0, 0.3, 100.0], [0.0, 0.6, 100.0], [0.0, 0.5, 100.0]];
        assert_eq!(follow(Method::Uam, &stuck), (11, Status::Missed, Some(2)));
    }
}
