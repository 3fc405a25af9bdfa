//! Detects whether a run's driver process is alive.
//!
//! A process that drives runs holds an OS lock on one file, and each of its runs stores that file's name. The lock is
//! released when the process exits, requires no clock, and uses one descriptor for any number of runs. The descriptor
//! is closed on `exec`, so a server that outlives the process does not inherit the lock.

use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::database::acquire_file_lock;
use planrail_util::private_file;

const DIRECTORY_NAME: &str = "drivers";

/// A newer file may have been created and not yet locked.
const MIN_STALE_AGE: Duration = Duration::from_secs(60);

pub struct ProcessLock {
    pub name: String,
    path: PathBuf,
    _lock: File,
}

impl ProcessLock {
    pub fn acquire(home: &Path) -> io::Result<Self> {
        let directory = home.join(DIRECTORY_NAME);
        private_file::create_directory(&directory)?;
        remove_stale_locks(home);
        let name = format!("{}-{:016x}", std::process::id(), RandomState::new().hash_one(()));
        let path = directory.join(&name);
        Ok(Self { _lock: acquire_file_lock(&path)?, name, path })
    }
}

impl Drop for ProcessLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub fn is_alive(home: &Path, name: &str) -> io::Result<bool> {
    match File::open(home.join(DIRECTORY_NAME).join(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        // A shared lock, so that two concurrent checks do not conflict with each other.
        file => match file?.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        },
    }
}

/// Removes the lock files of processes that were killed.
fn remove_stale_locks(home: &Path) {
    for entry in fs::read_dir(home.join(DIRECTORY_NAME)).into_iter().flatten().flatten() {
        let age = entry
            .metadata()
            .and_then(|file| file.modified())
            .ok()
            .and_then(|modified| modified.elapsed().ok());
        if age > Some(MIN_STALE_AGE)
            && is_alive(home, &entry.file_name().to_string_lossy()).is_ok_and(|alive| !alive)
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}
