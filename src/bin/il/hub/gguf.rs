//! Which of a repository's GGUF files a tag such as `Q4_K_M` means.

use std::collections::BTreeMap;

use super::name::stays_inside;
use super::{HubError, Result};

/// What a repository of several models gives when no tag is asked for.
const USUAL_TAG: &str = "q4_k_m";

/// One file, or the parts of a split one.
struct Model<'a> {
    /// The path without the part's number and the extension.
    stem: &'a str,
    /// In order, each with its number.
    parts: BTreeMap<u32, &'a str>,
    count: u32,
}

/// The better way for a tag to name a model comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Path,
    FileName,
    Ending,
    /// With a marker beside it, as in `UD-Q4_K_XL` or `Q4_K_M-imat`.
    Marked,
    Folder,
}

pub fn has_models<'a>(paths: impl Iterator<Item = &'a String>) -> bool {
    !models(paths).is_empty()
}

/// The paths of the chosen model's parts, in order. None leads outside the snapshot.
pub fn choose<'a>(paths: impl Iterator<Item = &'a String>, tag: Option<&str>) -> Result<Vec<String>> {
    let models = models(paths);
    let wanted = tag.map_or(USUAL_TAG.into(), str::to_lowercase);
    let best = models.iter().filter_map(|model| model.fit(&wanted)).min();
    let fitting: Vec<_> = models.iter().filter(|model| best.is_some() && model.fit(&wanted) == best).collect();
    match (&fitting[..], &models[..], tag) {
        (&[model], ..) | (_, [model], None) => model.paths(),
        _ => {
            let offered = if fitting.is_empty() { models.iter().collect() } else { fitting };
            let choices = offered.iter().map(|model| model.shortest_tag(&models)).collect();
            Err(HubError::NoSuchGguf { tag: tag.map(String::from), is_ambiguous: best.is_some(), choices })
        }
    }
}

fn models<'a>(paths: impl Iterator<Item = &'a String>) -> Vec<Model<'a>> {
    let mut models = BTreeMap::new();
    for path in paths.filter(|path| stays_inside(path)) {
        let Some((stem, _)) = path.rsplit_once('.').filter(|(_, end)| end.eq_ignore_ascii_case("gguf")) else {
            continue;
        };
        // Projectors, drafters and calibration data are GGUF files too.
        let name = file_name(stem).to_lowercase();
        let is_aid = ["imatrix", "mtp-", "dflash-", "eagle3-", "dspark-"].iter().any(|start| name.starts_with(start));
        if !is_aid && !name.contains("mmproj") && !name.ends_with(".imatrix") {
            let (stem, number, count) = split_part(stem).unwrap_or((stem, 1, 1));
            let model = models.entry((stem, count)).or_insert(Model { stem, parts: BTreeMap::new(), count });
            model.parts.insert(number, path);
        }
    }
    models.into_values().collect()
}

/// Takes apart `name-00002-of-00003`.
fn split_part(stem: &str) -> Option<(&str, u32, u32)> {
    let (rest, count) = stem.rsplit_once("-of-")?;
    let (stem, number) = rest.rsplit_once('-')?;
    let parse = |digits: &str| digits.parse().ok().filter(|&number| digits.len() == 5 && number > 0);
    Some((stem, parse(number)?, parse(count)?))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Model<'_> {
    /// `tag` is in lower case.
    fn fit(&self, tag: &str) -> Option<Fit> {
        let stem = self.stem.to_lowercase();
        let parts = || self.parts.values().map(|path| path.to_lowercase());
        // A tag begins after a separator, so Q4_K_M is not found in IQ4_K_M, nor F16 in BF16.
        let before =
            |stem: &str| stem.strip_suffix(tag).filter(|rest| !rest.ends_with(char::is_alphanumeric)).map(String::from);
        let unmarked = stem.strip_suffix("-imat").or(stem.strip_suffix("-imatrix"));
        if parts().any(|path| path == tag) {
            Some(Fit::Path)
        } else if parts().any(|path| file_name(&path) == tag) {
            Some(Fit::FileName)
        } else if let Some(rest) = before(&stem) {
            Some(if rest.rsplit(['-', '.', '/']).nth(1) == Some("ud") { Fit::Marked } else { Fit::Ending })
        } else if unmarked.and_then(before).is_some() {
            Some(Fit::Marked)
        } else {
            stem.rsplit('/').skip(1).any(|folder| folder == tag).then_some(Fit::Folder)
        }
    }

    /// The shortest tag that means this model and no other.
    fn shortest_tag(&self, all: &[Self]) -> String {
        let is_unique = |tag: &&str| {
            let tag = tag.to_lowercase();
            let own = self.fit(&tag);
            all.iter().filter_map(|model| model.fit(&tag)).filter(|&fit| Some(fit) <= own).count() == 1
        };
        let endings = self.stem.rmatch_indices(['-', '.', '/']).map(|(at, _)| &self.stem[at + 1..]);
        let first = self.parts.values().copied().next().unwrap_or(self.stem);
        let mut tags = endings.filter(|tag| self.fit(&tag.to_lowercase()) == Some(Fit::Ending));
        tags.find(is_unique).unwrap_or(first).into()
    }

    fn paths(&self) -> Result<Vec<String>> {
        let path = |number| {
            self.parts.get(&number).map(|&path| path.into()).ok_or_else(|| HubError::BadRepo {
                problem: format!("it lacks {}-{number:05}-of-{:05}.gguf", self.stem, self.count),
            })
        };
        (1..=self.count).map(path).collect()
    }
}
