//! Fills the standard cache with the files that trimtab reads or copies, and no others.
//!
//! The config comes first, since it pins the commit. The weights come last, and only then does the revision point at
//! the commit, so a run that fails or is killed leaves the revision on a whole snapshot or on none.

mod blob;
mod cache;
mod client;
mod fault;

use std::path::{Path, PathBuf};

use trimtab_core::checkpoint::{Checkpoint, WeightsFile, files, read_json};
use trimtab_core::progress::Progress;

use super::repository::{CONFIGS, Repository};
use crate::Error;
use client::{Client, Listing, Metadata};
use fault::{Fault, retried};

/// What the hub says of a revision.
pub(super) enum Found {
    /// The commit that it stands for, whose config is now in the cache.
    Commit(Box<Download>),
    /// Nothing, so this whole snapshot of the cache serves.
    Cached(PathBuf),
}

/// A commit whose files are being fetched.
pub(super) struct Download {
    repository: Repository,
    commit: String,
    client: Client,
    /// `None` if the hub does not list its files. They are then asked for by their usual names.
    listing: Option<Listing>,
    /// If the snapshot had its weights from the start, the client for questions that need no answer.
    impatient: Option<Client>,
}

pub(super) fn find(repository: &Repository, progress: &mut dyn Progress) -> Result<Found, Error> {
    let cached = repository.cached().filter(|folder| is_whole(folder));
    let client = Client::new(&repository.id, cached.is_none());
    let mut ask = |name| {
        let ask = || client.metadata(&repository.revision, name);
        if cached.is_some() { ask() } else { retried(progress, ask) }.and_then(with_commit).map(|found| (name, found))
    };
    let answer = match ask(files::CONFIG) {
        Err(absent @ Fault::NoFile { .. }) => ask(files::ADAPTER_CONFIG).map_err(|fault| match fault {
            Fault::NoFile { .. } => absent,
            fault => fault,
        }),
        answer => answer,
    };
    let (name, config) = match (answer, cached) {
        (Ok(config), _) => config,
        (Err(Fault::Local(error)), _) => return Err(error),
        (Err(fault @ Fault::NoRevision), _) => return Err(repository.unavailable(fault)),
        (Err(Fault::NoFile { certain: true }), _) => {
            return Err(repository.unavailable("its repository on the hub has no config.json"));
        }
        (Err(Fault::NoFile { .. }), None) => {
            return Err(repository.unavailable("the hub has no such model or revision, or that has no config.json"));
        }
        (Err(_), Some(cached)) => return Ok(Found::Cached(cached)),
        (Err(fault), None) => return Err(repository.unavailable(fault)),
    };
    Ok(Found::Commit(Box::new(Download::start(repository, name, config, progress)?)))
}

fn with_commit(mut metadata: Metadata) -> Result<(String, Metadata), Fault> {
    match metadata.commit.take().filter(|commit| cache::is_plain_name(commit)) {
        Some(commit) => Ok((commit, metadata)),
        None => Err(Fault::Invalid("the answer names no commit, so it is not a hub's; check HF_ENDPOINT".into())),
    }
}

/// Whether a snapshot has its weights. Those of an adapter are fetched last.
fn is_whole(folder: &Path) -> bool {
    match folder.join(files::ADAPTER_CONFIG).exists() {
        true => Checkpoint::open_weights(folder.join(files::ADAPTER_WEIGHTS)).is_ok(),
        false => Checkpoint::open(folder).is_ok(),
    }
}

/// Whether a file is the card, a licence or the report of an edit. A later edit carries those on, but the model runs
/// without them.
fn is_terms(name: &str) -> bool {
    name == files::CARD || name == trimtab_core::output::REPORT_FILE || files::is_licence(name)
}

impl Download {
    /// Fetches the file that named the commit.
    fn start(
        repository: &Repository,
        name: &str,
        (commit, metadata): (String, Metadata),
        progress: &mut dyn Progress,
    ) -> Result<Self, Error> {
        let is_whole = is_whole(&repository.snapshot(&commit));
        let download = Self {
            repository: repository.clone(),
            commit,
            client: Client::new(&repository.id, true),
            listing: None,
            impatient: is_whole.then(|| Client::new(&repository.id, false)),
        };
        download.add(vec![(name, metadata)], progress)?;
        Ok(download)
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.repository.snapshot(&self.commit)
    }

