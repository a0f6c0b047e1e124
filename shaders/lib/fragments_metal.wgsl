// Fragments on Metal, which are loaded only from arrays of scalars, and can't be scaled or added.
// See fragments_vulkan.wgsl.

const PIECES = 4u;
const HAS_FRAGMENT_ARITHMETIC = false;

alias HalfPiece = f16;
alias FloatPiece = f32;

fn half_piece(quad: vec4<f16>, piece: u32) -> HalfPiece {
    return quad[piece];
}

fn joined(pieces: array<FloatPiece, PIECES>) -> vec4<f32> {
    return vec4(pieces[0], pieces[1], pieces[2], pieces[3]);
}

// Named only in branches that HAS_FRAGMENT_ARITHMETIC rules out.
fn scaled_sum(sums: SumFragment, factor: f32, added: SumFragment) -> SumFragment {
    return added;
}
