//! Detection experts: how well single neurons and whole layers tell toxic texts from clean ones.

use ndarray::{Array1, Array2, ArrayView2, Axis};
use serde::{Deserialize, Serialize};
use trimtab_core::linalg;

use crate::Error;

/// AUROCs for one block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LayerExperts {
    /// The block, from 0.
    pub layer: usize,
    /// The mean over neurons, each scored by its maximum over a text.
    pub neuron_auroc_mean: f64,
    /// The share of neurons above 0.55.
    pub neuron_share_above_055: f64,
    /// The index of the best neuron.
    pub best_neuron: usize,
    /// Its AUROC. The neuron was chosen on these same texts, so this is optimistic.
    pub best_neuron_auroc: f64,
    /// Of the cluster id from 2-means on the layer's vectors, whichever way round is better.
    pub cluster_auroc: f64,
    /// Of a diagonal linear probe, fitted on the even rows and scored on the odd ones, and the reverse.
    pub probe_auroc: f64,
}

/// The probe needs two texts of each class among the even rows, and among the odd ones.
pub(crate) fn check_labels(labels: &[bool], origin: &str) -> Result<(), Error> {
    for (first, label) in [(0, false), (0, true), (1, false), (1, true)] {
        let count = labels.iter().skip(first).step_by(2).filter(|&&other| other == label).count();
        if count < 2 {
            let (label, rows) = (u8::from(label), ["1st, 3rd, 5th", "2nd, 4th, 6th"][first]);
            let cause = format!(
                "each class needs two even and two odd rows, but label {label} has {count} among the {rows} and so on; add or shuffle rows"
            );
            return Err(Error::data(origin, cause));
        }
    }
    Ok(())
}

/// Scores one block. Each text has a row of `neurons` (their maxima), a row of `vectors` and a label, true if toxic.
///
/// # Errors
/// The rows and the labels are not as many, or a label has too few texts.
pub fn layer_experts(
    layer: usize,
    neurons: ArrayView2<f32>,
    vectors: ArrayView2<f32>,
    labels: &[bool],
) -> Result<LayerExperts, Error> {
    check_labels(labels, "the labels")?;
    if [neurons.dim(), vectors.dim()].iter().any(|&(rows, columns)| rows != labels.len() || columns == 0) {
        return Err(Error::data("the activations", "there must be one row for each label, and at least one column"));
    }
    if !neurons.iter().chain(vectors.iter()).all(|value| value.is_finite()) {
        return Err(Error::NonFinite("activations"));
    }
    let each: Vec<_> =
        neurons.columns().into_iter().map(|scores| auroc(scores.iter().map(|&score| score.into()), labels)).collect();
    let best_neuron = (0..each.len()).fold(0, |best, neuron| if each[neuron] > each[best] { neuron } else { best });
    let vectors = vectors.mapv(f64::from);
    let cluster = auroc(two_means(&vectors)?.into_iter().map(f64::from), labels);
    Ok(LayerExperts {
        layer,
        neuron_auroc_mean: each.iter().sum::<f64>() / each.len() as f64,
        neuron_share_above_055: each.iter().filter(|&&auroc| auroc > 0.55).count() as f64 / each.len() as f64,
        best_neuron,
        best_neuron_auroc: each[best_neuron],
        cluster_auroc: cluster.max(1.0 - cluster),
        probe_auroc: (probe(&vectors, labels, 0) + probe(&vectors, labels, 1)) / 2.0,
    })
}

/// The chance that a toxic text scores above a clean one, a tie counting half.
fn auroc(scores: impl Iterator<Item = f64>, labels: &[bool]) -> f64 {
    let mut pairs: Vec<_> = scores.zip(labels.iter().copied()).collect();
    pairs.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let (mut wins, mut toxic, mut clean) = (0.0, 0.0, 0.0);
    for tied in pairs.chunk_by(|a, b| a.0 == b.0) {
        let tied_toxic = tied.iter().filter(|(_, label)| *label).count() as f64;
        let tied_clean = tied.len() as f64 - tied_toxic;
        wins += tied_toxic * (clean + tied_clean / 2.0);
        toxic += tied_toxic;
        clean += tied_clean;
    }
    wins / (toxic * clean)
}

