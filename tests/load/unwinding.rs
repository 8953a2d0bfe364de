//! A caller's code that panics in the middle of a load.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber};

use crate::common::Rig;
use crate::support::{Folder, bytes_of, noise, open};
use crate::writers::pickle::{self, storage, view};

thread_local! {
    /// How many more of this thread's events pass before all others panic.
    static PATIENCE: Cell<Option<usize>> = const { Cell::new(None) };
}

struct Panicking;

impl Subscriber for Panicking {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        PATIENCE.get().is_some() && !std::thread::panicking()
    }

    fn event(&self, _: &Event<'_>) {
        match PATIENCE.get() {
            // Unlike `panic!`, this prints nothing.
            Some(0) => resume_unwind(Box::new("the subscriber's own fault")),
            left => PATIENCE.set(left.map(|left| left - 1)),
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// The rig fails the test if a copy touches memory that has been freed.
#[test]
fn x2_a_subscriber_that_panics_anywhere_in_a_load_leaves_no_copy_running() {
    const LEN: usize = 3 << 18;
    tracing::subscriber::set_global_default(Panicking).unwrap();
    let transposed = view(storage("Byte", 0, LEN), 0, &[64, 64], &[1, 64]);
    let (folder, value) = (Folder::new(), pickle::tuple(&[pickle::bytes(0, LEN), transposed]));
    let checkpoint = open(&folder.pytorch(&value, &[&noise(LEN)]));
    let expected = ["0", "1"].map(|name| bytes_of(&checkpoint, name));
    for patience in 0.. {
        let rig = Rig::new("gpus=1");
        PATIENCE.set(Some(patience));
        let outcome = catch_unwind(AssertUnwindSafe(|| checkpoint.load(&rig.gpu)));
        let was_reached = PATIENCE.take() == Some(0);
        for loaded in outcome.into_iter().chain([checkpoint.load(&rig.gpu)]) {
            let loaded = loaded.unwrap();
            let found = loaded.all().iter().map(|tensor| tensor.buffer().to_vec::<u8>().unwrap());
            assert!(found.eq(expected.clone()), "after {patience} events");
        }
        if !was_reached {
            assert!(patience > 10, "a load sends only {patience} events");
            break;
        }
    }
}
