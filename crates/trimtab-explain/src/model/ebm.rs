//! The JSON export of an Explainable Boosting Machine.
//!
//! A feature has a *level* of bins for main terms, and perhaps a coarser one for pairs. Its cells are those that both make.

use std::collections::HashMap;

use trimtab_core::data::excerpt;

use super::json::Node;
use super::{Feature, Gam, Kind, MISSING, Pair};

/// A level's bin for each cell of the feature. Bin 0 is for a missing value, and the last for an unseen category.
#[derive(Clone)]
struct Level {
    bins: Vec<usize>,
    count: usize,
    /// Each bin's share of the training rows, once a term has said.
    shares: Option<Vec<f64>>,
}

/// The error is a place and a cause.
pub(super) fn model(ebm: &Node) -> Result<Gam, String> {
    let outputs = ebm.get("outputs")?;
    let [output] = &outputs.items()?[..] else { return Err(outputs.fault("there must be one")) };
    let intercept = ebm.get("intercept")?.list(Node::number)?;
    let read: Vec<_> = ebm.get("features")?.list(|node| feature(node, intercept.len()))?;
    let (features, mut levels): (Vec<_>, Vec<_>) = read.into_iter().unzip();
    let mut gam = Gam {
        identity: super::Identity::default(),
        link: output.get("link")?.link()?,
        classes: output.optional("classes").map(|classes| classes.list(Node::text)).transpose()?.unwrap_or_default(),
        intercept,
        features,
        pairs: Vec::new(),
        takes_anything: true,
        input: None,
    };
    let mut have_weights = vec![true; levels.len()];
    for term in ebm.get("terms")?.items()? {
        let names = term.get("term_features")?.list(Node::text)?;
        let described = |cause: String| {
            format!("{cause}, in the term of {}", names.iter().map(|name| excerpt(name)).collect::<Vec<_>>().join(", "))
        };
        for feature in add_term(&mut gam, &mut levels, &term, &names).map_err(described)? {
            have_weights[feature] &= term.optional("bin_weights").is_some();
        }
    }
    for ((feature, levels), has_weights) in gam.features.iter_mut().zip(&levels).zip(have_weights) {
        feature.was_missing = levels.iter().flat_map(|level| &level.shares).any(|shares| shares[MISSING] > 0.0);
        feature.training = has_weights.then(|| training_shares(&feature.kind, levels));
    }
    Ok(gam)
}

pub(super) fn training_range(feature: &Node) -> [f64; 2] {
    [("min", f64::NEG_INFINITY), ("max", f64::INFINITY)]
        .map(|(key, open)| feature.get(key).and_then(|end| end.number()).unwrap_or(open))
}

/// A feature without scores, and its levels for main terms and for pairs.
fn feature(node: &Node, width: usize) -> Result<(Feature, [Level; 2]), String> {
    let (kind, levels): (_, Vec<_>) = match node.optional("cuts") {
        Some(levels) => {
            let levels = levels.list(Node::rising)?;
            let mut cuts: Vec<_> = levels.iter().take(2).flatten().copied().collect();
            cuts.sort_by(f64::total_cmp);
            cuts.dedup();
            let level = |own: &Vec<f64>| {
                let above_cuts = cuts.iter().map(|&cut| 1 + own.partition_point(|&other| other <= cut));
                Level { bins: [MISSING, 1].into_iter().chain(above_cuts).collect(), count: own.len() + 3, shares: None }
            };
            let levels = levels.iter().take(2).map(level).collect();
            (Kind::Numeric { cuts, range: training_range(node) }, levels)
        }
        None => {
            // Categories that share a bin stand in a list of their own.
            let bin = |node: &Node| node.text().map(|name| vec![name]).or_else(|_| node.list(Node::text));
            let levels = node.get("categories")?.list(|level| level.list(bin))?;
            let mut seen = std::collections::HashSet::new();
            let names: Vec<_> =
                levels.iter().take(2).flatten().flatten().filter(|name| seen.insert(*name)).cloned().collect();
            let level = |own: &Vec<Vec<String>>| {
                let places: HashMap<_, _> =
                    (1..).zip(own).flat_map(|(bin, names)| names.iter().map(move |name| (name, bin))).collect();
                let known = names.iter().map(|name| places.get(name).copied().unwrap_or(own.len() + 1));
                Level {
                    bins: [MISSING].into_iter().chain(known).chain([own.len() + 1]).collect(),
                    count: own.len() + 2,
                    shares: None,
                }
            };
            let levels = levels.iter().take(2).map(level).collect();
            (Kind::Categorical(names), levels)
        }
    };
    let (Some(main), Some(paired)) = (levels.first(), levels.last()) else {
        return Err(node.fault("it has no level of bins"));
    };
    let feature = Feature { bins: paired.bins.clone(), ..Feature::new(node.get("name")?.text()?, kind, width) };
    Ok((feature, [main.clone(), paired.clone()]))
}

