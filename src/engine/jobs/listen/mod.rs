//! Listening: hearing audio as the host pushes it, telling when speech starts and stops, and transcribing what is said.

mod feed;
mod stream;
mod utterances;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

pub use feed::Feed;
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

/// While so many utterances wait for their words, audio is left in the feed.
const MAX_WAITING: usize = 4;

pub struct Listen {
    model: Arc<LoadedModel>,
    detecting: Box<dyn Detecting>,
    stream: DeferredDrop<Stream>,
    /// The samples before this place have been judged.
    judged: u64,
    utterances: Utterances,
    transcriber: Option<(Arc<LoadedModel>, TranscribeOptions)>,
    /// Oldest first. Only the first is at work.
    transcribing: VecDeque<Transcribe>,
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
        let transcriber = transcriber(model, options)?;
        let activations = (Feed::bytes(sample_rate) + stream::KEPT * size_of::<f32>()) as u64;
        let account =
            model.runtime.ledger.admit("the audio", Footprint { weights: 0, activations, page: Default::default() })?;
        let feed = Arc::new(Feed::new(sample_rate, options.transcribing.channels.unwrap_or(1) as usize)?);
        let task = Self {
            model: model.clone(),
            detecting: detector.detect(),
            stream: DeferredDrop::new(Stream::new(feed.clone(), sample_rate)?, model.runtime.errands()),
            judged: 0,
            utterances: Utterances::new(options),
            transcriber,
            transcribing: VecDeque::new(),
            is_detecting: false,
            _account: account,
        };
        Ok((task, feed))
    }

    fn chunk(&self) -> Range<u64> {
        self.judged..self.judged + self.detecting.chunk_len() as u64
    }

    fn report(&mut self, change: Option<Change>, report: &Report) -> Result<()> {
        let place = match &change {
            None => return Ok(()),
            Some(Change::Started(place)) => *place,
            Some(Change::Stopped(places)) => places.end,
        };
        report.update(|streams| streams.floats.push_back((place as f64 / HEARING_RATE as f64) as f32));
        if let (Some(Change::Stopped(places)), Some((model, options))) = (change, &self.transcriber) {
            let mut samples =
                self.stream.copy(places.start.saturating_sub(MARGIN)..self.judged.min(places.end + MARGIN))?;
            // Resampling can take a sample past the limit that it was held to.
            samples.iter_mut().for_each(|sample| *sample = sample.clamp(-audio::LOUDEST, audio::LOUDEST));
            self.transcribing.push_back(Transcribe::new(model, &samples, HEARING_RATE, options)?);
            // The next utterance's margin mustn't repeat this one's words.
            self.stream.forget_before(places.end);
        }
        Ok(())
    }
}

fn first_key(options: &impl OptionSet) -> Option<&'static str> {
    options.entries().first().map(|(key, _)| *key)
}

/// Refuses now what transcribing the first utterance would.
fn transcriber(
    detector: &LoadedModel,
    options: &ListenOptions,
) -> Result<Option<(Arc<LoadedModel>, TranscribeOptions)>> {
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
    Transcribe::new(model, &[0.0], HEARING_RATE, &own)?;
    Ok(Some((model.clone(), own)))
}

impl Task for Listen {
    fn poll(&mut self, slice: Slice, report: &Report) -> Result<Next> {
        let chunk = self.chunk();
        // Detecting goes first, so that the host hears of the next utterance while the last is being transcribed.
        let has_chunk = self.transcribing.len() < MAX_WAITING && self.stream.reach(chunk.end)?;
        let end = self.stream.end.filter(|&end| end <= chunk.start);
        self.is_detecting = has_chunk && end.is_none();
        if self.is_detecting {
            let demand = Demand::new(self.model.main(), self.detecting.program(), 1);
            return Ok(Next::Step(Demand { is_decoding: true, is_preliminary: true, ..demand }));
        }
        let last_change = end.and_then(|end| self.utterances.stop(end));
        self.report(last_change, report)?;

        let Some(oldest) = self.transcribing.front_mut() else {
            return Ok(if end.is_some() { Next::Finished } else { Next::Idle });
        };
        let next = oldest.poll(slice, &Report::default())?;
        if !matches!(next, Next::Finished) {
            return Ok(next);
        }
        let line = oldest.text().trim_end().replace(['\n', '\r'], " ") + "\n";
        report.update(|streams| streams.text.push_str(&line));
        self.transcribing.pop_front();
        Ok(Next::Again)
    }

    fn schedule(&mut self, step: &mut StepBuilder<'_>) -> Result<()> {
        if !self.is_detecting {
            return self.transcribing[0].schedule(step);
        }
        if step.free_rows() > 0 && step.free_outputs() > 0 {
            let chunk = self.stream.copy(self.chunk())?;
            self.detecting.schedule(&chunk, step);
        }
        Ok(())
    }

    fn absorb(&mut self, results: &StepResults<'_>, report: &Report) -> Result<()> {
        if !self.is_detecting {
            return self.transcribing[0].absorb(results, &Report::default());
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
        self.transcribing.iter_mut().try_for_each(Task::evict)
    }

    fn finish(mut self: Box<Self>, ending: Result<()>, _: &Report) -> Result<Box<dyn JobResult>> {
        // Other jobs may be waiting for its pages.
        self.evict()?;
        ending.map(|()| Box::new(()) as _)
    }
}
