//! From messages to tokens, through the model's own Jinja template.
//!
//! Message text must never become a control token. So each spelling of one in a message is broken with a mask
//! character before rendering, and the tokenizer removes the masks only after it has found the control tokens.

use std::collections::HashSet;

use aho_corasick::AhoCorasick;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Tokenizer, check_length};
use crate::error::{Result, ensure, error};
use crate::load::Folder;

const NAME: &str = "chat_template";

/// Template instructions for one rendering. Real templates take under a hundred a message.
const FUEL: u64 = 20_000_000;

/// An object with a `role`, and usually a `content`.
pub type Message = Map<String, Value>;

pub fn parse_messages(json: &str) -> Result<Vec<Message>> {
    const EXAMPLE: &str = r#"[{"role": "user", "content": "Hello"}]"#;
    check_length("the list of messages", json.len())?;
    let messages: Vec<Message> = serde_json::from_str(json.trim_start_matches('\u{feff}'))
        .map_err(|cause| error!(InvalidArgument, "the messages must be JSON like {EXAMPLE}: {cause}"))?;
    ensure!(!messages.is_empty(), InvalidArgument, "the list of messages is empty: pass at least one, like {EXAMPLE}");
    for (index, message) in messages.iter().enumerate() {
        let has_role = message.get("role").is_some_and(Value::is_string);
        ensure!(has_role, InvalidArgument, "message {index} has no `role` text: write them like {EXAMPLE}");
        let has_content = message.get("content").is_some_and(Value::is_string) || message.contains_key("tool_calls");
        ensure!(has_content, InvalidArgument, "message {index} has no `content` text: write them like {EXAMPLE}");
    }
    Ok(messages)
}

pub struct ChatTemplate {
    environment: Environment<'static>,
    /// The tokens that no message may spell.
    special: AhoCorasick,
    /// Those, and the template's own markup such as `<think>`, which only the assistant may spell.
    special_and_markup: AhoCorasick,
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
        let root = folder.root().display();
        let source = match folder.text("chat_template.jinja")? {
            None => match folder.config_or_empty("tokenizer_config.json")?.get(NAME)? {
                Some(Configured::One(source)) => Some(source),
                Some(Configured::Named(list)) => {
                    list.into_iter().find(|named| named.name == "default").map(|named| named.template)
                }
                None => None,
            },
            file => file,
        };
        let source = source.ok_or_else(|| {
            error!(Unsupported, "{root} has no chat template: use an instruct model, or tokenize and decode plain text")
        })?;

        let matcher = |markup: bool| {
            let is_markup = |token: &str| markup && !token.trim().is_empty() && source.contains(token);
            let tokens = tokenizer.added_tokens().filter(|&(token, special)| special || is_markup(token));
            AhoCorasick::new(tokens.map(|(token, _)| token))
                .map_err(|cause| error!(BadModel, "too many added tokens: {cause}"))
        };
        let (special, special_and_markup) = (matcher(false)?, matcher(true)?);
        let environment =
            compile(source).map_err(|cause| error!(BadModel, "the chat template in {root} is not valid: {cause}"))?;
        Ok(Self { environment, special, special_and_markup })
    }

    /// With `for_reply`, the tokens end with the opening of the assistant's turn.
    pub fn encode(
        &self,
        tokenizer: &Tokenizer,
        mut messages: Vec<Message>,
        mut arguments: Message,
        for_reply: bool,
    ) -> Result<Vec<i32>> {
        for key in ["messages", "add_generation_prompt"] {
            ensure!(!arguments.contains_key(key), InvalidArgument, "`template_args` can't set `{key}`: leave it out");
        }
        let mask = unused_character(messages.iter().chain([&arguments]))?;
        for message in &mut messages {
            let matcher = if message["role"] == "assistant" { &self.special } else { &self.special_and_markup };
            mask_object(message, matcher, mask);
        }
        mask_object(&mut arguments, &self.special, mask);

        let mut variables: Message =
            tokenizer.named_tokens.iter().map(|(role, token)| (role.clone(), token.as_str().into())).collect();
        variables.extend(["tools", "documents"].map(|key| (key.into(), Value::Null)));
        variables.extend(arguments);
        variables.insert("messages".into(), messages.into());
        variables.insert("add_generation_prompt".into(), for_reply.into());
        let text = self.environment.get_template(NAME).and_then(|template| template.render(Serde(variables)));
        let text =
            text.map_err(|cause| error!(InvalidArgument, "the chat template refused these messages: {cause}"))?;

        let tokens = tokenizer.encode_masked(&text, mask)?;
        ensure!(
            !tokens.is_empty(),
            InvalidArgument,
            "the chat template made nothing of these messages: check their roles"
        );
        Ok(tokens)
    }
}

fn compile(source: String) -> std::result::Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_fuel(Some(FUEL));
    environment.add_function("raise_exception", |message: String| -> std::result::Result<(), _> {
        Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
    });
    environment.add_template_owned(NAME, source)?;
    Ok(environment)
}

/// A private-use character that the messages don't hold.
fn unused_character<'a>(objects: impl Iterator<Item = &'a Message>) -> Result<char> {
    const PRIVATE: std::ops::RangeInclusive<char> = '\u{100000}'..='\u{10fffd}';
    let mut used = HashSet::new();
    for object in objects {
        used.extend(
            serde_json::to_string(object).unwrap_or_default().chars().filter(|character| PRIVATE.contains(character)),
        );
    }
    let unused = PRIVATE.into_iter().find(|character| !used.contains(character));
    unused.ok_or_else(|| {
        error!(InvalidArgument, "the messages hold every character of Unicode's plane 16: leave one out")
    })
}

fn mask_object(object: &mut Message, matcher: &AhoCorasick, mask: char) {
    let masked = std::mem::take(object).into_iter().map(|(key, mut value)| {
        mask_value(&mut value, matcher, mask);
        (mask_text(key, matcher, mask), value)
    });
    *object = masked.collect();
}

fn mask_value(value: &mut Value, matcher: &AhoCorasick, mask: char) {
    match value {
        Value::String(text) => *text = mask_text(std::mem::take(text), matcher, mask),
        Value::Array(items) => items.iter_mut().for_each(|item| mask_value(item, matcher, mask)),
        Value::Object(object) => mask_object(object, matcher, mask),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// Puts the mask after the first character of each match.
fn mask_text(text: String, matcher: &AhoCorasick, mask: char) -> String {
    let starts: HashSet<_> = matcher.find_overlapping_iter(&text).map(|found| found.start()).collect();
    if starts.is_empty() {
        return text;
    }
    text.char_indices()
        .flat_map(|(index, character)| [Some(character), starts.contains(&index).then_some(mask)])
        .flatten()
        .collect()
}
