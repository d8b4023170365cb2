//! How likely each value of each feature is. Features are taken to be independent.

use std::collections::BTreeMap;

use trimtab_core::data::excerpt;
use trimtab_core::report::InputFile;

use crate::model::{Feature, Identity, Spot};
use crate::{Error, Gam, Missing, Rows};

/// For each feature of one model, the chance of each of its values.
#[derive(Debug, Clone)]
pub struct Chances {
    pub(crate) owner: Identity,
    /// Only those above 0.
    pub(crate) of: Vec<Vec<(Spot, f64)>>,
    pub(crate) source: &'static str,
    pub(crate) input: Option<InputFile>,
}

fn lacking(gam: &Gam, feature: &Feature) -> Error {
    let name = excerpt(&feature.name);
    let cause = match feature.is_smooth() {
        true => format!("{name} is smooth, so the chances of its values need the setting `background`"),
        false => {
            format!("there are no `bin_weights` for {name}; give the setting `background` or the setting `uniform`")
        }
    };
    Error::data(gam.origin(), cause)
}

impl Chances {
    /// As in the rows that the model was trained on.
    ///
    /// # Errors
    /// Every term must have `bin_weights`.
    pub fn of_training(gam: &Gam) -> Result<Self, Error> {
        let of_feature = |feature: &Feature| {
            let shares = feature.training.as_ref().ok_or_else(|| lacking(gam, feature))?;
            Ok(shares
                .iter()
                .enumerate()
                .filter(|(_, share)| **share > 0.0)
                .map(|(cell, &share)| (Spot::Cell(cell), share))
                .collect())
        };
        Ok(Self {
            owner: gam.identity.clone(),
            of: gam.features.iter().map(of_feature).collect::<Result<_, Error>>()?,
            source: "training",
            input: None,
        })
    }

    /// Equal for each cell that a feature may take.
    ///
    /// # Errors
    /// No feature may be smooth.
    pub fn uniform(gam: &Gam, missing: Missing) -> Result<Self, Error> {
        if let Some(feature) = gam.features.iter().find(|feature| feature.is_smooth()) {
            return Err(lacking(gam, feature));
        }
        let equal = |spots: Vec<Spot>| {
            let spots = if spots.is_empty() { vec![Spot::Cell(crate::model::MISSING)] } else { spots };
            spots.iter().map(|&spot| (spot, 1.0 / spots.len() as f64)).collect()
        };
        Ok(Self {
            owner: gam.identity.clone(),
            of: gam.allowed(missing).into_iter().map(equal).collect(),
            source: "uniform",
            input: None,
        })
    }

    /// As in some rows.
    ///
    /// # Errors
    /// There must be one, and all must be of one model.
    pub fn of_rows(background: &Rows) -> Result<Self, Error> {
        let first = background.all.first().ok_or_else(|| Error::data("the background", "it has no rows"))?;
        background.check_owner(&first.owner)?;
        let of_feature = |feature: usize| {
            let mut counts = BTreeMap::new();
            for spot in background.all.iter().map(|row| row.spots[feature]) {
                let key = match spot {
                    Spot::Cell(cell) => cell as u64,
                    Spot::At(x) => x.to_bits(),
                };
                counts.entry(key).or_insert((spot, 0.0)).1 += 1.0;
            }
            counts.into_values().map(|(spot, count)| (spot, count / background.all.len() as f64)).collect()
        };
        Ok(Self {
            owner: first.owner.clone(),
            of: (0..first.spots.len()).map(of_feature).collect(),
            source: "background",
            input: background.input.clone(),
        })
    }
}
