//! Listening: hearing audio as the host pushes it, telling when speech starts and stops, and transcribing what is said.

mod feed;
mod lines;
mod stream;
mod utterances;

use std::ops::Range;
use std::sync::Arc;

pub use feed::Feed;
use lines::Lines;
use stream::Stream;
use utterances::{Change, Utterances};

use super::transcribe::Transcribe;
use crate::audio::{self, HEARING_RATE};
use crate::backend::{Footprint, Slice};
use crate::engine::errands::DeferredDrop;
use crate::engine::memory::{Account, StepBuilder};
use crate::engine::model::LoadedModel;
use crate::engine::scheduler::{Demand, JobResult, Next, Report, Task};
use crate::error::{Result, bail, ensure};
use crate::options::{Handle, ListenOptions, OptionSet, TranscribeOptions};
use crate::pipeline::{Detecting, Pipeline};
use crate::step::StepResults;

/// A transcriber hears this much on either side of an utterance, since a detector misses soft sounds at its edges.
const MARGIN: u64 = HEARING_RATE as u64 * 3 / 10;

pub struct Listen {
    model: Arc<LoadedModel>,
    detecting: Box<dyn Detecting>,
    stream: DeferredDrop<Stream>,
    /// The samples before this place have been judged.
    judged: u64,
    utterances: Utterances,
    /// `None` without a transcriber.
    lines: Option<Lines>,
    /// The step that was last asked for is the detector's.
    is_detecting: bool,
    _account: Account,
}

impl Listen {
    /// With the task comes the feed that the host pushes to.
    pub fn new(model: &Arc<LoadedModel>, sample_rate: usize, options: &ListenOptions) -> Result<(Self, Arc<Feed>)> {
        options.check()?;
        let Some((detector, _)) = model.pipeline_as(Pipeline::detector) else {
            bail!(Unsupported, "this {} model doesn't detect speech: load a voice detector", model.info.architecture)
        };
        audio::check_rate(sample_rate)?;
        let activations = (Feed::bytes(sample_rate) + stream::KEPT * size_of::<f32>()) as u64;
        let account =
            model.runtime.ledger.admit("the audio", Footprint { weights: 0, activations, page: Default::default() })?;
        let lines = lines(model, options)?;
        let feed = Arc::new(Feed::new(sample_rate, options.transcribing.channels.unwrap_or(1) as usize)?);
        let task = Self {
            model: model.clone(),
            detecting: detector.detect(),
            stream: DeferredDrop::new(Stream::new(feed.clone(), sample_rate)?, model.runtime.errands()),
            judged: 0,
            utterances: Utterances::new(options),
            lines,
            is_detecting: false,
            _account: account,
        };
        Ok((task, feed))
    }

    fn chunk(&self) -> Range<u64> {
        self.judged..self.judged + self.detecting.chunk_len() as u64
    }

    /// The utterance that is being transcribed.
    fn transcribing(&mut self) -> Option<&mut Transcribe> {
        self.lines.as_mut()?.current.as_mut()
    }

    fn report(&mut self, change: Option<Change>, report: &Report) -> Result<()> {
        let place = match &change {
            None => return Ok(()),
            Some(Change::Started(place)) => *place,
            Some(Change::Stopped(places)) => places.end,
        };
        report.update(|streams| streams.floats.push_back((place as f64 / HEARING_RATE as f64) as f32));
        if let (Some(Change::Stopped(places)), Some(lines)) = (change, &mut self.lines) {
            // The stream begins at the utterance's margin. The next one's margin mustn't repeat this one's words.
            lines.push(self.stream.split(self.judged.min(places.end + MARGIN), places.end)?);
        }
        Ok(())
    }
}

fn first_key(options: &impl OptionSet) -> Option<&'static str> {
    options.entries().first().map(|(key, _)| *key)
}

fn lines(detector: &LoadedModel, options: &ListenOptions) -> Result<Option<Lines>> {
    let own = TranscribeOptions { channels: None, priority: None, ..options.transcribing.clone() };
    let Some(model) = Handle::get::<Arc<LoadedModel>>(options.transcriber.as_ref(), "transcriber")? else {
        if let Some(key) = first_key(&own) {
            bail!(InvalidArgument, "`{key}` is for transcribing: set a `transcriber`, or leave it out");
        }
        return Ok(None);
    };
    ensure!(
        Arc::ptr_eq(&model.runtime, &detector.runtime),
        InvalidArgument,
        "`transcriber` belongs to another runtime: load it on the detector's"
    );
    Lines::new(model, &own).map(Some)
}

impl Task for Listen {
    fn poll(&mut self, slice: Slice, report: &Report) -> Result<Next> {
        let chunk = self.chunk();
        // Detecting goes first, so that the host hears of the next utterance while the last is being transcribed.
        let has_chunk = !self.lines.as_ref().is_some_and(Lines::is_full) && self.stream.reach(chunk.end)?;
        let end = self.stream.end.filter(|&end| end <= chunk.start);
        self.is_detecting = has_chunk && end.is_none();
        if self.is_detecting {
            let demand = Demand::new(self.model.main(), self.detecting.program(), 1);
            let has_other_pages = self.transcribing().is_some();
            return Ok(Next::Step(Demand { is_decoding: true, is_preliminary: true, has_other_pages, ..demand }));
        }
        let last_change = end.and_then(|end| self.utterances.stop(end));
        self.report(last_change, report)?;

        let next = self.lines.as_mut().map_or(Ok(None), |lines| lines.poll(slice, report))?;
        Ok(next.unwrap_or(if end.is_some() { Next::Finished } else { Next::Idle }))
    }

    fn schedule(&mut self, step: &mut StepBuilder<'_>) -> Result<()> {
        if !self.is_detecting {
            return self.transcribing().expect("it asked for the step").schedule(step);
        }
        if step.free_rows() > 0 && step.free_outputs() > 0 {
            self.detecting.schedule(self.stream.get(self.chunk()), step);
        }
        Ok(())
    }

    fn absorb(&mut self, results: &StepResults<'_>, report: &Report) -> Result<()> {
        if !self.is_detecting {
            return self.transcribing().expect("it asked for the step").absorb(results, &Report::default());
        }
        let chunk = self.chunk();
        self.judged = chunk.end;
        let change = self.utterances.judge(chunk, self.detecting.absorb(results)?);
        self.report(change, report)?;
        let earliest = self.utterances.start.unwrap_or(self.judged).saturating_sub(MARGIN);
        self.stream.forget_before(earliest);
        Ok(())
    }

    fn evict(&mut self) -> Result<()> {
        self.transcribing().map_or(Ok(()), Task::evict)
    }

    fn finish(mut self: Box<Self>, ending: Result<()>, _: &Report) -> Result<Box<dyn JobResult>> {
        // Other jobs may be waiting for its pages.
        self.evict()?;
        ending?;
        Ok(Box::new(self.lines.map(|lines| lines.result).unwrap_or_default()))
    }
}