/// The result is the term's features.
fn add_term(gam: &mut Gam, levels: &mut [[Level; 2]], term: &Node, names: &[String]) -> Result<Vec<usize>, String> {
    let place = |name: &String| gam.features.iter().position(|feature| feature.name == *name);
    let features: Vec<_> =
        names.iter().map(place).collect::<Option<_>>().ok_or_else(|| term.fault("a feature is unknown"))?;
    if !matches!(features[..], [_]) && !matches!(features[..], [first, second] if first != second) {
        return Err(term.fault("only terms of one feature or of two are supported"));
    }
    let (level, width) = (features.len() - 1, gam.width());
    let shape: Vec<_> = features.iter().map(|&feature| levels[feature][level].count).collect();
    let scores =
        term.get("scores")?.tensor(&shape.iter().copied().chain((width > 1).then_some(width)).collect::<Vec<_>>())?;
    if let Some(node) = term.optional("bin_weights") {
        let weights = node.tensor(&shape)?;
        let total: f64 = weights.iter().sum();
        if total <= 0.0 || weights.iter().any(|&weight| weight < 0.0) {
            return Err(node.fault("weights must not be negative, or all 0"));
        }
        for (axis, &feature) in features.iter().enumerate() {
            let (mut shares, stride) = (vec![0.0; shape[axis]], shape[axis + 1..].iter().product::<usize>());
            weights
                .iter()
                .enumerate()
                .for_each(|(place, weight)| shares[place / stride % shape[axis]] += weight / total);
            levels[feature][level].shares = Some(shares);
        }
    }
    if let [first, second] = features[..] {
        if gam.features[first].pairs.iter().any(|&(pair, axis)| gam.pairs[pair].features[1 - axis] == second) {
            return Err(term.fault("this pair has a term already"));
        }
        gam.features[first].pairs.push((gam.pairs.len(), 0));
        gam.features[second].pairs.push((gam.pairs.len(), 1));
        gam.pairs.push(Pair { features: [first, second], bins: [shape[0], shape[1]], scores, width });
    } else {
        for (own, &bin) in gam.features[features[0]].main.chunks_mut(width.max(1)).zip(&levels[features[0]][0].bins) {
            own.iter_mut().zip(&scores[bin * width..]).for_each(|(own, score)| *own += score);
        }
    }
    Ok(features)
}

/// Each cell's share of the training rows. Where cells cannot be told apart by weights, no score tells them apart either.
fn training_shares(kind: &Kind, levels: &[Level; 2]) -> Vec<f64> {
    let cells = levels[0].bins.len();
    let known: Vec<_> = levels.iter().flat_map(|level| Some((&level.bins, level.shares.as_ref()?))).collect();
    let mut shares = vec![0.0; cells];
    let Some(&(bins, of_bins)) = known.first() else {
        shares[1] = 1.0;
        return shares;
    };
    if matches!(kind, Kind::Categorical(_)) {
        let mut left = of_bins.clone();
        shares.iter_mut().zip(bins).for_each(|(share, &bin)| *share = std::mem::take(&mut left[bin]));
        return shares;
    }
    // Where a level's bin ends with a cell, its weights say how many rows lie up to there.
    let mut so_far = 0.0;
    for (cell, share) in shares.iter_mut().enumerate() {
        let ending = known.iter().find(|(bins, _)| bins.get(cell + 1) != Some(&bins[cell]));
        let up_to = ending.map_or(so_far, |(bins, of_bins)| of_bins[..=bins[cell]].iter().sum::<f64>().max(so_far));
        *share = Some(up_to - so_far).filter(|&share| share > 4.0 * f64::EPSILON).unwrap_or(0.0);
        so_far = up_to;
    }
    shares
}
