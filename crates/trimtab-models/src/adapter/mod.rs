//! LoRA adapters in the files of `peft`: applying one to its base, and making one from an edited checkpoint.

mod apply;
mod changes;
mod config;
mod export;
mod factor;

pub(crate) use apply::apply;
pub(crate) use config::AdapterConfig;
pub use export::{LoraConfig, LoraReport, LoraStatus, LoraTensor, export_lora};

use trimtab_core::linalg::transpose;
use trimtab_core::ndarray::Array2;
use trimtab_core::weight::Layout;

use crate::weights::Role;

/// What the name of each tensor of an adapter begins with.
const PREFIX: &str = "base_model.model.";

/// How `peft` stores the change `B A` to a matrix, with `A` `[r, inputs]` and `B` `[outputs, r]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Form {
    /// What follows the module's name, for `A` and for `B`.
    names: [&'static str; 2],
    /// Whether the matrix is stored `[inputs, outputs]`.
    is_transposed: bool,
}

impl Form {
    const PROJECTION: [&str; 2] = [".lora_A.weight", ".lora_B.weight"];
    const EMBEDDING: [&str; 2] = [".lora_embedding_A", ".lora_embedding_B"];

    fn of(role: Role, layout: Option<Layout>) -> Self {
        match role {
            Role::Embedding => Self { names: Self::EMBEDDING, is_transposed: true },
            _ => Self { names: Self::PROJECTION, is_transposed: layout == Some(Layout::InOut) },
        }
    }

    /// `[A, B]` as the left and right factors of the stored matrix.
    fn to_stored(self, [a, b]: Factors) -> Factors {
        if self.is_transposed { [transpose(a.view()), transpose(b.view())] } else { [b, a] }
    }

    /// The reverse, which is the same.
    fn to_peft(self, factors: Factors) -> Factors {
        self.to_stored(factors)
    }
}

type Factors = [Array2<f32>; 2];