    /// Fetches the tokenizer, the templates, the card and the licences.
    pub(super) fn small_files(&mut self, progress: &mut dyn Progress) -> Result<(), Error> {
        self.listing = match self.ask(progress, |client| client.listing(&self.commit)) {
            Ok(listing) => Some(listing).filter(|listing| CONFIGS.iter().any(|name| listing.contains_key(*name))),
            Err(fault) if self.impatient.is_none() && fault.is_transient() || matches!(fault, Fault::Local(_)) => {
                return Err(self.failed("the list of files", fault));
            }
            Err(_) => None,
        };
        let usual = files::SIDE_FILES.iter().chain(files::LICENCES).chain(&[files::CARD, files::ADAPTER_CONFIG]);
        let is_wanted = |name: &&str| files::is_side_file(name) || is_terms(name) || *name == files::ADAPTER_CONFIG;
        let names: Vec<&str> = match &self.listing {
            Some(listing) => listing.keys().map(String::as_str).filter(is_wanted).collect(),
            None => usual.copied().collect(),
        };
        let mut found = Vec::new();
        for name in names.into_iter().filter(|name| !self.is_cached(name)) {
            match self.ask(progress, |client| client.metadata(&self.commit, name)) {
                Ok(metadata) => found.push((name, metadata)),
                // A mirror may list terms that it does not serve. No absence is recorded, so each run asks again.
                Err(Fault::NoFile { .. }) if self.listing.is_none() || is_terms(name) => {}
                Err(fault @ Fault::Local(_)) => return Err(self.failed(name, fault)),
                // The snapshot is not known to lack anything, so it serves as it does while the hub is down.
                Err(_) if self.impatient.is_some() && self.listing.is_none() => break,
                Err(_) if self.impatient.is_some() && is_terms(name) => {}
                Err(fault) => return Err(self.failed(name, fault)),
            }
        }
        self.add(found, progress)
    }

    /// Fetches the weights of any adapter, and `with_model` those of the model. It then points the revision at the
    /// snapshot, which is whole.
    pub(super) fn finish(&self, with_model: bool, progress: &mut dyn Progress) -> Result<(), Error> {
        let folder = self.folder();
        if with_model {
            let config = read_json(&folder.join(files::CONFIG))?;
            let weights = WeightsFile::find(&folder, &config, |name| self.exists(name, progress))?;
            if let WeightsFile::Index(index) = &weights {
                self.require(std::slice::from_ref(index), progress)?;
            }
            self.require(&weights.shards(&folder)?, progress)?;
        }
        if folder.join(files::ADAPTER_CONFIG).exists() {
            self.require(&[files::ADAPTER_WEIGHTS.into()], progress)?;
        }
        self.repository.point_at(&self.commit, progress).map_err(|fault| self.failed("the revision", fault))
    }

    /// Makes a request once if the snapshot is whole, and otherwise until the hub answers.
    fn ask<T>(&self, progress: &mut dyn Progress, request: impl Fn(&Client) -> Result<T, Fault>) -> Result<T, Fault> {
        self.impatient.as_ref().map_or_else(|| retried(progress, || request(&self.client)), &request)
    }

    fn cached_size(&self, name: &str) -> Option<u64> {
        self.folder().join(name).metadata().ok().map(|metadata| metadata.len())
    }

    /// Whether the snapshot has a file, at the size that the listing gives.
    fn is_cached(&self, name: &str) -> bool {
        let listed = self.listing.as_ref().and_then(|listing| *listing.get(name)?);
        self.cached_size(name).is_some_and(|size| listed.is_none_or(|listed| size == listed))
    }

    pub(super) fn exists(&self, name: &str, progress: &mut dyn Progress) -> Result<bool, Error> {
        if let Some(listing) = &self.listing {
            return Ok(listing.contains_key(name));
        }
        if self.impatient.is_some() {
            return Ok(self.is_cached(name));
        }
        match self.ask(progress, |client| client.metadata(&self.commit, name)) {
            Err(Fault::NoFile { .. }) => Ok(false),
            answer => answer.map(|_| true).map_err(|fault| self.failed(name, fault)),
        }
    }

    fn require(&self, names: &[String], progress: &mut dyn Progress) -> Result<(), Error> {
        let mut found = Vec::new();
        for name in names.iter().filter(|name| !self.is_cached(name)) {
            let metadata = self.ask(progress, |client| client.metadata(&self.commit, name));
            found.push((name.as_str(), metadata.map_err(|fault| self.failed(name, fault))?));
        }
        self.add(found, progress)
    }

    /// Puts files into the snapshot, if the disk has room for them all.
    fn add(&self, found: Vec<(&str, Metadata)>, progress: &mut dyn Progress) -> Result<(), Error> {
        let mut blobs = Vec::new();
        for (name, metadata) in found {
            match (self.cached_size(name), metadata.size) {
                (None, _) => blobs.push(self.repository.blob(&self.commit, name, metadata)),
                // It may be someone's own edit, so it is neither used nor replaced.
                (Some(cached), Some(size)) if cached != size => {
                    let cause = format!(
                        "this cached file has {cached} bytes, but the hub's has {size}; delete it to download it again, \
                         or give its folder as the model to use it as it is"
                    );
                    return Err(trimtab_core::Error::file(&self.folder().join(name), cause).into());
                }
                (Some(_), _) => {}
            }
        }
        self.repository.require_room(&blobs)?;
        for blob in &blobs {
            self.repository.add(blob, &self.client, progress).map_err(|fault| self.failed(&blob.name, fault))?;
        }
        Ok(())
    }

    fn failed(&self, file: &str, fault: Fault) -> Error {
        match fault {
            Fault::Local(error) => error,
            _ => Error::Download { model: self.repository.name(), file: file.into(), cause: fault.to_string() },
        }
    }
}
