//! Reads the files that accompany a goal.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use planrail::Attachment;

use super::errors::UsageError;

/// Appends the files at `paths` to `attachments`. After an error, `attachments` is unchanged.
pub async fn add_files(attachments: &mut Vec<Attachment>, paths: Vec<PathBuf>) -> Result<()> {
    let mut extended = attachments.clone();
    // Uses a blocking thread, so that a signal can interrupt a read that blocks.
    let read_task = tokio::task::spawn_blocking(move || {
        for path in paths {
            let used_bytes: usize = extended.iter().map(Attachment::get_byte_count).sum();
            let attachment = read_file(&path, Attachment::MAX_TOTAL_BYTES.saturating_sub(used_bytes));
            extended
                .push(attachment.map_err(|error| format!("cannot attach `{}`: {error}", path.display()))?);
        }
        Attachment::validate_all(&extended).map_err(|error| error.to_string())?;
        Ok(extended)
    });
    *attachments = read_task.await?.map_err(UsageError)?;
    Ok(())
}

fn read_file(path: &Path, max_bytes: usize) -> io::Result<Attachment> {
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > max_bytes {
        let limit = Attachment::MAX_TOTAL_BYTES / 1_000_000;
        return Err(io::Error::other(format!("a goal's attachments are limited to {limit} MB in total")));
    }
    Ok(Attachment::from_bytes(path.file_name().unwrap_or_default().to_string_lossy(), &bytes))
}
