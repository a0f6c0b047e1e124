//! Finding out from a model's template how it writes tool calls and reasoning.

use std::sync::Arc;

use serde_json::{Value, json};

use super::reply::{REASONING_FORMATS, ReasoningFormat};
use super::tags::uses_variable;
use super::tools::probe_tools;
use super::{CallFormat, Message, Tokenizer};

const QUESTION: &str = "probe question";
pub(super) const ANSWER: &str = "probe answer";

pub struct Formats {
    /// `None` if the model writes tool calls in a way that we can't read.
    pub calls: Option<CallFormat>,
    /// `None` if the model doesn't reason, or not in a way that we can read.
    pub reasoning: Option<&'static ReasoningFormat>,
    /// The special tokens that are a part of these formats, and so count as text.
    pub markers: Arc<[String]>,
    /// The tokens that end a reply in these formats, and those that stand inside one.
    ends: Vec<i32>,
    inner: Vec<i32>,
}

/// Renders a question and what follows it.
pub(super) struct Prober<'a> {
    render: &'a dyn Fn(Message) -> Option<String>,
    /// What the template writes after the question when it asks for a reply.
    prompt: Option<String>,
    /// What may stand between the question and a reply.
    leads: Vec<String>,
}

impl Formats {
    /// `source` is the template for chats with tools. `render` runs it untouched on the variables `messages`, `tools`,
    /// `add_generation_prompt` and any further arguments, and gives `None` if it refuses them.
    pub fn detect(source: &str, tokenizer: &Tokenizer, render: impl Fn(Message) -> Option<String>) -> Self {
        let prober = Prober::new(&render);
        let reasoning = ReasoningFormat::detect(source, tokenizer, &prober);
        let calls = match uses_variable(source, "tools") {
            true => CallFormat::detect(source, &prober),
            false => Some(CallFormat::described()),
        };

        let mut texts: Vec<_> = calls.iter().flat_map(|format| format.texts()).collect();
        texts.extend(reasoning.iter().flat_map(|format| format.texts()));
        let is_inner = |token: &str| token.trim().len() > 1 && texts.iter().any(|text| text.contains(token));
        let inner: Vec<_> = tokenizer.added_tokens().filter(|&(token, _)| is_inner(token)).collect();
        let ends = calls.iter().flat_map(|format| format.ends()).chain(reasoning.iter().flat_map(|format| format.ends));
        let id = |token: &str| Some(tokenizer.id(token)? as i32);
        Self {
            calls,
            reasoning,
            markers: inner.iter().filter(|&&(_, special)| special).map(|&(token, _)| token.into()).collect(),
            ends: ends.filter_map(|token| id(token)).collect(),
            inner: inner.iter().filter_map(|&(token, _)| id(token)).collect(),
        }
    }

    /// Whether the template knows no tools, so that they are described to the model in plain messages.
    pub fn describes_tools(&self) -> bool {
        self.calls.is_some_and(CallFormat::is_described)
    }

    /// The tokens that end a reply, given those that the model's files name. GGUF files name harmony's `<|end|>`,
    /// which ends only a channel.
    pub fn end_tokens(&self, named: &[i32]) -> Vec<i32> {
        named.iter().filter(|token| !self.inner.contains(token)).chain(&self.ends).copied().collect()
    }
}

impl<'a> Prober<'a> {
    fn new(render: &'a dyn Fn(Message) -> Option<String>) -> Self {
        let mut prober = Self { render, prompt: None, leads: Vec::new() };
        prober.prompt = prober.after_question(None);
        let answered = prober.turn(json!({"role": "assistant", "content": ANSWER}));
        let before_answer = answered.as_ref().and_then(|turn| Some(bare_lead(turn.split_once(ANSWER)?.0)));
        let prompt = prober.prompt.as_deref().map(bare_lead);
        // A prompt may stop short of what stands before each answer, but what it adds to that is unknown markup.
        let before_answer = before_answer.filter(|lead| prompt.as_ref().is_none_or(|prompt| lead.starts_with(prompt)));
        prober.leads = prompt.into_iter().chain(before_answer).collect();
        prober
    }

    /// What the template writes after the question, if this message answers it.
    pub fn turn(&self, reply: Value) -> Option<String> {
        // A template that fails on a plain question may take long to fail on each probe.
        self.prompt.as_ref().and_then(|_| self.after_question(Some(reply)))
    }

    /// Whether the model itself would write the space with which `opening` begins, if it has any.
    pub fn leaves_space_to_model(&self, turn: &str, opening: &str) -> bool {
        let reply = self.prompt.as_ref().and_then(|prompt| turn.strip_prefix(prompt));
        opening.trim_start() == opening || reply.is_some_and(|reply| reply.starts_with(opening))
    }

    /// The rest of a `turn` from `opening` on, if a model's reply would begin there.
    pub fn reply_from<'b>(&self, turn: &'b str, opening: &str) -> Option<&'b str> {
        let mut starts = turn.match_indices(opening).map(|(start, _)| start).take(8);
        starts.find(|&start| self.leads.contains(&bare_lead(&turn[..start]))).map(|start| &turn[start..])
    }

    fn after_question(&self, reply: Option<Value>) -> Option<String> {
        let is_prompt = reply.is_none();
        let messages: Vec<_> = [json!({"role": "user", "content": QUESTION})].into_iter().chain(reply).collect();
        let variables = [
            ("messages", messages.into()),
            ("tools", probe_tools()),
            ("add_generation_prompt", is_prompt.into()),
            ("enable_thinking", true.into()),
        ];
        let text = (self.render)(variables.into_iter().map(|(name, value)| (name.into(), value)).collect())?;
        Some(text.rsplit_once(QUESTION)?.1.into())
    }
}

/// Without spaces and the markers of empty reasoning, which a prompt and an earlier turn need not share.
fn bare_lead(lead: &str) -> String {
    let markers = REASONING_FORMATS.iter().flat_map(|format| [format.opening, format.closing]);
    markers.fold(lead.to_owned(), |lead, marker| lead.replace(marker, "")).split_whitespace().collect()
}
