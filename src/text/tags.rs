//! What must be learnt from, or done to, a template's tags before minijinja parses them.

use minijinja::{Error, ErrorKind};

/// minijinja recurses once for each operator of an expression, and for each `elif`.
const MAX_OPERATORS: usize = 256;
const MAX_ELIFS: usize = 128;

pub fn check_chains(source: &str) -> Result<(), Error> {
    let count = |code: &str, wanted: &[&str]| words(code).filter(|word| wanted.contains(word)).count();
    let mut elifs = 0;
    for code in tags(source) {
        let signs = code.matches(|sign| "+-*/%~|.([<>".contains(sign)).count();
        elifs += count(&code, &["elif"]);
        if signs + count(&code, &["and", "or", "not", "if", "is", "in"]) > MAX_OPERATORS || elifs > MAX_ELIFS {
            let limits = format!("the limits are {MAX_OPERATORS} operators in a tag, and {MAX_ELIFS} `elif`s");
            return Err(Error::new(ErrorKind::SyntaxError, limits));
        }
    }
    Ok(())
}

pub fn uses_variable(source: &str, name: &str) -> bool {
    let attribute = format!(".{name}");
    tags(source).any(|code| words(&code.replace(&attribute, "")).any(|word| word == name))
}

/// `{% generation %}` marks the assistant's text for training. All that it does to the output, `{% with %}` does too.
pub fn without_generation(source: &str) -> String {
    let mut pieces = source.split("{%");
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let tag = piece.split_once("%}").map(|(tag, _)| tag.trim_matches(['-', '+']).trim());
        plain += "{%";
        match tag {
            Some("generation" | "endgeneration") => plain += &piece.replacen("generation", "with", 1),
            _ => plain += piece,
        }
    }
    plain
}

/// The code of each tag, without its strings.
fn tags(mut rest: &str) -> impl Iterator<Item = String> {
    std::iter::from_fn(move || {
        loop {
            rest = rest.split_once('{')?.1;
            match rest.split_at_checked(1) {
                Some(("#", comment)) => rest = comment.split_once("#}")?.1,
                Some(("{" | "%", tag)) => {
                    let mut characters = tag.chars();
                    let code = read_code(&mut characters);
                    rest = characters.as_str();
                    return Some(code);
                }
                _ => {}
            }
        }
    })
}

/// Reads up to the first brace that nothing in the tag has opened.
fn read_code(characters: &mut std::str::Chars) -> String {
    let (mut code, mut braces) = (String::new(), 0);
    while let Some(character) = characters.next().filter(|&character| character != '}' || braces > 0) {
        match character {
            '{' => braces += 1,
            '}' => braces -= 1,
            '"' | '\'' => {
                while let Some(next) = characters.next().filter(|&next| next != character) {
                    if next == '\\' {
                        characters.next();
                    }
                }
            }
            _ => {}
        }
        code.push(character);
    }
    code
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_used_only_in_code() {
        for source in ["{% set tools = tools or [] %}", "{{ {'a': {'}': 1}} or tools }}"] {
            assert!(uses_variable(source, "tools"), "{source}");
        }
        let unused = r"tools {# {{ tools }} #} {{ 'it\'s tools' ~ message.tools ~ xml_tools }} { tools }";
        assert!(!uses_variable(unused, "tools"));
    }
}
