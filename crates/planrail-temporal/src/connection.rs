//! The connection settings of a Temporal server.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use temporalio_client::errors::ClientConnectError;
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, IntoRequest, Status};
use temporalio_client::{Client, ClientOptions, ConnectionOptions};
use temporalio_common::data_converters::{DataConverter, DefaultFailureConverter, PayloadConverter};
use temporalio_common::envconfig::load_client_config_profile;
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeNamespaceRequest;

use crate::error::{Error, format_error_chain};
use crate::store::Store;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The namespace, TLS and the API key come from Temporal's own variables and `temporal.toml`.
#[derive(Clone, Debug)]
pub struct Settings {
    /// `HOST:PORT`.
    pub address: String,
    pub task_queue: String,
    /// The object store for large values: a URL such as `s3://bucket/prefix`, or a directory.
    pub store: Option<String>,
    /// The store when none is given and Temporal is on this machine.
    pub local_store: Option<PathBuf>,
}

pub(crate) struct Connection {
    pub client: Client,
    pub store: Store,
}

impl Settings {
    pub(crate) fn with_default_store(self, home: &std::path::Path) -> Self {
        Self { local_store: self.local_store.or_else(|| Some(home.join("store"))), ..self }
    }

    /// Takes the task queue from `TEMPORAL_TASK_QUEUE` and the store from `PLANRAIL_STORE`.
    pub fn from_env(address: impl Into<String>) -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        Self {
            address: address.into(),
            task_queue: variable("TEMPORAL_TASK_QUEUE").unwrap_or_else(|| "planrail".to_owned()),
            // A command may change its working directory after this.
            store: variable("PLANRAIL_STORE").map(|location| match std::path::absolute(&location) {
                Ok(path) if !location.contains("://") => path.display().to_string(),
                _ => location,
            }),
            local_store: None,
        }
    }

    pub(crate) async fn connect(&self, max_inline_bytes: usize) -> Result<Connection, Error> {
        let (options, namespace) = self.load_options()?;
        let store = Store::new(self.get_store_location()?.as_deref(), max_inline_bytes)?;
        let converter = DataConverter::new(
            PayloadConverter::default(),
            DefaultFailureConverter::default(),
            store.clone(),
        );
        let connect = async {
            let client = ClientOptions::new(&namespace).data_converter(converter).build();
            let mut client = Client::connect(options, client).await.map_err(|error| match error {
                ClientConnectError::SystemInfoCallError(status) => self.convert_status(&status),
                ClientConnectError::TonicTransportError(error) => {
                    self.create_unreachable_error(format_error_chain(&error))
                }
                error => self.create_unreachable_error(format_error_chain(&error)),
            })?;
            let request = DescribeNamespaceRequest { namespace: namespace.clone(), ..Default::default() };
            match client.describe_namespace(request.into_request()).await {
                Ok(_) => Ok(Connection { client, store }),
                Err(status) if status.code() == Code::NotFound => {
                    Err(Error::Settings(format!("Temporal has no namespace `{namespace}`")))
                }
                Err(status) => Err(self.convert_status(&status)),
            }
        };
        let create_timeout_error =
            |_| self.create_unreachable_error(format!("no answer within {} s", CONNECT_TIMEOUT.as_secs()));
        tokio::time::timeout(CONNECT_TIMEOUT, connect).await.map_err(create_timeout_error)?
    }

    /// A local directory is not a valid default when workers may run on several machines.
    pub(crate) fn get_store_location(&self) -> Result<Option<String>, Error> {
        let target = self.load_options()?.0.target;
        let host = target.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let local = self
            .local_store
            .as_ref()
            .filter(|_| is_loopback)
            .map(|directory| directory.display().to_string());
        Ok(self.store.clone().or(local))
    }

    pub(crate) fn convert_status(&self, status: &Status) -> Error {
        match status.code() {
            Code::Unavailable => self.create_unreachable_error(status.message().to_owned()),
            code if status.message().is_empty() => Error::Failed(code.to_string()),
            _ => Error::Failed(status.message().to_owned()),
        }
    }

    fn create_unreachable_error(&self, reason: String) -> Error {
        Error::Unreachable { address: self.address.clone(), reason }
    }

    fn load_options(&self) -> Result<(ConnectionOptions, String), Error> {
        let create_error = |error| {
            Error::Settings(format!(
                "cannot use Temporal at `{}`: {}",
                self.address,
                format_error_chain(&error)
            ))
        };
        let mut profile = load_client_config_profile(Default::default(), None).map_err(create_error)?;
        profile.address = Some(self.address.clone());
        let namespace = profile.namespace.clone().unwrap_or_else(|| "default".to_owned());
        Ok((profile.try_into().map_err(create_error)?, namespace))
    }
}
