//! The object store, which holds what is too large for Temporal.
//!
//! An object is named by its SHA-256, and a reference is its whole URL. So only a writer needs to be told
//! where the store is, and a reader can tell that it got what was written.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use planrail_core::sha256;
use temporalio_common::data_converters::{PayloadCodec, PayloadConversionError, SerializationContextData};
use temporalio_common::protos::temporal::api::common::v1::Payload;
use url::Url;

use crate::error::Error;
use crate::messages::{convert_payload_error, create_payload};

/// The maximum size of a worker's inline payload. Several must fit in one 4 MB message.
pub const MAX_WORKER_INLINE_BYTES: usize = 512 << 10;

/// The maximum size of a client's inline payload. A client sends one at a time, and may have no store.
pub const MAX_CLIENT_INLINE_BYTES: usize = 1900 << 10;

const REFERENCE_ENCODING: &str = "planrail/reference";

type Bucket = (Arc<dyn ObjectStore>, Path);

#[derive(Clone)]
pub struct Store {
    /// The URL prefix of new objects, without a trailing `/`.
    base_url: Option<String>,
    max_inline_bytes: usize,
    buckets: Arc<Mutex<HashMap<String, Bucket>>>,
}

impl Store {
    /// `location` is a URL or a directory.
    pub fn new(location: Option<&str>, max_inline_bytes: usize) -> Result<Self, Error> {
        let create_error = |reason| {
            Error::Settings(format!("`{}` cannot be the store: {reason}", location.unwrap_or_default()))
        };
        let store = Self {
            base_url: location.map(parse_store_url).transpose().map_err(create_error)?,
            max_inline_bytes,
            buckets: Arc::default(),
        };
        store
            .base_url
            .as_deref()
            .map(|base_url| store.open_bucket(base_url))
            .transpose()
            .map_err(create_error)?;
        Ok(store)
    }

    /// Stores `bytes` and returns their reference.
    pub async fn put(&self, bytes: Vec<u8>) -> Result<String, String> {
        let create_no_store_error =
            || format!("{} bytes are too many for Temporal; set `PLANRAIL_STORE`", bytes.len());
        let base_url = self.base_url.as_deref().ok_or_else(create_no_store_error)?;
        let put = async {
            if let Ok(url) = Url::parse(base_url)
                && url.scheme() == "file"
                && let Ok(directory) = url.to_file_path()
            {
                create_private_directory(directory).await.map_err(|error| error.to_string())?;
            }
            let ((bucket, prefix), name) = (self.open_bucket(base_url)?, sha256(&bytes));
            bucket.put(&prefix.join(name.as_str()), bytes.into()).await.map_err(|error| error.to_string())?;
            Ok(format!("{base_url}/{name}"))
        };
        put.await.map_err(|reason: String| format!("cannot write to the store `{base_url}`: {reason}"))
    }

    pub async fn get(&self, reference: &str) -> Result<Vec<u8>, String> {
        let get = async {
            let (base_url, name) = reference.rsplit_once('/').ok_or("it is not a reference")?;
            let (bucket, prefix) = self.open_bucket(base_url)?;
            let object = async { bucket.get(&prefix.join(name)).await?.bytes().await };
            let bytes = object.await.map_err(|error| error.to_string())?;
            if sha256(&bytes) == name { Ok(bytes.into()) } else { Err("it has been changed".to_owned()) }
        };
        get.await.map_err(|reason| format!("cannot read `{reference}` from the store: {reason}"))
    }

    /// The content of the object `name`. It is created with `initial_content` unless it exists.
    pub async fn get_or_create(&self, name: &str, initial_content: Vec<u8>) -> Result<Vec<u8>, String> {
        let base_url = self.base_url.as_deref().ok_or("there is no store; set `PLANRAIL_STORE`")?;
        let (bucket, prefix) = self.open_bucket(base_url)?;
        let path = prefix.join(name);
        let read = async {
            match bucket.put_opts(&path, initial_content.into(), object_store::PutMode::Create.into()).await {
                Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => {
                    bucket.get(&path).await?.bytes().await
                }
                Err(error) => Err(error),
            }
        };
        read.await
            .map(Vec::from)
            .map_err(|error| format!("cannot read or create `{name}` in the store `{base_url}`: {error}"))
    }

    fn open_bucket(&self, base_url: &str) -> Result<Bucket, String> {
        let mut buckets = self.buckets.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bucket) = buckets.get(base_url) {
            return Ok(bucket.clone());
        }
        let url = Url::parse(base_url).map_err(|error| error.to_string())?;
        let (bucket, prefix) =
            object_store::parse_url_opts(&url, list_cloud_variables()).map_err(|error| error.to_string())?;
        let bucket: Arc<dyn ObjectStore> = match url.scheme() {
            // A history must not outlast what it refers to.
            "file" => Arc::new(LocalFileSystem::new().with_fsync(true)),
            "memory" => return Err("other processes could not read it".to_owned()),
            _ => bucket.into(),
        };
        Ok(buckets.entry(base_url.to_owned()).or_insert((bucket, prefix)).clone())
    }

    async fn offload_payload(self, payload: Payload) -> Result<Payload, PayloadConversionError> {
        if payload.data.len() <= self.max_inline_bytes {
            return Ok(payload);
        }
        Ok(create_payload(
            REFERENCE_ENCODING,
            self.put(payload.data).await.map_err(convert_payload_error)?.into(),
        ))
    }

    /// Every payload that can be large is JSON.
    pub async fn load_payload(self, payload: Payload) -> Result<Payload, PayloadConversionError> {
        if payload.metadata.get("encoding").is_none_or(|encoding| encoding != REFERENCE_ENCODING.as_bytes()) {
            return Ok(payload);
        }
        Ok(create_payload(
            "json/plain",
            self.get(&String::from_utf8_lossy(&payload.data)).await.map_err(convert_payload_error)?,
        ))
    }
}

type Converted = BoxFuture<'static, Result<Vec<Payload>, PayloadConversionError>>;

impl PayloadCodec for Store {
    fn encode(&self, _: &SerializationContextData, payloads: Vec<Payload>) -> Converted {
        try_join_all(payloads.into_iter().map(|payload| self.clone().offload_payload(payload))).boxed()
    }

    fn decode(&self, _: &SerializationContextData, payloads: Vec<Payload>) -> Converted {
        try_join_all(payloads.into_iter().map(|payload| self.clone().load_payload(payload))).boxed()
    }
}

fn parse_store_url(location: &str) -> Result<String, String> {
    let url = if location.contains("://") {
        Url::parse(location).map_err(|error| error.to_string())?
    } else {
        let directory = std::path::absolute(location).map_err(|error| error.to_string())?;
        Url::from_file_path(directory).map_err(|()| "it is not a directory path")?
    };
    if url.password().is_some() || url.query().is_some() {
        return Err("histories would hold its credentials; give those in the environment".to_owned());
    }
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

/// Lists the cloud providers' variables. Any other, such as a bare `TOKEN`, belongs to another program.
fn list_cloud_variables() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .filter(|(name, _)| ["AWS_", "AZURE_", "GOOGLE_"].iter().any(|cloud| name.starts_with(cloud)))
}

async fn create_private_directory(directory: PathBuf) -> std::io::Result<()> {
    let mut builder = tokio::fs::DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(directory).await
}
