//! The pages of the documentation, and their fenced blocks.

use std::fs;

use crate::programs::source;

pub struct Page {
    /// From the repository's root.
    pub path: String,
    /// All that is outside the blocks.
    pub prose: String,
    pub blocks: Vec<Block>,
}

pub struct Block {
    pub page: String,
    pub line: usize,
    pub language: String,
    pub code: String,
}

impl Page {
    pub fn read(path: &str) -> Self {
        let mut page = Self { path: path.into(), prose: String::new(), blocks: Vec::new() };
        let mut open = None;
        for (line, text) in (1..).zip(fs::read_to_string(source(path)).unwrap().lines()) {
            let fence = ["```", "~~~"].iter().find_map(|fence| text.trim_start().strip_prefix(fence));
            match (fence, &mut open) {
                (Some(language), None) => {
                    open = Some(Block { page: path.into(), line, language: language.into(), code: String::new() });
                }
                (Some(_), Some(_)) => page.blocks.extend(open.take()),
                (None, Some(block)) => block.code.extend([text, "\n"]),
                (None, None) => page.prose.extend([text, "\n"]),
            }
        }
        assert!(open.is_none(), "{path} ends inside a block");
        page
    }
}

impl Block {
    pub fn place(&self) -> String {
        format!("{}:{}", self.page, self.line)
    }

    /// A shell's commands, each on one line and without its comment.
    pub fn commands(&self) -> Vec<String> {
        let joined = self.code.replace("\\\n", " ");
        let commands = joined.lines().map(|line| line.split(" # ").next().unwrap().trim());
        commands.filter(|command| !command.is_empty() && !command.starts_with('#')).map(String::from).collect()
    }

    /// With a directive that makes a compiler of C, C++ or C# report places in the page.
    pub fn located(&self) -> String {
        format!("#line {} \"{}\"\n{}", self.line + 1, self.page, self.code)
    }
}

/// The README, those of the bindings, and `docs`.
pub fn pages() -> Vec<Page> {
    let entries = |folder: &'static str| {
        let entries = fs::read_dir(source(folder)).unwrap();
        entries.map(move |entry| format!("{folder}/{}", entry.unwrap().file_name().display()))
    };
    let mut paths = vec!["README.md".to_owned(), "bindings/README.md".to_owned()];
    paths.extend(entries("docs").filter(|path| path.ends_with(".md")));
    paths.extend(entries("bindings").map(|path| path + "/README.md").filter(|path| source(path).exists()));
    paths.sort();
    paths.iter().map(|path| Page::read(path)).collect()
}
