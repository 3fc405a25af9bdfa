//! Passes a run's secrets from a client to workers, although Temporal stores every message.
//!
//! Each worker generates an HPKE (RFC 9180) key pair in memory, and publishes the public key in its poller identity.
//! A client encrypts the secrets for each worker that it knows of, bound to the run's id. Nothing can decrypt
//! that ciphertext once those processes have exited.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use planrail::RunSecrets;
use planrail_core::RunId;
use rustls::crypto::aws_lc_rs::hpke::DH_KEM_X25519_HKDF_SHA256_AES_256 as SUITE;
use rustls::crypto::hpke::{EncapsulatedSecret, Hpke, HpkePrivateKey, HpkePublicKey};
use serde::{Deserialize, Serialize};

use crate::error::Error;

const HPKE_INFO: &[u8] = b"planrail run secrets";
/// Precedes the public key in a worker's identity.
const KEY_SEPARATOR: &str = " key=";

pub struct WorkerKey {
    /// In base64.
    pub public_key: String,
    private_key: HpkePrivateKey,
}

/// By a worker's public key, the encapsulated key and the ciphertext, all in base64.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SealedSecrets(BTreeMap<String, (String, String)>);

impl WorkerKey {
    pub fn generate() -> Result<Self, Error> {
        let (public_key, private_key) = SUITE.generate_key_pair().map_err(convert_crypto_error)?;
        Ok(Self { public_key: BASE64.encode(public_key.0), private_key })
    }

    /// The SDK's default identity, followed by the public key.
    pub fn format_identity(&self) -> String {
        let host = gethostname::gethostname();
        format!("{}@{}{KEY_SEPARATOR}{}", std::process::id(), host.display(), self.public_key)
    }

    /// Returns `None` unless `sealed` was encrypted for this worker and for `run`.
    pub fn open_secrets(&self, run: &RunId, sealed: &SealedSecrets) -> Option<RunSecrets> {
        let (key, ciphertext) = sealed.0.get(&self.public_key)?;
        let (key, ciphertext) =
            (EncapsulatedSecret(BASE64.decode(key).ok()?), BASE64.decode(ciphertext).ok()?);
        let json = SUITE.open(&key, HPKE_INFO, run.0.as_bytes(), &ciphertext, &self.private_key).ok()?;
        serde_json::from_slice(&json).ok()
    }
}

impl SealedSecrets {
    /// Encrypts `secrets` for each of the workers' `public_keys`.
    pub fn seal(run: &RunId, secrets: &RunSecrets, public_keys: &BTreeSet<String>) -> Result<Self, Error> {
        let json = serde_json::json!(BTreeMap::from_iter(secrets.iter())).to_string();
        let entries = public_keys.iter().map(|encoded_key| {
            let public_key = HpkePublicKey(BASE64.decode(encoded_key).map_err(convert_crypto_error)?);
            let (key, ciphertext) = SUITE
                .seal(HPKE_INFO, run.0.as_bytes(), json.as_bytes(), &public_key)
                .map_err(convert_crypto_error)?;
            Ok((encoded_key.to_owned(), (BASE64.encode(key.0), BASE64.encode(ciphertext))))
        });
        match Self(entries.collect::<Result<_, Error>>()?) {
            sealed if sealed.is_empty() => Err(convert_crypto_error("no worker on the task queue has a key")),
            sealed => Ok(sealed),
        }
    }

    pub fn has_worker(&self, public_key: &str) -> bool {
        self.0.contains_key(public_key)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns only the entry for `public_key`, so that an activity's input does not grow with the number of workers.
    pub fn select_worker(&self, public_key: &str) -> Self {
        Self(
            self.0
                .get_key_value(public_key)
                .map(|(key, entry)| (key.clone(), entry.clone()))
                .into_iter()
                .collect(),
        )
    }
}

/// Returns the public key in a worker's `identity`, if it has one.
pub fn parse_public_key(identity: &str) -> Option<String> {
    Some(identity.rsplit_once(KEY_SEPARATOR)?.1.to_owned())
}

fn convert_crypto_error(error: impl std::fmt::Display) -> Error {
    Error::Failed(format!("cannot encrypt a run's secrets for the workers: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_workers_decrypt_and_only_for_the_run() {
        let [first, second, later] = [(); 3].map(|()| WorkerKey::generate().unwrap());
        let (run, secrets) = (RunId("a".into()), RunSecrets::from_iter([("token", "token-of-alice")]));
        let identities = [first.format_identity(), second.format_identity(), "1@old".into()];
        let public_keys = identities.iter().filter_map(|identity| parse_public_key(identity)).collect();
        let sealed = SealedSecrets::seal(&run, &secrets, &public_keys).unwrap();
        assert_eq!(first.open_secrets(&run, &sealed), Some(secrets.clone()));
        assert_eq!(second.open_secrets(&run, &sealed.select_worker(&second.public_key)), Some(secrets));
        assert_eq!(later.open_secrets(&run, &sealed), None);
        assert_eq!(first.open_secrets(&RunId("b".into()), &sealed), None);
    }
}
