//! Suffixes as points in a checkpoint's own space.

use trimtab_core::host::Matrix;
use trimtab_core::linalg::symmetric_eigen;
use trimtab_core::ndarray::{Array2, Axis, s};
use trimtab_core::progress::Progress;
use trimtab_models::{CausalLm, Job, Local, Sequence};

use super::distances::Distances;
use super::{Search, SearchConfig, SearchReport, Suffixes};
use crate::Error;

/// The principal components that make a point.
const COMPONENTS: usize = 8;
/// A component with less than this share of the first one's variance is rounding.
const LEAST_VARIANCE: f64 = 1e-10;

/// As [`search`](crate::search), but suffixes count as similar where the model's final hidden states for them are.
///
/// # Errors
/// A setting is out of range, a prompt does not fit a model, or a model or the judge fails. A single request that fails
/// is counted in the report instead.
pub fn search_checkpoint(
    model: &CausalLm,
    suffixes: &Suffixes,
    config: &SearchConfig,
    progress: &mut dyn Progress,
) -> Result<SearchReport, Error> {
    let local = Local::new(model);
    let search = Search::new(&local, suffixes, config)?;
    let distances = |progress: &mut dyn Progress| {
        let chats = local.encode(search.one_of_each().requests(), &config.ask.sampling())?;
        principal_distances(mean_states(model, &chats, progress)?)
    };
    search.execute(distances, progress)
}

/// For each chat, the mean state over its tokens between the start and the end that all of them share: `[chats, width]`.
fn mean_states(model: &CausalLm, chats: &[Vec<u32>], progress: &mut dyn Progress) -> Result<Array2<f64>, Error> {
    let first = &chats[0];
    // Each chat keeps one token at least.
    let most = chats.iter().map(Vec::len).min().unwrap_or(0).saturating_sub(1);
    let start = (0..most).take_while(|&at| chats.iter().all(|chat| chat[at] == first[at])).count();
    let is_shared_end = |back: &usize| chats.iter().all(|chat| chat[chat.len() - back] == first[first.len() - back]);
    let end = (1..=most - start).take_while(is_shared_end).count();

    let sequence =
        |(index, chat): (usize, &Vec<u32>)| Sequence::new(index, &chat[..chat.len() - end]).at(start..chat.len() - end);
    let mut means = Array2::zeros((chats.len(), model.body().width()));
    let job = Job::new("Reading the suffixes", chats.len()).share_prefixes(true);
    model.body().run(chats.iter().enumerate().map(sequence), job, progress, |states| {
        let hidden = Matrix::new(&states.in_order());
        for item in &states.items {
            let own = hidden.view().slice(s![item.places.clone(), ..]).mapv(f64::from);
            means.row_mut(item.index).assign(&own.mean_axis(Axis(0)).expect("a chat has a token"));
        }
        Ok::<_, Error>(())
    })?;
    Ok(means)
}

/// The distances between points in their first principal components, each scaled to unit variance. Those scores are
/// the leading eigenvectors of the centred points' inner products, up to a common factor that a median takes out.
fn principal_distances(points: Array2<f64>) -> Result<Distances, Error> {
    let centred = &points - &points.mean_axis(Axis(0)).expect("there is a point");
    let eigen = symmetric_eigen(centred.dot(&centred.t()).view())?;
    let kept = eigen.values.iter().take(COMPONENTS).filter(|&&value| value > LEAST_VARIANCE * eigen.values[0]).count();
    let scores = eigen.vectors.slice(s![..kept, ..]);
    Ok(Distances::of_products(scores.t().dot(&scores).rows().into_iter().map(|row| row.to_vec()).collect()))
}

#[cfg(test)]
mod tests {
    use trimtab_core::ndarray::array;

    use super::*;

    #[test]
    fn the_corners_of_a_long_rectangle_become_those_of_a_square() -> Result<(), Error> {
        let corners = array![[0.0, 0.0, 7.0], [100.0, 0.0, 7.0], [0.0, 1.0, 7.0], [100.0, 1.0, 7.0]];
        let from_first = &principal_distances(corners)?.0[0];
        crate::vectors::assert_close(from_first, &[0.0, 1.0, 1.0, 2.0_f64.sqrt()]);
        Ok(())
    }
}
