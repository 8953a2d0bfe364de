//! A work-group's barrier (RDNA4 §5.6).
//!
//! A wave signals that it has arrived, and later waits until all the others have. RDNA4 has an
//! instruction for each step, so that work can go between them; RDNA3's `s_barrier` takes both.

#[derive(Default)]
pub struct Barrier {
    /// The waves that have not ended.
    members: u32,
    /// In a work-group of one wave, the barrier instructions do nothing.
    alone: bool,
    /// Signals since the barrier last opened.
    signals: u32,
    /// A bit for each wave that is waiting.
    waiting: u32,
    /// A bit for each wave that has not waited since the barrier opened, and so will pass at once.
    opened: u32,
}

impl Barrier {
    pub fn new(waves: u32) -> Self {
        Self { members: waves, alone: waves == 1, ..Self::default() }
    }

    /// Counts an arrival, and says whether it is the first of its round.
    pub fn signal(&mut self) -> bool {
        self.signals += 1;
        let first = self.signals == 1 && !self.alone;
        self.open_if_complete();
        first
    }

    pub fn wait(&mut self, wave: u32) {
        if !self.alone {
            self.waiting |= 1 << wave & !self.opened;
            self.opened &= !(1 << wave);
        }
    }

    /// The others no longer wait for a wave that has ended.
    pub fn leave(&mut self) {
        self.members -= 1;
        self.open_if_complete();
    }

    fn open_if_complete(&mut self) {
        if self.signals >= self.members.max(1) {
            (self.opened, self.waiting, self.signals) = (!self.waiting, 0, 0);
        }
    }

    pub fn holds(&self, wave: u32) -> bool {
        self.waiting >> wave & 1 != 0
    }

    pub fn members(&self) -> u32 {
        self.members
    }

    /// How many waves have neither ended nor stopped to wait.
    pub fn unblocked(&self) -> u32 {
        self.members - self.waiting.count_ones()
    }

    /// What `s_get_barrier_state` reads: the signals, the members, and that all waves have started.
    pub fn state(&self) -> u32 {
        self.signals << 16 | self.members << 4 | 1
    }
}
