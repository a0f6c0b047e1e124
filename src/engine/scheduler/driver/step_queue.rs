//! The jobs that wait for a step, in the orders in which steps take them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::{Arc, Weak};

use crate::engine::memory::Component;
use crate::engine::scheduler::job::{JobCore, Seniority};
use crate::engine::scheduler::task::Demand;
use crate::ir::{ProgramId, Store};

/// After the step in which a job passes so many rows of a prompt, it goes to the back of [`Order::RoundRobin`].
const QUANTUM_ROWS: usize = 512;

/// A job, with what the driver remembers of it.
pub struct JobEntry {
    pub job: Arc<JobCore>,
    /// Lower for a job that has waited longer.
    pub stamp: u64,
    rows_in_quantum: usize,
    pub pages: Pages,
    /// The rows that it has run since it last began again to close gaps in the stores, and those before that.
    rows_in_attempt: usize,
    rows_in_last_attempt: Option<usize>,
}

impl JobEntry {
    /// Returns whether it may begin again: not if it has got no further than it did before.
    pub fn begin_again(&mut self) -> bool {
        let rows = std::mem::take(&mut self.rows_in_attempt);
        self.rows_in_last_attempt.replace(rows) < Some(rows)
    }
}

/// What a job would lose by giving up its pages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pages {
    /// The pages that its session had, if any.
    Brought,
    /// The session's pages, and the job's own work.
    Worked,
    /// Nothing: it has given its pages up, and run nothing since.
    Evicted,
}

#[derive(Clone, Copy)]
pub enum Order {
    /// Jobs that are decoding, by their stamps.
    Decoding,
    /// Jobs whose step leads to another lane's.
    Preliminary,
    /// Prompts, by their rows, their stamps or their seniority.
    Shortest,
    RoundRobin,
    Oldest,
}

const ORDERS: usize = Order::Oldest as usize + 1;

/// A priority, a rank in some order, and the job.
pub type Place = (Reverse<i64>, u64, Seniority);

/// The jobs that can share a step.
pub struct Lane {
    /// Weak, so that a job that was cancelled keeps no component alive.
    pub component: Weak<Component>,
    pub program: ProgramId,
    takes_pages: bool,
    pub last_step: u64,
    pub steps: u64,
    orders: [BTreeSet<Place>; ORDERS],
}

pub struct Waiting {
    pub entry: JobEntry,
    lane: usize,
    has_other_pages: bool,
    places: [Option<Place>; ORDERS],
}

#[derive(Default)]
pub struct StepQueue {
    waiting: BTreeMap<Seniority, Waiting>,
    /// The waiting jobs that may have pages.
    holders: BTreeSet<Seniority>,
    pub lanes: Vec<Lane>,
    /// For want of memory, this job and all its juniors wait until some job ends.
    pub barrier: Option<Seniority>,
    /// How many times a job has joined.
    pub joins: u64,
    stamps: u64,
}

impl StepQueue {
    pub fn new_entry(&mut self, job: Arc<JobCore>) -> JobEntry {
        JobEntry {
            job,
            stamp: self.next_stamp(),
            rows_in_quantum: 0,
            pages: Pages::Brought,
            rows_in_attempt: 0,
            rows_in_last_attempt: None,
        }
    }

    pub fn next_stamp(&mut self) -> u64 {
        self.stamps += 1;
        self.stamps
    }

    /// Notes that a job has had some rows of a step.
    pub fn serve(&mut self, waiting: Waiting, rows: usize) -> JobEntry {
        let is_decoding = waiting.is_decoding();
        let mut entry = JobEntry { pages: Pages::Worked, ..waiting.entry };
        entry.rows_in_quantum += rows;
        entry.rows_in_attempt += rows;
        if is_decoding || entry.rows_in_quantum >= QUANTUM_ROWS {
            entry.stamp = self.next_stamp();
            entry.rows_in_quantum = 0;
        }
        entry
    }

    pub fn join(&mut self, entry: JobEntry, demand: &Demand) {
        let seniority = entry.job.seniority();
        let place = |is_listed: bool, rank: u64| is_listed.then_some((seniority.0, rank, seniority));
        let is_prompt = !demand.is_decoding;
        let mut places = [None; ORDERS];
        places[Order::Decoding as usize] = place(demand.is_decoding, entry.stamp);
        places[Order::Preliminary as usize] = place(demand.is_preliminary, 0);
        places[Order::Shortest as usize] = place(is_prompt, demand.rows as u64);
        places[Order::RoundRobin as usize] = place(is_prompt, entry.stamp);
        places[Order::Oldest as usize] = place(is_prompt, 0);
        let lane = self.lane_for(demand);
        self.joins += 1;
        self.put_back(Waiting { entry, lane, has_other_pages: demand.has_other_pages, places });
    }

