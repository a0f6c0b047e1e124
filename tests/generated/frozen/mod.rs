//! Nothing that a release had is removed, narrowed or changed. Each has a folder in `tests/frozen`: see its README.

mod results;
mod stored;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use inlay::options::*;
use regex::Regex;

use crate::{in_repository, read};

/// The lines of `interface.txt`, each cut at its first " = ". A subject's first word says what sort it is.
type Facts = BTreeMap<String, String>;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).unwrap()
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn header_facts(header: &str) -> Facts {
    let code = regex(r"(?s)/\*.*?\*/").replace_all(header, "");
    let name_of_parameter = regex(r" ?\w+(,|$)");
    let types = |parameters: &str| match parameters {
        "void" => String::new(),
        _ => name_of_parameter.replace_all(&one_line(parameters), "$1").into_owned(),
    };
    let mut facts = Facts::new();
    for found in regex(r"(?m)^(\w[\w *]*?)(il_\w+)\(([^)]*)\);").captures_iter(&code) {
        facts.insert(format!("function {}", &found[2]), format!("{} ({})", found[1].trim(), types(&found[3])));
    }
    for found in regex(r"typedef ([\w *]+)\(\*(\w+)\)\(([^)]*)\);").captures_iter(&code) {
        facts.insert(format!("type {}", &found[2]), format!("{} (*)({})", found[1].trim(), types(&found[3])));
    }
    for found in regex(r"typedef (\w+) (\w+);").captures_iter(&code) {
        facts.insert(format!("type {}", &found[2]), found[1].into());
    }
    for found in regex(r"(?m)^#define (IL_\w+) (.+)$").captures_iter(&code) {
        let sort = if &found[1] == "IL_ABI_VERSION" { "most" } else { "constant" };
        facts.insert(format!("{sort} {}", &found[1]), found[2].into());
    }
    for found in regex(r"typedef struct \{([^}]*)\} (\w+);").captures_iter(&code) {
        let fields: Vec<_> = found[1].trim().split_terminator(';').map(one_line).collect();
        if !fields[0].ends_with(" struct_size") {
            facts.insert(format!("fields {}", &found[2]), fields.len().to_string());
        }
        facts.extend(fields.into_iter().zip(0..).map(|(field, at)| (format!("field {} {at:02}", &found[2]), field)));
    }
    facts
}

/// The ends of a number's range, as a refusal of either extreme gives them.
fn range<T: OptionSet>(key: &Key) -> Option<[String; 2]> {
    let (extremes, unlimited) = match key.kind {
        Kind::Int => ([i64::MIN, i64::MAX].map(Value::Int), [i64::MIN, i64::MAX].map(|end| end.to_string())),
        Kind::Float => ([f64::NEG_INFINITY, f64::INFINITY].map(Value::Float), ["-inf", "inf"].map(String::from)),
        _ => return None,
    };
    let Some(refusal) = extremes.iter().find_map(|value| T::default().set(key.name, value).err()) else {
        return Some(unlimited);
    };
    let ends = regex(r"from (\S+) to (\S+),").captures(refusal.message()).unwrap_or_else(|| panic!("{refusal}"));
    Some([ends[1].into(), ends[2].into()])
}

fn set_facts<T: OptionSet>() -> Facts {
    let set = std::any::type_name::<T>().rsplit("::").next().unwrap().trim_end_matches("Options");
    let mut facts = Facts::new();
    for key in T::keys() {
        let name = format!("{set} {}", key.name);
        facts.insert(format!("option {name}"), format!("{:?}", key.kind).split('(').next().unwrap().to_lowercase());
        if let Some([least, most]) = range::<T>(&key) {
            facts.extend([(format!("least {name}"), least), (format!("most {name}"), most)]);
        }
        if let Kind::Choice(names) = key.kind {
            facts.extend(names.iter().zip(0..).map(|(&choice, at)| (format!("choice {name} {at:02}"), choice.into())));
        }
    }
    facts
}

