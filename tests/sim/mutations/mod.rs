//! Proves the checks. A chapter is a correct run of ioctls and packets, whose parts have names.
//! Each entry of its table damages one part, and says under which rule that must be reported first.

mod caches;
mod cp_dma;
mod instinct;
mod launch;
mod order;
mod rdna4;
mod setup;
mod submission;

use std::cell::Cell;

use crate::client::*;

/// What is done to the words of a part.
#[derive(Clone, Copy, Debug)]
enum Edit {
    Omit,
    /// Flips these bits of the word at this index.
    Flip(usize, u32),
    Add(usize, i32),
    Change(fn(&mut Vec<u32>)),
}

/// The part, the edit, the rule (a warning's with `?`), and words that the report must have.
#[derive(Debug)]
struct Damage(&'static str, Edit, &'static str, &'static str);

enum Start {
    /// The default machine, with only its files open.
    Bare,
    /// The machine of these settings, ready for queues.
    Ready(&'static str),
}

struct Chapter {
    run: fn(&Session) -> Step,
    start: Start,
    damages: &'static [Damage],
}

/// A step fails once there is a report.
type Step<T = ()> = Result<T, ()>;

struct Session {
    client: Client,
    damage: Option<&'static Damage>,
    damaged: Cell<bool>,
}

impl std::ops::Deref for Session {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Session {
    fn new(chapter: &Chapter, spec: &str, damage: Option<&'static Damage>) -> Session {
        let client = match chapter.start {
            Start::Bare => Client::opened(hcq::sim::Config::from_spec(spec).unwrap()),
            Start::Ready(machine) => Client::ready(&format!("{machine},{spec}")),
        };
        Session { client, damage, damaged: false.into() }
    }

    /// The words of a part, damaged if it is this session's.
    fn part(&self, name: &str, words: impl Into<Vec<u32>>) -> Vec<u32> {
        let mut words = words.into();
        let Some(Damage(_, edit, ..)) = self.damage.filter(|damage| damage.0 == name) else {
            return words;
        };
        self.damaged.set(true);
        match *edit {
            Edit::Omit => words.clear(),
            Edit::Flip(index, bits) => words[index] ^= bits,
            Edit::Add(index, amount) => words[index] = words[index].wrapping_add_signed(amount),
            Edit::Change(change) => change(&mut words),
        }
        words
    }

    fn word(&self, name: &str, word: u32) -> u32 {
        self.part(name, [word])[0]
    }

    fn is_clean(&self) -> bool {
        self.machine.reports().is_empty()
    }

    fn until(&self, mut condition: impl FnMut() -> bool) -> Step {
        eventually(|| condition() || !self.is_clean());
        if self.is_clean() { Ok(()) } else { Err(()) }
    }

    /// An ioctl that is a part. Gives its arguments as they come back.
    fn request(&self, name: &str, request: u32, args: impl Into<Vec<u32>>) -> Step<Vec<u32>> {
        let mut args = self.part(name, args);
        let accepted = args.is_empty() || self.ioctl_on(&self.kfd, request, &mut args).is_ok();
        if accepted && self.is_clean() { Ok(args) } else { Err(()) }
    }

    fn run(&self, queue: &Queue, packets: &[Vec<u32>]) -> Step {
        queue.start(&packets.concat());
        self.until(|| queue.is_done())
    }
}

/// Gives what is wrong with the reports, if anything.
fn verdict(chapter: &Chapter, damage: &'static Damage) -> Option<String> {
    let Damage(_, _, rule, words) = damage;
    let session = Session::new(chapter, "", Some(damage));
    let stopped = (chapter.run)(&session).is_err();
    let first = session.machine.reports().into_iter().next();
    let is_right = first.as_ref().is_some_and(|first| {
        marked(first) == *rule && words.split(" … ").all(|part| first.message.contains(part))
    });
    (!(session.damaged.get() && stopped && is_right)).then(|| format!("{damage:?} gives {first:?}"))
}

macro_rules! chapters {
    ($($module:ident::$chapter:ident as $name:ident),* $(,)?) => {
        const CHAPTERS: &[&Chapter] = &[$(&$module::$chapter),*];
        $(
            #[test]
            fn $name() {
                check(&$module::$chapter);
            }
        )*
    };
}

chapters![
    setup::MEMORY as memory_calls,
    setup::QUEUE as queue_creation,
    submission::PM4 as pm4_submission,
    submission::COPY as sdma_submission,
    submission::TRANSFERS as sdma_packets,
    launch::LAUNCH as launch_packets,
    order::CHAIN as kernel_to_kernel,
    order::FROM_KERNEL as kernel_to_another_queue,
    order::FROM_COPY as copy_to_another_queue,
    caches::HOST_MEMORY as cpu_and_cached_host_memory,
    caches::BAR as cpu_and_vram,
    caches::OWN_ENGINE as copy_engine_and_gl2,
    caches::PEER as peer_and_gl2,
    cp_dma::ARGUMENTS as arguments_copied_by_the_command_processor,
    instinct::COPIES as instinct_copies,
    instinct::PARTITION as instinct_partition,
    instinct::MI200 as mi200_engines,
    instinct::QUEUE as instinct_queue_creation,
    rdna4::LAUNCH as rdna4_launch,
    rdna4::COPY_ENGINE as rdna4_copy_engine,
    rdna4::COMMAND_PROCESSOR as rdna4_command_processor,
];

fn check(chapter: &Chapter) {
    for spec in ["", "shuffle=1", "shuffle=2"] {
        let session = Session::new(chapter, spec, None);
        let outcome = (chapter.run)(&session);
        session.expect(&[]);
        assert_eq!(outcome, Ok(()));
    }
    let missed: Vec<_> = chapter.damages.iter().filter_map(|it| verdict(chapter, it)).collect();
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}

#[test]
fn the_manual_gives_the_counts() {
    let damages = || CHAPTERS.iter().flat_map(|chapter| chapter.damages);
    let rules =
        std::collections::BTreeSet::from_iter(damages().map(|it| it.2.trim_end_matches('?')));
    let counts = format!("{} mutations under {} rules", damages().count(), rules.len());
    assert!(damages().count() >= 40);
    assert!(include_str!("../../../docs/verification.md").contains(&counts), "{counts}");
}
