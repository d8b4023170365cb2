use std::time::Instant;

use serde::{Deserialize, Serialize};
use trimtab_core::progress::Progress;
use trimtab_core::report::Header;
use trimtab_models::CausalLm;

use crate::{Calibration, Config, Decomposition, Error, Rule, collect_for, decompose};

/// What the rules would act on in one model.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InspectReport {
    /// The format is `trimtab.eigenshift-inspect/1`.
    #[serde(flatten)]
    pub header: Header,
    /// The directions and the profile's tokens.
    #[serde(flatten)]
    pub decomposition: Decomposition,
}

trimtab_core::impl_report!(InspectReport);

/// The `top` directions and profile tokens of a model. Nothing is edited.
///
/// # Errors
/// The data gives nothing to fit, or the model cannot be run.
pub fn inspect(
    model: &CausalLm,
    data: &Calibration,
    config: &Config,
    top: usize,
    progress: &mut dyn Progress,
) -> Result<InspectReport, Error> {
    let started = Instant::now();
    let (states, tokens) = collect_for(model, data, &config.clone().rule(Rule::RankOne), progress)?;
    // A head can have more rows than the tokenizer has tokens.
    let name =
        |id| model.tokenizer().token(id).ok().filter(|text| !text.is_empty()).unwrap_or_else(|| format!("<{id}>"));
    let decomposition = decompose(model.head(), &states.statistics, &tokens, config, top, name, progress)?;
    let settings = serde_json::json!({ "top": top, "profile_ridge": config.profile_ridge, "profile_tokens": config.profile_tokens });
    let provenance = model.checkpoint().provenance(&data.inputs(), &settings);
    Ok(InspectReport {
        header: Header::new("trimtab.eigenshift-inspect/1", config.seed, started, provenance),
        decomposition,
    })
}
