//! The snippets of the documentation are taken from its Markdown, and run or compiled.

mod coverage;
mod links;
mod markdown;
mod stage;

use std::fs;
use std::process::Command;

use coverage::{BUILDS_CPP, BUILDS_GO, il_command, snippets_in};
use markdown::{Block, Page};
use stage::Stage;

use crate::programs::*;
use crate::sdk;

const STRICT: &str = "-Wall -Wextra -pedantic -Werror";

/// The stdout of a command that must succeed.
fn succeed_for(block: &Block, command: &mut Command) -> String {
    let output = run(command);
    assert!(output.status.success(), "{}: {command:?}\n{}", block.place(), {
        String::from_utf8_lossy(&[output.stdout.as_slice(), &output.stderr].concat()).into_owned()
    });
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn readme_program(language: &str) -> String {
    let blocks = Page::read(&format!("bindings/{language}/README.md")).blocks;
    blocks.into_iter().find(|block| block.language == language).unwrap().code
}

/// The only block of commands that begins so.
fn script(start: &str) -> Block {
    let found: Vec<_> = snippets_in("sh").into_iter().filter(|block| block.code.starts_with(start)).collect();
    let Ok([block]) = <[_; 1]>::try_from(found) else { panic!("exactly one block must begin with {start:?}") };
    block
}

fn in_each(language: &str, wrap: impl Fn(usize, &Block) -> String) -> String {
    snippets_in(language).iter().enumerate().map(|(index, block)| wrap(index, block)).collect()
}

#[test]
fn il_s_commands_run() {
    let stage = Stage::new();
    let tools = snippets_in("json").into_iter().find(|block| block.code.contains(r#""type": "function""#));
    stage.write("tools.json", &tools.unwrap().code);
    let mut count = 0;
    for block in snippets_in("sh") {
        for command in block.commands().iter().filter_map(|command| il_command(command)) {
            // From a pipe, a chat takes each line as a message.
            let input = if command.starts_with("il chat") { "echo Hello. | " } else { "" };
            succeed_for(&block, &mut stage.shell(&format!("{input}{command}")));
            count += 1;
        }
    }
    assert!(count > 0);
}

#[test]
fn c_fragments_run() {
    let (Some(_), Some(sdk), stage) = (tool("cc"), sdk::unpacked(), Stage::new()) else { return };
    stage.write("main.c", include_str!("fragment.c"));
    fs::copy(stage.path().join("encoder/config.json"), stage.path().join("game.pak")).unwrap();
    for block in snippets_in("c") {
        stage.write("fragment.inc", &block.located());
        let special = [
            ("il_speak", "talker"),
            ("il_classify", "classifier"),
            ("il_transcribe", "transcriber"),
            ("il_listen", "transcriber"),
        ];
        let model = special.iter().find(|(call, _)| block.code.contains(call)).map_or("decoder", |(_, model)| model);
        let link = r#"-I"$SDK/include" -L"$SDK/lib" -Wl,-rpath,"$SDK/lib" -linlay"#;
        let script = format!("cc -std=c99 {STRICT} main.c {link} && ./a.out {model}");
        succeed_for(&block, stage.shell(&script).env("SDK", sdk));
    }
}

#[test]
fn cpp_fragments_compile_with_the_readme_s_command() {
    let (Some(_), Some(_), Some(sdk)) = (tool("c++"), tool("pkg-config"), sdk::unpacked()) else { return };
    let given = "using namespace std::chrono_literals;
        void report(const inlay::Error &);
        void show(std::string_view);\n";
    // Being inline and unused, they need no definitions to link.
    let fragments = in_each("cpp", |index, block| {
        let parameters = "inlay::Runtime &runtime, inlay::Model &model, inlay::Generation &reply";
        format!("inline void fragment_{index}({parameters}) {{\n{}}}\n", block.located())
    });
    let stage = Stage::new();
    let build = script(BUILDS_CPP);
    stage.write("main.cpp", &(readme_program("cpp") + given + &fragments));
    let answer = succeed_for(&build, stage.shell(&format!("{}./a.out decoder", build.code)).env("INLAY_SDK", sdk));
    assert!(!answer.trim().is_empty());
}

#[test]
fn go_fragments_compile_with_the_readme_s_commands() {
    let (Some(_), Some(_), Some(sdk)) = (tool("go"), tool("pkg-config"), sdk::unpacked()) else { return };
    let fragments = in_each("go", |_, block| {
        let parameters = "ctx context.Context, model *inlay.Model, play func([]float32)";
        format!("func _({parameters}) {{\n//line {}:{}\n{}}}\n", block.page, block.line + 1, block.code)
    });
    let stage = Stage::new();
    let build = script(BUILDS_GO);
    stage.write("main.go", &(readme_program("go") + &fragments));
    let mut shell = stage.shell(&format!("go mod init readme\n{}", build.code));
    // With -race, as in test.sh, the standard library is in Go's cache already.
    shell.envs([("GOFLAGS", "-race -buildvcs=false"), ("GOPROXY", "off"), ("GOTOOLCHAIN", "local"), ("GOWORK", "off")]);
    let answer = succeed_for(&build, shell.envs([("CGO_ENABLED", "1"), ("CC", "cc")]).env("INLAY_SDK", sdk));
    assert!(!answer.trim().is_empty());
}

#[test]
fn csharp_fragments_compile() {
    let (Some(_), stage) = (tool("dotnet"), Stage::new()) else { return };
    let fragments = in_each("csharp", |index, block| {
        let parameters = "Inlay.Model model, System.Action<float[]> Play";
        format!("async System.Threading.Tasks.Task Fragment{index}({parameters}) {{\n{}}}\n", block.located())
    });
    stage.write("Fragments.cs", &format!("using Inlay;\nclass Fragments {{\n{fragments}}}\n"));
    // The compiler by itself is much quicker than MSBuild.
    let script = r#"sdk=$(dotnet --list-sdks | sed -nE '$s|^([^ ]+) \[(.*)\]$|\2/\1|p')
        version=${sdk##*/}
        packs=("$sdk/../../packs/Microsoft.NETCore.App.Ref/${version%%.*}".*/ref/net*)
        references=("${packs[-1]}"/*.dll)
        dotnet "$sdk/Roslyn/bincore/csc.dll" -nologo -nostdlib -langversion:9 -nullable:enable -warnaserror -unsafe \
            -target:library -define:NETCOREAPP3_0_OR_GREATER "${references[@]/#/-r:}" \
            Fragments.cs path/to/inlay/bindings/csharp/Inlay/*.cs"#;
    succeed(stage.shell(script).env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1"));
}

#[test]
fn cmake_fragments_build() {
    let (Some(_), Some(sdk)) = (tool("cmake"), sdk::unpacked()) else { return };
    for block in snippets_in("cmake") {
        let stage = Stage::new();
        let project = "cmake_minimum_required(VERSION 3.16)\nproject(game C)\nadd_executable(game game.c)";
        stage.write("CMakeLists.txt", &format!("{project}\n{}", block.code));
        stage.write("game.c", "#include <inlay.h>\nint main(void) { return il_abi_version() != IL_ABI_VERSION; }\n");
        let script = r#"cmake -B build -DCMAKE_PREFIX_PATH="$SDK" && cmake --build build && build/game"#;
        succeed_for(&block, stage.shell(script).env("SDK", sdk));
    }
}

#[test]
fn json_parses() {
    for block in snippets_in("json") {
        let parsed = serde_json::from_str::<serde_json::Value>(&block.code);
        assert!(parsed.is_ok(), "{}: {parsed:?}", block.place());
    }
}

#[test]
fn grammars_hold_an_answer() {
    for block in snippets_in("gbnf").into_iter().chain(snippets_in("lark")) {
        let mut il = crate::support::launch::il();
        il.args(["run", "--backend=cpu", "--max-tokens=9", "--grammar", &block.code, "Hi", "-m"]);
        let output = il.arg(crate::support::data("tiny-llama")).output().unwrap();
        assert!(output.status.success() && output.stdout.len() > 1, "{}: {output:?}", block.place());
    }
}

#[test]
fn rust_is_quoted_from_a_family() {
    let files = fs::read_dir(source("src/families")).unwrap().map(|file| file.unwrap().path());
    let families: String = files.filter(|path| path.is_file()).map(|path| fs::read_to_string(path).unwrap()).collect();
    for block in snippets_in("rust") {
        assert!(families.contains(&block.code), "{} is not in src/families", block.place());
    }
}

#[test]
fn unreal_s_settings_have_the_plugin_s_defaults() {
    let header = fs::read_to_string(source("bindings/unreal/Inlay/Source/Inlay/Public/InlaySubsystem.h")).unwrap();
    for block in snippets_in("ini") {
        let settings = block.code.strip_prefix("[/Script/Inlay.InlaySubsystem]\n").expect("the subsystem's section");
        for (key, value) in settings.lines().map(|line| line.split_once('=').unwrap()) {
            let member = format!(" {key} = {};", value.to_lowercase());
            assert!(header.contains(&member), "{}: the subsystem has no{member}", block.place());
        }
    }
}
