//! Hugging Face checkpoints in safetensors: read, patch, write.
//!
//! Opening reads only `config.json` and the headers. A tensor is read when asked for, straight into its own
//! buffer: many published files hold unaligned data, which a memory map could not serve as `f32`, and mapped pages
//! would double the peak memory.
//!
//! ```no_run
//! use trimtab_core::checkpoint::{Checkpoint, Patch};
//!
//! let source = Checkpoint::open("gpt2")?;
//! Patch::new(&source).map("ln_f.weight", |mut weight| weight *= 0.5).write("gpt2-cooler")?;
//! # Ok::<(), trimtab_core::Error>(())
//! ```

mod adapted;
mod card;
mod carry;
mod differences;
pub mod files;
mod fingerprint;
mod header;
mod history;
mod json;
mod locate;
mod open;
mod patch;
mod read;
mod rows;
mod tensors;
mod write;

pub use adapted::{Adapted, tokenizer_folder};
pub use json::{json_text, read_json};
pub use locate::WeightsFile;
pub use open::Checkpoint;
pub use patch::{Dtype, Patch};
pub use write::Staged;
