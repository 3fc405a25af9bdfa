//! Converts a safetensors checkpoint into a quantized GGUF file, so that one loader serves every source.

use std::fs;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use candle_core::quantized::gguf_file::{self, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::safetensors::MmapedSafetensors;
use candle_core::{Device, Tensor};
use rayon::prelude::*;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::error::LoadError;
use crate::gguf::Architecture;
use crate::progress;

/// Part of a cached file's name. Increment it when this module's output changes.
pub(crate) const FORMAT_VERSION: u32 = 1;

/// Transformers' names for a model's parts, and GGUF's.
const TENSOR_NAMES: [(&str, &str); 14] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

/// A model as Transformers saves it.
pub(crate) struct Checkpoint {
    /// Every file that the result depends on.
    pub files: Vec<PathBuf>,
    shards: Vec<PathBuf>,
    architecture: Architecture,
    config: Config,
    metadata: Vec<(String, Value)>,
}

pub(crate) struct Quantized {
    metadata: Vec<(String, Value)>,
    tensors: Vec<(String, QTensor)>,
}

#[derive(Deserialize)]
struct Config {
    hidden_size: u32,
    max_position_embeddings: u32,
    num_attention_heads: u32,
    num_hidden_layers: u32,
    num_key_value_heads: Option<u32>,
    rms_norm_eps: f32,
}

impl Checkpoint {
    /// Fetches the weights last, so that an unsupported model is rejected before its long download.
    pub fn fetch_files(
        name: &str,
        listing: &[&str],
        fetch: impl Fn(&str) -> Result<PathBuf, LoadError>,
    ) -> Result<Self, LoadError> {
        let is_shard = |file: &&&str| file.starts_with("model") && file.ends_with(".safetensors");
        if !listing.iter().any(|file| is_shard(&file)) {
            return Err(LoadError::NotFound(format!("`{name}` has no GGUF file and no `model.safetensors`")));
        }
        let mut files = Vec::new();
        let mut read = |file: &str| {
            if !listing.contains(&file) {
                return Err(LoadError::NotFound(format!("`{name}` has no `{file}`")));
            }
            let path = fetch(file)?;
            files.push(path.clone());
            Ok((fs::read_to_string(&path).map_err(LoadError::io(&path))?, path))
        };

        let (text, path) = read("config.json")?;
        let fields: Json = parse_json(&text, &path)?;
        let field = |pointer: &str| fields.pointer(pointer).filter(|value| !value.is_null());
        let family = field("/model_type").and_then(Json::as_str).unwrap_or("unknown");
        let architecture = Architecture::from_name(family)?;
        if field("/rope_scaling").is_some()
            || field("/rope_parameters/rope_type").is_some_and(|kind| kind != "default")
            || field("/quantization_config").is_some()
        {
            return Err(LoadError::Unsupported(
                "a safetensors model with scaled RoPE or quantized weights (name its GGUF instead)".into(),
            ));
        }
        let config: Config = parse_json(&text, &path)?;
        let theta = field("/rope_theta").or(field("/rope_parameters/rope_theta")).and_then(Json::as_f64);

        let (text, path) = read("tokenizer_config.json")?;
        let settings: Json = parse_json(&text, &path)?;
        let template = match settings.get("chat_template").and_then(Json::as_str) {
            Some(template) => template.to_owned(),
            None => read("chat_template.jinja")?.0,
        };
        let (tokenizer, path) = read("tokenizer.json")?;
        let vocabulary: Json = parse_json(&tokenizer, &path)?;

        let build_entry = |key: &str, value| (format!("{family}.{key}"), value);
        let mut metadata = vec![
            ("general.architecture".into(), Value::String(family.into())),
            build_entry("block_count", Value::U32(config.num_hidden_layers)),
            build_entry("context_length", Value::U32(config.max_position_embeddings)),
            build_entry("attention.head_count", Value::U32(config.num_attention_heads)),
            build_entry("attention.head_count_kv", Value::U32(config.kv_heads())),
            build_entry("attention.layer_norm_rms_epsilon", Value::F32(config.rms_norm_eps)),
            ("tokenizer.chat_template".into(), Value::String(template)),
            ("tokenizer.huggingface.json".into(), Value::String(tokenizer)),
        ];
        metadata.extend(theta.map(|theta| build_entry("rope.freq_base", Value::F32(theta as f32))));
        for token in ["bos_token", "eos_token"] {
            let id = settings.get(token).and_then(|token| find_added_token_id(&vocabulary, token));
            metadata.extend(id.map(|id| (format!("tokenizer.ggml.{token}_id"), Value::U64(id))));
        }

        let shards: Vec<_> =
            listing.iter().filter(is_shard).map(|file| fetch(file)).collect::<Result<_, _>>()?;
        files.extend(shards.iter().cloned());
        Ok(Self { files, shards, architecture, config, metadata })
    }

    pub fn quantize(self, name: &str) -> Result<Quantized, LoadError> {
        let bar = progress::create_bar(format!("Quantizing {name} (once)"), progress::PERCENT_TEMPLATE);
        let mut tensors = Vec::new();
        for path in &self.shards {
            #[expect(unsafe_code, reason = "a map keeps gigabytes out of memory; nothing writes to the file")]
            let shard = unsafe { MmapedSafetensors::new(path) }.map_err(|e| LoadError::corrupt(path, e))?;
            let mut names: Vec<String> = shard.tensors().into_iter().map(|(name, _)| name).collect();
            names.sort_unstable();
            bar.set_length((tensors.len() + names.len()) as u64);
            let converted: candle_core::Result<Vec<_>> = names
                .par_iter()
                .filter_map(|name| Some((name, TensorLocation::from_name(name)?)))
                .map(|(name, location)| {
                    let tensor = self.convert_tensor(&location, shard.load(name, &Device::Cpu)?)?;
                    bar.inc(1);
                    Ok((location.name, tensor))
                })
                .collect();
            tensors.extend(converted.map_err(|error| LoadError::corrupt(path, error))?);
        }
        Ok(Quantized { metadata: self.metadata, tensors })
    }

    fn convert_tensor(&self, location: &TensorLocation, tensor: Tensor) -> candle_core::Result<QTensor> {
        let tensor = match (self.architecture, location.part) {
            (Architecture::Llama, "attn_q") => {
                interleave_rotary_pairs(&tensor, self.config.num_attention_heads)?
            }
            (Architecture::Llama, "attn_k") => interleave_rotary_pairs(&tensor, self.config.kv_heads())?,
            _ => tensor,
        };
        QTensor::quantize(&tensor, self.select_dtype(location, tensor.dims()))
    }

    /// The `Q4_K_M` mix: four bits, and six for the most sensitive tensors. Its blocks are 256 wide, so a model
    /// of another width gets eight bits.
    fn select_dtype(&self, location: &TensorLocation, dims: &[usize]) -> GgmlDType {
        let layers = self.config.num_hidden_layers;
        let is_sensitive =
            |layer: u32| layer < layers / 8 || layer >= layers - layers / 8 || (layer - layers / 8) % 3 == 2;
        match *dims {
            [_, width] if width.is_multiple_of(256) && self.config.hidden_size.is_multiple_of(256) => {
                match (location.layer, location.part) {
                    (None, _) => GgmlDType::Q6K,
                    (Some(layer), "attn_v" | "ffn_down") if is_sensitive(layer) => GgmlDType::Q6K,
                    _ => GgmlDType::Q4K,
                }
            }
            [_, width] if width.is_multiple_of(32) => GgmlDType::Q8_0,
            _ => GgmlDType::F32,
        }
    }
}

impl Quantized {
    pub fn write(&self, file: &mut (impl Write + Seek)) -> io::Result<()> {
        let metadata: Vec<_> = self.metadata.iter().map(|(key, value)| (key.as_str(), value)).collect();
        let tensors: Vec<_> = self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
        gguf_file::write(file, &metadata, &tensors).map_err(io::Error::other)
    }
}

impl Config {
    fn kv_heads(&self) -> u32 {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }
}

/// Where a tensor belongs in a GGUF file.
struct TensorLocation {
    name: String,
    layer: Option<u32>,
    part: &'static str,
}

impl TensorLocation {
    fn from_name(name: &str) -> Option<Self> {
        let (path, kind) = name.rsplit_once('.')?;
        let (layer, path) = match path.strip_prefix("model.layers.").and_then(|rest| rest.split_once('.')) {
            Some((layer, path)) => (Some(layer.parse().ok()?), path),
            None => (None, path),
        };
        let &(_, part) = TENSOR_NAMES.iter().find(|(source_name, _)| *source_name == path)?;
        let prefix = layer.map(|layer| format!("blk.{layer}.")).unwrap_or_default();
        Some(Self { name: format!("{prefix}{part}.{kind}"), layer, part })
    }
}

/// Transformers keeps a head's rotary pairs in two halves. A Llama GGUF keeps each pair together.
fn interleave_rotary_pairs(tensor: &Tensor, heads: u32) -> candle_core::Result<Tensor> {
    let (heads, rows) = (heads as usize, tensor.dim(0)?);
    tensor.reshape((heads, 2, rows / heads.max(1) / 2, ()))?.transpose(1, 2)?.reshape(tensor.shape())
}

/// `token` is the token's text, or an object that has it as `content`.
fn find_added_token_id(tokenizer: &Json, token: &Json) -> Option<u64> {
    let text = token.get("content").unwrap_or(token);
    let added = tokenizer.get("added_tokens")?.as_array()?;
    added.iter().find(|token| token.get("content") == Some(text))?.get("id")?.as_u64()
}

fn parse_json<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T, LoadError> {
    serde_json::from_str(text).map_err(|error| LoadError::corrupt(path, error))
}
