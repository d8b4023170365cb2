//! The direction file.

use std::path::Path;
use std::str::FromStr;

use serde_json::json;
use trimtab_core::checkpoint::Checkpoint;
use trimtab_core::output::write_file;

use crate::{Direction, Error};

/// The direction's name in the folder that a search writes.
pub const DIRECTION_FILE: &str = "direction.safetensors";
const FORMAT: &str = "trimtab.direction/1";
const TENSOR: &str = "direction";
/// No wider model can be loaded.
const MAX_WIDTH: usize = 1 << 20;

fn key<T: FromStr>(file: &Checkpoint, key: &str) -> Result<T, Error> {
    let fault = |cause: String| Error::data(file.path().display(), cause);
    let missing = || fault(format!("the metadata has no `{key}`; a direction file has the format {FORMAT}"));
    let text = file.metadata(key).ok_or_else(missing)?;
    text.trim().parse().map_err(|_| fault(format!("`{key}` must be a whole number in range, but is {text:.40}")))
}

pub(crate) fn little_endian(values: &[f32]) -> impl Iterator<Item = u8> {
    values.iter().flat_map(|value| value.to_le_bytes())
}

impl Direction {
    /// Reads a direction file, or the one in a folder.
    ///
    /// # Errors
    /// The file cannot be read or is not of that form; the error names it, and any line.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let path = &if path.is_dir() { path.join(DIRECTION_FILE) } else { path.into() };
        let (file, fault) = (Checkpoint::open_weights(path)?, |cause: String| Error::data(path.display(), cause));
        let format: String = key(&file, "format")?;
        if format != FORMAT {
            return Err(fault(format!("`format` is {format:.40}, but this version reads directions of {FORMAT}")));
        }
        let width = match file.shape(TENSOR) {
            Some(&[width]) if width <= MAX_WIDTH => width,
            Some(&[width]) => return Err(fault(format!("the width {width} is over the limit of {MAX_WIDTH}"))),
            Some(shape) => return Err(fault(format!("tensor `{TENSOR}` must be a vector, but has shape {shape:?}"))),
            None => return Err(fault(format!("tensor `{TENSOR}` is missing"))),
        };
        let vector = file.weight(TENSOR, &[width])?.into_iter().collect();
        match Self::new(vector, key(&file, "layer")?, key(&file, "position")?, key(&file, "num_layers")?) {
            Err(Error::Data { cause, .. }) => Err(fault(cause)),
            direction => Ok(Self {
                model: key(&file, "model")?,
                model_type: key(&file, "model_type")?,
                file: Some(file.input()?),
                ..direction?
            }),
        }
    }

    /// Writes a direction file, in one step.
    ///
    /// # Errors
    /// The path may not be replaced, or the write fails.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        Ok(write_file(path.as_ref(), &self.safetensors())?)
    }

    /// The safetensors crate writes metadata in a random order, and the same run is to give the same bytes.
    pub(crate) fn safetensors(&self) -> Vec<u8> {
        let width = self.vector.len();
        let header = json!({
            "__metadata__": {
                "format": FORMAT,
                "layer": self.layer.to_string(),
                "position": self.position.to_string(),
                "model": self.model,
                "model_type": self.model_type,
                "num_layers": self.num_layers.to_string(),
            },
            TENSOR: { "dtype": "F32", "shape": [width], "data_offsets": [0, 4 * width] },
        });
        let mut header = header.to_string().into_bytes();
        header.resize(header.len().next_multiple_of(8), b' ');
        (header.len() as u64).to_le_bytes().into_iter().chain(header).chain(little_endian(&self.vector)).collect()
    }
}
