//! Every export is tried with each bad value of each argument, while its other arguments are valid.
//!
//! The calls are written from the header's declarations, as C that builds with `arguments/*.c`. A parameter that the
//! rules here don't know fails the test.

use std::fs;
use std::process::Command;

use regex::Regex;

use crate::programs::*;
use crate::sdk;
use crate::support::{data, unless_available};

const HANDLES: [&str; 8] = ["options", "runtime", "model", "source", "lora", "session", "snapshot", "job"];
const INVALID: &str = "IL_ERR_INVALID_ARGUMENT";

struct Export {
    name: String,
    gives_status: bool,
    /// Each one's type and name.
    parameters: Vec<(String, String)>,
}

/// A value for one parameter, the status that it must give, and words of the message.
struct Trial(String, &'static str, &'static str);

fn refused(values: &[&str], status: &'static str, words: &'static str) -> Vec<Trial> {
    values.iter().map(|&value| Trial(value.into(), status, words)).collect()
}

fn accepted(values: &[&str]) -> Vec<Trial> {
    refused(values, "IL_OK", "")
}

fn exports() -> Vec<Export> {
    let header = fs::read_to_string(source("include/inlay.h")).unwrap();
    let code = Regex::new(r"(?s)/\*.*?\*/").unwrap().replace_all(&header, "");
    let declaration = Regex::new(r"(?m)^(\w[\w *]*?)(il_\w+)\(([^)]*)\);").unwrap();
    let parameter = Regex::new(r"(\w[\w *]*[ *])(\w+)").unwrap();
    let exports = declaration.captures_iter(&code).map(|found| Export {
        name: found[2].into(),
        gives_status: found[1].trim() == "il_status",
        parameters: parameter.captures_iter(&found[3]).map(|part| (part[1].trim().into(), part[2].into())).collect(),
    });
    exports.collect()
}

/// "job" for `il_job`.
fn handle_kind(c_type: &str) -> Option<&str> {
    c_type.strip_prefix("il_").filter(|kind| HANDLES.contains(kind))
}

fn is_sized_struct(c_type: &str) -> bool {
    ["il_adapter_info *", "il_model_info *", "il_summary *", "il_plan *"].contains(&c_type)
}

impl Export {
    fn is_any(&self, parts: &[&str]) -> bool {
        parts.iter().any(|part| self.name.contains(part))
    }

