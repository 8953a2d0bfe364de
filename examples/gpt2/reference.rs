//! GPT-2 on the CPU, written plainly and in double precision.

use std::f64::consts::FRAC_2_PI;

use hcq::checkpoint::Checkpoint;

use crate::Result;
use crate::model::{Affine, Config, Model};

type Weights = Affine<Vec<f32>>;

/// Returns the logits that follow each of the tokens. It reads the weights from the file, so that
/// their way to the device is checked too.
pub fn logits(config: &Config, checkpoint: &Checkpoint, tokens: &[u32]) -> Result<Vec<Vec<f64>>> {
    let model = Model::from_checkpoint(config, checkpoint, |tensor| {
        let mut floats = vec![0f32; tensor.bytes() / size_of::<f32>()];
        checkpoint.read(tensor, 0, bytemuck::cast_slice_mut(&mut floats))?;
        Ok(floats)
    })?;
    let (width, epsilon) = (config.n_embd as usize, config.layer_norm_epsilon.into());
    let mut histories = vec![Vec::new(); model.layers.len()];

    let step = |(position, &token): (usize, &u32)| {
        let mut x = vec![0.0; width];
        add(&mut x, 1.0, &model.tokens[token as usize * width..]);
        add(&mut x, 1.0, &model.positions[position * width..]);
        for (index, (layer, history)) in model.layers.iter().zip(&mut histories).enumerate() {
            history.push(linear(&norm(&x, &layer.attention_norm, epsilon), &layer.qkv));
            let mixed = attend(history, config, config.attention_scale(index).into());
            add(&mut x, 1.0, &linear(&mixed, &layer.attention_out));
            let hidden = linear(&norm(&x, &layer.mlp_norm, epsilon), &layer.mlp_in);
            let hidden: Vec<f64> = hidden.into_iter().map(gelu).collect();
            add(&mut x, 1.0, &linear(&hidden, &layer.mlp_out));
        }
        let x = norm(&x, &model.final_norm, epsilon);
        model.head().chunks(width).map(|row| dot(&x, row)).collect()
    };
    Ok(tokens.iter().enumerate().map(step).collect())
}

/// Each row of `history` is a position's query, key and value.
fn attend(history: &[Vec<f64>], config: &Config, scale: f64) -> Vec<f64> {
    let (width, size) = (config.n_embd as usize, config.head_size() as usize);
    let mut mixed = vec![0.0; width];
    for head in (0..width).step_by(size) {
        let query = &history[history.len() - 1][head..][..size];
        let scores = history.iter().map(|row| scale * dot(query, &row[width + head..]));
        let highest = scores.clone().fold(f64::MIN, f64::max);
        let shares = scores.map(|score| (score - highest).exp());
        let total: f64 = shares.clone().sum();
        for (share, row) in shares.zip(history) {
            add(&mut mixed[head..][..size], share / total, &row[2 * width + head..]);
        }
    }
    mixed
}

fn norm(x: &[f64], Affine { weight, bias, .. }: &Weights, epsilon: f64) -> Vec<f64> {
    let mean = x.iter().sum::<f64>() / x.len() as f64;
    let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / x.len() as f64;
    let normal = x.iter().map(|x| (x - mean) / (variance + epsilon).sqrt());
    normal.zip(weight).zip(bias).map(|((x, &w), &b)| x * f64::from(w) + f64::from(b)).collect()
}

fn linear(x: &[f64], Affine { weight, bias, .. }: &Weights) -> Vec<f64> {
    let mut out: Vec<f64> = bias.iter().map(|&b| b.into()).collect();
    for (&x, row) in x.iter().zip(weight.chunks(bias.len())) {
        add(&mut out, x, row);
    }
    out
}

fn gelu(x: f64) -> f64 {
    0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}

fn dot(a: &[f64], b: &[impl Copy + Into<f64>]) -> f64 {
    a.iter().zip(b).map(|(a, &b)| a * b.into()).sum()
}

fn add(sums: &mut [f64], factor: f64, terms: &[impl Copy + Into<f64>]) {
    for (sum, &term) in sums.iter_mut().zip(terms) {
        *sum += factor * term.into();
    }
}
