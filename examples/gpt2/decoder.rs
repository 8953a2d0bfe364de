//! The decode step: one list that is recorded once, and patched and submitted for each token.

use std::time::Duration;

use hcq::{
    Args, Buffer, ComputeList, ComputeQueue, CopySlot, Device, ExecSlot, Grid, Memory, Program,
    Readback, Ticket, UpdateSlot, Vendor,
};

use crate::Result;
use crate::model::{Affine, Config, Model};

/// Long enough for a real model on the virtual GPU.
pub const TIMEOUT: Duration = Duration::from_secs(600);

// As in kernels/gpt2.cu.
const GROUP: u32 = 256;
const WAVES: u32 = 8;
const TILE: u32 = 16;

/// How a token's key and value reach their row of the cache.
#[derive(Clone, Copy, Debug)]
pub enum Append {
    /// The kernel writes to a fixed place, and a copy in the list takes them from there.
    ByCopy,
    /// The kernel is aimed at the row.
    InPlace,
}

/// One layer's keys and values, and the command that adds a row to them.
struct Cache {
    rows: Buffer,
    writer: Writer,
}

enum Writer {
    Copy(CopySlot),
    Kernel(ExecSlot),
}

pub struct Decoder {
    config: Config,
    queue: ComputeQueue,
    list: ComputeList,
    position: u32,
    /// The token and its position, where the kernels read them.
    step: Buffer,
    set_step: UpdateSlot,
    key_value: Buffer,
    caches: Vec<Cache>,
    logits: Buffer,
    /// The likeliest next token. It is in host memory, so reading it takes no copy.
    choice: Buffer,
}

impl Decoder {
    pub fn record(gpu: &Device, model: &Model<Buffer>, append: Append) -> Result<Self> {
        let config = &model.config;
        let (width, vocabulary) = (config.n_embd, config.vocab_size);
        let alloc = |label: &str, words: u32| -> Result<Buffer> {
            let buffer = gpu.alloc(words as usize * 4, Memory::Device)?;
            buffer.set_label(label);
            Ok(buffer)
        };
        // The list keeps alive what it names, so these need no other owner.
        let (x, normed) = (alloc("x", width)?, alloc("normed", width)?);
        let (query, key_value) = (alloc("query", width)?, alloc("key and value", 2 * width)?);
        let (mixed, hidden) = (alloc("mixed", width)?, alloc("hidden", config.inner())?);
        let (step, logits) = (alloc("step", 2)?, alloc("logits", vocabulary)?);
        let choice = gpu.alloc(4, Memory::Host)?;

        let epsilon = config.layer_norm_epsilon;
        let mut pass = Pass { list: gpu.compute_list(), program: load_kernels(gpu)?, epsilon };
        let set_step = pass.list.update(&step, &[0u32; 2])?;
        let mut caches = Vec::new();

        // SAFETY: `Model` has checked the weights' shapes against the sizes that are passed here,
        // the buffers above have those sizes, and `feed` keeps the token and position in range.
        unsafe {
            let args = (&x, &step, &model.tokens, &model.positions, width);
            pass.exec("embed", Grid::covering(width, GROUP), args)?;

            for (index, layer) in model.layers.iter().enumerate() {
                let rows = alloc(&format!("cache {index}"), config.n_positions * 2 * width)?;
                pass.norm(&normed, &x, &layer.attention_norm)?;
                let Affine { weight, bias, inputs, outputs } = &layer.qkv;
                let args = (&query, &key_value, &normed, weight, bias, inputs, outputs);
                let qkv = pass.exec("linear_qkv", tiles(*outputs), args)?;
                let writer = match append {
                    Append::ByCopy => {
                        Writer::Copy(pass.list.copy(&rows.slice(..key_value.len())?, &key_value)?)
                    }
                    Append::InPlace => Writer::Kernel(qkv),
                };

                let (head_size, scale) = (config.head_size(), config.attention_scale(index));
                let grid = Grid::linear(config.n_head * head_size.div_ceil(TILE), GROUP)
                    .with_dynamic_lds(config.n_positions * 4);
                pass.exec("attend", grid, (&mixed, &step, &query, &rows, width, head_size, scale))?;
                // A profile shows this in place of the kernel's name.
                pass.list.label(&format!("attention {index}"))?;
                pass.linear("linear_add", &x, &mixed, &layer.attention_out)?;

                pass.norm(&normed, &x, &layer.mlp_norm)?;
                pass.linear("linear_gelu", &hidden, &normed, &layer.mlp_in)?;
                pass.linear("linear_add", &x, &hidden, &layer.mlp_out)?;
                caches.push(Cache { rows, writer });
            }

            pass.norm(&normed, &x, &model.final_norm)?;
            let grid = Grid::linear(vocabulary.div_ceil(WAVES), GROUP);
            pass.exec("unembed", grid, (&logits, &normed, model.head(), width, vocabulary))?;
            pass.exec("argmax", Grid::linear(1, GROUP), (&choice, &logits, vocabulary))?;
        }

        let (config, queue, list) = (config.clone(), gpu.compute_queue()?, pass.list);
        Ok(Self {
            config,
            queue,
            list,
            position: 0,
            step,
            set_step,
            key_value,
            caches,
            logits,
            choice,
        })
    }

