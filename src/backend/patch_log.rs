//! Remembers which commands were patched when, so that bringing an older copy of a list up to date
//! costs as much as has changed since, however long the list is.

/// Patches are numbered from 1, and no number is used twice.
#[derive(Clone, Default)]
pub struct PatchLog {
    latest: u64,
    /// Each patch's number and command, oldest first.
    entries: Vec<(u64, usize)>,
    /// By command, the number of its last patch. Its earlier entries are superseded.
    last_patch: Vec<u64>,
    /// How many entries were left when the superseded ones were last swept out.
    swept_len: usize,
}

impl PatchLog {
    pub fn latest(&self) -> u64 {
        self.latest
    }

    #[inline]
    pub fn clear(&mut self) {
        self.entries.clear();
        self.swept_len = 0;
    }

    pub fn add(&mut self, command: usize) {
        const SLACK: usize = 8;
        if self.entries.len() >= 2 * self.swept_len + SLACK {
            self.entries.retain(|&(number, command)| self.last_patch[command] == number);
            self.swept_len = self.entries.len();
        }
        if command >= self.last_patch.len() {
            self.last_patch.resize(command + 1, 0);
        }
        self.latest += 1;
        self.last_patch[command] = self.latest;
        self.entries.push((self.latest, command));
    }

    /// The commands that were patched after the patch `seen`, each once.
    pub fn since(&self, seen: u64) -> impl Iterator<Item = usize> {
        let later = self.entries.iter().rev().take_while(move |&&(number, _)| number > seen);
        later.filter(|&&(number, command)| self.last_patch[command] == number).map(|entry| entry.1)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_gives_each_changed_command_once_and_stays_small() {
        let (mut log, mut history, mut rng) =
            (PatchLog::default(), Vec::new(), fastrand::Rng::with_seed(0));
        for _ in 0..500 {
            history.push(rng.usize(..10));
            log.add(history[history.len() - 1]);
            let seen = rng.usize(..=history.len());
            let mut found: Vec<_> = log.since(seen as u64).collect();
            found.sort_unstable();
            assert_eq!(found, Vec::from_iter(BTreeSet::from_iter(history[seen..].iter().copied())));
            assert!(log.entries.len() < 30);
        }
    }
}
