//! From messages to a prompt, through the model's own Jinja template.

use serde::Deserialize;
use serde_json::Value;

use super::jinja::{Template, passed_limit};
use super::mask::{Masker, unused_character};
use super::messages::{alias_reasoning, check_count};
use super::{Formats, MAX_TEXT_BYTES, Message, Tokenizer, Tools, check_length, far_exceeds};
use crate::error::{Result, ensure, error};
use crate::load::Folder;
use crate::options::GenerateOptions;

const MAX_TEMPLATE_BYTES: usize = 1 << 20;

pub struct ChatTemplate {
    default: Template,
    /// A second template that some models have, for chats with tools.
    tool_use: Option<Template>,
    /// The tokens that no message may spell.
    special: Masker,
    /// Those, and the template's own markup such as `<think>`, which only the assistant may spell.
    special_and_markup: Masker,
    pub formats: Formats,
}

/// A rendered chat, in which the spellings of control tokens that came from messages are broken by `mask`.
pub struct Prompt {
    masked: String,
    mask: char,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Configured {
    One(String),
    Named(Vec<Named>),
}

#[derive(Deserialize)]
struct Named {
    name: String,
    template: String,
}

impl ChatTemplate {
    pub fn read(folder: &Folder, tokenizer: &Tokenizer) -> Result<Self> {
        let root = folder.root().display().to_string();
        let (default, tool_use) = match folder.text("chat_template.jinja")? {
            None => match folder.config_or_empty("tokenizer_config.json")?.get("chat_template")? {
                Some(Configured::One(source)) => (Some(source), None),
                Some(Configured::Named(list)) => {
                    let find = |name| list.iter().find(|named| named.name == name).map(|named| named.template.clone());
                    (find("default"), find("tool_use"))
                }
                None => (None, None),
            },
            file => (file, folder.text("additional_chat_templates/tool_use.jinja")?),
        };
        let default = default.ok_or_else(|| {
            error!(Unsupported, "{root} has no chat template: use an instruct model, or tokenize and decode plain text")
        })?;
        Self::new(&default, tool_use.as_deref(), tokenizer, &root)
    }

    /// `origin` names the model in messages.
    pub fn new(default: &str, tool_use: Option<&str>, tokenizer: &Tokenizer, origin: &str) -> Result<Self> {
        let compile = |source: &str| {
            let bytes = source.len();
            ensure!(
                bytes <= MAX_TEMPLATE_BYTES,
                BadModel,
                "the chat template in {origin} has {bytes} bytes, and the limit is {MAX_TEMPLATE_BYTES}"
            );
            Template::compile(source).map_err(|cause| match passed_limit(&cause) {
                Some(limit) => error!(BadModel, "the chat template in {origin} passes the limit of {limit}: mend it"),
                None => error!(BadModel, "the chat template in {origin} is not valid: {cause}"),
            })
        };
        let tool_source = tool_use.unwrap_or(default);
        let mentions = |text: &str| default.contains(text) || tool_source.contains(text);
        let (default, tool_use) = (compile(default)?, tool_use.map(compile).transpose()?);
        let masker = |with_markup: bool| {
            let is_markup = |token: &str| with_markup && !token.trim().is_empty() && mentions(token);
            let tokens = tokenizer.added_tokens().filter(|&(token, special)| special || is_markup(token));
            Masker::new(tokens.map(|(token, _)| token))
        };
        let formats = Formats::detect(tool_source, tokenizer, |mut variables| {
            variables.extend(tokenizer.named_tokens.iter().map(|(role, token)| (role.clone(), token.as_str().into())));
            tool_use.as_ref().unwrap_or(&default).render(&variables, char::MAX, None).ok()
        });
        Ok(Self { default, tool_use, special: masker(false)?, special_and_markup: masker(true)?, formats })
    }

    /// Unless `reply` is off, the prompt ends with the opening of the assistant's turn.
    pub fn render(&self, tokenizer: &Tokenizer, messages: &[Message], options: &GenerateOptions) -> Result<Prompt> {
        check_count(messages.len())?;
        let (mut messages, mut arguments) = (messages.to_vec(), template_arguments(options)?);
        if let Some(tools) = Tools::from_options(options)? {
            ensure!(
                !arguments.contains_key("tools"),
                InvalidArgument,
                "`template_args` has `tools` too: leave one out"
            );
            match self.formats.describes_tools() {
                true => messages = tools.describe_in(messages),
                false => drop(arguments.insert("tools".into(), tools.definitions)),
            }
        }
        let has_tools = arguments.get("tools").is_some_and(|tools| !tools.is_null());
        let template = self.tool_use.as_ref().filter(|_| has_tools).unwrap_or(&self.default);

        let mask = unused_character(messages.iter().chain([&arguments]))?;
        for message in &mut messages {
            let masker = if message["role"] == "assistant" { &self.special } else { &self.special_and_markup };
            alias_reasoning(message);
            masker.mask_object(message, mask);
        }
        self.special_and_markup.mask_object(&mut arguments, mask);

        let mut variables: Message =
            tokenizer.named_tokens.iter().map(|(role, token)| (role.clone(), token.as_str().into())).collect();
        variables.extend(["tools", "documents"].map(|key| (key.into(), Value::Null)));
        variables.extend(arguments);
        variables.insert("messages".into(), messages.into());
        variables.insert("add_generation_prompt".into(), options.reply.unwrap_or(true).into());
        let masked = template.render(&variables, mask, date(options)?).map_err(|cause| match passed_limit(&cause) {
            Some(limit) => {
                error!(InvalidArgument, "the chat template passed its limit of {limit}: shorten the chat, or mend it")
            }
            None => error!(InvalidArgument, "the chat template refused these messages: {cause}"),
        })?;
        check_length("the rendered chat", masked.len())?;
        Ok(Prompt { masked, mask })
    }
}

impl Prompt {
    pub fn text(&self) -> String {
        self.masked.replace(self.mask, "")
    }

    pub fn far_exceeds(&self, tokenizer: &Tokenizer, tokens: usize) -> Result<bool> {
        far_exceeds(&self.masked, tokens, |start| tokenizer.encode_masked(start, self.mask))
    }

    pub fn tokens(&self, tokenizer: &Tokenizer) -> Result<Vec<i32>> {
        let tokens = tokenizer.encode_masked(&self.masked, self.mask)?;
        ensure!(
            !tokens.is_empty(),
            InvalidArgument,
            "the chat template made nothing of these messages: check their roles"
        );
        Ok(tokens)
    }
}

fn template_arguments(options: &GenerateOptions) -> Result<Message> {
    let Some(json) = &options.template_args else { return Ok(Message::new()) };
    let arguments: Message = json.within("template_args", MAX_TEXT_BYTES)?.parse("template_args", "a JSON object")?;
    for key in ["messages", "add_generation_prompt"] {
        ensure!(!arguments.contains_key(key), InvalidArgument, "`template_args` can't set `{key}`: leave it out");
    }
    Ok(arguments)
}

fn date(options: &GenerateOptions) -> Result<Option<jiff::civil::DateTime>> {
    let date = options.date.as_deref().map(str::parse).transpose();
    date.map_err(|cause| error!(InvalidArgument, "option `date` must be like 2025-03-31 or 2025-03-31T18:30: {cause}"))
}
