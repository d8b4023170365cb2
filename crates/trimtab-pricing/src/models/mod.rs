//! The value of each text to a checkpoint.

mod pass;
mod texts;

use std::time::Instant;

use serde::{Deserialize, Serialize};
use trimtab_core::burn::tensor::Tensor;
use trimtab_core::data::{excerpt, lookalike_warning};
use trimtab_core::host::download_all;
use trimtab_core::kernels::linear;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::report::Header;
use trimtab_models::{CausalLm, Outline};

use crate::credit::{VALUE_FORMAT, check_budget};
use crate::{Credited, Error, SellerValue, Status, Validation, ValueReport, Valued, credit};
use pass::Watched;
use texts::Encoded;

pub use texts::{MAX_TOKENS, Texts};

const NOT_FINITE: &str = "has a loss or a value that is not finite";

/// The settings of [`value`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// A step would train the MLP output matrices of this many last blocks. Default `None`: all.
    pub layers: Option<usize>,
    /// Money to split among the sellers by their shares. Default `None`.
    pub budget: Option<f64>,
}

impl Config {
    trimtab_core::setters!(layers: usize, budget: f64);

    /// Checks the settings against a model, whose weights need not be loaded.
    ///
    /// # Errors
    /// A setting is out of range, or does not suit the model.
    pub fn check(&self, model: &Outline) -> Result<(), Error> {
        match self.layers.filter(|layers| !(1..=model.layers).contains(layers)) {
            Some(layers) => Err(Error::setting("layers", format!("from 1 to {}", model.layers), layers)),
            None => check_budget(self.budget),
        }
    }
}

/// Every other validation text.
struct Half {
    tokens: usize,
    loss: f64,
    /// Of the summed loss, by each watched matrix. An expert that got no token has none.
    gradients: Vec<Option<Tensor<2>>>,
}

/// Gives each offered text its *value*: the inner product of its loss's gradient with that of the validation loss. One
/// plain step of rate `r` on the text lowers the validation loss by about `r` times that.
///
/// ```no_run
/// use trimtab_pricing::trimtab_core::data::{Column, TextFile};
/// use trimtab_pricing::trimtab_models::{CausalLm, LoadOptions};
/// use trimtab_pricing::{Config, Silent, Texts, value};
///
/// let model = CausalLm::load("distilbert/distilgpt2", LoadOptions::default())?;
/// let offers = Texts::from_file(&TextFile::read_whole("offers.txt".as_ref(), Column::Text, &Default::default())?)?;
/// let validation = Texts::from_file(&TextFile::read_whole("own.txt".as_ref(), Column::Text, &Default::default())?)?;
/// let report = value(&model, &offers, &validation, &Config::default(), &mut Silent)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// A text without a scored token, or past the context or [`MAX_TOKENS`], is refused before any is run. The model must be
/// resident.
pub fn value(
    model: &CausalLm,
    offers: &Texts,
    validation: &Texts,
    config: &Config,
    progress: &mut dyn Progress,
) -> Result<ValueReport, Error> {
    let started = Instant::now();
    config.check(model.outline())?;
    let (offered, held) = (offers.encode(model)?, validation.encode(model)?);
    if offered.is_empty() || held.is_empty() {
        return Err(Error::data("the texts", "both the offers and the validation set need one at least"));
    }
    let depth = model.body().layers();
    let (watched, matrices) = Watched::new(model, depth - config.layers.unwrap_or(depth))?;
    model.require_training_memory(&matrices, 2)?;
    let halves = (0..held.len().min(2)).map(|first| half_from(first, &held, validation, model, &watched, progress));
    let halves: Vec<_> = halves.collect::<Result<_, _>>()?;
    let tokens = halves.iter().map(|half| half.tokens).sum();

    let mut valued = Vec::new();
    for group in model.body().gradient_groups(&offered, |text| text.ids.len() - 1) {
        progress.update(Step::new("Valuing", valued.len(), offered.len()))?;
        for (encoded, (loss, products)) in group.iter().zip(inner_products(&watched, &halves, &group)?) {
            let (text, value) = (&offers.texts[valued.len()], products.iter().sum::<f64>() / tokens as f64);
            if !(loss + value).is_finite() {
                return Err(offers.fault(valued.len(), NOT_FINITE));
            }
            valued.push(Valued {
                halves: (halves.len() == 2).then(|| [0, 1].map(|half| products[half] / halves[half].tokens as f64)),
                line: text.line,
                tokens: encoded.scored,
                loss: loss / encoded.scored as f64,
                ..Valued::new(&encoded.ids, &text.seller, value)
            });
        }
    }

    let (items, sellers) = credit(&valued, &held.iter().map(|text| &text.ids).collect::<Vec<_>>(), config.budget)?;
    let inputs: Vec<_> = offers.input.iter().chain(&validation.input).cloned().collect();
    let header = Header::new(VALUE_FORMAT, 0, started, model.checkpoint().provenance(&inputs, config));
    let loss = halves.iter().map(|half| half.loss).sum::<f64>() / tokens as f64;
    let validation = Validation { texts: held.len(), tokens, loss };
    Ok(ValueReport { header: header.with_warnings(warnings(&items, &sellers)), validation, items, sellers })
}

