//! Putting a grammar together from Lark rules of our own, and the caller's schemas, patterns and grammars.

use llguidance::api::{GrammarWithLexer, TopLevelGrammar};
use serde_json::{Value, json};

use super::{lark, schema};
use crate::error::{Result, ensure};

pub const ANY_TEXT: &str = "/(?s:.*)/";

const MAX_REGEX_BYTES: usize = 64 << 10;
const MAX_GRAMMAR_BYTES: usize = 1 << 20;

/// Each method gives an expression for use in later rules.
#[derive(Default)]
pub struct Grammar {
    rules: Vec<String>,
    parts: Vec<GrammarWithLexer>,
}

/// The expression for exactly this text.
pub fn literal(text: &str) -> String {
    // Lark's strings are JSON's, except that DEL needs an escape too.
    Value::from(text).to_string().replace('\x7f', "\\u007f")
}

impl Grammar {
    /// JSON as Python writes it. Free whitespace would let a model wander, and would force fewer tokens.
    pub fn json(&mut self, mut schema: Value, owner: &str) -> Result<String> {
        schema::check(&schema, owner)?;
        schema::narrow_bounds(&mut schema);
        if let Value::Bool(allows_all) = schema {
            ensure!(allows_all, InvalidArgument, "{owner} is `false`, which no value satisfies");
            schema = json!({});
        }
        // Under an older draft, newer keywords would be skipped.
        schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
        schema["x-guidance"] = json!({"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": false});
        Ok(self.part(GrammarWithLexer::from_json_schema(schema)))
    }

    pub fn regex(&mut self, pattern: &str) -> Result<String> {
        check_size("regex", pattern, MAX_REGEX_BYTES)?;
        Ok(self.part(GrammarWithLexer::from_regex(pattern)))
    }

    /// For use in terminals: any text in which a JSON Schema's `pattern` is found.
    pub fn pattern(pattern: &str) -> String {
        let inner = llguidance::regex_to_lark(pattern, "dw");
        // Anchors mean something only at the ends of a regular expression, so each branch is padded where it has none.
        let branches = top_level_branches(&inner).into_iter().map(|branch| {
            let (before, branch) = branch.strip_prefix('^').map_or(("(?s:.*)", branch), |rest| ("", rest));
            let anchored = branch.strip_suffix('$').filter(|rest| !rest.ends_with('\\'));
            let (branch, after) = anchored.map_or((branch, "(?s:.*)"), |rest| (rest, ""));
            format!("{before}(?:{branch}){after}")
        });
        format!("/{}/", branches.collect::<Vec<_>>().join("|"))
    }

    pub fn lark(&mut self, source: &str) -> Result<String> {
        check_size("grammar", source, MAX_GRAMMAR_BYTES)?;
        let source = source.trim_start_matches('\u{feff}');
        lark::check(source)?;
        Ok(self.part(GrammarWithLexer::from_lark(source.into())))
    }

    /// One token of the lexer, made of literals, patterns and other terminals.
    pub fn terminal(&mut self, body: &str) -> String {
        self.define("T", "", body)
    }

    /// Like a terminal, but it ends at its first match.
    pub fn shortest(&mut self, body: &str) -> String {
        self.define("r", "[lazy]", body)
    }

    pub fn rule(&mut self, body: &str) -> String {
        self.define("r", "", body)
    }

    pub(super) fn finish(self, start: &str) -> TopLevelGrammar {
        let root = GrammarWithLexer::from_lark(format!("start: {start}\n{}", self.rules.concat()));
        TopLevelGrammar { grammars: [root].into_iter().chain(self.parts).collect(), max_tokens: None }
    }

    fn define(&mut self, prefix: &str, attributes: &str, body: &str) -> String {
        let name = format!("{prefix}{}", self.rules.len());
        self.rules.push(format!("{name}{attributes}: {body}\n"));
        name
    }

    fn part(&mut self, part: GrammarWithLexer) -> String {
        let name = format!("part{}", self.parts.len());
        self.parts.push(GrammarWithLexer { name: Some(name.clone()), ..part });
        format!("@{name}")
    }
}

fn check_size(key: &str, source: &str, limit: usize) -> Result<()> {
    let bytes = source.len();
    ensure!(bytes <= limit, InvalidArgument, "`{key}` has {bytes} bytes, and the limit is {limit}: shorten it");
    Ok(())
}

/// Splits a regular expression at each `|` that is in no group or class.
fn top_level_branches(pattern: &str) -> Vec<&str> {
    let (mut depth, mut in_class, mut escaped) = (0, false, false);
    let is_divider = |character| {
        match character {
            _ if std::mem::take(&mut escaped) => return false,
            '\\' => escaped = true,
            '[' | ']' => in_class = character == '[',
            '(' if !in_class => depth += 1,
            ')' if !in_class => depth -= 1,
            _ => {}
        }
        character == '|' && depth == 0 && !in_class
    };
    pattern.split(is_divider).collect()
}
