//! A keyed hash of a server's resolved definition. The key prevents brute-forcing a secret from a stored hash.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::ServerError;
use crate::config::{OAuthConfig, ServerConfig};
use planrail_util::private_file;

const HASH_LENGTH: usize = 32;

/// The hash key, which is read or created on first use.
pub struct DefinitionKey {
    path: PathBuf,
    key: OnceLock<[u8; blake3::KEY_LEN]>,
    is_shared: AtomicBool,
}

impl DefinitionKey {
    pub fn new(data_directory: &Path) -> Self {
        Self {
            path: data_directory.join("definitions.key"),
            key: OnceLock::new(),
            is_shared: AtomicBool::new(false),
        }
    }

    /// Hashes every field that decides which program, data or account a call reaches.
    pub fn hash_definition(
        &self,
        config: &ServerConfig,
        login_id: Option<&str>,
    ) -> Result<String, ServerError> {
        let ServerConfig { command, args, env, cwd, url, headers, oauth, .. } = config;
        let OAuthConfig { client_id, client_secret, .. } = oauth;
        let directory = cwd.as_deref().filter(|_| command.is_some()).map(Path::to_string_lossy);
        let definition = json!([command, args, env, directory, url, headers, client_id, client_secret]);
        // Workers that share a key have separate logins, and must still agree on the hash.
        let login_id = login_id.filter(|_| !self.is_shared.load(Ordering::Relaxed)).unwrap_or_default();
        let hash = blake3::keyed_hash(self.get_key()?, format!("{definition}{login_id}").as_bytes());
        Ok(format!("{:.HASH_LENGTH$}", hash.to_hex().as_str()))
    }

    fn get_key(&self) -> Result<&[u8; blake3::KEY_LEN], ServerError> {
        if let Some(key) = self.key.get() {
            return Ok(key);
        }
        let material = self
            .read_or_create_file()
            .map_err(|cause| ServerError::DefinitionKey { path: self.path.clone(), cause })?;
        Ok(self.key.get_or_init(|| derive_key(&material)))
    }

    /// Uses `material` instead of the key file, unless a key is already in use.
    pub fn set_shared_key(&self, material: &[u8]) {
        self.is_shared.store(true, Ordering::Relaxed);
        self.key.get_or_init(|| derive_key(material));
    }

    fn read_or_create_file(&self) -> io::Result<Vec<u8>> {
        match std::fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            read => return read,
        }
        let mut material = [0; blake3::KEY_LEN];
        getrandom::fill(&mut material).map_err(io::Error::other)?;
        private_file::create_if_missing(&self.path, &material)?;
        std::fs::read(&self.path)
    }
}

fn derive_key(material: &[u8]) -> [u8; blake3::KEY_LEN] {
    blake3::derive_key("planrail server definitions", material)
}
