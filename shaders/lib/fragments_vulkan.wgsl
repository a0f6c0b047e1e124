// Fragments on Vulkan, which are loaded from arrays of quads. fragments_metal.wgsl has the same names.

// The elements of such an array that hold a quad.
const PIECES = 1u;
const HAS_FRAGMENT_ARITHMETIC = true;

alias HalfPiece = vec4<f16>;
alias FloatPiece = vec4<f32>;

fn half_piece(quad: vec4<f16>, piece: u32) -> HalfPiece {
    return quad;
}

fn joined(pieces: array<FloatPiece, PIECES>) -> vec4<f32> {
    return pieces[0];
}

fn scaled_sum(sums: SumFragment, factor: f32, added: SumFragment) -> SumFragment {
    return sums * factor + added;
}