    /// An expression of `arguments/valid.h`.
    fn valid(&self, index: usize) -> String {
        let (c_type, name) = &self.parameters[index];
        let value = match (&**c_type, &**name) {
            ("il_options", _) if self.name == "il_runtime_create" => "cpu_options()",
            ("il_options", _) if self.is_any(&["il_generate", "il_chat", "il_say"]) => "brief(\"max_tokens\")",
            ("il_options", _) if self.name == "il_speak" => "brief(\"max_frames\")",
            ("il_runtime", _) if self.name == "il_runtime_work" => "hosted_runtime()",
            ("il_model", _) if self.is_any(&["il_embed"]) => "encoder()",
            ("il_model", _) if self.is_any(&["il_rerank", "il_classify"]) => "reranker()",
            ("il_model", _) if self.name == "il_speak" => "speaker()",
            ("il_model", _) if self.name == "il_transcribe" => "transcriber()",
            ("il_model", _) if self.name == "il_listen" => "detector()",
            ("il_job", _) if self.name == "il_job_push_audio" => "listen_job()",
            ("il_session", _) if self.name == "il_say" => "empty_session()",
            ("il_session", _) if self.is_any(&["undo", "system_prompt", "cut_reply"]) => "chat_session()",
            ("il_snapshot", _) if self.name == "il_snapshot_write" => "blank_snapshot()",
            ("il_job", _) if self.is_any(&["take_model"]) => "model_job()",
            ("il_job", _) if self.is_any(&["take_lora"]) => "lora_job()",
            ("il_job", _) if self.is_any(&["take_snapshot"]) => "snapshot_job()",
            ("il_job", _) if self.is_any(&["il_job_tool"]) => "tool_job()",
            ("il_job", _) if self.is_any(&["verdict"]) => "verify_job()",
            ("il_job", _) if self.is_any(&["labels"]) => "classify_job()",
            ("il_job", _) if self.is_any(&["dimensions", "token_counts", "offsets", "read_floats"]) => "embed_job()",
            (_, name) if handle_kind(c_type).is_some() => &format!("valid_{name}()"),
            ("il_error *", _) => "error",
            ("const char *", "path") if self.is_any(&["il_model"]) => "in_data(\"tiny-llama\")",
            ("const char *", "path") if self.is_any(&["il_lora"]) => "in_data(\"adapters/tiny-llama\")",
            ("const char *", "path") if self.is_any(&["il_snapshot_save"]) => "\"written.sav\"",
            ("const char *", "path") => "in_data(SAVE)",
            ("const char *", "key" | "name" | "text" | "query") => "\"stop\"",
            ("const char *", "role") => "\"user\"",
            ("const char *", "json" | "messages_json") => "MESSAGES",
            ("const char *const *", "texts" | "documents") => "TEXTS",
            ("const size_t *", "lengths") => "LENGTHS",
            ("const il_token *", "tokens") => "TOKENS",
            ("const int32_t *", "parents") => "PARENTS",
            ("const float *", "rows") => "ROWS",
            ("const float *", "samples") => "(float[sizeof BYTES]){0}",
            ("uint32_t", "sample_rate") => "16000",
            ("const void *" | "const uint8_t *", "bytes") => "BYTES",
            ("il_reader", _) => "read_zeros",
            ("size_t", "n") if self.parameters[index - 1].0 == "const char *" => {
                &format!("strlen({})", self.valid(index - 1))
            }
            ("size_t", "count" | "bytes") => "2",
            ("size_t", "cap") => "CAPACITY",
            ("size_t" | "uint64_t", "n" | "size") => "sizeof BYTES",
            (_, "index" | "timeout_ms" | "id" | "status" | "is_last") => "0",
            (_, "offset" | "length" | "value" | "budget_us" | "target_bytes") => "1",
            ("il_backend", _) => "IL_BACKEND_CPU",
            _ if is_sized_struct(c_type) => &format!("sized(sizeof({}))", c_type.trim_end_matches(" *")),
            ("uint64_t *", "seen") => "&(uint64_t){0}",
            _ if c_type.ends_with('*') && !c_type.starts_with("const") => &format!("output({index})"),
            _ => panic!("{}: give `{c_type} {name}` a valid value", self.name),
        };
        value.into()
    }

    fn handle_trials(&self, index: usize, kind: &str) -> Vec<Trial> {
        let handle = |id: &str, status, words| Trial(format!("(il_{kind}){{{id}}}"), status, words);
        let invalid = |id: &str, words| handle(id, "IL_ERR_INVALID_HANDLE", words);
        let are_settings = kind == "options" && !self.name.starts_with("il_options");
        let may_be_none = are_settings || index == 0 && self.name.ends_with("_release");
        let mut trials = vec![
            if may_be_none { handle("0", "IL_OK", "") } else { invalid("0", "none") },
            invalid(&format!("released.{kind}.id"), "released"),
            invalid("UINT64_MAX", "never"),
        ];
        if !["options", "source", "runtime"].contains(&kind) {
            trials.push(invalid(&format!("orphaned.{kind}.id"), "released"));
        }
        let others = HANDLES.into_iter().filter(|&other| other != kind);
        trials.extend(others.map(|other| invalid(&format!("live.{other}.id"), other)));
        if are_settings {
            trials.push(Trial("brief(\"no_such_key\")".into(), INVALID, "no_such_key"));
        }
        trials
    }

    fn pointer_trials(&self, c_type: &str, name: &str) -> Vec<Trial> {
        let optional = ["error", "user", "jobs_left", "done", "found", "parents", "lengths", "token_counts", "offsets"];
        let mut trials =
            if optional.contains(&name) { accepted(&["NULL"]) } else { refused(&["NULL"], INVALID, "NULL") };
        let pairs = |element: &str, first: &str, seconds: &[&str], words| {
            let pair = |second| Trial(format!("({element}[]){{{first}, {second}}}"), INVALID, words);
            seconds.iter().map(pair).collect()
        };
        trials.extend(match (c_type, name) {
            ("const char *", _) => refused(&["not_utf8()"], INVALID, "UTF-8"),
            ("const char *const *", _) => pairs("const char *", "TEXTS[0]", &["NULL", "not_utf8()"], "[1]"),
            (_, "lengths") => pairs("size_t", "1", &["SIZE_MAX - 1", "TEXT_LIMIT + 1"], "[1]"),
            (_, "tokens") => pairs("il_token", "5", &["-1", "VOCAB", "INT32_MIN", "INT32_MAX"], "vocabulary"),
            (_, "parents") => pairs("int32_t", "-1", &["-1", "1", "INT32_MIN", "INT32_MAX"], "parent"),
            (_, "rows") => refused(&["rows_ending_with(NAN)", "rows_ending_with(-INFINITY)"], INVALID, "finite"),
            (_, "samples") => {
                refused(&["(float[sizeof BYTES]){0, NAN}", "(float[sizeof BYTES]){1e9f}"], INVALID, "-1 to 1")
            }
            _ if is_sized_struct(c_type) => refused(&["sized(0)", "sized(4)"], INVALID, "struct_size"),
            _ => Vec::new(),
        });
        trials
    }

