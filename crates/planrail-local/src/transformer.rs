//! The network that Llama and Qwen share.
//!
//! candle's models own their KV cache and cannot truncate it to a prefix. This one borrows a [`KvCache`] from the
//! caller, so a request processes only the tokens that differ from the previous one.

use candle_core::quantized::QMatMul;
use candle_core::{DType, Device, Module, Result, Tensor, bail};
use candle_nn::ops::{rms_norm, softmax_last_dim};
use candle_nn::rotary_emb::{rope, rope_i};

use crate::error::LoadError;
use crate::gguf::{Architecture, GgufFile};

/// A [`KvCache`] grows by this many tokens at a time.
const CACHE_GROWTH_TOKENS: usize = 512;

pub(crate) struct Transformer {
    hyperparameters: Hyperparameters,
    embedding: QMatMul,
    layers: Vec<Layer>,
    norm: Tensor,
    output: QMatMul,
    head_size: usize,
    /// The rotation of each RoPE pair per position, in radians.
    frequencies: Vec<f32>,
}

/// The tokens processed so far, with each layer's keys and values for them.
#[derive(Default)]
pub(crate) struct KvCache {
    tokens: Vec<u32>,
    /// Each is `(kv_head_count, capacity, head_size)`. Entries beyond `tokens` are stale.
    layers: Vec<[Tensor; 2]>,
    capacity: usize,
}

#[derive(Clone, Copy)]
struct Hyperparameters {
    architecture: Architecture,
    head_count: usize,
    kv_head_count: usize,
    epsilon: f32,
}

struct Layer {
    attention_norm: Tensor,
    query: Linear,
    key: Linear,
    value: Linear,
    query_norm: Option<Tensor>,
    key_norm: Option<Tensor>,
    attention_out: Linear,
    feed_forward_norm: Tensor,
    gate: Linear,
    up: Linear,
    down: Linear,
}

struct Linear {
    weight: QMatMul,
    bias: Option<Tensor>,
}

/// The position data of a batch, which all layers share.
struct Positions {
    start: usize,
    cos: Tensor,
    sin: Tensor,
    /// The causal mask. A single token needs none.
    mask: Option<Tensor>,
}

impl KvCache {
    /// Truncates the cache to its longest common prefix with `tokens`, and returns that length.
    pub fn truncate_to_common_prefix(&mut self, tokens: &[u32]) -> usize {
        let prefix_length =
            self.tokens.iter().zip(tokens).take_while(|(cached, requested)| cached == requested).count();
        self.tokens.truncate(prefix_length);
        prefix_length
    }
}

impl Transformer {
    pub fn load(file: &mut GgufFile) -> std::result::Result<Self, LoadError> {
        let head_count = file.get_size("attention.head_count")?;
        let hyperparameters = Hyperparameters {
            architecture: file.architecture,
            head_count,
            kv_head_count: file.get_size("attention.head_count_kv").unwrap_or(head_count),
            epsilon: file
                .get_float(&file.get_architecture_key("attention.layer_norm_rms_epsilon"))
                .unwrap_or(1e-5),
        };
        let layer_count = file.get_size("block_count")?;
        Self::from_tensors(file, hyperparameters, layer_count)
            .map_err(|error| file.create_corruption_error(error))
    }

    fn from_tensors(
        file: &mut GgufFile,
        hyperparameters: Hyperparameters,
        layer_count: usize,
    ) -> Result<Self> {
        let (rows, _) = file.read_tensor("blk.0.attn_q.weight")?.shape().dims2()?;
        let head_size = rows / hyperparameters.head_count;
        if head_size == 0
            || !hyperparameters.head_count.is_multiple_of(hyperparameters.kv_head_count)
            || !head_size.is_multiple_of(2)
        {
            let Hyperparameters { head_count, kv_head_count, .. } = hyperparameters;
            bail!(
                "its {head_count} attention heads and {kv_head_count} KV heads do not fit its {rows} query rows"
            );
        }
        let base = file.get_float(&file.get_architecture_key("rope.freq_base")).unwrap_or(10_000.0);
        // Llama 3 extends its context window by scaling some of the frequencies.
        let frequency_factors = match read_optional_vector(file, "rope_freqs.weight")? {
            Some(frequency_factors) => frequency_factors.to_vec1()?,
            None => vec![1f32; head_size / 2],
        };
        let compute_frequency =
            |(pair, factor): (usize, f32)| base.powf(-2.0 * pair as f32 / head_size as f32) / factor;

        let embedding = QMatMul::from_qtensor(file.read_tensor("token_embd.weight")?)?;
        let output = if file.has_tensor("output.weight") {
            QMatMul::from_qtensor(file.read_tensor("output.weight")?)?
        } else {
            embedding.clone()
        };
        let transformer = Self {
            hyperparameters,
            embedding,
            layers: (0..layer_count).map(|index| Layer::load(file, index)).collect::<Result<_>>()?,
            norm: read_vector(file, "output_norm.weight")?,
            output,
            head_size,
            frequencies: frequency_factors.into_iter().enumerate().map(compute_frequency).collect(),
        };
        // One forward pass validates the tensor shapes.
        transformer.compute_logits(&transformer.forward(&[0], &mut KvCache::default())?)?;
        Ok(transformer)
    }

