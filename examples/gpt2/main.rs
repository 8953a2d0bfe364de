//! GPT-2, with the same host code on every device. `decoder.rs` is the part that drives the GPU.
//!
//! ```sh
//! hf download distilbert/distilgpt2 config.json model.safetensors --local-dir distilgpt2
//! cargo run --release --example gpt2 -- --model distilgpt2 --prompt 464,3139,286,4881,318
//! ```
//!
//! It takes and prints token ids; those above are "The capital of France is".

#![allow(clippy::print_stdout, clippy::print_stderr)]

mod decoder;
mod model;
mod reference;
mod seeded;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use hcq::checkpoint::Checkpoint;
use hcq::{Buffer, Device};

use decoder::{Append, Decoder, TIMEOUT};
use model::{Config, Model};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const APPENDS: [Append; 2] = [Append::ByCopy, Append::InPlace];

/// Continues a prompt with GPT-2's likeliest tokens.
#[derive(Parser)]
struct Options {
    /// A GPU, such as amd:0, cuda:0 or sim:0
    device: Option<String>,
    /// A Hugging Face folder with config.json and f32 weights
    #[arg(long, value_name = "FOLDER")]
    model: Option<PathBuf>,
    /// The model of random weights to make instead
    #[arg(long, default_value = "tiny", conflicts_with = "model")]
    seeded: seeded::Size,
    /// Token ids
    #[arg(long, value_delimiter = ',', default_value = "1,2,3")]
    prompt: Vec<u32>,
    /// How many tokens to add
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    tokens: u16,
    /// Compare every logit with the CPU's
    #[arg(long)]
    check: bool,
    /// Time both ways of appending to the KV cache
    #[arg(long)]
    bench: bool,
}

fn main() -> ExitCode {
    if let Err(error) = run(Options::parse()) {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(options: Options) -> Result<()> {
    let gpu = options.device.as_deref().map_or_else(Device::open_default, Device::open)?;
    let info = gpu.info();
    println!(
        "on {}, a {}{}",
        info.name,
        if info.is_virtual { "virtual " } else { "" },
        info.target
    );

    let temporary;
    let folder = match &options.model {
        Some(folder) => folder,
        None => {
            temporary = tempfile::tempdir()?;
            seeded::write(options.seeded, temporary.path())?;
            temporary.path()
        }
    };
    let (config, checkpoint) = (Config::read(folder)?, Checkpoint::open(folder)?);
    let (prompt, count) = (&options.prompt[..], usize::from(options.tokens));
    if prompt.len() + count > config.n_positions as usize {
        return Err(format!("the model has room for {} tokens in all", config.n_positions).into());
    }

    let weights = checkpoint.load(&gpu)?;
    let model = Model::from_checkpoint(&config, &checkpoint, |tensor| {
        Ok(weights.get(tensor.name()).ok_or("a tensor was not loaded")?.buffer().clone())
    })?;
    let tokens = Decoder::record(&gpu, &model, Append::ByCopy)?.generate(prompt, count)?;
    println!("{prompt:?} goes on with {tokens:?}");

    if options.check {
        check(&gpu, &model, &checkpoint, prompt, &tokens)?;
    }
    if options.bench {
        bench(&gpu, &model, prompt, &tokens)?;
    }
    // The virtual GPU reports a race or a stale read even when the result happens to be right.
    match gpu.platform().machine().and_then(|machine| machine.reports().pop()) {
        Some(report) => Err(report.to_string().into()),
        None => Ok(()),
    }
}

/// Feeds the whole text again without a wait, and compares each step's logits with the CPU's.
fn check(
    gpu: &Device,
    model: &Model<Buffer>,
    checkpoint: &Checkpoint,
    prompt: &[u32],
    tokens: &[u32],
) -> Result<()> {
    /// A share of the step's largest logit.
    const TOLERANCE: f64 = 1e-4;
    let largest = |logits: &[f64]| logits.iter().fold(0.0, |most, logit| logit.abs().max(most));

    let text = [prompt, tokens].concat();
    let wanted = reference::logits(&model.config, checkpoint, &text)?;
    for (&token, logits) in tokens.iter().zip(&wanted[prompt.len() - 1..]) {
        let bar = logits[token as usize] + TOLERANCE * largest(logits);
        if let Some(better) = logits.iter().position(|&logit| logit > bar) {
            return Err(format!("the CPU prefers token {better} to {token}").into());
        }
    }

    for append in APPENDS {
        let (mut decoder, mut readbacks) = (Decoder::record(gpu, model, append)?, Vec::new());
        for &token in &text {
            decoder.feed(token)?;
            readbacks.push(decoder.read_logits()?);
        }
        let mut worst = 0f64;
        for (position, (readback, wanted)) in readbacks.into_iter().zip(&wanted).enumerate() {
            let scale = largest(wanted);
            for (found, wanted) in readback.to_vec::<f32>(TIMEOUT)?.into_iter().zip(wanted) {
                let error = (f64::from(found) - wanted).abs() / scale;
                if error.is_nan() || error > TOLERANCE {
                    return Err(
                        format!("{append:?}, step {position}: {found} is not {wanted}").into()
                    );
                }
                worst = worst.max(error);
            }
        }
        println!(
            "{append:?}: the logits of {} steps are within {worst:.1e} of the CPU's",
            text.len()
        );
    }
    Ok(())
}

/// Times whole texts by the host's clock. The two ways take turns, so that drift touches both.
fn bench(gpu: &Device, model: &Model<Buffer>, prompt: &[u32], tokens: &[u32]) -> Result<()> {
    const ROUNDS: usize = 9;
    let [by_copy, in_place] = APPENDS.map(|append| Decoder::record(gpu, model, append));
    let (mut decoders, mut rates) = ([by_copy?, in_place?], [[0.0; ROUNDS]; 2]);
    for round in 0..ROUNDS {
        for (decoder, rates) in decoders.iter_mut().zip(&mut rates) {
            let start = Instant::now();
            if decoder.generate(prompt, tokens.len())? != tokens {
                return Err("the tokens differ from one run to the next".into());
            }
            let steps = prompt.len() + tokens.len() - 1;
            rates[round] = steps as f64 / start.elapsed().as_secs_f64();
        }
    }
    for (append, rates) in APPENDS.iter().zip(&mut rates) {
        rates.sort_by(f64::total_cmp);
        let (least, median, most) = (rates[0], rates[ROUNDS / 2], rates[ROUNDS - 1]);
        println!(
            "{append:?}: {median:.1} tokens a second ({least:.1} to {most:.1} in {ROUNDS} runs)"
        );
    }
    println!(
        "ByCopy has {:.3} of the rate of InPlace",
        rates[0][ROUNDS / 2] / rates[1][ROUNDS / 2]
    );
    Ok(())
}
