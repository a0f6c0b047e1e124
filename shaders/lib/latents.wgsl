// Reading latent attention's entries. It stands in for heads.wgsl: the halves of an entry are one head's key and value.
//
// Constants: HEADS, LATENT_DIM, EPSILON; FREQUENCIES and FREQUENCIES_BEFORE, as in heads.wgsl.

const KV_HEADS = 1u;
const ENTRY_DIM = LATENT_DIM + 2u * FREQUENCIES;
const DIM = (ENTRY_DIM + 1u) / 2u;
const WINDOW_PAGES = false;
const SOURCE_PAGES = false;

@group(0) @binding(2) var<storage, read> entries: array<f32>;
@group(0) @binding(3) var<storage, read> latent_gain: array<f32>;

// The places in an entry of a quad of its first or second half. Padding has ENTRY_DIM.
fn entry_places(half: u32, quad: u32) -> vec4<u32> {
    let within = 4u * quad + vec4(0u, 1u, 2u, 3u);
    return select(vec4(ENTRY_DIM), half * DIM + within, within < vec4(DIM));
}

// The one of the rotated elements that a place's frequency rotates first. The other is FREQUENCIES further on.
fn frequency_of(place: u32) -> u32 {
    return (max(place, LATENT_DIM) - LATENT_DIM) % FREQUENCIES;
}

// What an entry or a query has at a place, given what it would have there as a latent vector, and that frequency's pair.
fn entry_element(row: u32, place: u32, latent: f32, pair: vec2<f32>) -> f32 {
    let rotation = batch.rotations + 2u * (FREQUENCIES_BEFORE * batch.token_rows + row * FREQUENCIES + frequency_of(place));
    let ordered = select(pair.yx, vec2(pair.x, -pair.y), place < LATENT_DIM + FREQUENCIES);
    let rotated = ordered.x * step_float(rotation) + ordered.y * step_float(rotation + 1u);
    return select(select(0.0, rotated, place < ENTRY_DIM), latent, place < LATENT_DIM);
}

// `factor` is the norm's, of the row's latent vector.
fn normed_element(row: u32, place: u32, factor: f32) -> f32 {
    let index = min(place, LATENT_DIM - 1u);
    let first = row * ENTRY_DIM + LATENT_DIM + frequency_of(place);
    let latent = entries[row * ENTRY_DIM + index] * factor * latent_gain[index];
    return entry_element(row, place, latent, vec2(entries[first], entries[first + FREQUENCIES]));
}

fn head_quad(row: u32, head: u32, quad: u32) -> vec4<f32> {
    let start = row * ENTRY_DIM;
    var squares = 0.0;
    for (var first = 0u; first < LATENT_DIM; first += 32u) {
        for (var i = 0u; i < 32u; i++) {
            let element = entries[start + min(first + i, LATENT_DIM - 1u)];
            squares += select(0.0, element * element, first + i < LATENT_DIM);
        }
    }
    let factor = inverse_root(squares / f32(LATENT_DIM) + EPSILON);
    let places = entry_places(head - HEADS, quad);
    return vec4(
        normed_element(row, places.x, factor),
        normed_element(row, places.y, factor),
        normed_element(row, places.z, factor),
        normed_element(row, places.w, factor),
    );
}

fn output_gate(row: u32, head: u32, index: u32) -> f32 {
    return 1.0;
}
