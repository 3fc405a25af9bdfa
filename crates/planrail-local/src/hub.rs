//! Downloads from the Hugging Face hub, into the cache that its other clients share.

use std::error::Error;
use std::iter;
use std::path::PathBuf;
use std::sync::OnceLock;

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError, HFRepositorySync, RepoTypeModel};
use indicatif::ProgressBar;

use crate::error::LoadError;
use crate::progress;

/// A smaller file downloads too quickly for a progress bar.
const MIN_PROGRESS_BAR_BYTES: u64 = 20_000_000;

/// One commit of a model's repository.
pub(crate) struct Repo {
    pub files: Vec<String>,
    id: String,
    commit: Option<String>,
    client: HFRepositorySync<RepoTypeModel>,
}

impl Repo {
    pub fn open(id: &str, endpoint: Option<&str>) -> Result<Self, LoadError> {
        let mut builder = HFClient::builder().retry_max_attempts(3);
        if let Some(endpoint) = endpoint {
            builder = builder.endpoint(endpoint);
        }
        let (owner, name) = hf_hub::split_id(id);
        let client = builder.build_sync().map_err(|error| convert_hub_error(id, &error))?.model(owner, name);
        let info = client.info().send().map_err(|error| match error {
            // For an unauthorized client, the hub does not distinguish a private repository from a missing one.
            HFError::RepoNotFound { .. } | HFError::AuthRequired { .. } => LoadError::NotFound(format!(
                "there is no model `{id}` on the hub or on disk. If it is private, set `HF_TOKEN`"
            )),
            error => convert_hub_error(id, &error),
        })?;
        let files = info.siblings.into_iter().flatten().map(|file| file.rfilename).collect();
        Ok(Self { files, id: id.to_owned(), commit: info.sha, client })
    }

    pub fn download(&self, file: &str) -> Result<PathBuf, LoadError> {
        let bar = DownloadBar { message: format!("Downloading {}", self.id), bar: OnceLock::new() };
        let download = self.client.download_file().filename(file).maybe_revision(self.commit.clone());
        download.progress(bar).send().map_err(|error| match error {
            HFError::AuthRequired { .. } | HFError::Forbidden { .. } => {
                LoadError::Gated { repo: self.id.clone() }
            }
            error => convert_hub_error(&self.id, &error),
        })
    }
}

fn convert_hub_error(repo: &str, error: &HFError) -> LoadError {
    let repo = repo.to_owned();
    match error {
        HFError::Request { source, .. } => {
            let causes = iter::successors(Some::<&dyn Error>(source), |&error| error.source());
            LoadError::Network { repo, cause: causes.last().map(ToString::to_string).unwrap_or_default() }
        }
        _ => LoadError::Download { repo, cause: error.to_string() },
    }
}

struct DownloadBar {
    message: String,
    bar: OnceLock<ProgressBar>,
}

impl ProgressHandler for DownloadBar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match (event, self.bar.get()) {
            (DownloadEvent::Start { total_bytes, .. }, _) if *total_bytes >= MIN_PROGRESS_BAR_BYTES => {
                let bar = self
                    .bar
                    .get_or_init(|| progress::create_bar(self.message.clone(), progress::BYTES_TEMPLATE));
                bar.set_length(*total_bytes);
            }
            (DownloadEvent::Progress { files }, Some(bar)) => {
                bar.set_position(
                    files.iter().map(|file| file.bytes_completed).fold(bar.position(), u64::max),
                );
            }
            (DownloadEvent::AggregateProgress { bytes_completed, .. }, Some(bar)) => {
                bar.set_position(*bytes_completed);
            }
            (DownloadEvent::Complete, Some(bar)) => bar.finish_and_clear(),
            _ => {}
        }
    }
}