    /// No size here is one that memory could have, unless a limit refuses it before anything is read.
    fn number_trials(&self, index: usize) -> Vec<Trial> {
        // The last wraps around to one element's size when it is multiplied by an even one.
        let sizes = ["SIZE_MAX", "SIZE_MAX - 1", "SIZE_MAX / 2 + 2"];
        let offsets = ["UINT64_MAX", "UINT64_MAX - 1"];
        let (c_type, name) = &self.parameters[index];
        match (&*self.name, &**name) {
            (_, "n") if self.parameters[index - 1].0 == "const char *" => {
                refused(&["SIZE_MAX - 1", "TEXT_LIMIT + 1"], INVALID, "limit")
            }
            // These compare the size of the output with `cap` first.
            ("il_embed" | "il_rerank", "count") => refused(&sizes, "IL_ERR_BUFFER_TOO_SMALL", "needed"),
            (_, "n" | "count" | "length" | "bytes") | ("il_source_add_memory", "size") => refused(&sizes, INVALID, ""),
            ("il_snapshot_create", "size") => refused(&offsets, "IL_ERR_OUT_OF_MEMORY", ""),
            ("il_source_add_range", "offset" | "size") => refused(&["UINT64_MAX"], INVALID, "no file has"),
            // A reader is not asked until its source is used.
            ("il_source_add_reader", "size") => accepted(&offsets),
            (_, "offset") => refused(&offsets, INVALID, ""),
            (_, "cap") => accepted(&sizes),
            ("il_job_tool_name" | "il_job_tool_argument", "index") => refused(&sizes, INVALID, "no call"),
            (_, "index") => refused(&sizes, "IL_ERR_NO_DEVICE", "adapter"),
            (_, "backend") => refused(&["0", "INT32_MIN", "INT32_MAX"], INVALID, "backend"),
            (_, "timeout_ms") => refused(&["-2", "INT32_MIN"], INVALID, "timeout_ms")
                .into_iter()
                .chain(accepted(&["INT32_MAX"]))
                .collect(),
            (_, "sample_rate") => refused(&["0", "UINT32_MAX"], INVALID, "sample_rate"),
            (_, "budget_us") => accepted(&["0", "UINT32_MAX"]),
            (_, "target_bytes") => accepted(&["0", "UINT64_MAX"]),
            (_, "status" | "is_last") => accepted(&["INT32_MIN", "INT32_MAX"]),
            // The call that takes the options checks these.
            ("il_options_set_int", "value") => accepted(&["INT64_MIN", "INT64_MAX"]),
            ("il_options_set_float", "value") => accepted(&["NAN", "INFINITY"]),
            ("il_options_set_handle", "id") => accepted(&["UINT64_MAX"]),
            _ => panic!("{}: say which extremes `{c_type} {name}` refuses", self.name),
        }
    }

    fn trials(&self, index: usize) -> Vec<Trial> {
        let (c_type, name) = &self.parameters[index];
        match handle_kind(c_type) {
            Some(kind) => self.handle_trials(index, kind),
            None if c_type.ends_with('*') || c_type == "il_reader" => self.pointer_trials(c_type, name),
            None => self.number_trials(index),
        }
    }

    /// The call, with one argument replaced.
    fn call(&self, replaced: Option<(usize, &str)>) -> String {
        let argument = |index| match replaced {
            Some((at, value)) if at == index => value.into(),
            _ => self.valid(index),
        };
        format!("{}({})", self.name, (0..self.parameters.len()).map(argument).collect::<Vec<_>>().join(", "))
    }

