//! Jinja as transformers sets it up for chat templates.

use jiff::Zoned;
use jiff::civil::DateTime;
use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Rest, Serde, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::python::{Dumps, float_repr};
use super::{Message, tags};

const NAME: &str = "chat_template";

/// Variables for our own functions, under names that no template can spell.
const MASK: &str = " mask";
const NOW: &str = " now";

/// The work of one rendering: an instruction costs 1, and so do 64 bytes. Real templates take under 300 a message.
const FUEL: u64 = 5_000_000;

/// Macros within macros. Each level takes a few kilobytes of the caller's stack.
const MAX_RECURSION: usize = 200;

const MAX_INDENT: usize = 256;

pub struct Template {
    environment: Environment<'static>,
}

#[derive(Debug)]
struct Now(Option<DateTime>);

impl minijinja::value::Object for Now {}

impl Template {
    pub fn compile(source: &str) -> Result<Self, Error> {
        tags::check_chains(source)?;
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.set_fuel(Some(FUEL));
        environment.set_recursion_limit(MAX_RECURSION);
        environment.set_formatter(|out, state, value| match float_repr(value) {
            Some(repr) => Ok(out.write_str(&repr)?),
            None => minijinja::escape_formatter(out, state, value),
        });
        environment.add_filter("string", |state: &State, value: &Value| match float_repr(value) {
            Some(repr) => Ok(repr.into()),
            None => minijinja::filters::string(state, value),
        });
        environment.add_filter("tojson", tojson);
        environment.add_function("strftime_now", strftime_now);
        environment.add_function("raise_exception", |message: String| Err::<(), _>(invalid(message)));
        // Python's answers, where minijinja's differ.
        environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        environment.add_test("number", |value: &Value| matches!(value.kind(), ValueKind::Number | ValueKind::Bool));
        environment.add_test("sequence", |value: &Value| value.is_undefined() || value.len().is_some());
        environment.add_template_owned(NAME, tags::without_generation(source))?;
        Ok(Self { environment })
    }

    /// `mask` must come through unescaped. `now` stands in for the clock.
    pub fn render(&self, variables: &Message, mask: char, now: Option<DateTime>) -> Result<String, Error> {
        self.render_values(variables.iter().map(|(name, value)| (name.as_str(), Serde(value).into())), mask, now)
            .map(|(text, _)| text)
    }

    /// [`Self::render`] for variables that have been converted. Of two with one name, the later counts.
    /// Gives the fuel that it took too.
    pub fn render_values<'a>(
        &self,
        given: impl Iterator<Item = (&'a str, Value)>,
        mask: char,
        now: Option<DateTime>,
    ) -> Result<(String, u64), Error> {
        let ours = [(MASK, mask.into()), (NOW, Value::from_object(Now(now)))];
        let rendered = self.environment.get_template(NAME)?.render_captured(Value::from_pairs(given.chain(ours)))?;
        let fuel = rendered.state().fuel_levels().map_or(0, |(consumed, _)| consumed);
        Ok((rendered.into_output(), fuel))
    }

    /// Whether the source has this word as a string of its own, as it has the roles that it tests for.
    pub fn quotes(&self, word: &str) -> bool {
        let has = |source: &str| ['"', '\''].iter().any(|quote| source.contains(&format!("{quote}{word}{quote}")));
        self.environment.get_template(NAME).is_ok_and(|template| has(template.source()))
    }
}

/// The limit that an error is about, if any. minijinja's own messages give no figures.
pub fn passed_limit(error: &Error) -> Option<String> {
    match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => Some(format!("{FUEL} steps")),
        (_, Some("recursion limit exceeded")) => Some(format!("{MAX_RECURSION} levels of recursion")),
        (_, Some("range has too many elements")) => Some("100000 numbers in a `range`".into()),
        (_, Some("template exceeds maximum recursion limits")) => Some("150 levels of nesting".into()),
        _ => None,
    }
}

fn tojson(state: &State, value: &Value, positional: Rest<minijinja::value::ValueOrKwargs>) -> Result<String, Error> {
    let arguments = positional.into_values();
    let (positional, named): (&[Value], Kwargs) = minijinja::value::from_args(&arguments)?;
    let argument = |index: usize, name: &str| -> Result<Option<Value>, Error> {
        Ok(positional.get(index).cloned().or(named.get(name)?).filter(|value| !value.is_none()))
    };
    let mut dumps = Dumps {
        ensure_ascii: argument(0, "ensure_ascii")?.is_some_and(|flag| flag.is_true()),
        sort_keys: argument(3, "sort_keys")?.is_some_and(|flag| flag.is_true()),
        verbatim: state.lookup(MASK).and_then(|mask| mask.try_into().ok()),
        ..Dumps::default()
    };
    if let Some(indent) = argument(1, "indent")? {
        let spaces = || " ".repeat(indent.as_usize().unwrap_or(0).min(MAX_INDENT + 1));
        let indent = indent.as_str().map_or_else(spaces, Into::into);
        if indent.len() > MAX_INDENT {
            return Err(invalid(format!("the `indent` of `tojson` is wider than {MAX_INDENT}")));
        }
        (dumps.indent, dumps.item_separator) = (Some(indent), ",".into());
    }
    if let Some(separators) = argument(2, "separators")? {
        dumps.item_separator = separators.get_item_by_index(0)?.to_string();
        dumps.key_separator = separators.get_item_by_index(1)?.to_string();
    }
    named.assert_all_used()?;
    let text = dumps.text(value)?;
    state.consume_fuel(text.len() as u64 / 8)?;
    Ok(text)
}

fn strftime_now(state: &State, format: &str) -> Result<String, Error> {
    let fixed = state.lookup(NOW).and_then(|now| now.downcast_object_ref::<Now>()?.0);
    let time = BrokenDownTime::from(fixed.unwrap_or_else(|| Zoned::now().datetime()));
    let text = time.to_string_with_config(&Config::new().custom(PosixCustom::new()), format);
    text.map_err(|cause| invalid(format!("`strftime_now` failed: {cause}")))
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, message)
}
