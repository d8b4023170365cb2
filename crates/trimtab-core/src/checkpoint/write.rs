//! Streams a patched checkpoint into a draft folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use serde_json::{Map, Value, json};

use super::floats::{Float, first_beyond};
use super::patch::Change;
use super::{CARD_FILE, CONFIG_FILE, Checkpoint, Dtype, INDEX_FILE, Patch, SIDE_FILES, WEIGHTS_FILE, card};
use crate::Error;
use crate::output::{Destination, Draft, REPORT_FILE};
use crate::progress::{Progress, Step};

/// The config goes by this name until the commit, so that no other program takes a draft for a checkpoint.
const DRAFT_CONFIG: &str = "config.partial";

/// A checkpoint that is written but not yet in place. Dropping it removes it.
#[derive(Debug)]
#[must_use]
pub struct Staged(Draft);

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

impl Staged {
    pub(super) fn write(patch: &Patch, destination: &Destination, progress: &mut dyn Progress) -> Result<Self, Error> {
        let source = &*patch.source.contents;
        let plan = plan(patch)?;
        let draft = Draft::new(destination, &source.path)?;
        let is_folder = source.path == source.folder;
        let (mut done, total) = (0, plan.iter().map(Planned::len).sum());
        for (index, shard) in source.shards.iter().enumerate() {
            let tensors: Vec<_> = plan.iter().filter(|tensor| tensor.shard == index).collect();
            let name = if is_folder { &shard.name } else { WEIGHTS_FILE };
            let shown = draft.shown(name);
            draft.write(name, |file| {
                file.write_all(&header(&tensors, &shard.metadata)).map_err(Error::write(&shown))?;
                for tensor in &tensors {
                    progress.update(Step::new("Writing", done, total))?;
                    write_tensor(&patch.source, tensor, file, &shown)?;
                    done += tensor.len();
                }
                Ok(())
            })?;
        }
        if let Some(index) = &source.index {
            draft.write_json(INDEX_FILE, &updated_index(&patch.source, index.clone(), &plan))?;
        }
        for name in if is_folder { side_files(&source.folder)? } else { Vec::new() } {
            let path = source.folder.join(&name);
            let bytes = fs::read(&path).map_err(Error::read(&path))?;
            draft.write_bytes(&name, &bytes)?;
        }
        if let Some(notice) = &patch.notice {
            let path = source.path.join(CARD_FILE);
            let old = if path.is_file() { fs::read(&path).map_err(Error::read(&path))? } else { Vec::new() };
            draft.write_bytes(CARD_FILE, card::with_notice(&old, notice).as_bytes())?;
        }
        if let Some(config) = Some(config(patch)).filter(|config| !config.is_empty()) {
            draft.write_json(DRAFT_CONFIG, &config)?;
        }
        progress.update(Step::new("Writing", total, total))?;
        Ok(Self(draft))
    }

    /// Opens what was written.
    pub fn checkpoint(&self) -> Result<Checkpoint, Error> {
        Checkpoint::with_optional_config(self.0.path(), DRAFT_CONFIG)
    }

    /// Adds the report, and moves the folder to its destination.
    pub fn commit(self, report: &impl serde::Serialize) -> Result<(), Error> {
        let draft = self.0;
        draft.write_json(REPORT_FILE, report)?;
        draft.sync()?;
        let config = draft.path().join(DRAFT_CONFIG);
        if config.exists() {
            fs::rename(config, draft.path().join(CONFIG_FILE)).map_err(Error::write(&draft.shown(CONFIG_FILE)))?;
        }
        draft.commit()
    }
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
            Change::Set(values) => (if old.is_some() { source.float(name)? } else { Float::F32 }, values.shape()),
            Change::Derive { from, .. } => (source.float(from)?, source.entry(from)?.info.shape.as_slice()),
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
    let values = match tensor.change {
        None if tensor.dtype == source.entry(tensor.name)?.info.dtype => {
            return copy_tensor(source, tensor, file, shown);
        }
        None => source.values(tensor.name)?.into(),
        Some(Change::Set(values)) => values.as_standard_layout(),
        Some(Change::Derive { from, edit }) => {
            let mut values = source.values(from)?;
            edit(values.view_mut());
            values.into()
        }
    };
    let values = values.as_slice().expect("standard layout");
    let float = Float::of(tensor.dtype).expect("only floats are converted");
    if let Some(index) = tensor.change.and_then(|_| first_beyond(values, float.max())) {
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
    let mut reader = source.reader(tensor.name)?;
    let mut buffer = vec![0; CHUNK.min(tensor.len())];
    for start in (0..tensor.len()).step_by(CHUNK) {
        let chunk = &mut buffer[..CHUNK.min(tensor.len() - start)];
        reader.read_exact(chunk).map_err(Error::read(&source.file_of(tensor.name)))?;
        file.write_all(chunk).map_err(Error::write(shown))?;
    }
    Ok(())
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

fn config(patch: &Patch) -> Map<String, Value> {
    let mut config = patch.source.config().clone();
    if patch.dtype == Dtype::F32 {
        // `transformers` loads in the type that the config names, which would round the edit after all.
        for key in ["dtype", "torch_dtype"] {
            if let Some(value) = config.get_mut(key) {
                *value = "float32".into();
            }
        }
    }
    config.extend(patch.config.clone());
    config
}

/// Tokenizer, template, generation and licence files.
fn side_files(folder: &Path) -> Result<Vec<String>, Error> {
    const TEMPLATES: &str = "additional_chat_templates";
    let list = |folder: &Path| {
        let entries = fs::read_dir(folder).map_err(Error::read(folder))?.flatten();
        Ok::<Vec<_>, Error>(
            entries.filter(|entry| entry.path().is_file()).flat_map(|entry| entry.file_name().into_string()).collect(),
        )
    };
    let is_licence =
        |name: &str| ["licen", "notice", "copying"].iter().any(|start| name.to_lowercase().starts_with(start));
    let mut names = list(folder)?;
    names.retain(|name| SIDE_FILES.contains(&name.as_str()) || is_licence(name));
    if folder.join(TEMPLATES).is_dir() {
        names.extend(list(&folder.join(TEMPLATES))?.iter().map(|name| format!("{TEMPLATES}/{name}")));
    }
    Ok(names)
}
