//! Walks along one group's intervals. Which end belongs to which start does not matter for a count, so the two
//! are sorted apart.

use std::iter::Peekable;

use datafusion::arrow::array::ArrowNativeTypeOp;

/// What happens at one point of the line.
#[derive(Clone, Copy)]
pub struct Event<P> {
    pub at: P,
    pub starts: i64,
    pub ends: i64,
    /// Intervals without length, when touching ones are separate. Otherwise they are a start and an end.
    pub instants: i64,
}

/// Merges sorted starts, ends and instants into events.
pub fn events<P: ArrowNativeTypeOp, I: Iterator<Item = P>>(sorted: [I; 3]) -> impl Iterator<Item = Event<P>> {
    let [mut starts, mut ends, mut instants] = sorted.map(Iterator::peekable);
    std::iter::from_fn(move || {
        let next = [starts.peek(), ends.peek(), instants.peek()].into_iter().flatten();
        let at = *next.reduce(|a, b| if b < a { b } else { a })?;
        let count =
            |points: &mut Peekable<I>| std::iter::from_fn(|| points.next_if(|point| *point == at)).count() as i64;
        Some(Event { at, starts: count(&mut starts), ends: count(&mut ends), instants: count(&mut instants) })
    })
}

#[derive(Clone, Copy)]
pub struct Island<P> {
    pub start: P,
    /// The end is None while an interval is still running.
    pub end: Option<P>,
    pub peak: i64,
    pub peak_at: P,
    pub intervals: i64,
}

/// A stretch in which the same number of intervals is active.
pub struct Stretch<P> {
    pub start: P,
    pub end: Option<P>,
    pub active: i64,
}

#[derive(Clone, Copy)]
pub struct Rules<P> {
    pub touching_overlaps: bool,
    /// With any gap, even of zero, islands that touch are joined.
    pub gap: Option<P>,
}

impl<P: ArrowNativeTypeOp> Rules<P> {
    pub fn islands(&self, events: impl Iterator<Item = Event<P>>, mut emit: impl FnMut(Island<P>)) {
        let mut current: Option<Island<P>> = None;
        let mut active = 0;
        let mut step = |at: P, opening: i64, closing: i64| {
            if opening > 0 {
                let is_near =
                    |end: P| self.gap.is_some_and(|gap| at.sub_checked(end).is_ok_and(|distance| distance <= gap));
                if let Some(ended) = current.take_if(|island| island.end.is_some_and(|end| !is_near(end))) {
                    emit(ended);
                }
                let island = current.get_or_insert(Island { start: at, end: None, peak: 0, peak_at: at, intervals: 0 });
                active += opening;
                island.intervals += opening;
                if active > island.peak {
                    (island.peak, island.peak_at) = (active, at);
                }
            }
            active -= closing;
            if let Some(island) = current.as_mut().filter(|_| opening + closing > 0) {
                island.end = (active == 0).then_some(at);
            }
        };
        for event in events {
            if self.touching_overlaps {
                step(event.at, event.starts, event.ends);
            } else {
                step(event.at, 0, event.ends);
                for _ in 0..event.instants {
                    step(event.at, 1, 1);
                }
                step(event.at, event.starts, 0);
            }
        }
        if let Some(island) = current {
            emit(island);
        }
    }

    /// Emits each stretch in which the number of active intervals is constant and not zero. A count that holds at one
    /// point alone is a stretch without length, so an island's peak is always among the stretches.
    pub fn stretches(&self, events: impl Iterator<Item = Event<P>>, mut emit: impl FnMut(Stretch<P>)) {
        let mut since = None;
        let mut active = 0;
        for Event { at, starts, ends, instants } in events {
            let after = active + starts - ends;
            let here =
                if self.touching_overlaps { active + starts } else { after.max(active - ends + instants.min(1)) };
            for count in [here, after] {
                if count != active {
                    if active > 0
                        && let Some(start) = since
                    {
                        emit(Stretch { start, end: Some(at), active });
                    }
                    (since, active) = (Some(at), count);
                }
            }
        }
        if active > 0
            && let Some(start) = since
        {
            emit(Stretch { start, end: None, active });
        }
    }

    /// Returns the index of the island, among a group's `islands`, that an interval belongs to.
    pub fn island_of(&self, islands: &[Island<P>], start: P, end: Option<P>) -> usize {
        let last = islands.partition_point(|island| island.start <= start).saturating_sub(1);
        // An interval without length is an island of its own just before the one that starts with it.
        let is_apart = !self.touching_overlaps && self.gap.is_none() && end == Some(start);
        last - usize::from(is_apart && islands[last].start == start && islands[last].end != end)
    }
}
