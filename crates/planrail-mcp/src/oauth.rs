//! OAuth for one HTTP server: stores the tokens and refreshes them.
//!
//! A call never opens a browser. Without a valid token, it fails with a hint to run `planrail login`.

mod browser;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use planrail_core::sha256;
use reqwest::redirect::Policy;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, AuthorizationRequest, AuthorizationSession,
    ClientCredentialsConfig, CredentialStore, InMemoryCredentialStore, OAuthClientConfig, StoredCredentials,
    WWWAuthenticateParams,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use self::browser::Callback;
use super::http::read_text;
use super::secrets::Secrets;
use super::{format_error_chain, lock};
use crate::config::{Grant, OAuthConfig, ServerConfig};
use planrail_util::private_file;

pub struct OAuth {
    server: String,
    url: Url,
    config: OAuthConfig,
    path: PathBuf,
    secrets: Arc<Secrets>,
    /// The `WWW-Authenticate` header of the last rejection, until a new token is obtained.
    challenge: Mutex<Option<String>>,
    /// The time of the last renewal. It is locked during a renewal, so that concurrent calls share one.
    renewed_at: tokio::sync::Mutex<Option<Instant>>,
}

/// The contents of the token file. It is read for each request, because other processes renew the token too.
#[derive(Serialize, Deserialize)]
struct StoredLogin {
    credentials: StoredCredentials,
    /// Unique to one interactive login, and kept by its refreshes. Another login may be another account's.
    #[serde(default)]
    login_id: Option<String>,
    /// From dynamic registration. A secret from the config is not stored.
    client_secret: Option<String>,
    /// Slightly earlier than the expiry that the provider stated.
    expires_at: Option<Timestamp>,
    /// Locates the provider, for a server that publishes no resource metadata.
    challenge: Option<String>,
    /// Scopes that the server requires beyond the granted ones. The next login requests them.
    #[serde(rename = "wanted_scopes")]
    required_scopes: Vec<String>,
}

/// An `rmcp` manager with the provider's metadata, and its token store.
struct Provider {
    manager: AuthorizationManager,
    metadata: AuthorizationMetadata,
    store: InMemoryCredentialStore,
}

