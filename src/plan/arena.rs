//! Liveness, the peak, and offsets in the arena.
//!
//! Outputs have the start of the arena to themselves, except where an intermediate may borrow it.
//! The rest is given out in one sweep over time, each request taking the smallest gap that fits.

use std::collections::{BTreeMap, BTreeSet};

use super::timeline::Time;

/// Offsets are multiples of a cache line, so that workers share none between their locals.
pub(super) const ALIGNMENT: usize = 64;
/// Only the largest few outputs lend their memory, which keeps the sweep linear.
const MAX_LENDERS: usize = 8;

/// Memory that is needed from one time to another, both included.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub bytes: usize,
    pub from: Time,
    pub to: Time,
}

/// The most bytes needed at once.
pub(super) fn peak(needs: impl Iterator<Item = Need>, end: Time) -> usize {
    let mut change = vec![0i128; end + 1];
    for need in needs {
        change[need.from] += need.bytes as i128;
        change[need.to + 1] -= need.bytes as i128;
    }
    let live = change.into_iter().scan(0, |live, change| {
        *live += change;
        Some(*live)
    });
    usize::try_from(live.max().unwrap_or(0)).unwrap_or(usize::MAX)
}

pub(super) struct Request {
    pub need: Need,
    /// Whether it is an output's memory.
    pub output: bool,
    /// Whether it may lie in an output's memory before that is needed.
    pub borrows: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Grant {
    pub offset: usize,
    /// The request whose memory it borrows.
    pub lender: Option<usize>,
}

/// A place for each request, and the size of the arena.
pub(super) fn allot(requests: &[Request]) -> (Vec<Grant>, usize) {
    let size = |request: usize| requests[request].need.bytes.next_multiple_of(ALIGNMENT);
    let mut grants = vec![Grant::default(); requests.len()];
    let (mut outputs, mut others): (Vec<usize>, Vec<usize>) =
        (0..requests.len()).filter(|&request| size(request) > 0).partition(|&request| requests[request].output);
    let mut end = 0;
    for &output in &outputs {
        grants[output].offset = end;
        end += size(output);
    }
    outputs.sort_by_key(|&output| std::cmp::Reverse(size(output)));
    let mut lenders = BTreeMap::<usize, Gaps>::new();
    for &output in outputs.iter().take(MAX_LENDERS) {
        lenders.entry(output).or_default().release(grants[output].offset, size(output));
    }
    let mut shared = Gaps::default();
    let mut held = BTreeSet::<(Time, usize)>::new();
    others.sort_by_key(|&request| (requests[request].need.from, std::cmp::Reverse(size(request))));
    for request in others {
        let (Request { need, borrows, .. }, bytes) = (&requests[request], size(request));
        while let Some(&(to, done)) = held.first().filter(|(to, _)| *to < need.from) {
            held.remove(&(to, done));
            let gaps = grants[done].lender.and_then(|lender| lenders.get_mut(&lender)).unwrap_or(&mut shared);
            gaps.release(grants[done].offset, size(done));
        }
        let mut willing = lenders.iter_mut().filter(|(lender, _)| *borrows && requests[**lender].need.from > need.to);
        let borrowed = willing.find_map(|(&lender, gaps)| {
            let offset = gaps.take(bytes)?;
            // The padding after an output is not the output's to lend.
            if offset + need.bytes > grants[lender].offset + requests[lender].need.bytes {
                gaps.release(offset, bytes);
                return None;
            }
            Some(Grant { offset, lender: Some(lender) })
        });
        grants[request] = borrowed.unwrap_or_else(|| {
            let offset = shared.take(bytes).unwrap_or_else(|| {
                let offset = shared.take_ending_at(end).unwrap_or(end);
                end = offset + bytes;
                offset
            });
            Grant { offset, lender: None }
        });
        held.insert((need.to, request));
    }
    (grants, end)
}

/// Free runs of memory, none touching another.
#[derive(Default)]
struct Gaps {
    by_start: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
}

impl Gaps {
    /// Removes the gap that starts here, and gives its size.
    fn remove(&mut self, start: usize) -> Option<usize> {
        let bytes = self.by_start.remove(&start)?;
        self.by_size.remove(&(bytes, start));
        Some(bytes)
    }

    /// Removes the gap that ends here, and gives its start.
    fn take_ending_at(&mut self, end: usize) -> Option<usize> {
        let (&start, _) = self.by_start.range(..end).next_back().filter(|&(start, bytes)| start + bytes == end)?;
        self.remove(start).map(|_| start)
    }

    fn release(&mut self, start: usize, bytes: usize) {
        let end = start + bytes + self.remove(start + bytes).unwrap_or(0);
        let start = self.take_ending_at(start).unwrap_or(start);
        self.by_start.insert(start, end - start);
        self.by_size.insert((end - start, start));
    }

    fn take(&mut self, bytes: usize) -> Option<usize> {
        let &(size, start) = self.by_size.range((bytes, 0)..).next()?;
        self.remove(start);
        if size > bytes {
            self.release(start + bytes, size - bytes);
        }
        Some(start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_that_meet_in_time_never_meet_in_memory() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let request = |_| {
                let (from, output) = (rng.usize(0..30), rng.u8(0..8) == 0);
                let need =
                    Need { bytes: rng.usize(0..900), from, to: if output { 40 } else { from + rng.usize(0..9) } };
                Request { need, output, borrows: rng.bool() }
            };
            let requests: Vec<Request> = (0..40).map(request).collect();
            let (grants, size) = allot(&requests);
            assert!(size >= peak(requests.iter().map(|request| request.need), 41));
            let placed: Vec<(Need, usize)> = requests.iter().zip(&grants).map(|(r, g)| (r.need, g.offset)).collect();
            for (number, &(a, x)) in placed.iter().enumerate() {
                assert!(x + a.bytes <= size && x % ALIGNMENT == 0);
                for &(b, y) in &placed[..number] {
                    assert!(a.to < b.from || b.to < a.from || x.max(y) >= (x + a.bytes).min(y + b.bytes));
                }
            }
        }
    }

    #[test]
    fn a_chain_needs_two_buffers() {
        let link = |from| Request { need: Need { bytes: 128, from, to: from + 1 }, output: false, borrows: false };
        assert_eq!(allot(&Vec::from_iter((0..50).map(link))).1, 256);
    }
}
