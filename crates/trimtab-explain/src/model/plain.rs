//! The plain form of a model: one score, no pairs and no missing values.

use trimtab_core::data::excerpt;

use super::json::Node;
use super::{Feature, Gam, Kind, Spline};

const FORMAT: &str = "trimtab.gam/1";

/// The error is a place and a cause.
pub(super) fn model(root: &Node) -> Result<Gam, String> {
    if root.optional("format").map(|format| format.text()).transpose()?.as_deref() != Some(FORMAT) {
        return Err(format!(
            "this is neither an export of InterpretML, which has `ebm`, nor of the `format` {FORMAT:?}"
        ));
    }
    check_keys(root, &["format", "link", "classes", "intercept", "features"])?;
    let classes = root.optional("classes").map(|classes| classes.list(Node::text)).transpose()?;
    Ok(Gam {
        identity: super::Identity::default(),
        link: root.get("link")?.link()?,
        classes: classes.unwrap_or_else(|| vec!["0".into(), "1".into()]),
        intercept: vec![root.get("intercept")?.number()?],
        features: root.get("features")?.list(feature)?,
        pairs: Vec::new(),
        takes_anything: false,
        input: None,
    })
}

fn check_keys(node: &Node, known: &[&str]) -> Result<(), String> {
    match node.entries()?.into_iter().find(|(key, _)| !known.contains(key)) {
        Some((key, _)) => {
            Err(node.fault(format!("the key {} does not belong here; the keys are {known:?}", excerpt(key))))
        }
        None => Ok(()),
    }
}

fn feature(node: &Node) -> Result<Feature, String> {
    let name = node.get("name")?.text()?;
    let with_scores = |kind, scores: Vec<f64>| {
        let mut feature = Feature::new(name.clone(), kind, 1);
        feature.main[1..=scores.len()].copy_from_slice(&scores);
        feature
    };
    let spline = if let Some(cuts) = node.optional("cuts") {
        check_keys(node, &["name", "cuts", "scores", "min", "max"])?;
        let cuts = cuts.rising()?;
        let scores = node
            .get("scores")?
            .tensor(&[cuts.len() + 1])
            .map_err(|cause| format!("{cause}, for {}", excerpt(&name)))?;
        return Ok(with_scores(Kind::Numeric { cuts, range: super::ebm::training_range(node) }, scores));
    } else if let Some(categories) = node.optional("categories") {
        check_keys(node, &["name", "categories"])?;
        let entries = categories.entries()?;
        let names: Vec<_> = entries.iter().map(|(name, _)| name.to_string()).collect();
        if names.is_empty() || names.iter().collect::<std::collections::HashSet<_>>().len() < names.len() {
            return Err(categories.fault("there must be some, and none twice"));
        }
        return Ok(with_scores(
            Kind::Categorical(names),
            entries.iter().map(|(_, score)| score.number()).collect::<Result<_, _>>()?,
        ));
    } else if let Some(slope) = node.optional("slope") {
        check_keys(node, &["name", "slope", "min", "max"])?;
        let (slope, low, high) = (slope.number()?, node.get("min")?.number()?, node.get("max")?.number()?);
        if low > high {
            return Err(node.fault("`min` is above `max`"));
        }
        Spline::new(vec![low, high], &[vec![slope * low, slope]])
    } else if let Some(knots) = node.optional("knots") {
        check_keys(node, &["name", "knots", "pieces"])?;
        Spline::new(knots.rising()?, &node.get("pieces")?.list(|piece| piece.list(Node::number))?)
    } else {
        return Err(node.fault("a feature needs `cuts`, `categories`, `slope` or `knots`"));
    };
    let spline = spline.map_err(|cause| node.fault(format!("{cause}, in {}", excerpt(&name))))?;
    Ok(Feature::new(name, Kind::Smooth(spline), 1))
}