    /// A lane outlasts its jobs, so that it remembers its last step. That of a component which is gone is used again.
    fn lane_for(&mut self, Demand { component, program, .. }: &Demand) -> usize {
        let is_own = |lane: &Lane| std::ptr::eq(lane.component.as_ptr(), &**component) && lane.program == *program;
        if let Some(index) = self.lanes.iter().position(is_own) {
            return index;
        }
        let lane = Lane {
            component: Arc::downgrade(component),
            program: *program,
            takes_pages: Store::ALL.into_iter().any(|store| component.pools.get(store).is_some()),
            last_step: 0,
            steps: 0,
            orders: Default::default(),
        };
        let is_spent = |lane: &Lane| lane.component.strong_count() == 0 && lane.orders.iter().all(BTreeSet::is_empty);
        let index = self.lanes.iter().position(is_spent).unwrap_or(self.lanes.len());
        self.lanes.splice(index..self.lanes.len().min(index + 1), [lane]);
        index
    }

    pub fn put_back(&mut self, waiting: Waiting) {
        let seniority = waiting.entry.job.seniority();
        let lane = &mut self.lanes[waiting.lane];
        lane.orders.iter_mut().zip(waiting.places).for_each(|(order, place)| order.extend(place));
        if (lane.takes_pages || waiting.has_other_pages) && waiting.entry.pages != Pages::Evicted {
            self.holders.insert(seniority);
        }
        self.waiting.insert(seniority, waiting);
    }

    pub fn take(&mut self, job: Seniority) -> Option<Waiting> {
        let waiting = self.waiting.remove(&job)?;
        self.holders.remove(&job);
        for (order, place) in self.lanes[waiting.lane].orders.iter_mut().zip(waiting.places) {
            place.map(|place| order.remove(&place));
        }
        Some(waiting)
    }

    /// The first job after `previous` that isn't held back by the barrier.
    pub fn next(&self, lane: usize, order: Order, previous: Option<Place>) -> Option<Place> {
        let lane = &self.lanes[lane];
        let may_run = |place: &&Place| !lane.takes_pages || self.barrier.is_none_or(|barrier| place.2 < barrier);
        let mut rest = lane.orders[order as usize].range((previous.map_or(Unbounded, Excluded), Unbounded));
        match order {
            Order::Oldest | Order::Preliminary => rest.next().filter(may_run).copied(),
            Order::Decoding | Order::Shortest | Order::RoundRobin => rest.find(may_run).copied(),
        }
    }

    /// The lane for the next step, and its highest priority. Lanes of one priority alternate, but preliminary steps
    /// come first, so that their jobs can join the others in the step that follows.
    pub fn next_lane(&self) -> Option<(usize, i64)> {
        let urgency = |lane: usize| {
            let priority_of = |order| self.next(lane, order, None).map(|(Reverse(priority), ..)| priority);
            let priority = priority_of(Order::Decoding).max(priority_of(Order::Oldest))?;
            Some((
                priority,
                priority_of(Order::Preliminary) == Some(priority),
                Reverse(self.lanes[lane].last_step),
                lane,
            ))
        };
        (0..self.lanes.len()).filter_map(urgency).max().map(|(priority, .., lane)| (lane, priority))
    }

    pub fn lane_of(&self, job: Seniority) -> Option<usize> {
        self.waiting.get(&job).map(|waiting| waiting.lane)
    }

    pub fn count(&self, lane: usize, order: Order) -> usize {
        self.lanes[lane].orders[order as usize].len()
    }

    pub fn most_senior(&self) -> Option<Seniority> {
        self.waiting.keys().next().copied()
    }

    /// The most junior job that may have pages, if it is junior to `job`.
    pub fn last_holder_behind(&self, job: Seniority) -> Option<Seniority> {
        self.holders.last().copied().filter(|&holder| holder > job)
    }

    /// The jobs below a priority that might be running guesses.
    pub fn decoding_below(&self, priority: i64) -> Vec<Seniority> {
        let lower = (Excluded((Reverse(priority), u64::MAX, (Reverse(priority), u64::MAX))), Unbounded);
        self.lanes
            .iter()
            .flat_map(|lane| lane.orders[Order::Decoding as usize].range(lower))
            .map(|place| place.2)
            .collect()
    }

    pub fn raise_barrier(&mut self, job: Seniority) {
        self.barrier = Some(self.barrier.map_or(job, |barrier| barrier.min(job)));
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Arc<JobCore>> {
        self.waiting.values().map(|waiting| &waiting.entry.job)
    }
}

impl Waiting {
    pub fn is_decoding(&self) -> bool {
        self.places[Order::Decoding as usize].is_some()
    }
}
