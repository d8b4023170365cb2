//! A direction as a control vector for llama.cpp.

use std::io::Read;
use std::path::Path;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use trimtab_core::output::OutputFile;
use trimtab_core::report::{Header, Provenance};

use crate::files::little_endian;
use crate::{Direction, Error};

/// The settings of [`export`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ExportConfig {
    /// How many times the direction is added; a negative number subtracts it. Default 1.
    pub strength: f64,
    /// Whether to replace a file that is not a control vector. Default false.
    pub force: bool,
}

impl Default for ExportConfig {
    fn default() -> Self {
        Self { strength: 1.0, force: false }
    }
}

impl ExportConfig {
    trimtab_core::setters!(strength: f64, force: bool);

    /// Where [`export`] would write, for checking beforehand. A model's own GGUF file is one slip away, so only a
    /// control vector is replaced.
    pub fn output(&self, path: impl AsRef<Path>) -> OutputFile {
        let is_control_vector = |file: std::io::BufReader<_>| {
            let mut start = Vec::new();
            let is_read = file.take(128).read_to_end(&mut start).is_ok();
            is_read && start.starts_with(b"GGUF") && String::from_utf8_lossy(&start).contains("controlvector")
        };
        OutputFile::new(path.as_ref()).replacing("a control vector", is_control_vector).force(self.force)
    }
}

/// What [`export`] wrote.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ExportReport {
    /// The format is `trimtab.refusal.export/1`.
    #[serde(flatten)]
    pub header: Header,
    /// The name of the file's one tensor.
    pub tensor: String,
    /// How many times the direction it holds.
    pub strength: f64,
}

trimtab_core::impl_report!(ExportReport);

/// Writes `strength · r` as a GGUF control vector for llama.cpp.
///
/// # Errors
/// That format can only add from layer 2 on, so a direction of an earlier layer is refused.
pub fn export(direction: &Direction, path: impl AsRef<Path>, config: &ExportConfig) -> Result<ExportReport, Error> {
    let started = Instant::now();
    let (tensor, bytes) = control_vector(direction, config.strength)?;
    config.output(path).reading(direction.file().map(|file| file.path())).write(&bytes)?;
    let settings = serde_json::json!({ "strength": config.strength });
    let mut provenance = Provenance::new(direction.file().cloned().as_slice(), &settings);
    provenance.model = Some(direction.model().into());
    let header = Header::new("trimtab.refusal.export/1", 0, started, provenance);
    Ok(ExportReport { header, tensor, strength: config.strength })
}

/// The name of the tensor, and the bytes of a GGUF file of version 3.
fn control_vector(direction: &Direction, strength: f64) -> Result<(String, Vec<u8>), Error> {
    const VERSION: u32 = 3;
    const ALIGNMENT: usize = 32;
    // GGUF's codes for a tensor's type, and for the types of metadata values.
    const F32_TENSOR: u32 = 0;
    const I32_VALUE: u32 = 5;
    const STRING_VALUE: u32 = 8;

    if direction.layer < 2 {
        let cause =
            format!("the direction is of layer {}, and llama.cpp can add only from layer 2 on", direction.layer);
        return Err(direction.fault(cause));
    }
    let too_many = |_| direction.fault(format!("`num_layers` is {}, more than GGUF can state", direction.num_layers));
    let layer_count = i32::try_from(direction.num_layers - 1).map_err(too_many)?;
    // llama.cpp adds `direction.k` to the output of block k, which is the input of block k + 1.
    let name = format!("direction.{}", direction.layer - 1);

    let word = |value: u32| value.to_le_bytes().to_vec();
    let long = |value: usize| (value as u64).to_le_bytes().to_vec();
    let string = |text: &str| [long(text.len()), text.into()].concat();
    let metadata = [
        [string("general.architecture"), word(STRING_VALUE), string("controlvector")],
        [string("controlvector.model_hint"), word(STRING_VALUE), string(&direction.model_type)],
        [string("controlvector.layer_count"), word(I32_VALUE), layer_count.to_le_bytes().into()],
    ];
    // The name, the rank, the shape, the type and the offset of the data.
    let tensors = [[string(&name), word(1), long(direction.vector.len()), word(F32_TENSOR), long(0)]];
    let mut bytes = [b"GGUF".to_vec(), word(VERSION), long(tensors.len()), long(metadata.len())].concat();
    bytes.extend(metadata.concat().concat());
    bytes.extend(tensors.concat().concat());
    bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
    bytes.extend(little_endian(&direction.scaled(strength)?));
    bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
    Ok((name, bytes))
}