/// The half that has every other text from the one at `first`.
fn half_from(
    first: usize,
    encoded: &[Encoded],
    texts: &Texts,
    model: &CausalLm,
    watched: &Watched,
    progress: &mut dyn Progress,
) -> Result<Half, Error> {
    let mut half = Half { tokens: 0, loss: 0.0, gradients: vec![None; watched.sites.len()] };
    for places in model.body().gradient_groups((first..encoded.len()).step_by(2), |&place| encoded[place].ids.len() - 1)
    {
        progress.update(Step::new(
            "Reading the validation set",
            first * encoded.len() + places[0],
            2 * encoded.len(),
        ))?;
        let (losses, traces) = watched.run(&places.iter().map(|&place| &encoded[place]).collect::<Vec<_>>())?;
        for (place, loss) in places.into_iter().zip(losses) {
            if !loss.is_finite() {
                return Err(texts.fault(place, NOT_FINITE));
            }
            half.loss += loss;
            half.tokens += encoded[place].scored;
        }
        for trace in traces {
            let gradient = linear(trace.derivatives.transpose(), trace.inputs.transpose(), None);
            let sum = &mut half.gradients[trace.matrix];
            *sum = Some(sum.take().into_iter().fold(gradient, |new, sum| sum + new));
        }
    }
    Ok(half)
}

/// For each text, its summed loss, and the inner product of that loss's gradient with each half's.
fn inner_products(watched: &Watched, halves: &[Half], texts: &[&Encoded]) -> Result<Vec<(f64, [f64; 2])>, Error> {
    let (losses, traces) = watched.run(texts)?;
    let (mut by_token, mut places) = (Vec::new(), Vec::new());
    for trace in &traces {
        for (number, half) in halves.iter().enumerate() {
            let Some(gradient) = half.gradients[trace.matrix].clone() else { continue };
            by_token.push((linear(trace.inputs.clone(), gradient, None) * trace.derivatives.clone()).sum_dim(1));
            places.push((number, &trace.owners));
        }
    }
    let mut products = vec![[0.0; 2]; texts.len()];
    for (terms, (half, owners)) in download_all(&by_token)?.iter().zip(places) {
        terms.view().iter().zip(owners).for_each(|(&term, &text)| products[text][half] += f64::from(term));
    }
    Ok(losses.into_iter().zip(products).collect())
}

fn warnings(items: &[Credited], sellers: &[SellerValue]) -> impl Iterator<Item = String> {
    const NAMED: usize = 10;
    let leaked: Vec<_> = items.iter().filter(|item| item.status == Status::Leaked).collect();
    let leaked = leaked.first().map(|first| {
        let count = leaked.len();
        format!(
            "texts that are in the validation set, and so are leaked and earn nothing: {count}, the first on line {}",
            first.line
        )
    });
    let is_unsure = |seller: &&SellerValue| seller.halves.is_some_and(|[odd, even]| odd * even < 0.0);
    let unsure: Vec<_> = sellers.iter().filter(is_unsure).map(|seller| excerpt(&seller.seller)).collect();
    let unsure = (!unsure.is_empty()).then(|| {
        let (count, names) = (unsure.len(), unsure[..unsure.len().min(NAMED)].join(", "));
        format!("sellers whose halves differ in sign, so that the validation set is too small to judge them: {count} ({names})")
    });
    let none = sellers.iter().all(|seller| seller.pay.is_some() && seller.share == 0.0);
    leaked
        .into_iter()
        .chain(unsure)
        .chain(lookalike_warning(sellers.iter().map(|one| one.seller.as_str()), "sellers"))
        .chain(none.then(|| "no seller's texts help, so none of the budget is paid".into()))
}
