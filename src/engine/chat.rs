//! The calls that chat.

use super::state::Lease;
use super::tasks::{Generate, Score};
use super::{Job, Model, Session, Token};
use crate::error::{Result, bail, ensure};
use crate::options::{GenerateOptions, Overflow};
use crate::text::{Message, check_length, message, parse_messages};

impl Session {
    /// Replaces the transcript with `[{"role": …, "content": …}, …]`, and answers it.
    ///
    /// Only the tokens after those that the session already holds are run. The template is rendered, and its text
    /// tokenised, on the calling thread.
    pub fn chat(&self, messages_json: &str, options: &GenerateOptions) -> Result<Job> {
        self.answer(self.core.lease()?, parse_messages(messages_json)?, options)
    }

    /// Adds one message to the transcript, and answers as [`Self::chat`] does.
    ///
    /// It is refused while the session holds tokens that belong to no message, such as decoded ones.
    pub fn say(&self, role: &str, text: &str, options: &GenerateOptions) -> Result<Job> {
        check_length("the text", text.len())?;
        ensure!(!role.is_empty(), InvalidArgument, "the role is empty: pass \"user\", \"system\" or \"assistant\"");
        let lease = self.core.lease()?;
        if let Some(position) = lease.state.transcript.first_unlisted().filter(|&at| at < lease.state.sequence.len()) {
            bail!(
                InvalidArgument,
                "the tokens from {position} on belong to no message, and would be lost: rewind to {position}, or \
                 chat with the whole list of messages"
            );
        }
        let mut messages = lease.state.transcript.messages();
        messages.push(message(role, text));
        self.answer(lease, messages, options)
    }

    fn answer(&self, mut lease: Lease, mut messages: Vec<Message>, options: &GenerateOptions) -> Result<Job> {
        let given = messages.len();
        let prompt = self.core.model.fit_chat(&mut messages, options, self.core.settings.context, true)?;
        self.core.check_room(0, prompt.len())?;
        let dropped = given - messages.len();
        lease.state.sequence.replace(&prompt);
        lease.state.transcript.replace(messages, prompt.len());
        match options.choices {
            Some(_) => self.scheduler().submit(Score::replies(lease, options, dropped)?, options.priority),
            None => self.scheduler().submit(Generate::replying(lease, options, dropped)?, options.priority),
        }
    }
}

impl Model {
    /// The tokens that [`Session::chat`] would run for the same messages and options, given the model's own context.
    pub fn chat_tokenize(&self, messages_json: &str, options: &GenerateOptions) -> Result<Vec<Token>> {
        self.loaded.fit_chat(&mut parse_messages(messages_json)?, options, self.info().context, false)
    }

    /// The text that those tokens are made from. It doesn't show which control tokens are a message's mere text.
    pub fn chat_render(&self, messages_json: &str, options: &GenerateOptions) -> Result<String> {
        let mut messages = parse_messages(messages_json)?;
        if options.overflow == Some(Overflow::DropTurns) {
            self.loaded.fit_chat(&mut messages, options, self.info().context, false)?;
        }
        Ok(self.loaded.render_chat(&messages, options)?.text())
    }
}