    /// The handle that the call makes: its kind, and its place among the arguments.
    fn made(&self) -> Option<(&str, usize)> {
        let mut parameters = self.parameters.iter().zip(0..);
        parameters.find_map(|((c_type, _), index)| Some((handle_kind(c_type.strip_suffix(" *")?)?, index)))
    }

    /// Each statement, and whether it loads the graphics drivers.
    fn statements(&self) -> Vec<(String, bool)> {
        let valid = self.call(None);
        let made = self.made();
        let handle = made.map_or("NULL".into(), |(_, index)| format!("output_of_call({index})"));
        let release = made.map_or(String::new(), |(kind, _)| format!("drop_{kind}(*(il_{kind} *){handle});"));
        let succeeds = |call: &str, has_error: bool| match self.gives_status {
            true => format!("SUCCEEDS({call}, {}); {release} reset();", u8::from(has_error)),
            false => format!("GIVES_SOMETHING({call});"),
        };
        let about_adapters = self.name.starts_with("il_adapter");
        let mut statements = vec![(succeeds(&valid, true), about_adapters)];
        for (index, (_, name)) in self.parameters.iter().enumerate() {
            for Trial(value, status, words) in self.trials(index) {
                let call = self.call(Some((index, &value)));
                let seeks_a_gpu = self.name == "il_runtime_create" && value == "(il_options){0}";
                let statement = if status == "IL_OK" {
                    succeeds(&call, name != "error")
                } else {
                    let handle = if made.is_some_and(|(_, at)| at == index) { "NULL" } else { &handle };
                    format!("FAILS({call}, {status}, \"{words}\", {handle}); {}", succeeds(&valid, true))
                };
                statements.push((statement, about_adapters || seeks_a_gpu));
            }
        }
        statements
    }
}

/// Builds and runs the trials that load the graphics drivers, or all the others.
fn try_exports(with_drivers: bool, run: fn(&mut Command) -> String) {
    let (Some(mut cc), Some(sdk), folder) = (tool("cc"), sdk::unpacked(), tempfile::tempdir().unwrap()) else { return };
    let statements = exports().into_iter().flat_map(|export| export.statements());
    let statements: Vec<_> = statements.filter(|(_, loads)| *loads == with_drivers).map(|(code, _)| code).collect();
    let program = format!("#include \"checks.h\"\nvoid try_exports(void) {{\n{}\n}}\n", statements.join("\n"));
    fs::write(folder.path().join("trials.c"), program).unwrap();

    let sdk = sdk.display();
    let fixed = source("tests/hosts/arguments");
    cc.args(["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "trials.c", "-I"]).arg(&fixed);
    cc.args(["checks.c", "valid.c"].map(|name| fixed.join(name)));
    cc.args([format!("-I{sdk}/include"), format!("-L{sdk}/lib"), format!("-Wl,-rpath,{sdk}/lib")]);
    succeed_silently(cc.arg("-linlay").current_dir(&folder));
    let printed = run(Command::new(folder.path().join("a.out")).arg(data("")).current_dir(&folder));
    assert_eq!(printed, format!("{} trials\n", statements.len()));
}

#[test]
fn each_bad_argument_of_each_export_is_refused_in_silence() {
    try_exports(false, succeed_silently);
}

#[test]
fn so_are_those_of_the_exports_that_load_graphics_drivers() {
    let Some(sdk) = sdk::unpacked() else { return };
    let devices = succeed(Command::new(sdk.join("bin/il")).args(["devices", "--json"]));
    let has_adapter = devices.contains("name").then_some(()).ok_or("there is no GPU adapter");
    if unless_available(has_adapter).is_some() {
        try_exports(true, succeed);
    }
}

#[test]
fn the_exports_that_are_tried_are_all_that_the_library_has() {
    let (Some(mut nm), Some(sdk)) = (tool("nm"), sdk::unpacked()) else { return };
    let symbols = succeed(nm.args(["-D", "--defined-only", "--format=just-symbols"]).arg(sdk.join("lib/libinlay.so")));
    let mut symbols: Vec<_> = symbols.lines().collect();
    let mut tried: Vec<_> = exports().into_iter().map(|export| export.name).collect();
    symbols.sort();
    tried.sort();
    assert_eq!(tried, symbols);
}