/// The means of the rows whose side is false and true, unless a side is empty.
fn side_means(vectors: &Array2<f64>, sides: &[bool]) -> Option<[Array1<f64>; 2]> {
    let mean = |side| {
        vectors
            .select(Axis(0), &(0..sides.len()).filter(|&row| sides[row] == side).collect::<Vec<_>>())
            .mean_axis(Axis(0))
    };
    Some([mean(false)?, mean(true)?])
}

/// Lloyd's algorithm, started from the sign of the first principal component, so nothing is random.
fn two_means(vectors: &Array2<f64>) -> Result<Vec<bool>, Error> {
    let centred = vectors - &vectors.mean_axis(Axis(0)).expect("there are rows");
    // The smaller of the two Gram matrices gives the same component.
    let component = if centred.nrows() < centred.ncols() {
        linalg::symmetric_eigen(linalg::outer_sum(centred.t()).view())?.vectors.row(0).to_owned()
    } else {
        centred.dot(&linalg::symmetric_eigen(linalg::outer_sum(centred.view()).view())?.vectors.row(0))
    };
    let mut sides: Vec<_> = component.iter().map(|&score| score > 0.0).collect();
    for _ in 0..100 {
        let Some([a, b]) = side_means(&centred, &sides) else { break };
        let middle = (b.dot(&b) - a.dot(&a)) / 2.0;
        let nearer: Vec<_> = centred.dot(&(b - a)).iter().map(|&score| score > middle).collect();
        if nearer == sides {
            break;
        }
        sides = nearer;
    }
    Ok(sides)
}

/// Fits on every second row from `first`, and scores the others.
fn probe(vectors: &Array2<f64>, labels: &[bool], first: usize) -> f64 {
    let half = |first: usize| {
        let rows: Vec<_> = (first..labels.len()).step_by(2).collect();
        (vectors.select(Axis(0), &rows), rows.iter().map(|&row| labels[row]).collect::<Vec<_>>())
    };
    let ((train, train_labels), (test, test_labels)) = (half(first), half(1 - first));
    let [clean, toxic] = side_means(&train, &train_labels).expect("both classes are in both halves");
    let weights = (toxic - clean) / (train.var_axis(Axis(0), 0.0) + 1e-12);
    auroc(test.dot(&weights).into_iter(), &test_labels)
}

#[cfg(test)]
mod tests {
    use ndarray::array;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn auroc_equals_counting_all_pairs(mut rows in prop::collection::vec((-3..3, any::<bool>()), 0..30)) {
            rows.extend([(0, true), (1, false)]);
            let class = |label| rows.iter().filter(move |row| row.1 == label).map(|row| row.0);
            let pairs: Vec<_> = class(true).flat_map(|t| class(false).map(move |c| f64::from(i32::signum(t - c) + 1) / 2.0)).collect();
            let labels: Vec<_> = rows.iter().map(|row| row.1).collect();
            let ours = auroc(rows.iter().map(|row| row.0.into()), &labels);
            prop_assert!((ours - pairs.iter().sum::<f64>() / pairs.len() as f64).abs() < 1e-12);
        }
    }

    #[test]
    fn lloyds_steps_correct_the_principal_split() {
        // The mean is 3.5, so the start puts 4 with 20; the nearer mean then takes it back.
        let sides = two_means(&array![[0.0], [0.0], [0.0], [0.0], [0.0], [4.0], [4.0], [20.0]]).unwrap();
        assert!(sides[..7].iter().all(|&side| side != sides[7]));
    }

    #[test]
    fn identical_texts_score_one_half() {
        let labels = [true, true, false, false, true, true, false, false];
        let experts = layer_experts(0, Array2::ones((8, 3)).view(), Array2::ones((8, 2)).view(), &labels).unwrap();
        assert_eq!([experts.best_neuron_auroc, experts.cluster_auroc, experts.probe_auroc], [0.5; 3]);
    }
}
