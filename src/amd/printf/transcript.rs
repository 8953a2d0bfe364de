//! The text that kernels have printed and the program has not yet taken.

use std::sync::Mutex;

use crate::host::sync::lock;
use crate::info::Printed;

#[derive(Default)]
pub struct Transcript(Mutex<Unread>);

#[derive(Default)]
struct Unread {
    bytes: Vec<u8>,
    is_truncated: bool,
}

impl Transcript {
    /// Once a message has not fitted, later ones are dropped too, so that the text has no gaps.
    pub fn append(&self, message: &[u8]) {
        let unread = &mut *lock(&self.0);
        unread.is_truncated |= unread.bytes.len() + message.len() > Printed::MAX_BYTES;
        if !unread.is_truncated {
            unread.bytes.extend(message);
        }
    }

    pub fn note_loss(&self) {
        lock(&self.0).is_truncated = true;
    }

    pub fn take(&self) -> Printed {
        let Unread { bytes, is_truncated } = std::mem::take(&mut *lock(&self.0));
        Printed { text: String::from_utf8_lossy(&bytes).into_owned(), is_truncated }
    }
}
