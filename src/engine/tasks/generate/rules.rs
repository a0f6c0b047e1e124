//! What a generation's options ask of its tokens: when they end, what they must spell, and how they are read.

use std::sync::Arc;

use serde_json::Value;

use crate::engine::Token;
use crate::engine::model::LoadedModel;
use crate::error::{Error, Result, bail, ensure, error};
use crate::options::GenerateOptions;
use crate::sample::{Constraint, Grammar, MAX_SCHEMA_BYTES, Vocabulary};
use crate::text::{CallFormat, Pieces, Reply, Thinking, Tools};

pub struct Rules {
    model: Arc<LoadedModel>,
    pub max_tokens: usize,
    pub logprobs: Option<usize>,
    ignore_eos: bool,
    /// Those that the model may call.
    tools: Option<(Tools, CallFormat)>,
}

impl Rules {
    /// Compiles the constraint too, if there is one.
    pub fn new(
        model: &Arc<LoadedModel>,
        options: &GenerateOptions,
        thinking: Thinking,
    ) -> Result<(Self, Option<Constraint>)> {
        if options.stop.is_some() {
            model.tokenizer()?;
        }
        let replies = options.reply != Some(false);
        let tools = Tools::from_options(options)?.filter(|tools| replies && tools.may_be_called());
        let rules = Self {
            model: model.clone(),
            max_tokens: options
                .max_tokens
                .map(|most| most as usize)
                .or(model.generation.max_tokens)
                .unwrap_or(usize::MAX),
            logprobs: options.logprobs.map(|count| count as usize),
            ignore_eos: options.ignore_eos.unwrap_or(false),
            tools: tools.map(|tools| Ok((tools, model.call_format()?))).transpose()?,
        };
        let constraint = if replies { rules.constraint(options, thinking)? } else { None };
        Ok((rules, constraint))
    }

    fn constraint(&self, options: &GenerateOptions, thinking: Thinking) -> Result<Option<Constraint>> {
        let (mut grammar, mut answers) = (Grammar::default(), Vec::new());
        if let Some(schema) = &options.json_schema {
            let schema = schema.within("json_schema", MAX_SCHEMA_BYTES)?.parse("json_schema", "a JSON Schema")?;
            answers.push(("json_schema", grammar.json(schema, "`json_schema`")?));
        }
        if let Some(pattern) = &options.regex {
            answers.push(("regex", grammar.regex(pattern)?));
        }
        if let Some(source) = &options.grammar {
            answers.push(("grammar", grammar.lark(source)?));
        }
        if let Some((tools, format)) = &self.tools {
            answers.push(("tools", tools.grammar(*format, thinking, self.model.tokenizer()?, &mut grammar)?));
        }
        let (key, answer) = match &answers[..] {
            [] => return Ok(None),
            [(key, answer)] => (*key, answer),
            [(key, _), ("tools", _)] => {
                bail!(InvalidArgument, "`{key}` leaves no room for a call: set `tool_choice` to none")
            }
            [(first, _), (second, _), ..] => bail!(InvalidArgument, "`{first}` and `{second}` are both set: keep one"),
        };
        ensure!(!self.ignore_eos, InvalidArgument, "`ignore_eos` would run past the end of `{key}`: leave it out");
        let start = thinking.then(answer, &mut grammar);
        Constraint::new(self.model.vocabulary()?, grammar, &start, key).map(Some)
    }

    pub fn call_format(&self) -> Option<CallFormat> {
        self.tools.as_ref().map(|&(_, format)| format)
    }

    pub fn is_eos(&self, token: Token) -> bool {
        !self.ignore_eos && self.model.generation.eos.contains(&token)
    }

    /// Whether the reply is in a stretch of prose, where a constraint allows nearly every token.
    pub fn is_free(&self, reply: &Reply) -> bool {
        let may_answer = self.tools.as_ref().is_some_and(|(tools, _)| !tools.must_be_called());
        reply.is_reasoning() || (may_answer && reply.calls().is_none())
    }

    /// A model without a tokenizer makes tokens but no text.
    pub fn read(&self, reply: &mut Reply, token: Token) -> Result<Pieces> {
        match &self.model.tokenizer {
            _ if self.is_eos(token) => Ok(reply.end()),
            Ok(tokenizer) => reply.push(tokenizer, token),
            Err(_) => Ok(Pieces::default()),
        }
    }

    pub fn calls(&self, reply: &Reply) -> Result<Vec<Value>> {
        let found = self.tools.as_ref().zip(reply.calls());
        found.map_or(Ok(Vec::new()), |((tools, format), text)| tools.parse(*format, text))
    }
}

impl LoadedModel {
    /// For the reply to a chat's prompt.
    pub fn thinking_after(&self, prompt: &[Token]) -> Result<Thinking> {
        if self.template()?.formats.thinks { Thinking::after(prompt, self.tokenizer()?) } else { Ok(Thinking::No) }
    }

    fn call_format(&self) -> Result<CallFormat> {
        self.template()?.formats.calls.ok_or_else(|| {
            error!(
                Unsupported,
                "this model writes tool calls in none of the formats of Hermes, Qwen or Llama 3: set `tool_choice` to \
                 none, and read its calls from its tokens"
            )
        })
    }

    fn vocabulary(self: &Arc<Self>) -> Result<&Vocabulary> {
        let build = || {
            let model = Arc::downgrade(self);
            let encode = move |text: &str| model.upgrade()?.tokenizer().ok()?.encode_continuation(text, true).ok();
            let spellings = self.tokenizer()?.spellings(self.outline.vocab)?;
            Vocabulary::new(spellings, &self.generation.eos, Box::new(move |text| encode(text).unwrap_or_default()))
        };
        self.vocabulary.get_or_init(build).as_ref().map_err(Error::clone)
    }
}
