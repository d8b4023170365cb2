//! Files of texts, with optional labels.

mod columns;
mod file;
mod parts;
mod reader;

pub use columns::{Column, TextColumns};
pub use file::{TextFile, TextSource};
pub use reader::{Item, TextReader};
