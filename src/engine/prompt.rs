//! A chat's prompt, and fitting it to the context.

use super::Token;
use super::model::LoadedModel;
use crate::error::{Error, Result, ensure, error};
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
    ///
    /// If it `is_to_run`, one that is far too long is refused before all of it is tokenised. Otherwise the caller
    /// may be counting by how much it is too long.
    pub fn fit_chat(
        &self,
        messages: &mut Vec<Message>,
        options: &GenerateOptions,
        context: usize,
        is_to_run: bool,
    ) -> Result<Vec<Token>> {
        let encode = |messages: &[Message]| -> Result<Option<Vec<Token>>> {
            let (prompt, tokenizer) = (self.render_chat(messages, options)?, self.tokenizer()?);
            let is_hopeless = is_to_run && prompt.far_exceeds(tokenizer, context)?;
            (!is_hopeless).then(|| prompt.tokens(tokenizer)).transpose()
        };
        let room = context - options.max_tokens.map_or(context / 4, |most| (most as usize).min(context / 2));
        let is_too_long = |prompt: &Option<Vec<Token>>| prompt.as_ref().is_none_or(|prompt| prompt.len() > room);
        let mut prompt = encode(messages)?;

        if options.overflow == Some(Overflow::DropTurns) && is_too_long(&prompt) {
            // A turn runs from one user message to the next, so a tool's result never loses its call.
            let system = messages.iter().take_while(|message| message["role"] == "system").count();
            let turns: Vec<_> = (system + 1..messages.len()).filter(|&at| messages[at]["role"] == "user").collect();
            if let Some((&last_turn, earlier)) = turns.split_last() {
                let from = |turn: usize| [&messages[..system], &messages[turn..]].concat();
                let dropped = earlier.partition_point(|&turn| encode(&from(turn)).is_ok_and(|kept| is_too_long(&kept)));
                *messages = from(earlier.get(dropped).copied().unwrap_or(last_turn));
                prompt = encode(messages)?;
            }
        }
        prompt.ok_or_else(|| {
            error!(
                ContextFull,
                "the chat has far more tokens than a context of {context}: shorten it, or its last message"
            )
        })
    }
}
