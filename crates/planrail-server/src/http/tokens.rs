//! Bearer tokens: the shared admin token, and named tokens, which are stored as hashes.
//!
//! Each named token is one file, which every request reads. A revocation therefore applies immediately.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use planrail::sha256;
use planrail_util::private_file;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The user name of the shared token.
pub(super) const ADMIN_NAME: &str = "admin";
const MIN_TOKEN_LENGTH: usize = 16;
const MAX_NAME_LENGTH: usize = 100;
/// A named token is this prefix, its name, `_` and random digits.
const NAMED_TOKEN_PREFIX: &str = "planrail_";

/// The shared admin token, which a client sends as `Authorization: Bearer`. It is safe in a header and in a URL.
#[derive(Clone)]
pub struct Token(String);

/// The text is too short for a [`Token`], or has a character that a bearer token cannot contain.
#[derive(Debug, thiserror::Error)]
#[error("a token is at least {MIN_TOKEN_LENGTH} letters, digits or characters of `-._~+/=`")]
pub struct ParseTokenError;

/// A set of permissions. A token may have several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "TokenRole")]
pub enum Role {
    /// Starts runs, and reads, answers, denies and cancels its own.
    Requester,
    /// A requester that also approves its own runs.
    SelfApprover,
    /// Reads every run, and decides on its questions.
    Approver,
    /// Has every permission.
    Admin,
}

/// The user that a token authenticates.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct User {
    /// Recorded as the `requester` of the user's runs, and with the user's decisions.
    pub name: String,
    pub roles: BTreeSet<Role>,
    /// The context values that every run of this user has.
    pub context: BTreeMap<String, String>,
    /// The other context names that the user may set.
    pub allow_context: BTreeSet<String>,
}

/// The named tokens in one home directory.
#[derive(Clone)]
pub struct TokenStore {
    directory: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error(
        "invalid token name `{0}`: use up to {MAX_NAME_LENGTH} lowercase letters, digits or characters of `-._@`, \
         starting with a letter or a digit"
    )]
    InvalidName(String),
    #[error("the name `{ADMIN_NAME}` is reserved for the shared token")]
    ReservedName,
    #[error("a token named `{0}` already exists; revoke it first")]
    DuplicateName(String),
    #[error("there is no token named `{0}`")]
    UnknownName(String),
    #[error("cannot access `{}`: {error}", path.display())]
    Storage { path: PathBuf, error: io::Error },
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct TokenFile {
    user: User,
    /// The token has 128 random bits, so its hash requires no salt or key stretching.
    sha256: String,
}

impl Token {
    /// Reads the token from `path`, or generates and stores one, so that clients stay authorized across restarts.
    pub fn load_or_create(path: &Path) -> io::Result<Self> {
        match std::fs::read_to_string(path) {
            Ok(text) => text.trim().parse().map_err(io::Error::other),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let token = generate_random_hex()?;
                private_file::write(path, token.as_bytes())?;
                Ok(Self(token))
            }
            Err(error) => Err(error),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Compares digests, so that the comparison time does not leak the token.
    pub(super) fn authenticate(&self, token: &str) -> Option<User> {
        (sha256(token) == sha256(&self.0)).then(|| User {
            name: ADMIN_NAME.to_owned(),
            roles: [Role::Admin].into(),
            context: BTreeMap::new(),
            allow_context: BTreeSet::new(),
        })
    }
}

impl FromStr for Token {
    type Err = ParseTokenError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_token68 =
            text.chars().all(|character| character.is_ascii_alphanumeric() || "-._~+/=".contains(character));
        (is_token68 && text.len() >= MIN_TOKEN_LENGTH).then(|| Self(text.to_owned())).ok_or(ParseTokenError)
    }
}

impl TokenStore {
    pub fn new(home: &Path) -> Self {
        Self { directory: home.join("tokens") }
    }

    /// Creates a token for `user`, and returns it. It cannot be read again.
    pub fn create_token(&self, user: User) -> Result<String, TokenError> {
        let (name, path) = (user.name.clone(), self.get_path(&user.name)?);
        let store = || {
            let token = format!("{NAMED_TOKEN_PREFIX}{name}_{}", generate_random_hex()?);
            let file = TokenFile { user, sha256: sha256(&token) };
            private_file::create_if_missing(&path, &serde_json::to_vec_pretty(&file)?)?;
            Ok(token)
        };
        let token = store().map_err(|error| TokenError::Storage { path, error })?;
        // If the file existed, it still has the other token's hash.
        self.authenticate(&token)?.map(|_| token).ok_or(TokenError::DuplicateName(name))
    }

    /// Returns the user of each token, sorted by name.
    pub fn list_users(&self) -> Result<Vec<User>, TokenError> {
        let to_error = |error| TokenError::Storage { path: self.directory.clone(), error };
        let entries = match std::fs::read_dir(&self.directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(to_error)?,
        };
        let mut users = Vec::new();
        for entry in entries {
            let path = entry.map_err(to_error)?.path();
            if path.extension().is_some_and(|extension| extension == "json") {
                users.extend(read_token_file(path)?.map(|file| file.user));
            }
        }
        users.sort_by(|first, second| first.name.cmp(&second.name));
        Ok(users)
    }

    pub fn revoke_token(&self, name: &str) -> Result<(), TokenError> {
        let path = self.get_path(name)?;
        std::fs::remove_file(&path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => TokenError::UnknownName(name.to_owned()),
            _ => TokenError::Storage { path, error },
        })
    }

    /// Returns `None` if `token` is malformed, wrong or revoked.
    pub(super) fn authenticate(&self, token: &str) -> Result<Option<User>, TokenError> {
        let name = token.strip_prefix(NAMED_TOKEN_PREFIX).and_then(|rest| Some(rest.rsplit_once('_')?.0));
        let Some(path) = name.and_then(|name| self.get_path(name).ok()) else { return Ok(None) };
        Ok(read_token_file(path)?.filter(|file| file.sha256 == sha256(token)).map(|file| file.user))
    }

    /// Validates `name`, so that the path is inside the directory.
    fn get_path(&self, name: &str) -> Result<PathBuf, TokenError> {
        let is_alphanumeric = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
        let is_valid = name.len() <= MAX_NAME_LENGTH
            && name.starts_with(is_alphanumeric)
            && name.chars().all(|character| is_alphanumeric(character) || "-._@".contains(character));
        match name {
            ADMIN_NAME => Err(TokenError::ReservedName),
            _ if is_valid => Ok(self.directory.join(format!("{name}.json"))),
            _ => Err(TokenError::InvalidName(name.to_owned())),
        }
    }
}

fn read_token_file(path: PathBuf) -> Result<Option<TokenFile>, TokenError> {
    match std::fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
        Ok(file) => Ok(Some(file)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(TokenError::Storage { path, error }),
    }
}

fn generate_random_hex() -> io::Result<String> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(format!("{:032x}", u128::from_le_bytes(random)))
}
