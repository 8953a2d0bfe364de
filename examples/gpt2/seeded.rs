//! Models with random weights, for checks and timings that need no download.

use std::cell::RefCell;
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::Result;
use crate::model::{Config, Model};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Size {
    /// Two narrow layers, whose sizes leave the kernels partial tiles and groups
    Tiny,
    /// The 124 million weights of the smallest GPT-2
    Full,
}

/// Writes a folder like Hugging Face's.
pub fn write(size: Size, folder: &Path) -> Result<()> {
    let config = match size {
        Size::Full => Config::default(),
        Size::Tiny => Config {
            vocab_size: 301,
            n_positions: 80,
            n_embd: 40,
            n_head: 2,
            n_layer: 2,
            ..Config::default()
        },
    };
    std::fs::write(folder.join("config.json"), serde_json::to_vec(&config)?)?;

    let tensors = RefCell::new(Vec::new());
    Model::build(&config, |name, shape| {
        let mut tensors = tensors.borrow_mut();
        let mut random = fastrand::Rng::with_seed(tensors.len() as u64);
        // These sizes keep activations near 1, so that every tensor has a say in the logits.
        let (middle, spread) = match shape {
            [_] if name.ends_with("weight") => (1.0, 1.0),
            [_] => (0.0, 0.2),
            _ => (0.0, 4.0 / (config.n_embd as f32).sqrt()),
        };
        let floats =
            (0..shape.iter().product()).map(|_: usize| middle + spread * (random.f32() - 0.5));
        tensors.push((name.to_owned(), shape.to_vec(), floats.collect::<Vec<f32>>()));
        Ok(())
    })?;

    let (tensors, mut views) = (tensors.into_inner(), Vec::new());
    for (name, shape, floats) in &tensors {
        views.push((
            name,
            TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(floats))?,
        ));
    }
    Ok(safetensors::serialize_to_file(views, None, &folder.join("model.safetensors"))?)
}
