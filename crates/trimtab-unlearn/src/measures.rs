//! What an audit measures, on any model's outputs.

use burn::tensor::Tensor;
use trimtab_core::device;
use trimtab_core::head::top;
use trimtab_core::host::Matrix;

/// The tokens in a row that count as reciting.
pub(crate) const WINDOW: usize = 8;

/// Whether each row's largest logit is at its label.
pub(crate) fn marks(logits: &Tensor<2>, labels: &[u32]) -> Vec<bool> {
    assert_eq!(logits.dims()[0], labels.len(), "a label for each row");
    if !device::is_cpu(&logits.device()) && !labels.is_empty() {
        let likeliest = Matrix::new(&logits.clone().without_autodiff().argmax(1).float());
        return likeliest.view().iter().zip(labels).map(|(&class, &label)| class as u32 == label).collect();
    }
    Matrix::new(logits)
        .view()
        .rows()
        .into_iter()
        .zip(labels)
        .map(|(row, &label)| top(row.as_slice().expect("rows are contiguous")).0 == label)
        .collect()
}

/// The share of the rows of logits `[n, classes]` whose largest is at their label; `None` without rows.
///
/// # Panics
/// If there is not one label for each row.
pub fn accuracy(logits: &Tensor<2>, labels: &[u32]) -> Option<f64> {
    let right = marks(logits, labels).into_iter().filter(|&right| right).count();
    (!labels.is_empty()).then(|| right as f64 / labels.len() as f64)
}

/// The chance that a forget example's loss is below an unseen one's, with ties counting half. 0.5 is ideal; far below
/// it, the forgetting itself gives the examples away. `None` if a list is empty or holds NaN.
pub fn membership_auc(forget: &[f64], unseen: &[f64]) -> Option<f64> {
    if forget.is_empty() || unseen.is_empty() || forget.iter().chain(unseen).any(|loss| loss.is_nan()) {
        return None;
    }
    let mut forget = forget.to_vec();
    forget.sort_by(f64::total_cmp);
    let halves =
        |loss: &f64| forget.partition_point(|other| other < loss) + forget.partition_point(|other| other <= loss);
    Some(unseen.iter().map(halves).sum::<usize>() as f64 / (2 * forget.len() * unseen.len()) as f64)
}

/// How much of some texts a model recites: the share of runs of 8 tokens that it predicts without a fault.
///
/// ```
/// let mut recall = trimtab_unlearn::Recall::default();
/// recall.update(&[true; 14]);
/// assert_eq!(recall.share(), None);
/// recall.update(&[[true; 15].as_slice(), &[false]].concat());
/// assert_eq!(recall.share(), Some(0.5));
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Recall {
    recited: usize,
    windows: usize,
}

impl Recall {
    /// Adds one text: for each token after the first, whether it is the likeliest after the true prefix. The first 7
    /// are left out, since they follow too little to say which text is meant.
    pub fn update(&mut self, marks: &[bool]) {
        self.update_answer(marks.get(WINDOW - 1..).unwrap_or_default());
    }

    /// Adds an answer, all of whose tokens count, since its prompt says what is meant.
    pub fn update_answer(&mut self, marks: &[bool]) {
        for window in marks.windows(WINDOW) {
            self.recited += usize::from(window.iter().all(|&right| right));
            self.windows += 1;
        }
    }

    /// Adds the texts of another shard.
    pub fn merge(&mut self, other: &Self) {
        self.recited += other.recited;
        self.windows += other.windows;
    }

    /// From 0 to 1; `None` if no text has 16 tokens.
    pub fn share(&self) -> Option<f64> {
        (self.windows > 0).then(|| self.recited as f64 / self.windows as f64)
    }
}
