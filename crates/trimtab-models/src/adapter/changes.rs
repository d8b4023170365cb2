//! Which tensors of an edited checkpoint differ from its base's, and whether an adapter can hold that.

use std::collections::BTreeMap;

use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::progress::{Progress, Step};
use trimtab_core::weight::Layout;

use crate::Error;
use crate::arch::heads::HEAD;
use crate::config::listed;
use crate::diff::has_same_values;
use crate::plan::{Plan, is_buffer};
use crate::weights::Role;

const ADVICE: &str = "use the whole edited checkpoint";

/// One tensor that differs.
pub(super) struct Change {
    /// The name of its module in the memory of `transformers`.
    pub(super) module: String,
    /// The tensor that holds its values in each checkpoint. A tied head has those of the embeddings.
    pub(super) edited: String,
    pub(super) base: String,
    /// Its name in a report.
    pub(super) shown: String,
    pub(super) role: Role,
    pub(super) layout: Option<Layout>,
}

/// The stored name, role and layout of each tensor, by its name in memory.
fn tensors<'a>(checkpoint: &'a Checkpoint, plan: &'a Plan) -> BTreeMap<String, (&'a str, Role, Option<Layout>)> {
    let origins: BTreeMap<_, _> = plan.origins.iter().map(|origin| (origin.name.as_str(), origin)).collect();
    let tensor = |name: &'a str| match origins.get(name) {
        Some(origin) => (plan.name_in_memory(name), (name, origin.role, origin.layout)),
        None => (name.into(), (name, Role::Other, None)),
    };
    let head = (HEAD.into(), (plan.head(), Role::Projection, Some(Layout::OutIn)));
    checkpoint.names().filter(|name| !is_buffer(name)).map(tensor).chain([head]).collect()
}

pub(super) fn changes(
    (edited, plan): (&Checkpoint, &Plan),
    (base, base_plan): (&Checkpoint, &Plan),
    progress: &mut dyn Progress,
) -> Result<Vec<Change>, Error> {
    let fault = |cause: String| Err(trimtab_core::Error::file(edited.path(), cause).into());
    let base_name = base.name();
    if base.base().is_some() {
        return Err(Error::setting("base", "a whole checkpoint", format!("the adapter `{base_name}`")));
    }
    let (own_type, base_type) = (&plan.outline.model_type, &base_plan.outline.model_type);
    if own_type != base_type {
        return fault(format!("its `model_type` is {own_type}, but that of `{base_name}` is {base_type}"));
    }
    let (ours, theirs) = (tensors(edited, plan), tensors(base, base_plan));
    let is_lone = |name: &&String| !ours.contains_key(*name) || !theirs.contains_key(*name);
    if let Some(name) = ours.keys().chain(theirs.keys()).find(is_lone) {
        return fault(format!("tensor `{name}` is in only one of this and `{base_name}`; {ADVICE}"));
    }

    let mut changes = Vec::new();
    for (index, ((key, &(name, role, layout)), &(other, ..))) in ours.iter().zip(theirs.values()).enumerate() {
        progress.update(Step::new("Comparing tensors", index, ours.len()))?;
        let shown = if key == HEAD { plan.head_name() } else { name };
        let (shape, base_shape) = (edited.shape(name).unwrap_or_default(), base.shape(other).unwrap_or_default());
        if shape != base_shape {
            return fault(format!(
                "tensor `{shown}` has shape {shape:?}, but in `{base_name}` {base_shape:?}; {ADVICE}"
            ));
        }
        if has_same_values(edited, name, base, other)? {
            continue;
        }
        let what = match role {
            Role::Routed => Some("a change to a router or a routed expert"),
            Role::Embedding | Role::Projection if shape.len() == 2 => None,
            Role::Bias => None,
            _ => Some("a change to a norm, or to anything else but a projection or an embedding"),
        };
        if let Some(what) = what {
            return fault(format!("tensor `{shown}` differs, and an adapter cannot hold {what}; {ADVICE}"));
        }
        let module = key.rsplit_once('.').map_or(key.as_str(), |(module, _)| module).into();
        changes.push(Change { module, edited: name.into(), base: other.into(), shown: shown.into(), role, layout });
    }
    if plan.settings() != base_plan.settings() {
        let keys = listed(&edited.differing_config_keys(base));
        return fault(format!("its config makes it another model than `{base_name}`, by some of {keys}; {ADVICE}"));
    }
    if changes.is_empty() {
        return fault(format!("no tensor differs from those of `{base_name}`, so there is nothing to export"));
    }
    Ok(changes)
}
