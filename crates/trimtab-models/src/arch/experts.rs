//! What the configs and names of mixtures of experts share.

use super::rotary::Layer;
use crate::Error;
use crate::config::{Config, MAX_EXPERTS};
use crate::layers::{Mixture, Mlp};
use crate::weights::Role;

/// What only training reads.
const WITHOUT_EFFECT: &str = "output_router_logits router_aux_loss_coef router_jitter_noise";
/// A model with more experts in all is refused before they are declared, which would take a long time.
const MAX_EXPERTS_IN_ALL: usize = 1 << 16;

#[derive(Clone, Copy)]
pub(super) struct Routing {
    pub(super) experts: usize,
    per_token: usize,
    pub(super) renormalises: bool,
}

impl Routing {
    /// `key` holds the number of experts. The defaults are that number and the number for each token.
    pub(super) fn read(
        config: &Config,
        key: &str,
        [experts, per_token]: [usize; 2],
        layers: usize,
    ) -> Result<Self, Error> {
        config.without_effect(WITHOUT_EFFECT);
        let experts = config.size_or(key, experts, MAX_EXPERTS.min(MAX_EXPERTS_IN_ALL / layers))?;
        let per_token =
            config.integer("num_experts_per_tok", Some(per_token).filter(|&usual| usual <= experts), 1..=experts)?;
        Ok(Self { experts, per_token, renormalises: true })
    }
}

impl Layer<'_, '_> {
    /// A mixture without a shared expert. `expert` declares one of them by its number.
    pub(super) fn mixture(
        &mut self,
        routing: Routing,
        router: &str,
        mut expert: impl FnMut(&mut Layer, usize) -> Mlp,
    ) -> Mixture {
        let Self { sizes, index, ref path, .. } = *self;
        self.weights.in_role(Role::Routed, |weights| {
            let mut layer = Layer { sizes, weights, index, path: path.clone() };
            Mixture {
                router: layer.linear(router, [sizes.width, routing.experts], false),
                experts: (0..routing.experts).map(|number| expert(&mut layer, number)).collect(),
                per_token: routing.per_token,
                renormalises: routing.renormalises,
                shared: None,
            }
        })
    }
}
