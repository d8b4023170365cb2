//! Edits of a decoder in memory. Each gives a new model that shares the old one's weights, so edits add up, any measure
//! takes the result, and [`CausalLm::patch`] writes them all.

use std::sync::Arc;

use rayon::prelude::*;
use serde_json::Value;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::head::Head;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::weight::{Layout, LowRank, Weight};

use crate::{CausalLm, Error};

/// The tensors that are compared between two steps of progress.
const CHECKED_AT_ONCE: usize = 128;

impl CausalLm {
    /// This model with a change to its head. A tied head is untied, which takes no second matrix.
    ///
    /// # Panics
    /// If the change does not fit the head.
    #[must_use]
    pub fn with_head_change(&self, change: LowRank) -> Self {
        let mut edited = self.untied();
        edited.head = edited.head.map(|head| head.with_change(change));
        edited
    }

    pub(crate) fn untied(&self) -> Self {
        let mut model = self.clone();
        model.head.get_or_insert_with(|| self.body.tokens.untied());
        model
    }

    /// Records an edit, which later reports list under `earlier_edits`: an object with a `format` and its main figures.
    #[must_use]
    pub fn noting(mut self, edit: Value) -> Self {
        self.checkpoint = Arc::new(Arc::unwrap_or_clone(self.checkpoint).with_edit(edit));
        self
    }

    /// Adds Markdown that goes at the top of the card of any checkpoint written from this model.
    #[must_use]
    pub fn with_notice(mut self, markdown: &str) -> Self {
        self.notices.push(markdown.into());
        self
    }

    /// The head of a checkpoint that was written from this model's with only the head changed. Measuring that on this
    /// model's body gives the figures of the written checkpoint, without loading it or running its body again.
    ///
    /// # Errors
    /// Every other tensor must have the source's values. Both files are read to make sure.
    pub fn head_of(&self, written: &Checkpoint, progress: &mut dyn Progress) -> Result<Head, Error> {
        let (source, (written, _)) = (self.checkpoint(), &crate::plan::standard(written)?);
        let body: Vec<_> = self.tensor_names().into_iter().filter(|(_, name)| *name != self.head_name()).collect();
        let require_same = |&(_, name): &(_, &str)| match crate::diff::has_same_values(source, name, written, name)? {
            true => Ok(()),
            false => {
                let cause = format!("tensor `{name}` differs from the source's, though only the head was edited");
                Err(Error::from(trimtab_core::Error::file(written.path(), cause)))
            }
        };
        for (done, some) in (0..).step_by(CHECKED_AT_ONCE).zip(body.chunks(CHECKED_AT_ONCE)) {
            progress.update(Step::new("Checking the body", done, body.len()))?;
            some.par_iter().try_for_each(require_same)?;
        }
        let own = self.head_weight();
        let head = Weight::declared(own.dims()).stored_in(
            written,
            self.head_name(),
            Layout::OutIn,
            own.operands(),
            &own.device(),
        )?;
        // It stays in its file unless there is room for it twice over.
        let has_room = own.is_resident() && self.body.budget().room_for(2 * head.bytes()) == 2 * head.bytes();
        Ok(self.head_from(if has_room { head.loaded()? } else { head }))
    }

    /// This model with another head, such as that of [`head_of`](Self::head_of).
    ///
    /// # Panics
    /// If its shape differs.
    #[must_use]
    pub fn with_head(&self, head: &Head) -> Self {
        assert_eq!(head.dims(), self.head_weight().dims(), "a head of the same shape");
        let mut model = self.clone();
        model.head = Some(head.weight().untied());
        model
    }
}
