//! Where a schema's `$ref`s lead, and how deep.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::error::{Result, ensure};

/// Subschemas within subschemas, counted through `$ref`s.
pub const MAX_DEPTH: usize = 100;

/// An `$id` or an anchor, together with the path to it.
const MAX_NAME_BYTES: usize = 2048;

/// The `$ref`s in one definition: the number of each target, and the reference's depth there.
pub type References = Vec<(usize, usize)>;

/// What a `$ref` leads to, once [`make_absolute`] has run.
pub fn target<'a>(root: &'a Value, path: &str) -> Option<&'a Value> {
    root.pointer(path.strip_prefix('#')?)
}

/// Turns each `$ref` that leads to a part of `root`, by whatever means, into a path from the top.
pub fn make_absolute(root: &mut Value, owner: &str) -> Result<()> {
    let mut index = Index { owner, places: HashMap::from([(String::new(), "#".into())]), references: Vec::new() };
    index.visit(root, &mut "#".into(), "")?;
    for (place, uri) in &index.references {
        let (resource, fragment) = uri.split_once('#').unwrap_or((uri, ""));
        let path = match index.places.get(resource) {
            Some(start) if fragment.is_empty() || fragment.starts_with('/') => {
                Some(start.clone() + &unescape(fragment))
            }
            _ => index.places.get(uri).cloned(),
        };
        // Many schemas give each part an `id`, and still mean their paths from the top. Those stay as they are.
        if let Some(path) = path.filter(|path| target(root, path).is_some())
            && let Some(schema) = root.pointer_mut(&place[1..])
        {
            schema["$ref"] = path.into();
        }
    }
    Ok(())
}

struct Index<'a> {
    owner: &'a str,
    /// The path to each `$id` and anchor, by its URI.
    places: HashMap<String, String>,
    /// The path to each schema with a `$ref`, and the URI that it means.
    references: Vec<(String, String)>,
}

impl Index<'_> {
    fn visit(&mut self, schema: &Value, path: &mut String, base: &str) -> Result<()> {
        let text = |keyword| schema.get(keyword).and_then(Value::as_str);
        let id = text("$id").or(text("id")).map(|id| join(base, id));
        let base = id.as_deref().map_or(base, |id| id.split('#').next().unwrap_or(id));
        let anchor = text("$anchor").or(text("$dynamicAnchor")).map(|name| format!("{base}#{name}"));
        ensure!(
            (id.is_none() && anchor.is_none() && text("$ref").is_none()) || path.len() + base.len() <= MAX_NAME_BYTES,
            InvalidArgument,
            "the path and `$id` at {path:.100} of {} pass the limit of {MAX_NAME_BYTES} bytes: shorten them",
            self.owner
        );
        for name in id.iter().chain(&anchor) {
            self.places.entry(name.trim_end_matches('#').into()).or_insert_with(|| path.clone());
        }
        self.references.extend(text("$ref").map(|reference| (path.clone(), join(base, reference))));

        for_each_child(schema, path, |key, child, path| match key {
            "const" | "enum" | "default" | "examples" | "example" => Ok(()),
            "properties" | "patternProperties" | "dependentSchemas" | "dependencies" | "$defs" | "definitions" => {
                for_each_child(child, path, |_, named, path| self.visit(named, path, base))
            }
            _ => self.visit(child, path, base),
        })
    }
}

fn for_each_child(
    parent: &Value,
    path: &mut String,
    mut visit: impl FnMut(&str, &Value, &mut String) -> Result<()>,
) -> Result<()> {
    let members = parent.as_object().into_iter().flatten().map(|(key, child)| (key.clone(), child));
    let items = parent.as_array().into_iter().flatten().enumerate().map(|(index, child)| (index.to_string(), child));
    let length = path.len();
    for (key, child) in members.chain(items).filter(|(_, child)| child.is_object() || child.is_array()) {
        path.extend(["/", &key.replace('~', "~0").replace('/', "~1")]);
        visit(&key, child, path)?;
        path.truncate(length);
    }
    Ok(())
}

/// Resolves a URI that may be relative.
fn join(base: &str, uri: &str) -> String {
    let kept = if uri.starts_with('#') || uri.is_empty() {
        base.len()
    } else if uri.split(['/', '#']).next().is_some_and(|start| start.contains(':')) {
        0
    } else if uri.starts_with('/') {
        base.match_indices('/').nth(2).map_or(base.len(), |(path, _)| path)
    } else {
        base.rfind('/').map_or(0, |slash| slash + 1)
    };
    format!("{}{}", &base[..kept], uri.trim_start_matches("./"))
}

/// Undoes a URI's `%20`.
fn unescape(fragment: &str) -> String {
    let mut pieces = fragment.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        match piece.split_at_checked(2).and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest))) {
            Some((byte, rest)) => bytes.extend([byte].into_iter().chain(rest.bytes())),
            None => bytes.extend([b'%'].into_iter().chain(piece.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into()
}

/// The deepest that following each reference once can lead, in any order, or else some depth past the limit.
pub fn depth(mut open: HashMap<usize, References>) -> usize {
    let mut heights = HashMap::<_, usize>::new();
    let mut tallest = 0;
    while tallest <= MAX_DEPTH {
        let before = open.len();
        open.retain(|&target, references| {
            let height =
                references.iter().try_fold(0, |most, (path, depth)| Some((depth + heights.get(path)?).max(most)));
            heights.extend(height.map(|height| (target, height)));
            tallest = height.unwrap_or(0).max(tallest);
            height.is_none()
        });
        if open.len() == before {
            break;
        }
    }
    // The others lead to a cycle. Those on the way there are peeled off a layer at a time.
    let deepest = |references: &References| references.iter().map(|&(_, depth)| depth).max().unwrap_or(0);
    while tallest <= MAX_DEPTH {
        let referred: HashSet<_> = open.values().flatten().map(|&(path, _)| path).collect();
        let layer = open.extract_if(|target, _| !referred.contains(target));
        let Some(depth) = layer.map(|(_, references)| deepest(&references)).max() else { break };
        tallest += depth;
    }
    // One chain might pass through all that are left.
    tallest + open.values().map(deepest).sum::<usize>()
}
