//! The steps of one window: the encoder's, and then the decoder's.

use super::ROW_FRAMES;
use super::log_mel::LogMel;
use super::network::Programs;
use crate::cache::PageTable;
use crate::error::Result;
use crate::ir::{PerStore, Store};
use crate::pipeline::HearingRequest;
use crate::step::StepBuilder;

/// A window's control tokens are this few, and go beside other jobs' decoding. A prompt has more.
const DECODING_ROWS: usize = 4;

pub struct WindowSteps {
    pub first_frame: usize,
    /// The encoder's.
    pub rows: usize,
    /// The decoder's. Those beyond its cache are pending.
    pub tokens: Vec<i32>,
    /// The position of a token whose logits are wanted, besides the last one's.
    pub wanted: Option<usize>,
    source: PageTable,
    cache: PageTable,
}

impl WindowSteps {
    pub fn new(first_frame: usize, rows: usize) -> Self {
        Self {
            first_frame,
            rows,
            tokens: Vec::new(),
            wanted: None,
            source: PageTable::default(),
            cache: PageTable::default(),
        }
    }

    fn is_encoded(&self) -> bool {
        !self.source.positions().is_empty()
    }

    pub fn pending(&self) -> usize {
        self.tokens.len() - self.cache.positions().end
    }

    /// Keeps what was run of the tokens that stay the same.
    pub fn replace_tokens(&mut self, tokens: Vec<i32>) {
        let common = self.tokens.iter().zip(&tokens).take_while(|(old, new)| old == new).count();
        self.cache.truncate(common.min(tokens.len() - 1));
        self.tokens = tokens;
    }

    pub fn evict(&mut self) {
        self.source = PageTable::default();
        self.cache = PageTable::default();
    }

    pub fn request(&self, programs: Programs) -> HearingRequest {
        let rows = self.pending();
        match self.is_encoded() {
            true => HearingRequest::Step { program: programs.decoder, rows, is_decoding: rows <= DECODING_ROWS },
            false => HearingRequest::Step { program: programs.encoder, rows: self.rows, is_decoding: false },
        }
    }

    pub fn schedule(&mut self, log_mel: &LogMel, step: &mut StepBuilder<'_>) -> Result<()> {
        if self.is_encoded() { self.decode(step) } else { self.encode(log_mel, step) }
    }

    fn encode(&mut self, log_mel: &LogMel, step: &mut StepBuilder<'_>) -> Result<()> {
        if !step.takes_whole(self.rows) || !step.make_room(only(Store::Source, self.source.pages_for(self.rows)))? {
            return Ok(());
        }
        log_mel.write(self.first_frame..self.first_frame + self.rows * ROW_FRAMES, &mut step.batch.given)?;
        let pools = step.pools;
        step.add(|batch, pins| {
            batch.push(&vec![0; self.rows], 0);
            pins.extend(&mut self.source, Store::Source, self.rows, pools, batch);
        });
        Ok(())
    }

    fn decode(&mut self, step: &mut StepBuilder<'_>) -> Result<()> {
        let done = self.cache.positions().end;
        let count = self.pending().min(step.free_rows());
        let wanted = self.wanted.filter(|&at| (done..done + count).contains(&at) && at + 1 < self.tokens.len());
        let has_room = count > 0 && step.free_outputs() > usize::from(wanted.is_some());
        if !has_room || !step.make_room(only(Store::Full, self.cache.pages_for(count)))? {
            return Ok(());
        }
        let pools = step.pools;
        let rows = step.add(|batch, pins| {
            batch.push(&self.tokens[done..][..count], done).source_len = self.rows;
            pins.hold(&self.source, Store::Source, batch);
            pins.extend(&mut self.cache, Store::Full, count, pools, batch);
        });
        if let Some(at) = wanted {
            let row = rows.start + at - done;
            step.want_each(row..row + 1);
        }
        if self.pending() == 0 {
            step.want_each(rows.end - 1..rows.end);
        }
        Ok(())
    }
}

fn only(store: Store, pages: usize) -> PerStore<usize> {
    PerStore::new(|each| if each == store { pages } else { 0 })
}
