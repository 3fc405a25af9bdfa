//! The journal's error types. Each message names the remedy.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rusqlite::ErrorCode;

use super::database;

/// The journal could not be read or written. Its previous content is unchanged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's comment and message describe its fields")]
pub enum JournalError {
    /// The disk or the quota of this home directory is full.
    #[error("the disk that holds `{}` is full; free some space, and then resume any run that stopped", .0.display())]
    Full(PathBuf),
    /// The home directory or a file in it is not writable.
    #[error("cannot write to `{}` ({detail}); set `PLANRAIL_HOME` to a writable directory", .home.display())]
    Unwritable { home: PathBuf, detail: String },
    /// The file is corrupt, or a record does not match its checksum.
    #[error("the journal `{}` is damaged ({detail}); restore it from a backup, or move it away to start a new one", .path.display())]
    Damaged { path: PathBuf, detail: String },
    /// The file's format or a run's evaluator version is newer than this version's.
    #[error("the journal `{}` was written by a newer Planrail ({detail}); upgrade to use it", .path.display())]
    Newer { path: PathBuf, detail: String },
    /// Any other storage error.
    #[error("cannot use the journal `{}`: {detail}", .path.display())]
    Other { path: PathBuf, detail: String },
}

/// A [`JournalError`] without the journal's path.
#[derive(Debug, thiserror::Error)]
pub(super) enum StorageError {
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("{0}")]
    Damaged(String),
    #[error("{0}")]
    Newer(String),
    #[error("{0}")]
    InUse(String),
    /// The journal is open read-only because of this error.
    #[error(transparent)]
    ReadOnly(JournalError),
}

impl StorageError {
    pub fn to_journal_error(&self, home: &Path) -> JournalError {
        let (path, detail) = (home.join(database::FILE_NAME), self.to_string());
        let unwritable = |detail| JournalError::Unwritable { home: home.to_owned(), detail };
        match self {
            Self::Sql(rusqlite::Error::QueryReturnedNoRows) => {
                JournalError::Other { path, detail: "the run is no longer there".into() }
            }
            Self::Sql(error) => match error.sqlite_error_code() {
                Some(ErrorCode::DiskFull) => JournalError::Full(home.to_owned()),
                Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied) => {
                    unwritable(detail)
                }
                // An error without a code is a failed conversion: a column has a value of the wrong type.
                Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => {
                    JournalError::Damaged { path, detail }
                }
                Some(ErrorCode::SystemIoFailure) => JournalError::Other {
                    path,
                    detail: format!("{detail}; the disk may be full, over its quota or failing"),
                },
                Some(_) => JournalError::Other { path, detail },
            },
            Self::Io(error) => match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => JournalError::Full(home.to_owned()),
                _ => unwritable(detail),
            },
            Self::Json(_) | Self::Damaged(_) => JournalError::Damaged { path, detail },
            Self::Newer(_) => JournalError::Newer { path, detail },
            Self::ReadOnly(error) => error.clone(),
            Self::InUse(_) => JournalError::Other { path, detail },
        }
    }
}
