//! The calls that sample, generate and chat.

use super::model::LoadedModel;
use super::session::no_outputs;
use super::state::Lease;
use super::tasks::Generate;
use super::transcript::message;
use super::{Job, Model, Session, Token};
use crate::error::{Error, Result, bail, ensure};
use crate::options::{GenerateOptions, SampleOptions};
use crate::sample::Sampler;
use crate::text::{Message, check_length, parse_messages};

impl Session {
    /// Picks a token from the last logits. It is not appended.
    pub fn sample(&self, options: &SampleOptions) -> Result<Token> {
        let (model, sequence) = (&self.core.model, self.core.read(|state| state.sequence.clone()));
        let mut sampler = Sampler::new(options, &model.generation, model.outline.vocab)?;
        sampler.pick(sequence.last_logits(model.outline.vocab).ok_or_else(no_outputs)?, sequence.tokens())
    }

    /// Continues from the session's tokens. If they end with a reply, the text is added to that message.
    pub fn generate(&self, options: &GenerateOptions) -> Result<Job> {
        let is_plain = options.reply.is_none() && options.template_args.is_none();
        ensure!(is_plain, InvalidArgument, "`reply` and `template_args` are for chatting: leave them out here");
        let lease = self.core.lease()?;
        ensure!(
            lease.state.sequence.len() > 0,
            InvalidArgument,
            "the session is empty: decode a prompt first, or chat"
        );
        self.scheduler().submit(Generate::continuing(lease, options)?)
    }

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

    fn answer(&self, mut lease: Lease, messages: Vec<Message>, options: &GenerateOptions) -> Result<Job> {
        let prompt = self.core.model.encode_chat(messages.clone(), options)?;
        self.check_room(0, prompt.len())?;
        lease.state.sequence.replace(&prompt);
        lease.state.transcript.replace(messages, prompt.len());
        if options.reply == Some(false) {
            return self.scheduler().submit(Generate::prompt_only(lease, options)?);
        }
        self.scheduler().submit(Generate::replying(lease, options)?)
    }
}

impl Model {
    /// The tokens that [`Session::chat`] would run for the same messages and options.
    pub fn chat_tokenize(&self, messages_json: &str, options: &GenerateOptions) -> Result<Vec<Token>> {
        options.check()?;
        self.loaded.encode_chat(parse_messages(messages_json)?, options)
    }
}

impl LoadedModel {
    pub fn encode_chat(&self, messages: Vec<Message>, options: &GenerateOptions) -> Result<Vec<Token>> {
        let arguments =
            options.template_args.as_ref().map(|json| json.parse("template_args", "a JSON object")).transpose()?;
        let template = self.template.as_ref().map_err(Error::clone)?;
        template.encode(self.tokenizer()?, messages, arguments.unwrap_or_default(), options.reply.unwrap_or(true))
    }
}
