//! Which of a numbered run of rows still wait to be judged, as savepoints come and go.

use std::ops::Range;

use crate::pg::transaction::Subtransaction;

#[derive(Clone, Copy, Default)]
struct Counts {
    recorded: u64,
    judged: u64,
}

#[derive(Default)]
pub struct Progress {
    counts: Counts,
    /// The rows that were rolled back, in order and with gaps between.
    void: Vec<Range<u64>>,
    /// The counts as each open subtransaction found them, outermost first.
    marks: Vec<(Subtransaction, Counts)>,
}

impl Progress {
    fn mark(&mut self, current: Subtransaction) {
        if self.marks.last().is_none_or(|(marked, _)| *marked != current) {
            self.marks.push((current, self.counts));
        }
    }

    /// Gives the place of the first of these rows.
    pub fn record(&mut self, current: Subtransaction, rows: u64) -> u64 {
        self.mark(current);
        self.counts.recorded += rows;
        self.counts.recorded - rows
    }

    fn unjudged(&self, Counts { recorded, judged }: Counts) -> impl Iterator<Item = Range<u64>> {
        let void = &self.void[self.void.partition_point(|void| void.end <= judged)..];
        let starts = [judged].into_iter().chain(void.iter().map(|void| void.end));
        let ends = void.iter().map(move |void| void.start.min(recorded)).chain([recorded]);
        let places = starts.take_while(move |start| *start < recorded).zip(ends);
        places.map(|(start, end)| start..end).filter(|places| !places.is_empty())
    }

    pub fn is_pending(&self) -> bool {
        self.unjudged(self.counts).next().is_some()
    }

    /// The places of the unjudged rows, which from now on count as judged.
    pub fn judge(&mut self, current: Subtransaction) -> Vec<Range<u64>> {
        self.mark(current);
        let places = self.unjudged(self.counts).collect();
        self.counts.judged = self.counts.recorded;
        places
    }

    /// No rollback can make a judged row at this place or after it pending again.
    pub fn could_come_back_below(&self) -> u64 {
        let end = |(_, found): &(Subtransaction, Counts)| self.unjudged(*found).last();
        self.marks.iter().rev().find_map(end).map_or(0, |places| places.end)
    }

    pub fn release(&mut self, own: Subtransaction, parent: Subtransaction) {
        if let Some((_, found)) = self.marks.pop_if(|(marked, _)| *marked == own)
            && self.marks.last().is_none_or(|(marked, _)| *marked != parent)
        {
            self.marks.push((parent, found));
        }
    }

    pub fn roll_back(&mut self, own: Subtransaction) {
        while let Some((_, found)) = self.marks.pop_if(|(marked, _)| *marked >= own) {
            let undone = found.recorded..self.counts.recorded;
            while self.void.pop_if(|void| void.start >= undone.start).is_some() {}
            match self.void.last_mut() {
                Some(last) if last.end >= undone.start => last.end = undone.end,
                _ => self.void.extend((!undone.is_empty()).then_some(undone)),
            }
            self.counts.judged = found.judged;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judged(progress: &mut Progress, current: Subtransaction) -> Vec<u64> {
        progress.judge(current).into_iter().flatten().collect()
    }

    #[test]
    fn a_rollback_voids_its_own_rows_and_brings_back_those_that_it_judged() {
        let mut progress = Progress::default();
        progress.record(1, 2);
        progress.record(2, 3);
        assert_eq!(judged(&mut progress, 2), [0, 1, 2, 3, 4]);
        assert_eq!(progress.could_come_back_below(), 2);
        progress.roll_back(2);
        assert_eq!(progress.record(1, 1), 5);
        assert_eq!(judged(&mut progress, 1), [0, 1, 5]);
        assert!(!progress.is_pending());
    }

    #[test]
    fn rows_written_and_judged_in_one_savepoint_never_come_back() {
        let mut progress = Progress::default();
        for savepoint in 2..6 {
            let place = progress.record(savepoint, 1);
            assert_eq!(judged(&mut progress, savepoint), [place]);
            assert_eq!(progress.could_come_back_below(), 0);
            if savepoint % 2 == 0 {
                progress.roll_back(savepoint)
            } else {
                progress.release(savepoint, 1)
            }
            assert!(!progress.is_pending());
        }
    }
}
