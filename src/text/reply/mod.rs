//! A reply as it is generated, sorted into reasoning, the answer and tool calls.

use serde::{Deserialize, Serialize};

use super::stream::{Detokenizer, Held};
use super::tools::{CALL, CALL_END};
use super::{CallFormat, StopStrings, Tokenizer};
use crate::error::Result;
use crate::sample::{ANY_TEXT, Grammar, literal};

const THINK: &str = "<think>";
pub(super) const THINK_END: &str = "</think>";
pub(super) const MARKERS: [&str; 4] = [THINK, THINK_END, CALL, CALL_END];

/// Whether a reply begins with reasoning.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Thinking {
    No,
    /// If the model opens it.
    Maybe,
    /// It was opened before the first token.
    Begun,
}

impl Thinking {
    /// For the reply to this prompt, by a model that can think.
    pub fn after(prompt: &[i32], tokenizer: &Tokenizer) -> Result<Self> {
        let ending = tokenizer.decode(&prompt[prompt.len().saturating_sub(2 * THINK_END.len())..], false)?;
        Ok(match ending.trim_end() {
            ending if ending.ends_with(THINK) => Self::Begun,
            ending if ending.ends_with(THINK_END) => Self::No,
            _ => Self::Maybe,
        })
    }

    /// The expression for any reasoning, and then `answer`.
    pub fn then(self, answer: &str, grammar: &mut Grammar) -> String {
        let (opening, count) = match self {
            Self::No => return answer.into(),
            Self::Maybe => (literal(THINK), "?"),
            Self::Begun => (String::new(), ""),
        };
        let reasoning = grammar.shortest(&format!("{opening} {ANY_TEXT} {}", literal(THINK_END)));
        format!(r"({reasoning} /\n\n?/?){count} {answer}")
    }

    /// The expression for a free answer, which a reader would not take for reasoning.
    pub(super) fn prose(self, grammar: &mut Grammar) -> String {
        match self {
            Self::Maybe => grammar.terminal(&format!("{ANY_TEXT} & ~({} {ANY_TEXT})", literal(THINK))),
            Self::No | Self::Begun => ANY_TEXT.into(),
        }
    }
}

/// What is ready to be shown.
#[derive(Default)]
pub struct Pieces {
    pub text: String,
    pub reasoning: String,
}

impl Pieces {
    pub fn append(&mut self, more: &Self) {
        self.text += &more.text;
        self.reasoning += &more.reasoning;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    /// Too short to tell whether it opens reasoning.
    Undecided,
    Reasoning,
    Answer,
    Calls,
}

/// It depends only on how it was made and on the tokens since.
#[derive(Clone)]
pub struct Reply {
    detokenizer: Detokenizer,
    section: Section,
    /// Text that may be the start of a marker, or the space before one. In the last section, the calls.
    held: Held,
    /// Whether the section has had any text.
    has_begun: bool,
    /// Line breaks that follow a marker belong to it.
    follows_marker: bool,
    format: Option<CallFormat>,
    /// They apply to the answer only.
    stops: StopStrings,
}

impl Reply {
    /// With a `format`, tool calls are looked for.
    pub fn new(thinking: Thinking, format: Option<CallFormat>, stops: StopStrings) -> Self {
        Self {
            detokenizer: Detokenizer::default(),
            section: match thinking {
                Thinking::No => Section::Answer,
                Thinking::Maybe => Section::Undecided,
                Thinking::Begun => Section::Reasoning,
            },
            held: Held::default(),
            has_begun: false,
            follows_marker: false,
            format,
            stops,
        }
    }

    /// Its text goes on from that of these tokens.
    pub fn after(self, tokenizer: &Tokenizer, earlier: &[i32]) -> Result<Self> {
        Ok(Self { detokenizer: Detokenizer::after(tokenizer, earlier)?, ..self })
    }

    /// For an answer that must match a pattern to the letter.
    pub fn keep_first_space(&mut self) {
        self.detokenizer.keeps_first_space = true;
    }

    pub fn push(&mut self, tokenizer: &Tokenizer, token: i32) -> Result<Pieces> {
        self.held.text += &self.detokenizer.push(tokenizer, token)?;
        Ok(self.sort())
    }

    /// The model has ended it, so an unfinished character will stay so.
    pub fn end(&mut self) -> Pieces {
        self.held.text += &self.detokenizer.give_up();
        self.sort()
    }

    /// The whole characters that were held back. The reply can still go on.
    pub fn flush(&mut self) -> Pieces {
        let mut pieces = Pieces::default();
        match self.section {
            Section::Reasoning => pieces.reasoning = self.held.flush(),
            Section::Undecided | Section::Answer => pieces.text = self.stops.push(&self.held.flush()),
            Section::Calls => {}
        }
        pieces.text += &self.stops.flush();
        pieces
    }

    pub fn has_stops(&self) -> bool {
        !self.stops.is_empty()
    }

    pub fn has_stopped(&self) -> bool {
        self.stops.found
    }

    pub fn is_reasoning(&self) -> bool {
        self.section == Section::Reasoning
    }

    /// The tool calls as the model wrote them, once they have begun.
    pub fn calls(&self) -> Option<&str> {
        (self.section == Section::Calls).then_some(&self.held.text)
    }

    /// Gives out the held text that can't be markup, and moves on at each marker.
    fn sort(&mut self) -> Pieces {
        let mut pieces = Pieces::default();
        loop {
            if self.follows_marker {
                self.held.release(self.held.text.len() - self.held.text.trim_start_matches('\n').len());
                self.follows_marker = self.held.text.is_empty();
            }
            let text = &self.held.text;
            match self.section {
                Section::Undecided if text.starts_with(THINK) => self.pass(THINK, Section::Reasoning),
                Section::Undecided if THINK.starts_with(text) => return pieces,
                Section::Undecided => self.section = Section::Answer,
                Section::Reasoning => {
                    pieces.reasoning += &self.release_before(THINK_END);
                    if !self.held.text.trim_start().starts_with(THINK_END) {
                        return pieces;
                    }
                    self.pass(THINK_END, Section::Answer);
                }
                Section::Answer => {
                    let answer = self.release_answer();
                    self.has_begun |= !answer.is_empty();
                    pieces.text = self.stops.push(&answer);
                    return pieces;
                }
                Section::Calls => return pieces,
            }
        }
    }

    fn release_answer(&mut self) -> String {
        let Some(format) = self.format.filter(|format| format.may_follow_text() || !self.has_begun) else {
            return self.held.release(self.held.text.len());
        };
        let answer = match format.may_follow_text() {
            true => self.release_before(format.opening()),
            false if self.held.text.starts_with(format.opening()) => String::new(),
            false => self.held.release(self.held.text.len()),
        };
        if self.held.text.trim_start().starts_with(format.opening()) {
            self.section = Section::Calls;
        }
        answer
    }

    /// The text that is sure to come before `marker` and the space that leads up to it.
    fn release_before(&mut self, marker: &str) -> String {
        let start = self.held.text.find(marker).unwrap_or_else(|| self.held.partial_match(&[marker]));
        self.held.release(self.held.text[..start].trim_end().len())
    }

    fn pass(&mut self, marker: &str, next: Section) {
        self.held.release(self.held.text.find(marker).unwrap_or(0) + marker.len());
        (self.section, self.follows_marker) = (next, true);
    }
}

#[cfg(test)]
mod tests;