    /// Processes `tokens`, which must not be empty, and appends them to `cache`. Returns the last hidden state.
    pub fn forward(&self, tokens: &[u32], cache: &mut KvCache) -> Result<Tensor> {
        let positions = self.compute_positions(cache.tokens.len(), tokens.len())?;
        self.reserve(cache, cache.tokens.len() + tokens.len())?;
        let mut state = self.embedding.embedding(&Tensor::new(tokens, &Device::Cpu)?)?;
        for (layer, layer_cache) in self.layers.iter().zip(&cache.layers) {
            state =
                (&state + layer.apply_attention(&state, self.hyperparameters, &positions, layer_cache)?)?;
            state = (&state + layer.apply_feed_forward(&state, self.hyperparameters)?)?;
        }
        cache.tokens.extend(tokens);
        state.narrow(0, tokens.len().saturating_sub(1), 1)
    }

    /// Computes the logits of the next token.
    pub fn compute_logits(&self, state: &Tensor) -> Result<Vec<f32>> {
        let state = rms_norm(state, &self.norm, self.hyperparameters.epsilon)?;
        let logits: Vec<f32> = self.output.forward(&state)?.flatten_all()?.to_vec1()?;
        if logits.iter().any(|logit| logit.is_nan()) {
            bail!("its weights produce NaN logits");
        }
        Ok(logits)
    }

    fn compute_positions(&self, start: usize, count: usize) -> Result<Positions> {
        let end = start + count;
        let angles = (start..end)
            .flat_map(|position| self.frequencies.iter().map(move |frequency| position as f32 * frequency));
        let angles = Tensor::from_iter(angles, &Device::Cpu)?.reshape((count, ()))?;
        let mask = (count > 1).then(|| {
            let build_mask_row =
                |position| (0..end).map(move |other| if other > position { f32::NEG_INFINITY } else { 0.0 });
            Tensor::from_iter((start..end).flat_map(build_mask_row), &Device::Cpu)?.reshape((count, end))
        });
        Ok(Positions { start, cos: angles.cos()?, sin: angles.sin()?, mask: mask.transpose()? })
    }

    fn reserve(&self, cache: &mut KvCache, token_count: usize) -> Result<()> {
        if token_count <= cache.capacity {
            return Ok(());
        }
        let capacity = token_count.next_multiple_of(CACHE_GROWTH_TOKENS);
        let create_zeros = || {
            Tensor::zeros(
                (self.hyperparameters.kv_head_count, capacity, self.head_size),
                DType::F32,
                &Device::Cpu,
            )
        };
        while cache.layers.len() < self.layers.len() {
            cache.layers.push([create_zeros()?, create_zeros()?]);
        }
        if cache.capacity > 0 {
            for layer_cache in cache.layers.iter_mut().flatten() {
                let grown = create_zeros()?;
                grown.slice_set(layer_cache, 1, 0)?;
                *layer_cache = grown;
            }
        }
        cache.capacity = capacity;
        Ok(())
    }
}