fn option_facts() -> Facts {
    let sets = [
        set_facts::<RuntimeOptions>,
        set_facts::<ModelOptions>,
        set_facts::<PlanOptions>,
        set_facts::<QuantizeOptions>,
        set_facts::<JobOptions>,
        set_facts::<SessionOptions>,
        set_facts::<LoraOptions>,
        set_facts::<DecodeOptions>,
        set_facts::<SnapshotOptions>,
        set_facts::<RestoreOptions>,
        set_facts::<TokenizeOptions>,
        set_facts::<DetokenizeOptions>,
        set_facts::<SampleOptions>,
        set_facts::<VerifyOptions>,
        set_facts::<GenerateOptions>,
        set_facts::<EmbedOptions>,
        set_facts::<RerankOptions>,
        set_facts::<ClassifyOptions>,
        set_facts::<SpeakOptions>,
        set_facts::<TranscribeOptions>,
        set_facts::<ListenOptions>,
    ];
    let files = fs::read_dir(in_repository("src/options")).unwrap();
    let source: String = files.map(|file| read(file.unwrap().path())).collect();
    assert_eq!(sets.len(), regex(r"(?m)^    \w+Options .*\{$").find_iter(&source).count(), "list each set here");
    sets.into_iter().flat_map(|facts| facts()).collect()
}

fn il(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_il")).args(arguments).output().unwrap();
    assert!(output.status.success(), "il {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// What a command's help promises. The names that it gives to values are for people.
fn help_facts(command: &str, help: &str) -> Facts {
    let mut facts = Facts::new();
    let choices = regex(r"\[possible values: (.*?)\]");
    for found in regex(r"(?m)^ +(?:(-\w), )?(--[\w-]+)( <|\[=| \[)?(.*)").captures_iter(help) {
        let flag = format!("{command} {}", &found[2]);
        let takes =
            found.get(3).map_or("nothing", |sign| if sign.as_str() == " <" { "a value" } else { "an optional value" });
        facts.insert(format!("flag {flag}"), format!("takes {takes}"));
        facts.extend(found.get(1).map(|short| (format!("flag {command} {}", short.as_str()), found[2].into())));
        if let Some(names) = choices.captures(&found[4]) {
            facts.extend(names[1].split(", ").map(|name| (format!("value {flag} {name}"), "taken".into())));
        }
    }
    for (found, at) in regex(r"(?m)^  [<\[][A-Z_]+[>\]](\.\.\.)?").captures_iter(help).zip(0..) {
        facts.insert(format!("argument {command} {at}"), found.get(1).map_or("one", |_| "many").into());
    }
    let usage = help.lines().find_map(|line| line.strip_prefix("Usage: ")).unwrap();
    let usage = regex(r"(--[\w-]+) <\w+>").replace_all(usage, "$1");
    let needs = usage.split(' ').filter(|word| word.starts_with(['-', '<'])).scan(0, |arguments, word| {
        let is_argument = !word.contains("--");
        *arguments += usize::from(is_argument);
        Some(if is_argument { format!("argument-{}", *arguments - 1) } else { word.replace(['<', '>'], "") })
    });
    facts.insert(format!("needs {command}"), format!("[{}]", needs.collect::<Vec<_>>().join(" ")));
    facts
}

fn command_facts() -> Facts {
    let help = il(&["-h"]);
    let mut facts = help_facts("il", &help);
    for found in regex(r"(?m)^  (\w[\w-]*)  ").captures_iter(&help).filter(|found| &found[1] != "help") {
        facts.extend(help_facts(&format!("il {}", &found[1]), &il(&[&found[1], "-h"])));
    }
    facts
}

fn current_facts() -> Facts {
    [header_facts(&read(in_repository("include/inlay.h"))), option_facts(), command_facts(), results::facts()]
        .into_iter()
        .flatten()
        .collect()
}

fn is_at_most(left: &str, right: &str) -> bool {
    match (left.parse::<i64>(), right.parse::<i64>()) {
        (Ok(left), Ok(right)) => left <= right,
        _ => left.parse::<f64>().unwrap() <= right.parse::<f64>().unwrap(),
    }
}

/// Each need is a flag, or several of which one will do.
fn needs_no_more(now: &str, then: &str) -> bool {
    let needs = |list| str::trim_matches(list, ['[', ']']).split_whitespace();
    let was_met = |need: &str| needs(then).any(|old| old.split('|').all(|one| need.split('|').any(|new| new == one)));
    needs(now).all(was_met)
}

/// The subjects of the frozen facts that no longer hold.
fn broken<'a>(frozen: &'a Facts, current: &Facts) -> Vec<&'a str> {
    let holds = |subject: &str, then: &str| {
        current.get(subject).is_some_and(|now| match subject.split(' ').next().unwrap() {
            "least" => is_at_most(now, then),
            "most" => is_at_most(then, now),
            "needs" => needs_no_more(now, then),
            _ => now == then,
        })
    };
    frozen.iter().filter(|(subject, then)| !holds(subject, then)).map(|(subject, _)| &**subject).collect()
}

