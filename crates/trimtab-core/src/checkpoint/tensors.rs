//! The weights files of a patched checkpoint, written one tensor at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use ndarray::{ArrayD, ArrayViewD};
use serde_json::{Map, Value, json};

use super::files::WEIGHTS;
use super::open::Checkpoint;
use super::patch::{Change, Dtype, Edit, Patch};
use crate::output::Draft;
use crate::progress::{Progress, Step};
use crate::{Error, Float};

/// One tensor of the output.
struct Planned<'a> {
    name: &'a str,
    shard: usize,
    dtype: safetensors::Dtype,
    shape: &'a [usize],
    change: Option<&'a Change>,
}

impl Planned<'_> {
    fn count(&self) -> usize {
        self.shape.iter().product()
    }

    fn len(&self) -> usize {
        self.count() * self.dtype.bitsize() / 8
    }
}

/// Writes every shard, and the index if the source has one.
pub(super) fn write_weights(patch: &Patch, draft: &mut Draft, progress: &mut dyn Progress) -> Result<(), Error> {
    let source = &patch.source;
    let plan = plan(patch)?;
    let total = plan.iter().map(Planned::len).sum();
    let mut done = 0;
    for (index, shard) in source.contents.shards.iter().enumerate() {
        let tensors: Vec<_> = plan.iter().filter(|tensor| tensor.shard == index).collect();
        let name = if source.is_folder() { &shard.name } else { WEIGHTS };
        let shown = draft.shown(name);
        draft.write(name, |file| {
            file.write_all(&header(&tensors, &shard.metadata)).map_err(Error::write(&shown))?;
            for tensor in &tensors {
                progress.update(Step::new("Writing", done, total))?;
                write_tensor(source, tensor, file, &shown)?;
                done += tensor.len();
            }
            Ok(())
        })?;
    }
    if let Some(index) = &source.contents.index {
        draft.write_json(&index.name, &updated_index(source, index.values.clone(), &plan))?;
    }
    Ok(progress.update(Step::new("Writing", total, total))?)
}

/// Writes one file of tensors in f32, and gives its size.
pub(super) fn write_f32(name: &str, tensors: &BTreeMap<String, ArrayD<f32>>, draft: &mut Draft) -> Result<u64, Error> {
    let dtype = Float::F32.dtype();
    let plan: Vec<_> = tensors
        .iter()
        .map(|(name, values)| Planned { name, shard: 0, dtype, shape: values.shape(), change: None })
        .collect();
    let (header, shown) = (header(&Vec::from_iter(&plan), &BTreeMap::new()), draft.shown(name));
    draft.write(name, |file| {
        file.write_all(&header).map_err(Error::write(&shown))?;
        plan.iter()
            .zip(tensors.values())
            .try_for_each(|(tensor, values)| write_values(tensor, values.view(), file, &shown))
    })?;
    Ok((header.len() + plan.iter().map(Planned::len).sum::<usize>()) as u64)
}

fn plan(patch: &Patch) -> Result<Vec<Planned<'_>>, Error> {
    let source = &patch.source;
    let mut plan = BTreeMap::new();
    for (name, entry) in &source.contents.tensors {
        plan.insert(
            name,
            Planned { name, shard: entry.shard, dtype: entry.info.dtype, shape: &entry.info.shape, change: None },
        );
    }
    for (name, change) in &patch.tensors {
        let old = plan.get(name);
        let (float, shape) = match change {
            Change::Set(values) => {
                (if old.is_some() { source.stored_float(name)? } else { Float::F32 }, values.shape())
            }
            Change::Derive { from, .. } => (source.stored_float(from)?, source.entry(from)?.info.shape.as_slice()),
        };
        if let Some(old) = old.filter(|old| old.shape != shape) {
            let cause = format!("the patch gives tensor `{name}` the shape {shape:?}, but it has {:?}", old.shape);
            return Err(Error::file(&source.file_of(name), cause));
        }
        let shard = old.map_or(source.contents.shards.len() - 1, |old| old.shard);
        plan.insert(name, Planned { name, shard, dtype: float.dtype(), shape, change: Some(change) });
    }
    let mut plan: Vec<_> = plan.into_values().collect();
    for tensor in &mut plan {
        if patch.dtype == Dtype::F32 && Float::of(tensor.dtype).is_some() {
            tensor.dtype = Float::F32.dtype();
        }
    }
    // With the widest types first, every tensor is aligned.
    plan.sort_by_key(|tensor| std::cmp::Reverse(tensor.dtype.bitsize()));
    Ok(plan)
}