impl Layer {
    fn load(file: &mut GgufFile, index: usize) -> Result<Self> {
        let format_tensor_name = |part: &str| format!("blk.{index}.{part}");
        Ok(Self {
            attention_norm: read_vector(file, &format_tensor_name("attn_norm.weight"))?,
            query: Linear::load(file, &format_tensor_name("attn_q"))?,
            key: Linear::load(file, &format_tensor_name("attn_k"))?,
            value: Linear::load(file, &format_tensor_name("attn_v"))?,
            query_norm: read_optional_vector(file, &format_tensor_name("attn_q_norm.weight"))?,
            key_norm: read_optional_vector(file, &format_tensor_name("attn_k_norm.weight"))?,
            attention_out: Linear::load(file, &format_tensor_name("attn_output"))?,
            feed_forward_norm: read_vector(file, &format_tensor_name("ffn_norm.weight"))?,
            gate: Linear::load(file, &format_tensor_name("ffn_gate"))?,
            up: Linear::load(file, &format_tensor_name("ffn_up"))?,
            down: Linear::load(file, &format_tensor_name("ffn_down"))?,
        })
    }

    fn apply_attention(
        &self,
        state: &Tensor,
        hyperparameters: Hyperparameters,
        positions: &Positions,
        layer_cache: &[Tensor; 2],
    ) -> Result<Tensor> {
        let count = state.dim(0)?;
        let end = positions.start + count;
        let state = rms_norm(state, &self.attention_norm, hyperparameters.epsilon)?;
        let project_heads = |linear: &Linear, head_count: usize| {
            linear.forward(&state)?.reshape((count, head_count, ()))?.transpose(0, 1)?.contiguous()
        };
        let rotate = |heads: Tensor, norm: &Option<Tensor>| {
            let heads = match norm {
                Some(norm) => rms_norm(&heads, norm, hyperparameters.epsilon)?,
                None => heads,
            };
            let rotate = if hyperparameters.architecture == Architecture::Llama { rope_i } else { rope };
            rotate(&heads.unsqueeze(0)?, &positions.cos, &positions.sin)?.squeeze(0)
        };

        let [keys, values] = layer_cache;
        keys.slice_set(
            &rotate(project_heads(&self.key, hyperparameters.kv_head_count)?, &self.key_norm)?,
            1,
            positions.start,
        )?;
        values.slice_set(&project_heads(&self.value, hyperparameters.kv_head_count)?, 1, positions.start)?;
        let queries = rotate(project_heads(&self.query, hyperparameters.head_count)?, &self.query_norm)?;
        let head_size = queries.dim(2)?;
        // Heads that share keys are stacked as rows, so the keys need no copies.
        let queries =
            (queries / (head_size as f64).sqrt())?.reshape((hyperparameters.kv_head_count, (), head_size))?;

        let mut scores = queries.matmul(&keys.narrow(1, 0, end)?.t()?)?;
        if let Some(mask) = &positions.mask {
            scores = scores
                .reshape((hyperparameters.head_count, count, end))?
                .broadcast_add(mask)?
                .reshape(scores.shape())?;
        }
        let attention_output = softmax_last_dim(&scores)?.matmul(&values.narrow(1, 0, end)?)?;
        let attention_output = attention_output
            .reshape((hyperparameters.head_count, count, head_size))?
            .transpose(0, 1)?
            .reshape((count, ()))?;
        self.attention_out.forward(&attention_output)
    }

    fn apply_feed_forward(&self, state: &Tensor, hyperparameters: Hyperparameters) -> Result<Tensor> {
        let state = rms_norm(state, &self.feed_forward_norm, hyperparameters.epsilon)?;
        self.down.forward(&(self.gate.forward(&state)?.silu()? * self.up.forward(&state)?)?)
    }
}

impl Linear {
    fn load(file: &mut GgufFile, name: &str) -> Result<Self> {
        let weight = QMatMul::from_qtensor(file.read_tensor(&format!("{name}.weight"))?)?;
        Ok(Self { weight, bias: read_optional_vector(file, &format!("{name}.bias"))? })
    }

    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let output = self.weight.forward(input)?;
        match &self.bias {
            Some(bias) => output.broadcast_add(bias),
            None => Ok(output),
        }
    }
}

fn read_vector(file: &mut GgufFile, name: &str) -> Result<Tensor> {
    file.read_tensor(name)?.dequantize(&Device::Cpu)
}

fn read_optional_vector(file: &mut GgufFile, name: &str) -> Result<Option<Tensor>> {
    file.has_tensor(name).then(|| read_vector(file, name)).transpose()
}
