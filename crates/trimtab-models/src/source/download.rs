//! Fills the standard cache with the files that trimtab reads or copies, and no others.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFClientSync, HFError};
use trimtab_core::checkpoint::{Checkpoint, files, refuse_adapter, shard_names};
use trimtab_core::progress::{Progress, Step};

use super::repository::Repository;
use crate::Error;
use crate::arch::check_architecture;

/// How long the hub may stay silent when there is a cached copy to fall back on, and when there is none.
const BRIEF: Duration = Duration::from_secs(10);
const PATIENT: Duration = Duration::from_secs(300);

pub(super) fn snapshot(repository: &Repository, progress: &mut dyn Progress) -> Result<PathBuf, Error> {
    let cached = repository.cached().filter(|folder| Checkpoint::open(folder).is_ok());
    let client = HFClient::builder().cache_dir(&repository.cache).retry_max_attempts(3).build_sync();
    let client = client
        .map_err(|error| repository.unavailable(format!("the hub client cannot start (check HF_ENDPOINT): {error}")))?;
    let mut hub = Hub { repository, client, progress };
    match (hub.snapshot(cached.as_deref()), cached) {
        (Err(Error::Unavailable { .. }), Some(cached)) => Ok(cached),
        (result, _) => result,
    }
}

/// The files besides the config and the weights, any of which a model may lack.
fn small_files() -> impl Iterator<Item = &'static str> {
    files::SIDE_FILES.iter().chain(files::LICENCES).copied().chain([files::CARD, files::ADAPTER_CONFIG])
}

struct Hub<'a> {
    repository: &'a Repository,
    client: HFClientSync,
    progress: &'a mut dyn Progress,
}

enum Event {
    Bytes { done: u64, total: u64 },
    Finished(Result<PathBuf, HFError>),
}

struct Forward(Sender<Event>);

impl ProgressHandler for Forward {
    fn on_progress(&self, event: &ProgressEvent) {
        let bytes = match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.last().map(|file| (file.bytes_completed, file.total_bytes))
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, total_bytes, .. }) => {
                Some((*bytes_completed, *total_bytes))
            }
            _ => None,
        };
        if let Some((done, total)) = bytes {
            let _ = self.0.send(Event::Bytes { done, total });
        }
    }
}

impl Hub<'_> {
    fn snapshot(&mut self, cached: Option<&Path>) -> Result<PathBuf, Error> {
        let repository = self.repository;
        // The config pins the commit, and rules out an unsupported model before its weights are fetched.
        let config =
            self.download(files::CONFIG, &repository.revision, if cached.is_some() { BRIEF } else { PATIENT })?;
        let Some(config) = config else {
            if let Some(adapter) = self.download(files::ADAPTER_CONFIG, &repository.revision, PATIENT)? {
                refuse_adapter(adapter.parent().unwrap_or(&adapter))?;
            }
            return Err(repository.unavailable("the hub has no such model or revision"));
        };
        let folder = config.parent().unwrap_or(&config).to_owned();
        check_architecture(&folder)?;
        // Weights come last, so a snapshot that has them is whole.
        for name in small_files() {
            self.optional(&folder, name, if cached == Some(&folder) { BRIEF } else { PATIENT })?;
        }
        refuse_adapter(&folder)?;
        if !self.optional(&folder, files::WEIGHTS, PATIENT)? && self.optional(&folder, files::INDEX, PATIENT)? {
            for name in shard_names(&folder.join(files::INDEX))? {
                self.optional(&folder, &name, PATIENT)?;
            }
        }
        Ok(folder)
    }

    /// Fetches a file of the snapshot in `folder`, and says whether it exists. A commit never changes, so an
    /// absence is remembered, in the cache's usual way. That of weights is not: a mirror may yet gain them.
    fn optional(&mut self, folder: &Path, name: &str, patience: Duration) -> Result<bool, Error> {
        let commit = folder.file_name().unwrap_or_default().to_string_lossy();
        let absent = self.repository.folder().join(".no_exist").join(&*commit);
        if folder.join(name).exists() || absent.join(name).exists() {
            return Ok(folder.join(name).exists());
        }
        let found = self.download(name, &commit, patience)?.is_some();
        if !found && small_files().any(|small| small == name) {
            let _ = fs::create_dir_all(&absent).and_then(|()| fs::write(absent.join(name), ""));
        }
        Ok(found)
    }

    /// The transfer runs on a thread of its own, because hf-hub can neither time out nor be cancelled.
    fn download(&mut self, name: &str, revision: &str, patience: Duration) -> Result<Option<PathBuf>, Error> {
        let (owner, model) = hf_hub::split_id(&self.repository.id);
        let remote = self.client.model(owner, model);
        let (sender, events) = mpsc::channel();
        let (file, revision) = (name.to_owned(), revision.to_owned());
        std::thread::spawn(move || {
            let result =
                remote.download_file().filename(file).revision(revision).progress(Forward(sender.clone())).send();
            let _ = sender.send(Event::Finished(result));
        });
        let stage = format!("Downloading {name}");
        let (mut heard, mut bytes) = (Instant::now(), (0, 0));
        let cause = loop {
            match events.recv_timeout(Duration::from_millis(100)) {
                Ok(Event::Bytes { done, total }) => (heard, bytes) = (Instant::now(), (done as usize, total as usize)),
                Ok(Event::Finished(Ok(path))) => return Ok(Some(path)),
                Ok(Event::Finished(Err(HFError::EntryNotFound { .. }))) => return Ok(None),
                Ok(Event::Finished(Err(error))) => break explain(name, &error),
                Err(RecvTimeoutError::Timeout) if heard.elapsed() < patience => {}
                Err(_) => break format!("the hub stopped answering while {name} was fetched"),
            }
            self.progress.update(Step::new(&stage, bytes.0, bytes.1))?;
        };
        Err(self.repository.unavailable(cause))
    }
}

fn explain(name: &str, error: &HFError) -> String {
    match error {
        HFError::RepoNotFound { .. } | HFError::RevisionNotFound { .. } => {
            "the hub has no such model or revision".into()
        }
        // The hub does not tell a stranger whether a private model exists.
        HFError::AuthRequired { .. } | HFError::Forbidden { .. } => {
            "the hub does not know this id or denies access; a private or gated model needs HF_TOKEN".into()
        }
        HFError::Request { .. } => format!("the hub cannot be reached; check the network and HF_ENDPOINT ({error})"),
        _ => format!("{name} could not be downloaded: {error}"),
    }
}
