//! Shows what a kernel prints, line by line as it comes.

use hcq::{Device, Printed};

use crate::output::{Output, printable};

pub struct KernelText<'a> {
    output: &'a Output,
    /// Everything so far, up to [`Printed::MAX_BYTES`].
    text: String,
    /// How much of that has been shown.
    shown: usize,
    pub is_truncated: bool,
}

impl<'a> KernelText<'a> {
    pub fn new(output: &'a Output) -> Self {
        Self { output, text: String::new(), shown: 0, is_truncated: false }
    }

    pub fn follow(&mut self, device: &Device) {
        let Printed { text, is_truncated, .. } = device.take_printed().unwrap_or_default();
        self.is_truncated |= self.text.len() + text.len() > Printed::MAX_BYTES;
        if !self.is_truncated {
            self.text += &text;
        }
        self.is_truncated |= is_truncated;
        self.show_to(self.text.rfind('\n').map_or(0, |last| last + 1).max(self.shown));
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn show_to(&mut self, end: usize) {
        for line in self.text[self.shown..end].lines() {
            self.output.as_it_goes(line.split('\t').map(printable).collect::<Vec<_>>().join("\t"));
        }
        self.shown = end;
    }
}

impl Drop for KernelText<'_> {
    /// The last line may lack its end.
    fn drop(&mut self) {
        self.show_to(self.text.len());
    }
}
