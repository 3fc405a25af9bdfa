//! Caches each server's tool list on disk, so that a plan can be written and checked before any server starts. The
//! protocol era is cached too, so that a legacy server is not probed at every start.

use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use planrail_core::sha256;
use planrail_lang::ToolSpec;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::handshake::Era;
use crate::config::ServerConfig;

/// An upgraded server still accepts `initialize`, so only another probe detects the upgrade.
const LEGACY_ERA_TTL: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Increases when `ToolSpec` gains a field, since an older entry would make an unchanged tool look changed.
const CACHE_FORMAT: u32 = 2;

pub struct CatalogCache(PathBuf);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct EraRecord {
    era: Era,
    probed_at: Timestamp,
}

impl CatalogCache {
    /// The file name is a hash of every field of `config` that can change the tools. `config` itself is not stored.
    pub fn new(data_directory: &Path, name: &str, config: &ServerConfig) -> Self {
        let ServerConfig { command, args, env, url, headers, .. } = config;
        // Relative paths in `args` depend on the working directory.
        let directory = command
            .as_ref()
            .and_then(|_| std::path::absolute(config.cwd.as_deref().unwrap_or(Path::new("."))).ok());
        let directory = directory.as_deref().map(Path::to_string_lossy);
        let definition = json!([
            env!("CARGO_PKG_VERSION"),
            CACHE_FORMAT,
            name,
            command,
            args,
            env,
            directory,
            url,
            headers
        ]);
        Self(data_directory.join("catalogues").join(format!("{}.json", sha256(definition.to_string()))))
    }

    pub fn read_tools(&self) -> Option<Vec<ToolSpec>> {
        serde_json::from_slice(&std::fs::read(&self.0).ok()?).ok()
    }

    pub fn read_era(&self) -> Option<Era> {
        let EraRecord { era, probed_at } =
            serde_json::from_slice(&std::fs::read(self.get_era_path()).ok()?).ok()?;
        (era == Era::Stateless || Timestamp::now().duration_since(probed_at) < LEGACY_ERA_TTL).then_some(era)
    }

    pub fn write_era(&self, era: Era) {
        if let Ok(bytes) = serde_json::to_vec(&EraRecord { era, probed_at: Timestamp::now() }) {
            let _ = planrail_util::private_file::write(&self.get_era_path(), &bytes);
        }
    }

    pub fn remove_era(&self) {
        let _ = std::fs::remove_file(self.get_era_path());
    }

    fn get_era_path(&self) -> PathBuf {
        self.0.with_extension("era")
    }

    /// Ignores I/O errors, since a missing cache entry only delays the next start.
    pub fn write_tools(&self, tools: &[ToolSpec]) {
        if let Ok(bytes) = serde_json::to_vec(tools)
            && std::fs::read(&self.0).ok().as_ref() != Some(&bytes)
        {
            let _ = planrail_util::private_file::write(&self.0, &bytes);
        }
    }
}
