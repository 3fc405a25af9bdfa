//! Reads a GGUF file's settings and tensors, naming the file in every error.

use std::fmt::Display;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use candle_core::Device;
use candle_core::quantized::QTensor;
use candle_core::quantized::gguf_file::{Content, Value};

use crate::error::{LoadError, get_first_line};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Architecture {
    Llama,
    Qwen,
}

impl Architecture {
    /// Transformers and GGUF use the same names for these.
    pub fn from_name(name: &str) -> Result<Self, LoadError> {
        match name {
            "llama" => Ok(Self::Llama),
            "qwen2" | "qwen3" => Ok(Self::Qwen),
            _ => Err(LoadError::Unsupported(format!("the architecture `{}`", name.escape_debug()))),
        }
    }
}

pub(crate) struct GgufFile {
    pub architecture: Architecture,
    /// The prefix of the architecture-specific metadata keys.
    family: String,
    content: Content,
    reader: BufReader<File>,
    path: PathBuf,
}

impl GgufFile {
    pub fn open(path: &Path) -> Result<Self, LoadError> {
        let mut reader = BufReader::new(File::open(path).map_err(LoadError::io(path))?);
        let content = Content::read(&mut reader).map_err(|error| match get_first_line(error) {
            cause if cause.contains("unknown dtype") => LoadError::Unsupported(
                "this file's quantization (name a `Q4_K_M` or `Q8_0` file instead)".into(),
            ),
            cause => LoadError::corrupt(path, cause),
        })?;
        let Some(Value::String(family)) = content.metadata.get("general.architecture").cloned() else {
            return Err(LoadError::corrupt(path, "it names no architecture"));
        };
        let architecture = Architecture::from_name(&family)?;
        let file = Self { architecture, family, content, reader, path: path.to_owned() };
        if file.get_integer("split.count").is_some_and(|parts| parts > 1) {
            return Err(LoadError::Unsupported("a GGUF that is split over several files".into()));
        }
        if file.get_text(&file.get_architecture_key("rope.scaling.type")).is_some_and(|kind| kind != "none") {
            return Err(LoadError::Unsupported("linear or YaRN scaling of RoPE".into()));
        }
        if file.get_integer(&file.get_architecture_key("expert_count")).is_some_and(|experts| experts > 0) {
            return Err(LoadError::Unsupported("a mixture of experts".into()));
        }
        Ok(file)
    }

    /// The full key of one of the architecture's own settings.
    pub fn get_architecture_key(&self, key: &str) -> String {
        format!("{}.{key}", self.family)
    }

    pub fn get_text(&self, key: &str) -> Option<&str> {
        Some(self.content.metadata.get(key)?.to_string().ok()?)
    }

    pub fn get_integer(&self, key: &str) -> Option<u32> {
        self.content.metadata.get(key)?.to_u64().ok()?.try_into().ok()
    }

    pub fn get_float(&self, key: &str) -> Option<f32> {
        self.content.metadata.get(key)?.to_f32().ok()
    }

    pub fn get_list(&self, key: &str) -> Result<&[Value], LoadError> {
        match self.content.metadata.get(key) {
            Some(Value::Array(items)) => Ok(items),
            _ => Err(self.create_corruption_error(format!("it has no `{key}`"))),
        }
    }

    /// Reads an architecture-specific setting that must be present and positive.
    pub fn get_size(&self, key: &str) -> Result<usize, LoadError> {
        let key = self.get_architecture_key(key);
        let size = self.get_integer(&key).filter(|&size| size > 0);
        size.map(|size| size as usize)
            .ok_or_else(|| self.create_corruption_error(format!("it has no valid `{key}`")))
    }

    pub fn has_tensor(&self, name: &str) -> bool {
        self.content.tensor_infos.contains_key(name)
    }

    pub fn read_tensor(&mut self, name: &str) -> candle_core::Result<QTensor> {
        self.content.tensor(&mut self.reader, name, &Device::Cpu)
    }

    pub fn create_corruption_error(&self, cause: impl Display) -> LoadError {
        LoadError::corrupt(&self.path, cause)
    }
}
