//! A GPT-2 as Hugging Face saves it: a folder with `config.json` and the weights.

use std::path::Path;

use hcq::checkpoint::{Checkpoint, Dtype, TensorInfo};
use serde::{Deserialize, Serialize};

use crate::Result;

/// What matters of `config.json`. A missing key has the value of the smallest GPT-2.
#[derive(Clone, Deserialize, Serialize)]
#[serde(default)]
pub struct Config {
    pub vocab_size: u32,
    pub n_positions: u32,
    pub n_embd: u32,
    pub n_head: u32,
    pub n_layer: u32,
    pub n_inner: Option<u32>,
    pub layer_norm_epsilon: f32,
    pub activation_function: String,
    pub scale_attn_weights: bool,
    pub scale_attn_by_inverse_layer_idx: bool,
    pub tie_word_embeddings: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            vocab_size: 50257,
            n_positions: 1024,
            n_embd: 768,
            n_head: 12,
            n_layer: 12,
            n_inner: None,
            layer_norm_epsilon: 1e-5,
            activation_function: "gelu_new".into(),
            scale_attn_weights: true,
            scale_attn_by_inverse_layer_idx: false,
            tie_word_embeddings: true,
        }
    }
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join("config.json");
        let read = || -> Result<Self> {
            let text = std::fs::read_to_string(&path)?;
            let config: Self = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
            config.check()?;
            Ok(config)
        };
        read().map_err(|error| format!("{}: {error}", path.display()).into())
    }

    /// Refuses what the kernels cannot run.
    fn check(&self) -> Result<()> {
        let activation = self.activation_function.as_str();
        if !["gelu_new", "gelu_pytorch_tanh"].contains(&activation) {
            return Err(format!("the activation is {activation:?}, and not gelu_new").into());
        }
        // The kernels index with 32 bits.
        let (width, inner) = (self.n_embd, self.inner());
        let sides =
            [self.vocab_size, self.n_positions.saturating_mul(2), width.saturating_mul(3), inner];
        if sides.iter().any(|side| side.checked_mul(width).is_none_or(|floats| floats == 0)) {
            return Err("each matrix must have between 1 and 2^32 - 1 elements".into());
        }
        if !width.is_multiple_of(self.n_head.saturating_mul(4)) || !inner.is_multiple_of(4) {
            return Err("n_embd / n_head and n_inner must be multiples of 4".into());
        }
        Ok(())
    }

    pub fn inner(&self) -> u32 {
        self.n_inner.unwrap_or(self.n_embd.saturating_mul(4))
    }

    pub fn head_size(&self) -> u32 {
        self.n_embd / self.n_head
    }

    /// What the attention scores of a layer are multiplied by.
    pub fn attention_scale(&self, layer: usize) -> f32 {
        let by_size = if self.scale_attn_weights { (self.head_size() as f32).sqrt() } else { 1.0 };
        let by_depth = if self.scale_attn_by_inverse_layer_idx { layer + 1 } else { 1 };
        1.0 / (by_size * by_depth as f32)
    }
}

/// A layer norm or a linear layer.
pub struct Affine<T> {
    pub weight: T,
    pub bias: T,
    pub inputs: u32,
    pub outputs: u32,
}

pub struct Layer<T> {
    pub attention_norm: Affine<T>,
    pub qkv: Affine<T>,
    pub attention_out: Affine<T>,
    pub mlp_norm: Affine<T>,
    pub mlp_in: Affine<T>,
    pub mlp_out: Affine<T>,
}

/// A model whose tensors are each a `T`: a buffer on a device, or floats on the host.
pub struct Model<T> {
    pub config: Config,
    pub tokens: T,
    pub positions: T,
    pub layers: Vec<Layer<T>>,
    pub final_norm: Affine<T>,
    /// The output matrix, unless `tokens` serves as that too.
    head: Option<T>,
}

impl<T> Model<T> {
    /// Finds each tensor in the checkpoint, checks its shape, and has `get` make a `T` of it.
    pub fn from_checkpoint(
        config: &Config,
        checkpoint: &Checkpoint,
        get: impl Fn(&TensorInfo) -> Result<T>,
    ) -> Result<Self> {
        Self::build(config, |name, shape| {
            // A model that was saved with its output layer has the prefix on the other tensors.
            let tensor = (checkpoint.tensor(name))
                .or_else(|| checkpoint.tensor(&format!("transformer.{name}")))
                .ok_or_else(|| format!("the checkpoint has no tensor {name}"))?;
            let (dtype, found) = (tensor.dtype(), tensor.shape());
            if (dtype, found) != (Dtype::F32, shape) {
                return Err(format!("{name} is {dtype} {found:?}, and not F32 {shape:?}").into());
            }
            get(tensor)
        })
    }

    /// Asks `get` for each tensor, by its name and shape.
    pub fn build(config: &Config, get: impl Fn(&str, &[usize]) -> Result<T>) -> Result<Self> {
        let (width, inner) = (config.n_embd, config.inner());
        let matrix = |name: &str, rows: u32| get(name, &[rows as usize, width as usize]);
        let affine = |name: &str, shape: &[usize], inputs, outputs: u32| -> Result<_> {
            let weight = get(&format!("{name}.weight"), shape)?;
            let bias = get(&format!("{name}.bias"), &[outputs as usize])?;
            Ok(Affine { weight, bias, inputs, outputs })
        };
        let norm = |name: &str| affine(name, &[width as usize], width, width);
        let linear = |name: &str, inputs: u32, outputs: u32| {
            affine(name, &[inputs as usize, outputs as usize], inputs, outputs)
        };
        let layer = |n| {
            Ok(Layer {
                attention_norm: norm(&format!("h.{n}.ln_1"))?,
                qkv: linear(&format!("h.{n}.attn.c_attn"), width, 3 * width)?,
                attention_out: linear(&format!("h.{n}.attn.c_proj"), width, width)?,
                mlp_norm: norm(&format!("h.{n}.ln_2"))?,
                mlp_in: linear(&format!("h.{n}.mlp.c_fc"), width, inner)?,
                mlp_out: linear(&format!("h.{n}.mlp.c_proj"), inner, width)?,
            })
        };
        let head = || matrix("lm_head.weight", config.vocab_size);
        Ok(Self {
            config: config.clone(),
            tokens: matrix("wte.weight", config.vocab_size)?,
            positions: matrix("wpe.weight", config.n_positions)?,
            layers: (0..config.n_layer).map(layer).collect::<Result<_>>()?,
            final_norm: norm("ln_f")?,
            head: (!config.tie_word_embeddings).then(head).transpose()?,
        })
    }

    pub fn head(&self) -> &T {
        self.head.as_ref().unwrap_or(&self.tokens)
    }
}
