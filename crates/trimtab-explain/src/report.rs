//! The report of a call that explains each row.

use std::time::Instant;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use trimtab_core::progress::{Progress, Step};
use trimtab_core::report::{Header, Provenance};

use crate::rule::{Rule, shown};
use crate::{Attribution, Chances, Change, Config, Error, Gam, Reason, Robustness, Row, Rows};

const ROWS_A_STEP: usize = 64;

/// One row with what was found for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Explained<T> {
    /// Its line in the file.
    pub line: usize,
    /// Its score, and with several the highest.
    pub score: f64,
    /// `None` for a regression that was given no rule.
    pub decision: Option<String>,
    /// What was found.
    #[serde(flatten)]
    pub found: T,
}

/// What was found for each row.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report<T> {
    /// The format is `trimtab.explain-VERB/1`.
    #[serde(flatten)]
    pub header: Header,
    /// Their names, in the model's order.
    pub features: Vec<String>,
    /// In the order of the input.
    pub rows: Vec<Explained<T>>,
}

trimtab_core::impl_report!(Report<Reason>, goal_met: |report| report.rows.iter().all(|row| row.found.proved));
trimtab_core::impl_report!(Report<Change>, goal_met: |report| report.rows.iter().all(|row| row.found.proved));
trimtab_core::impl_report!(Report<Attribution>);
trimtab_core::impl_report!(Report<Robustness>);

/// One call on some rows.
pub(crate) struct Job<'a> {
    verb: &'a str,
    gam: &'a Gam,
    rows: &'a Rows,
    chances: Option<&'a Chances>,
    config: &'a Config,
}

impl<'a> Job<'a> {
    /// Refuses rows or chances that were made for another model.
    pub(crate) fn new(
        verb: &'a str,
        gam: &'a Gam,
        rows: &'a Rows,
        chances: Option<&'a Chances>,
        config: &'a Config,
    ) -> Result<Self, Error> {
        if let Some(chances) = chances {
            gam.identity.check(&chances.owner, "the chances")?;
        }
        rows.check_owner(&gam.identity)?;
        Ok(Self { verb, gam, rows, chances, config })
    }

    /// Explains the rows on all threads. `rule` names their decisions, and `find` gets each row with its scores.
    pub(crate) fn run<T: Send>(
        self,
        rule: Option<Rule>,
        find: impl Fn(&Row, &[f64]) -> Result<T, Error> + Sync,
        progress: &mut dyn Progress,
    ) -> Result<Report<T>, Error> {
        let Self { gam, rows, config, .. } = self;
        let started = Instant::now();
        let explain = |row: &Row| {
            let scores = gam.scores(&row.spots);
            let decision = rule.map(|rule| rule.at(&scores).name(&scores, gam));
            Ok(Explained { line: row.line, score: shown(&scores), decision, found: find(row, &scores)? })
        };
        let mut explained = Vec::new();
        for some in rows.all.chunks(ROWS_A_STEP) {
            progress.update(Step::new("Explaining", explained.len(), rows.all.len()))?;
            let results: Vec<Result<_, Error>> = some.par_iter().map(explain).collect();
            results.into_iter().try_for_each(|result| result.map(|row| explained.push(row)))?;
        }
        let background = self.chances.and_then(|chances| chances.input.as_ref());
        let inputs: Vec<_> = gam.input.iter().chain(&rows.input).chain(background).cloned().collect();
        let mut settings = serde_json::json!(config);
        settings["chances"] = self.chances.map(|chances| chances.source).into();
        let header = Header::new(
            &format!("trimtab.explain-{}/1", self.verb),
            config.seed,
            started,
            Provenance::new(&inputs, &settings),
        );
        Ok(Report { header, features: gam.feature_names(), rows: explained })
    }
}
