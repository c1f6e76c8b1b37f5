//! Random choices that are recorded, so that what they drew can be varied and shrunk.
//!
//! Whoever draws from a tape puts the simplest option first.

use fastrand::Rng;

pub(super) struct Tape {
    /// The choices made so far, and then those still to replay.
    choices: Vec<usize>,
    next: usize,
    /// Makes the choices that are not on the tape. Without it they are all 0.
    rng: Option<Rng>,
}

impl Tape {
    pub fn random(rng: &mut Rng) -> Self {
        Self { choices: Vec::new(), next: 0, rng: Some(rng.fork()) }
    }

    pub fn replay(choices: Vec<usize>) -> Self {
        Self { choices, next: 0, rng: None }
    }

    /// `choices` with a few made afresh. Near an instance that passed a rule's guards there are others.
    pub fn varied(choices: &[usize], rng: &mut Rng) -> Self {
        let mut choices = choices.to_vec();
        for _ in 0..rng.usize(1..=2 + choices.len() / 6).min(choices.len()) {
            let at = rng.usize(..choices.len());
            choices[at] = rng.u32(..) as usize;
        }
        Self { choices, next: 0, rng: Some(rng.fork()) }
    }

    /// A number in `0..count`, or 0 if there is none.
    pub fn below(&mut self, count: usize) -> usize {
        if self.next == self.choices.len() {
            self.choices.push(self.rng.as_mut().map_or(0, |rng| rng.u32(..) as usize));
        }
        self.choices[self.next] %= count.max(1);
        self.next += 1;
        self.choices[self.next - 1]
    }

    /// True once in `count` times.
    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> Option<T> {
        options.get(self.below(options.len())).cloned()
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for at in 1..items.len() {
            items.swap(at, at - self.below(at + 1));
        }
    }

    /// The choices that were made.
    pub fn finish(mut self) -> Vec<usize> {
        self.choices.truncate(self.next);
        self.choices
    }
}

/// Tapes that draw something simpler than `choices` does, by changing the choice at `at`.
pub(super) fn simpler(choices: &[usize], at: usize) -> Vec<Vec<usize>> {
    let lowered = (0..choices[at].min(4)).map(|lower| [&choices[..at], &[lower], &choices[at + 1..]].concat());
    // A lower count, such as a rank, leaves choices over that belonged to what it no longer draws.
    let shortened = (choices[at] > 0).then(|| [choices[at] - 1, 0]).into_iter().flatten().flat_map(|lower| {
        (1..=3).filter_map(move |gone| Some([&choices[..at], &[lower], choices.get(at + 1 + gone..)?].concat()))
    });
    lowered.chain(shortened).collect()
}