fn parse(text: &str) -> Facts {
    text.lines().map(|line| line.split_once(" = ").unwrap()).map(|(left, right)| (left.into(), right.into())).collect()
}

fn releases() -> Vec<PathBuf> {
    let entries = fs::read_dir(in_repository("tests/frozen")).unwrap().map(|entry| entry.unwrap().path());
    let folders: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty(), "no release is frozen: see tests/frozen/README.md");
    folders
}

#[test]
fn all_that_each_release_had_is_still_there() {
    let current = current_facts();
    for release in releases() {
        let frozen = parse(&read(release.join("interface.txt")));
        let describe = |subject| format!("{subject}: was {}, is {:?}", frozen[subject], current.get(subject));
        let changes: Vec<_> = broken(&frozen, &current).into_iter().map(describe).collect();
        assert!(changes.is_empty(), "this breaks programs of {}:\n{}", release.display(), changes.join("\n"));
    }
}

#[test]
fn the_header_may_only_grow() {
    let header = read(in_repository("include/inlay.h"));
    let frozen = header_facts(&header);
    for (old, new, expected) in [
        ("il_session_fork(", "il_session_copy(", &["function il_session_fork"][..]),
        ("uint32_t budget_us", "uint64_t budget_us", &["function il_runtime_step", "function il_runtime_work"]),
        ("IL_ERR_BUSY 9", "IL_ERR_BUSY 16", &["constant IL_ERR_BUSY"]),
        ("int32_t il_token", "uint32_t il_token", &["type il_token"]),
        ("void *buffer, size_t size", "void *buffer, int size", &["type il_reader"]),
        ("char name[256]", "char name[128]", &["field il_adapter_info 02"]),
        ("} il_error;", "int32_t line; } il_error;", &["fields il_error"]),
        ("} il_summary;", "int32_t more; } il_summary;", &[]),
        ("uint32_t budget_us", "uint32_t microseconds", &[]),
        ("#define IL_ABI_VERSION ", "#define IL_NEW 1\n#define IL_ABI_VERSION 9", &[]),
    ] {
        assert!(header.contains(old), "{old}");
        assert_eq!(broken(&frozen, &header_facts(&header.replace(old, new))), expected, "{new}");
    }
}

#[test]
fn ranges_and_needs_may_only_be_eased() {
    for (subject, then, eased, narrowed) in [
        ("least Lora scale", "-100", "-100.5", "-99.5"),
        ("most Sample seed", "9223372036854775806", "9223372036854775807", "9223372036854775805"),
        ("needs il speak", "[--output]", "[]", "[--output --model]"),
        ("needs il parity", "[--gold|--text]", "[--gold|--text|--other]", "[--gold]"),
    ] {
        let facts = |value| parse(&format!("{subject} = {value}"));
        assert_eq!(broken(&facts(then), &facts(eased)), [""; 0]);
        assert_eq!(broken(&facts(then), &facts(narrowed)), [subject]);
    }
}

#[test]
#[ignore = "it writes the folder of this version, for a release"]
fn freeze_this_version() {
    let facts: String = current_facts().iter().map(|(subject, value)| format!("{subject} = {value}\n")).collect();
    let folder = in_repository("tests/frozen").join(env!("CARGO_PKG_VERSION"));
    fs::create_dir(&folder).unwrap_or_else(|cause| panic!("can't freeze into {}: {cause}", folder.display()));
    fs::write(folder.join("interface.txt"), facts).unwrap();
    fs::copy(in_repository("include/inlay.h"), folder.join("inlay.h")).unwrap();
    fs::copy(in_repository("tests/frozen/client.c"), folder.join("client.c")).unwrap();
    stored::freeze(&folder);
}
