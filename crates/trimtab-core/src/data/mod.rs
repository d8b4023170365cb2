//! The one reader of users' data.
//!
//! A file may be CSV, TSV, JSON Lines, JSON, Parquet (feature `parquet`) or plain text, may be compressed with gzip or
//! Zstandard (feature `compression`), and may come from a pipe. [`TextFile`] reads texts and labels from any of them:
//!
//! ```
//! use trimtab_core::data::{Column, TextFile};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("reviews.csv");
//! std::fs::write(&path, "Label;Text\r\n1;\"Dull; far too long\"\r\n")?;
//! let file = TextFile::read(&path, Column::Labelled)?;
//! assert_eq!(file.items[0].text, "Dull; far too long");
//! assert_eq!(file.binary_labels()?, [true]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! For data of another kind, [`DataFile`] streams rows of named cells, each with its line.

mod cell;
mod decode;
mod header;
mod json;
mod names;
mod numbers;
#[cfg(feature = "parquet")]
mod parquet;
mod request;
mod row;
mod rows;
mod source;
mod split;
mod table;
mod texts;
mod typed;

pub use cell::Cell;
pub use names::{excerpt, list_columns, lookalike_warning, same_name, tidy};
pub use numbers::{MAX_NUMBER, Numbers};
pub use request::Request;
pub use row::Row;
pub use rows::{DataFile, Form, Rows};
pub use texts::{Column, Item, TextColumns, TextFile, TextReader, TextSource};
pub use typed::{Document, read_document, read_limited, read_records, read_text};

/// The longest line or record of a file of texts, in bytes.
pub const MAX_RECORD_BYTES: usize = 4 << 20;
