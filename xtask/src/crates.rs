//! The published crates, as Cargo sees them, so that a new one is in every check without being listed.

use anyhow::Result;
use cargo_metadata::{MetadataCommand, Package};

use crate::tools::root;

pub fn published() -> Result<Vec<Package>> {
    let metadata = MetadataCommand::new().current_dir(root()).no_deps().exec()?;
    Ok(metadata.packages.into_iter().filter(|package| package.publish.is_none()).collect())
}

/// Whether a crate is a method: a library that no other library builds on.
pub fn is_method(package: &Package, all: &[Package]) -> bool {
    let is_library = |package: &Package| package.targets.iter().any(|target| target.is_lib());
    let uses = |other: &Package| other.dependencies.iter().any(|dependency| dependency.name == package.name.as_str());
    is_library(package) && !all.iter().any(|other| is_library(other) && uses(other))
}