    /// Submits the step for the next token. It does not wait for the one before, since work in
    /// flight keeps the form that it was submitted in.
    pub fn feed(&mut self, token: u32) -> Result<Ticket> {
        let Config { vocab_size, n_positions, .. } = self.config;
        if token >= vocab_size {
            return Err(format!("token {token} is not among the model's {vocab_size}").into());
        }
        if self.position == n_positions {
            return Err(format!("the model has only {n_positions} positions").into());
        }
        self.list.patch_update(self.set_step, &self.step, &[token, self.position])?;
        let start = self.position as usize * self.key_value.len();
        for Cache { rows, writer } in &self.caches {
            let row = rows.slice(start..start + self.key_value.len())?;
            match *writer {
                Writer::Copy(slot) => self.list.patch_copy(slot, &row, &self.key_value)?,
                // SAFETY: the row is as long as the buffer that it replaces.
                Writer::Kernel(slot) => unsafe { self.list.patch_arg(slot, 1, &row) }?,
            }
        }
        self.position += 1;
        Ok(self.queue.submit_with(&mut self.list, &[], &[])?)
    }

    /// Starts a new text with `prompt`, and returns the `count` likeliest tokens, one after another.
    pub fn generate(&mut self, prompt: &[u32], count: usize) -> Result<Vec<u32>> {
        let (&last, earlier) = prompt.split_last().ok_or("the prompt is empty")?;
        self.position = 0;
        for &token in earlier {
            self.feed(token)?;
        }
        let (mut token, mut tokens) = ([last], Vec::new());
        for _ in 0..count {
            self.feed(token[0])?.wait(TIMEOUT)?;
            self.choice.read(0, &mut token)?;
            tokens.extend(token);
        }
        self.choice.device().check()?;
        Ok(tokens)
    }

    /// Reads the logits of the token that was fed last. More may be fed before they arrive.
    pub fn read_logits(&mut self) -> hcq::Result<Readback> {
        self.queue.read(&self.logits)
    }
}

/// All that depends on the kind of GPU. The three objects are built from `kernels/gpt2.cu`.
fn load_kernels(gpu: &Device) -> hcq::Result<Program> {
    gpu.load(match gpu.info() {
        info if info.vendor == Vendor::Nvidia => include_bytes!("../../kernels/gpt2.ptx"),
        info if info.target.starts_with("gfx12") => {
            include_bytes!("../../kernels/gpt2.gfx12.hsaco")
        }
        _ => include_bytes!("../../kernels/gpt2.hsaco"),
    })
}

fn tiles(outputs: u32) -> Grid {
    Grid::linear(outputs.div_ceil(TILE), GROUP)
}

/// The list while it is recorded. Each method is unsafe for the reason that [`ComputeList::exec`]
/// is: the buffers must have the sizes that the kernel is told.
struct Pass {
    list: ComputeList,
    program: Program,
    epsilon: f32,
}

impl Pass {
    unsafe fn exec(&mut self, kernel: &str, grid: Grid, args: impl Args) -> hcq::Result<ExecSlot> {
        // SAFETY: the caller's promise.
        unsafe { self.list.exec(&self.program.kernel(kernel)?, grid, args) }
    }

    unsafe fn norm(
        &mut self,
        out: &Buffer,
        x: &Buffer,
        by: &Affine<Buffer>,
    ) -> hcq::Result<ExecSlot> {
        let args = (out, x, &by.weight, &by.bias, by.inputs, self.epsilon);
        // SAFETY: the caller's promise.
        unsafe { self.exec("layer_norm", Grid::linear(1, GROUP), args) }
    }

    unsafe fn linear(
        &mut self,
        kernel: &str,
        out: &Buffer,
        x: &Buffer,
        by: &Affine<Buffer>,
    ) -> hcq::Result<ExecSlot> {
        let args = (out, x, &by.weight, &by.bias, by.inputs, by.outputs);
        // SAFETY: the caller's promise.
        unsafe { self.exec(kernel, tiles(by.outputs), args) }
    }
}