impl OAuth {
    /// `None` for a server that has no `url`, or has its own `Authorization` header.
    pub fn new(
        server: &str,
        config: &ServerConfig,
        data_directory: &Path,
        secrets: Arc<Secrets>,
    ) -> Option<Self> {
        let url = Url::parse(config.url.as_deref()?).ok()?;
        let identity = sha256(json!([server, url.as_str(), config.oauth.client_id]).to_string());
        let oauth =
            (!config.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))).then(|| {
                Self {
                    server: server.into(),
                    url,
                    config: config.oauth.clone(),
                    path: data_directory.join("logins").join(format!("{identity}.json")),
                    secrets,
                    challenge: Mutex::default(),
                    renewed_at: tokio::sync::Mutex::default(),
                }
            })?;
        // This registers the stored tokens as secrets, before another server can return them.
        oauth.read_login();
        Some(oauth)
    }

    pub fn get_login_id(&self) -> Option<String> {
        self.read_login()?.login_id
    }

    /// The access token, renewed if it has expired. `None` if there is no login.
    pub async fn get_access_token(self: &Arc<Self>) -> Result<Option<String>, String> {
        let since = Instant::now();
        let mut login = self.read_login();
        if login.as_ref().is_some_and(StoredLogin::has_expired) {
            self.renew_token(since).await?;
            login = self.read_login();
        }
        Ok(login.and_then(|login| login.get_token("access_token")))
    }

    pub fn needs_login(&self) -> bool {
        lock(&self.challenge).is_some()
    }

    /// Records the challenge of a rejected request. Returns the error message for the user.
    pub fn record_challenge(&self, challenge: &str) -> String {
        *lock(&self.challenge) = Some(challenge.into());
        format!("it needs a login; run `planrail login {}`", self.server)
    }

    /// If `challenge` requires more scopes, stores them for the next login and returns the error message.
    pub async fn record_missing_scopes(&self, challenge: &str) -> Option<String> {
        let parameters = Some(WWWAuthenticateParams::parse(challenge, &self.url))
            .filter(|parameters| parameters.is_insufficient_scope())?;
        let scopes: Vec<_> =
            parameters.scope.unwrap_or_default().split_whitespace().map(String::from).collect();
        if let Ok(_guard) = self.lock_file().await
            && let Some(login) = self.read_login()
        {
            let _ = self.write_login(&StoredLogin { required_scopes: scopes.clone(), ..login });
        }
        Some(format!("{} to grant the scopes `{}`", self.record_challenge(challenge), scopes.join(" ")))
    }

    /// Obtains a token without user interaction, unless one was obtained after `since`.
    pub async fn renew_token(self: &Arc<Self>, since: Instant) -> Result<(), String> {
        let oauth = self.clone();
        // A refresh token may be single-use, so the new one is saved even if the caller is cancelled.
        let task = tokio::spawn(async move {
            let stale_token = oauth.read_login().and_then(|login| login.get_token("access_token"));
            let mut renewed_at = oauth.renewed_at.lock().await;
            if renewed_at.is_none_or(|at| at < since) {
                let _guard = oauth.lock_file().await?;
                let login = oauth.read_login();
                if login.as_ref().and_then(|login| login.get_token("access_token")) == stale_token {
                    oauth.fetch_token(login).await?;
                }
                *renewed_at = Some(Instant::now());
            }
            *lock(&oauth.challenge) = None;
            Ok(())
        });
        task.await.map_err(format_error_chain)?.map_err(|error| match error {
            AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_) => {
                let challenge = lock(&self.challenge).clone();
                self.record_challenge(&challenge.unwrap_or_default())
            }
            error => format!("its token could not be renewed: {error}"),
        })
    }

    async fn fetch_token(&self, previous: Option<StoredLogin>) -> Result<(), AuthError> {
        let OAuthConfig { grant, client_id, client_secret, scopes, .. } = self.config.clone();
        if let (Grant::ClientCredentials, Some(client_id), Some(client_secret)) =
            (grant, client_id, client_secret)
        {
            let (mut provider, challenge) = self.discover_provider(previous.as_ref()).await?;
            let resource = Some(self.url.to_string());
            let config = ClientCredentialsConfig::ClientSecret { client_id, client_secret, scopes, resource };
            provider.manager.configure_client_credentials(&config)?;
            provider.manager.exchange_client_credentials(&config).await?;
            return self.save_tokens(&provider.store, None, challenge, Vec::new(), None).await;
        }
        let previous = previous
            .filter(|previous| previous.get_token("refresh_token").is_some())
            .ok_or(AuthError::AuthorizationRequired)?;
        let (mut provider, challenge) = self.discover_provider(Some(&previous)).await?;
        let mut client = OAuthClientConfig::new(&previous.credentials.client_id, self.url.as_str());
        client.client_secret = previous.client_secret.clone().or(self.config.client_secret.clone());
        provider.manager.configure_client(client)?;
        provider.store.save(previous.credentials).await?;
        provider.manager.refresh_token().await?;
        self.save_tokens(
            &provider.store,
            previous.client_secret,
            challenge,
            previous.required_scopes,
            previous.login_id,
        )
        .await
    }

    /// Passes the authorization URL to `open_url`, and waits for the browser's redirect.
    pub async fn login(&self, open_url: impl FnOnce(&str)) -> Result<(), AuthError> {
        let previous = self.read_login();
        let (Provider { mut manager, metadata, store }, challenge) =
            self.discover_provider(previous.as_ref()).await?;
        let callback =
            Callback::listen(self.config.callback_port).await.map_err(AuthError::AuthorizationFailed)?;

        let mut scopes = self.config.scopes.clone();
        if scopes.is_empty() {
            scopes = manager.select_initial_scopes(&[]).await;
        }
        if let Some(previous) = previous.filter(|previous| !previous.required_scopes.is_empty()) {
            scopes.extend(previous.credentials.granted_scopes.into_iter().chain(previous.required_scopes));
            scopes.sort();
            scopes.dedup();
        }

        let mut request =
            AuthorizationRequest::new(&callback.url).with_scopes(&scopes).with_initial_scope_selection();
        (request.client_id, request.client_secret) =
            (self.config.client_id.clone(), self.config.client_secret.clone());
        request.client_metadata_url = (self.config.client_metadata_url.clone()).filter(|_| {
            metadata.additional_fields.get("client_id_metadata_document_supported") == Some(&json!(true))
        });
        // `AuthorizationSession` can register a client, but does not expose the secret that a refresh requires.
        let mut registered_secret = None;
        if request.client_id.is_none() && request.client_metadata_url.is_none() {
            let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
            let client = manager.register_client("Planrail", &callback.url, &scopes).await?;
            registered_secret.clone_from(&client.client_secret);
            (request.client_id, request.client_secret) = (Some(client.client_id), client.client_secret);
        }

        let session = AuthorizationSession::new(manager, request).await.map_err(|(_, error)| error)?;
        let redirect = callback
            .wait_for_redirect(&session.auth_url, open_url)
            .await
            .map_err(AuthError::AuthorizationFailed)?;
        session.handle_callback_url(redirect.as_str()).await?;
        let _guard = self.lock_file().await?;
        let login_id = Timestamp::now().to_string();
        self.save_tokens(&store, registered_secret, challenge, Vec::new(), Some(login_id)).await?;
        *lock(&self.challenge) = None;
        Ok(())
    }

    /// Returns the provider and the challenge that located it.
    async fn discover_provider(
        &self,
        previous: Option<&StoredLogin>,
    ) -> Result<(Provider, Option<String>), AuthError> {
        let challenge = lock(&self.challenge).clone().filter(|challenge| !challenge.is_empty());
        let challenge = challenge.or_else(|| previous?.challenge.clone());
        let mut manager = AuthorizationManager::new(self.url.clone()).await?;
        let metadata = match manager.resolve_metadata_from_challenge(challenge.as_deref()).await {
            Ok(resolution) => resolution.metadata,
            Err(error) => self.fetch_root_metadata(&error).await.ok_or(error)?,
        };
        let store = InMemoryCredentialStore::new();
        manager.set_metadata(metadata.clone());
        manager.set_credential_store(store.clone());
        Ok((Provider { manager, metadata, store }, challenge))
    }

    /// Revision 2025-03-26 puts the metadata at the server's root even if the issuer has a path, which `rmcp` reports
    /// as a mismatch. An issuer with another origin is still rejected.
    async fn fetch_root_metadata(&self, error: &AuthError) -> Option<AuthorizationMetadata> {
        let AuthError::AuthorizationServerMismatch { expected_issuer, received_issuer } = error else {
            return None;
        };
        let root = self.url.join("/").ok().filter(|root| root.as_str() == expected_issuer)?;
        Url::parse(received_issuer).ok().filter(|issuer| issuer.origin() == root.origin())?;
        let client = reqwest::Client::builder()
            .redirect(Policy::none())
            .timeout(Duration::from_secs(30))
            .build()
            .ok()?;
        let response =
            client.get(root.join(".well-known/oauth-authorization-server").ok()?).send().await.ok()?;
        let metadata: AuthorizationMetadata = serde_json::from_str(&read_text(response).await.ok()?).ok()?;
        (metadata.issuer.as_ref() == Some(received_issuer)).then_some(metadata)
    }

    async fn save_tokens(
        &self,
        store: &InMemoryCredentialStore,
        client_secret: Option<String>,
        challenge: Option<String>,
        required_scopes: Vec<String>,
        login_id: Option<String>,
    ) -> Result<(), AuthError> {
        let credentials = store.load().await?.ok_or(AuthError::AuthorizationRequired)?;
        let expires_at = json!(credentials.token_response).get("expires_in").and_then(|seconds| {
            let lifetime = SignedDuration::from_secs(seconds.as_i64()?);
            Timestamp::now().checked_add(lifetime - (lifetime / 10).min(SignedDuration::from_secs(30))).ok()
        });
        self.write_login(&StoredLogin {
            credentials,
            login_id,
            client_secret,
            expires_at,
            challenge,
            required_scopes,
        })
    }

    fn read_login(&self) -> Option<StoredLogin> {
        let login: StoredLogin = serde_json::from_slice(&std::fs::read(&self.path).ok()?).ok()?;
        for name in ["access_token", "refresh_token"] {
            self.secrets.add(name, &login.get_token(name).unwrap_or_default());
        }
        self.secrets.add("client_secret", login.client_secret.as_deref().unwrap_or_default());
        Some(login)
    }

    fn write_login(&self, login: &StoredLogin) -> Result<(), AuthError> {
        private_file::write(&self.path, json!(login).to_string().as_bytes())
            .map_err(|error| self.convert_write_error(&error))
    }

    /// Locks the token file against other processes until the result is dropped.
    async fn lock_file(&self) -> Result<std::fs::File, AuthError> {
        let path = self.path.with_extension("lock");
        let locking = tokio::task::spawn_blocking(move || {
            private_file::create_directory(path.parent().unwrap_or(&path))?;
            let file = std::fs::File::create(path)?;
            file.lock().map(|()| file)
        });
        locking
            .await
            .map_err(std::io::Error::from)
            .flatten()
            .map_err(|error| self.convert_write_error(&error))
    }

    fn convert_write_error(&self, error: &std::io::Error) -> AuthError {
        AuthError::CredentialStoreError(format!("cannot write `{}`: {error}", self.path.display()))
    }
}

impl StoredLogin {
    fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|time| time <= Timestamp::now())
    }

    fn get_token(&self, name: &str) -> Option<String> {
        Some(json!(self.credentials.token_response).get(name)?.as_str()?.into())
    }
}
