//! Resolves a model's name to a GGUF file on disk, and downloads and quantizes it if necessary.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use planrail_core::sha256;
use tempfile::NamedTempFile;

use crate::engine::LoadOptions;
use crate::error::LoadError;
use crate::hub::Repo;
use crate::quantize::{self, Checkpoint};

const DEFAULT_TAG: &str = "Q4_K_M";

/// `name` is a GGUF file, a directory, `owner/repo` or `owner/repo:TAG`.
pub(crate) fn locate_model(name: &str, options: &LoadOptions) -> Result<PathBuf, LoadError> {
    let path = Path::new(name);
    if path.is_file() {
        return Ok(path.to_owned());
    }
    if path.is_dir() {
        let entries = fs::read_dir(path).map_err(LoadError::io(path))?;
        let files: Vec<_> =
            entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
        return prepare_model(name, &files, None, &options.cache_directory, |file| Ok(path.join(file)));
    }
    let (id, tag) = name.split_once(':').map_or((name, None), |(id, tag)| (id, Some(tag)));
    if !is_repo_id(id) {
        return Err(LoadError::NotFound(format!(
            "there is no file or directory `{name}`, and a model on the hub is named `owner/repo`"
        )));
    }

    // This file stores the resolved path, so that later runs need no network.
    let pointer_file = options.cache_directory.join(format!("{}.path", compute_short_hash(name)));
    if let Some(cached_path) =
        fs::read_to_string(&pointer_file).ok().map(PathBuf::from).filter(|path| path.is_file())
    {
        return Ok(cached_path);
    }
    let repo = Repo::open(id, options.hub_url.as_deref())?;
    let model = prepare_model(id, &repo.files, tag, &options.cache_directory, |file| repo.download(file))?;
    let target = std::path::absolute(&model).map_err(LoadError::io(&model))?;
    write_atomically(&pointer_file, |file| file.write_all(target.as_os_str().as_encoded_bytes()))?;
    Ok(model)
}

fn is_repo_id(id: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    !id.ends_with(".gguf") && id.split_once('/').is_some_and(|(owner, repo)| is_part(owner) && is_part(repo))
}

/// Selects the model among the `files` of a directory or repository. `fetch` returns a file's local path.
fn prepare_model(
    name: &str,
    files: &[String],
    tag: Option<&str>,
    cache: &Path,
    fetch: impl Fn(&str) -> Result<PathBuf, LoadError>,
) -> Result<PathBuf, LoadError> {
    let mut files: Vec<&str> =
        files.iter().map(String::as_str).filter(|f| !f.contains(['/', '\\'])).collect();
    files.sort_unstable();
    let ggufs: Vec<&str> = files.iter().copied().filter(|file| file.ends_with(".gguf")).collect();
    if !ggufs.is_empty() || tag.is_some() {
        return fetch(select_gguf(name, &ggufs, tag)?);
    }

    let checkpoint = Checkpoint::fetch_files(name, &files, fetch)?;
    let mut identity = quantize::FORMAT_VERSION.to_string();
    for path in &checkpoint.files {
        let file = fs::metadata(path).map_err(LoadError::io(path))?;
        identity += &format!("{:?}", (fs::canonicalize(path).ok(), file.len(), file.modified().ok()));
    }
    let stem = Path::new(name).file_name().unwrap_or("model".as_ref()).display();
    let model = cache.join(format!("{stem}-{}.gguf", compute_short_hash(&identity)));
    if !model.is_file() {
        let quantized = checkpoint.quantize(name)?;
        write_atomically(&model, |file| quantized.write(file))?;
    }
    Ok(model)
}

fn select_gguf<'a>(name: &str, ggufs: &[&'a str], tag: Option<&str>) -> Result<&'a str, LoadError> {
    if let ([only], None) = (ggufs, tag) {
        return Ok(only);
    }
    let tag = tag.unwrap_or(DEFAULT_TAG);
    let suffix = format!("{}.gguf", tag.to_lowercase().trim_end_matches(".gguf"));
    let has_tag = |file: &&str| {
        file.to_lowercase().strip_suffix(&suffix).is_some_and(|rest| !rest.ends_with(char::is_alphanumeric))
    };
    let matching: Vec<&str> = ggufs.iter().copied().filter(has_tag).collect();
    match (matching.as_slice(), ggufs) {
        ([file], _) => Ok(file),
        (_, []) => Err(LoadError::NotFound(format!("`{name}` has no GGUF files: leave out `:{tag}`"))),
        _ => Err(LoadError::NotFound(format!(
            "`{name}` has no single GGUF file for `{tag}`. Name one of these: {}",
            ggufs.join(", ")
        ))),
    }
}

fn compute_short_hash(text: &str) -> String {
    format!("{:.16}", sha256(text))
}

/// A crash or a second process never leaves a partial file at `path`.
fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<NamedTempFile>) -> io::Result<()>,
) -> Result<(), LoadError> {
    let directory = path.parent().unwrap_or(Path::new("."));
    let attempt = || {
        fs::create_dir_all(directory)?;
        let mut writer = BufWriter::new(NamedTempFile::new_in(directory)?);
        write(&mut writer)?;
        let file = writer.into_inner()?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    attempt().map_err(LoadError::io(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tag_selects_one_gguf() {
        let files = ["m-BF16.gguf", "m-F16.gguf", "m-q4_k_m.gguf"];
        let pick = |tag| select_gguf("a/b", &files, tag).map_err(|error| error.to_string());
        assert_eq!(pick(None), Ok("m-q4_k_m.gguf"));
        assert_eq!(pick(Some("f16")), Ok("m-F16.gguf"));
        assert_eq!(pick(Some("m-BF16.gguf")), Ok("m-BF16.gguf"));
        assert_eq!(
            pick(Some("Q8_0")).unwrap_err(),
            "`a/b` has no single GGUF file for `Q8_0`. Name one of these: m-BF16.gguf, m-F16.gguf, m-q4_k_m.gguf"
        );
        assert_eq!(select_gguf("a/b", &["only.gguf"], None).unwrap(), "only.gguf");
    }
}
