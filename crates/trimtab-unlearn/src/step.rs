//! One step of each method. For UAM, at step `t` of `T`:
//!
//! ```text
//! g = ∇ forget(θ)                      ρ_t = ρ (1 + cos(π t / T)) / 2
//! h = ∇ retain(θ + ρ_t g / |g|^p)      d = h - γ (g·h / |g|²) g
//! ```
//!
//! and the optimizer steps from `θ` with the gradient `d`. The moved weights are a copy, so `θ` is never disturbed.

use burn::module::Module;
use burn::optim::ModuleOptimizer;
use serde::{Deserialize, Serialize};

use crate::vector::Vector;
use crate::{Config, Error, Method};

/// Below this squared length the forget gradient has no direction, and UAM takes a plain retain step.
const FLAT: f64 = 1e-24;

/// What one step saw. A value that its method does not compute is `None`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// The forget loss; for NPO, its own loss; for the margin method, the mean margin.
    pub forget_loss: Option<f64>,
    /// The retain loss; for UAM, at the moved weights.
    pub retain_loss: Option<f64>,
    /// UAM: `ρ_t`.
    pub rho: Option<f64>,
    /// UAM: `|g|`. The margin method: the length of the part of its gradient that it may follow.
    pub forget_gradient_norm: Option<f64>,
    /// UAM: `g·h / |g|²`.
    pub coefficient: Option<f64>,
}

/// The two losses on the batches of a step, each with its gradient.
pub(crate) trait Objective<M> {
    fn forget(&mut self, model: &M, step: usize) -> Result<(f64, Vector), Error>;
    fn retain(&mut self, model: &M, step: usize) -> Result<(f64, Vector), Error>;
}

fn direction<M: Module>(
    model: &M,
    objective: &mut dyn Objective<M>,
    step: usize,
    config: &Config,
) -> Result<(Vector, Record), Error> {
    let mut record = Record::default();
    let g = match config.method {
        Method::Finetune => Vector::default(),
        _ => {
            let (loss, gradient) = objective.forget(model, step)?;
            record.forget_loss = Some(loss);
            gradient
        }
    };
    let mut retain = |model: &M| {
        let (loss, gradient) = objective.retain(model, step)?;
        record.retain_loss = Some(loss);
        Ok::<_, Error>(gradient)
    };
    let direction = match config.method {
        Method::Finetune => retain(model)?,
        Method::Neggrad => g.scaled(-1.0),
        Method::NeggradPlus => retain(model)?.plus(g.scaled(-config.alpha.unwrap_or(0.2))),
        Method::Npo => retain(model)?.scaled(config.alpha.unwrap_or(1.0)).plus(g),
        Method::Margin => {
            return Err(Error::setting("method", "one for any model", "margin, which is for language models"));
        }
        Method::Uam => {
            let (square, angle) = (g.dot(&g), std::f64::consts::PI * step as f64 / config.steps as f64);
            let rho = config.rho * (1.0 + angle.cos()) / 2.0;
            (record.rho, record.forget_gradient_norm) = (Some(rho), Some(square.sqrt()));
            if square < FLAT {
                retain(model)?
            } else {
                let moved =
                    g.clone().scaled(rho / square.sqrt().powi(config.power.into())).plus(Vector::weights(model));
                let h = retain(&moved.into_model(model))?;
                let coefficient = g.dot(&h) / square;
                record.coefficient = Some(coefficient);
                h.plus(g.scaled(-config.gamma * coefficient))
            }
        }
    };
    Ok((direction, record))
}

/// The model after step number `step`, from 0; or `None` if a loss or a new weight is not finite.
pub(crate) fn take<M: Module>(
    model: &M,
    optimizer: &mut ModuleOptimizer,
    objective: &mut dyn Objective<M>,
    step: usize,
    config: &Config,
) -> Result<Option<(M, Record)>, Error> {
    let (direction, record) = direction(model, objective, step, config)?;
    let next = optimizer.step(config.lr, model.clone(), direction.into_gradients(model));
    let (weights, Record { forget_loss, retain_loss, forget_gradient_norm, coefficient, .. }) =
        (Vector::weights(&next), record);
    let values = [forget_loss, retain_loss, forget_gradient_norm, coefficient, Some(weights.dot(&weights))];
    Ok(values.into_iter().flatten().all(f64::is_finite).then_some((next, record)))
}