fn header(tensors: &[&Planned], metadata: &BTreeMap<String, String>) -> Vec<u8> {
    let mut metadata = metadata.clone();
    // Older versions of `transformers` refuse a file without this.
    metadata.insert("format".into(), "pt".into());
    let mut header = json!({ "__metadata__": metadata });
    let mut offset = 0;
    for tensor in tensors {
        let end = offset + tensor.len();
        header[tensor.name] = json!({ "dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [offset, end] });
        offset = end;
    }
    let mut text = header.to_string().into_bytes();
    text.resize(text.len().next_multiple_of(8), b' ');
    [&(text.len() as u64).to_le_bytes()[..], &text].concat()
}

fn write_tensor(source: &Checkpoint, tensor: &Planned, file: &mut File, shown: &Path) -> Result<(), Error> {
    let (from, edits) = match tensor.change {
        None if tensor.dtype == source.entry(tensor.name)?.info.dtype => {
            return copy_tensor(source, tensor, file, shown);
        }
        None => (tensor.name, &[][..]),
        Some(Change::Set(values)) => return write_values(tensor, values.view(), file, shown),
        Some(Change::Derive { from, edits }) => (from.as_str(), &edits[..]),
    };
    let mut write_edited = |first_row: usize, mut values: ArrayD<f32>| {
        edits.iter().for_each(|edit| edit.apply(first_row, values.view_mut()));
        write_values(tensor, values.view(), file, shown)
    };
    if edits.iter().any(|edit| matches!(edit, Edit::Whole(_))) {
        return write_edited(0, source.values(from)?);
    }
    source.row_blocks(from)?.try_for_each(|block| block.and_then(|(first, rows)| write_edited(first, rows.into_dyn())))
}

fn write_values(tensor: &Planned, values: ArrayViewD<f32>, file: &mut File, shown: &Path) -> Result<(), Error> {
    let values = values.as_standard_layout();
    let values = values.as_slice().expect("standard layout");
    let float = Float::of(tensor.dtype).expect("only floats are converted");
    if let Some(index) = tensor.change.and_then(|_| float.first_beyond(values)) {
        let cause = format!(
            "the edit gives tensor `{}` the value {}, which is not finite in {}",
            tensor.name, values[index], tensor.dtype
        );
        return Err(Error::file(shown, cause));
    }
    float.write(file, values).map_err(Error::write(shown))
}

fn copy_tensor(source: &Checkpoint, tensor: &Planned, file: &mut File, shown: &Path) -> Result<(), Error> {
    const CHUNK: usize = 1 << 20;
    let mut buffer = vec![0; CHUNK.min(tensor.len())];
    // The outer result is that of reading, and the inner one that of writing.
    let written = source.read_tensor(tensor.name, &mut |reader| {
        for start in (0..tensor.len()).step_by(CHUNK) {
            let chunk = &mut buffer[..CHUNK.min(tensor.len() - start)];
            reader.read_exact(chunk)?;
            if let Err(error) = file.write_all(chunk) {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    });
    written?.map_err(Error::write(shown))
}

fn updated_index(source: &Checkpoint, mut index: Map<String, Value>, plan: &[Planned]) -> Map<String, Value> {
    let mut metadata = index.get("metadata").and_then(Value::as_object).cloned().unwrap_or_default();
    metadata.insert("total_size".into(), plan.iter().map(Planned::len).sum::<usize>().into());
    if let Some(count) = metadata.get("total_parameters").and_then(Value::as_u64) {
        let added: usize = plan.iter().filter(|tensor| source.shape(tensor.name).is_none()).map(Planned::count).sum();
        metadata.insert("total_parameters".into(), count.saturating_add(added as u64).into());
    }
    let files: BTreeMap<_, _> =
        plan.iter().map(|tensor| (tensor.name, &source.contents.shards[tensor.shard].name)).collect();
    index.insert("metadata".into(), metadata.into());
    index.insert("weight_map".into(), json!(files));
    index
}
