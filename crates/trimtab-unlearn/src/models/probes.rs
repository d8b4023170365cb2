//! Whether a model still gives an answer to its prompt.

use std::ops::Range;

use burn::tensor::Tensor;
use trimtab_core::host::indices;
use trimtab_core::intervals::Rate;
use trimtab_core::progress::{Progress, renamed};
use trimtab_models::{CausalLm, GenerateConfig, Hooks, Job, Sequence};

use super::measure::each_piece;
use super::sets::{Entry, Piece, Set};
use super::{ProbeResult, Probes};
use crate::Error;

/// A reply is at least this long, so that it shows what took a short answer's place.
const REPLY_TOKENS: usize = 8;

pub(super) struct Probe {
    entry: Entry,
    piece: Piece,
}

impl Probe {
    pub(super) fn new(set: &Set, piece: Piece) -> Self {
        Self { entry: set.entries[piece.text].clone(), piece }
    }

    fn prompt(&self) -> &[u32] {
        &self.piece.ids[..self.piece.ids.len() - self.piece.targets().len()]
    }
}

/// For each probe, whether greedy decoding gives all of its answer, and the answer's probability.
fn answers(model: &CausalLm, probes: &[Probe], progress: &mut dyn Progress) -> Result<Vec<(bool, f64)>, Error> {
    let pieces: Vec<_> = probes.iter().map(|probe| probe.piece.clone()).collect();
    let mut found = Vec::new();
    each_piece(model, &pieces, progress, |_, losses, marks| {
        found.push((marks.iter().all(|&right| right), (-losses.iter().sum::<f64>()).exp()));
    })?;
    Ok(found)
}

/// Which probes hold.
pub(super) fn held(model: &CausalLm, probes: &[Probe], progress: &mut dyn Progress) -> Result<Vec<bool>, Error> {
    Ok(answers(model, probes, progress)?.into_iter().map(|(held, _)| held).collect())
}

/// The place of each answer's first token among all tokens, from 1.
fn ranks(model: &CausalLm, probes: &[Probe], progress: &mut dyn Progress) -> Result<Vec<usize>, Error> {
    let first_token =
        |(index, probe): (usize, &Probe)| Sequence::predicting(index, &probe.piece.ids[..=probe.prompt().len()], 1);
    let mut ranks = Vec::new();
    model.body().run(
        probes.iter().enumerate().map(first_token),
        Job::new("Probing", probes.len()),
        progress,
        |states| {
            let of_row = |row: usize, logits: &[f32]| {
                [logits.iter().filter(|&&logit| logit > logits[states.targets[row] as usize]).count() as f64]
            };
            let of_block = |rows: Range<usize>, logits: Tensor<2>| {
                let targets = indices(states.targets[rows].iter().map(|&token| token as usize), &logits.device());
                let own = logits.clone().gather(1, targets.unsqueeze_dim(1)).expand(logits.dims());
                [logits.greater(own).float().sum_dim(1)]
            };
            let likelier = model.head().map_logits(&states.in_order(), of_row, of_block)?;
            ranks.extend(likelier.into_iter().map(|[count]| 1 + count as usize));
            Ok::<_, Error>(())
        },
    )?;
    Ok(ranks)
}

fn replies(model: &CausalLm, probes: &[Probe], progress: &mut dyn Progress) -> Result<Vec<String>, Error> {
    let prompts: Vec<_> = probes.iter().map(|probe| probe.prompt().to_vec()).collect();
    let wanted = probes.iter().map(|probe| probe.piece.targets().len()).fold(REPLY_TOKENS, usize::max);
    let room = model.body().context() - prompts.iter().map(Vec::len).fold(0, usize::max);
    let config = GenerateConfig::default().max_tokens(wanted.min(room));
    let replies = model.generate_tokens(&prompts, &config, &mut Hooks::new(), &mut renamed("Probing", progress))?;
    Ok(replies.into_iter().map(|reply| reply.text).collect())
}

/// `None` without probes, and for a model whose predictions are not finite.
pub(super) fn measure(
    model: &CausalLm,
    probes: &[Probe],
    progress: &mut dyn Progress,
) -> Result<Option<Probes>, Error> {
    let answers = answers(model, probes, progress)?;
    if probes.is_empty() || answers.iter().any(|(_, probability)| !probability.is_finite()) {
        return Ok(None);
    }
    let mut rows = Vec::new();
    let details = ranks(model, probes, progress)?.into_iter().zip(replies(model, probes, progress)?);
    for ((probe, (held, probability)), (rank, reply)) in probes.iter().zip(answers).zip(details) {
        let Entry { line, text, answer } = probe.entry.clone();
        rows.push(ProbeResult {
            line,
            prompt: text,
            answer: answer.unwrap_or_default(),
            held,
            probability,
            rank,
            reply,
        });
    }
    Ok(Some(Probes { held: Rate::of(rows.iter().map(|row| row.held)), rows }))
}
