//! Text from files and pipes, as people and their editors save it: UTF-8 or UTF-16, with any line ends.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde_json::Value;

use crate::Result;

/// The library's limit for one text.
const MAX_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    Utf16(fn([u8; 2]) -> u16),
}

/// Gives one line at a time, without its end, and never waits for more than that.
pub struct Input {
    name: String,
    bytes: Box<dyn BufRead>,
    encoding: Option<Encoding>,
    /// The number of the line that was last read.
    pub line: usize,
    follows_return: bool,
}

/// Whether a command's texts are to be read, and are not these arguments.
pub fn asks_for_input(arguments: &[String]) -> bool {
    arguments.is_empty() || arguments == ["-"]
}

impl Input {
    /// The path `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        if path == "-" {
            return Ok(Self::stdin());
        }
        let file = File::open(path).map_err(|cause| format!("can't read {}: {cause}", path.display()))?;
        Ok(Self::new(path.display().to_string(), Box::new(BufReader::new(file))))
    }

    pub fn stdin() -> Self {
        Self::new("standard input".into(), Box::new(io::stdin().lock()))
    }

    fn new(name: String, bytes: Box<dyn BufRead>) -> Self {
        Self { name, bytes, encoding: None, line: 0, follows_return: false }
    }

    /// An error about one of its lines.
    pub fn fault(&self, line: usize, problem: impl Display) -> Box<dyn std::error::Error> {
        format!("{}, line {line}: {problem}", self.name).into()
    }

    /// An error about JSON that began on line `first`.
    pub fn json_fault(&self, first: usize, cause: &serde_json::Error) -> Box<dyn std::error::Error> {
        let text = cause.to_string();
        let problem = text.rsplit_once(" at line ").map_or(text.as_str(), |(problem, _)| problem);
        self.fault(first + cause.line().max(1) - 1, format!("not valid JSON at column {}: {problem}", cause.column()))
    }

    pub fn next_line(&mut self) -> Result<Option<String>> {
        let (mut units, mut is_last) = (Vec::new(), true);
        self.line += 1;
        while let Some(unit) = self.next_unit().map_err(|cause| self.fault(self.line, cause))? {
            let follows_return = std::mem::replace(&mut self.follows_return, unit == 0x0d);
            match unit {
                0x0a if follows_return => {}
                0x0a | 0x0d => {
                    is_last = false;
                    break;
                }
                _ if units.len() == MAX_BYTES => return Err(self.fault(self.line, "longer than 16 MiB: split it")),
                _ => units.push(unit),
            }
        }
        let text = match self.encoding {
            Some(Encoding::Utf16(_)) => String::from_utf16(&units).ok(),
            _ => String::from_utf8(units.into_iter().map(|byte| byte as u8).collect()).ok(),
        };
        let text = text.filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| self.fault(self.line, "not text in UTF-8 or UTF-16: save it as UTF-8"))?;
        // Files that were joined have a mark at the start of each part.
        let text = text.trim_start_matches('\u{feff}');
        Ok((!is_last || !text.is_empty()).then(|| text.into()))
    }

    /// The rest, with `\n` between its lines.
    pub fn text(&mut self) -> Result<String> {
        let mut text = String::new();
        while let Some(line) = self.next_line()? {
            text.extend([&line, "\n"]);
            if text.len() > MAX_BYTES + 1 {
                return Err(self.fault(self.line, "the text is now longer than 16 MiB: split it"));
            }
        }
        text.pop();
        Ok(text)
    }

    /// The text of one JSON document.
    pub fn json(&mut self) -> Result<String> {
        let text = self.text()?;
        text.parse::<Value>().map_err(|cause| self.json_fault(1, &cause))?;
        Ok(text)
    }

    /// A list of messages, an object that has one as `messages`, or one message after another.
    pub fn messages(&mut self) -> Result<Vec<Value>> {
        let (text, mut messages) = (self.text()?, Vec::new());
        let mut documents = serde_json::Deserializer::from_str(&text).into_iter::<Value>();
        while let Some(document) = documents.next() {
            let document = document.map_err(|cause| self.json_fault(1, &cause))?;
            let list = document.get("messages").unwrap_or(&document);
            for message in list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice) {
                if !message["role"].is_string() {
                    let problem = format!("message {} has no \"role\" text: add one", messages.len());
                    let line = text[..documents.byte_offset()].lines().count();
                    // The parser tells only where a whole list ends.
                    return Err(if list.is_array() {
                        format!("{}: {problem}", self.name).into()
                    } else {
                        self.fault(line, problem)
                    });
                }
                messages.push(message.clone());
            }
        }
        Ok(messages)
    }

    fn next_unit(&mut self) -> io::Result<Option<u16>> {
        let start = self.bytes.fill_buf()?;
        if start.is_empty() {
            return Ok(None);
        }
        // Without a byte order mark, UTF-16 shows by the zero half of a Latin character.
        let encoding = *self.encoding.get_or_insert_with(|| match (start, start.iter().position(|&byte| byte == 0)) {
            ([0xff, 0xfe, ..], _) => Encoding::Utf16(u16::from_le_bytes),
            ([0xfe, 0xff, ..], _) | (_, Some(0)) => Encoding::Utf16(u16::from_be_bytes),
            (_, Some(1)) => Encoding::Utf16(u16::from_le_bytes),
            _ => Encoding::Utf8,
        });
        let mut unit = [0; 2];
        match encoding {
            Encoding::Utf8 => self.bytes.read_exact(&mut unit[..1]).map(|()| Some(unit[0].into())),
            Encoding::Utf16(order) => self.bytes.read_exact(&mut unit).map(|()| Some(order(unit))),
        }
    }
}
