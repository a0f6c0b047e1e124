//! A chat's prompt, and fitting it to the context.

use super::Token;
use super::model::LoadedModel;
use crate::error::{Error, Result, ensure};
use crate::options::{GenerateOptions, Overflow};
use crate::text::{ChatTemplate, Message, Prompt};

impl LoadedModel {
    pub fn template(&self) -> Result<&ChatTemplate> {
        self.template.as_ref().map_err(Error::clone)
    }

    pub fn render_chat(&self, messages: &[Message], options: &GenerateOptions) -> Result<Prompt> {
        options.check()?;
        ensure!(options.resume != Some(true), InvalidArgument, "`resume` takes no messages: generate with it instead");
        self.template()?.render(self.tokenizer()?, messages, options)
    }

    /// The prompt's tokens. Under `overflow` = drop_turns, it first drops the fewest turns that leave room for a reply.
    pub fn fit_chat(
        &self,
        messages: &mut Vec<Message>,
        options: &GenerateOptions,
        context: usize,
    ) -> Result<Vec<Token>> {
        let encode = |messages: &[Message]| self.render_chat(messages, options)?.tokens(self.tokenizer()?);
        let whole = encode(messages)?;
        let room = context - options.max_tokens.map_or(context / 4, |most| (most as usize).min(context / 2));
        if options.overflow != Some(Overflow::DropTurns) || whole.len() <= room {
            return Ok(whole);
        }

        // A turn runs from one user message to the next, so a tool's result never loses its call.
        let system = messages.iter().take_while(|message| message["role"] == "system").count();
        let later_turns: Vec<_> = (system + 1..messages.len()).filter(|&at| messages[at]["role"] == "user").collect();
        let Some((&last_turn, earlier)) = later_turns.split_last() else { return Ok(whole) };
        let from = |turn: usize| [&messages[..system], &messages[turn..]].concat();
        let too_long = earlier.partition_point(|&turn| encode(&from(turn)).is_ok_and(|prompt| prompt.len() > room));
        *messages = from(earlier.get(too_long).copied().unwrap_or(last_turn));
        encode(messages)
    }
}
