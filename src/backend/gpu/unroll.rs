//! Unrolling a shader's marked loops, which WGSL has no way to ask for. An array of fragments stays in registers only
//! if all its loops are unrolled, and drivers leave those that are long or have barriers.

use wgpu::naga;

/// It ends a line of the form `for (var i = 0u; i < CONSTANT; i++) {`. The body has no `break` or `continue`.
const MARK: &str = " // unrolled";

pub fn unrolled(source: String) -> String {
    if !source.contains(MARK) {
        return source;
    }
    // The compiler reports what is wrong with a source that doesn't parse.
    let Ok(module) = naga::front::wgsl::parse_str(&source) else { return source };
    let mut expanded = String::new();
    expand(&source.lines().collect::<Vec<_>>(), &module, &mut expanded);
    expanded
}

fn expand(mut lines: &[&str], module: &naga::Module, expanded: &mut String) {
    while let Some(&line) = lines.split_off_first() {
        let Some(head) = line.strip_suffix(MARK) else {
            expanded.extend([line, "\n"]);
            continue;
        };
        let (indent, head) = head.split_once("for (var ").expect("a mark ends a loop's first line");
        let counter = head.split(' ').next().expect("there is a first word");
        let count = head.split(['<', ';']).nth(2).and_then(|name| constant(module, name.trim()));
        let end = lines.iter().position(|line| line.strip_prefix(indent) == Some("}")).expect("the loop ends");
        for round in 0..count.expect("a marked loop counts up to a constant") {
            *expanded += &format!("{{ const {counter} = {round}u;\n");
            expand(&lines[..=end], module, expanded);
        }
        lines = &lines[end + 1..];
    }
}

fn constant(module: &naga::Module, name: &str) -> Option<u32> {
    let (_, constant) = module.constants.iter().find(|(_, constant)| constant.name.as_deref() == Some(name))?;
    match module.global_expressions[constant.init] {
        naga::Expression::Literal(naga::Literal::U32(value)) => Some(value),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn marked_loops_are_written_out_and_others_stay() {
        let source = "\
const ONE = 1u;
const TWO = 2u * ONE;
fn f() {
    for (var i = 0u; i < TWO; i++) { // unrolled
        for (var j = 0u; j < ONE; j++) { // unrolled
            _ = i + j;
        }
    }
    for (var k = 0u; k < TWO; k++) {
    }
}";
        let expected = "const ONE = 1u; const TWO = 2u * ONE; fn f() { \
            { const i = 0u; { const j = 0u; _ = i + j; } } \
            { const i = 1u; { const j = 0u; _ = i + j; } } \
            for (var k = 0u; k < TWO; k++) { } }";
        assert!(super::unrolled(source.into()).split_whitespace().eq(expected.split_whitespace()));
    }
}
