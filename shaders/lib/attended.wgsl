// Writing attention's results, a quad at a time.
//
// Constants: those of heads.wgsl; MIXED, for a quantised cache, whose blocks stay mixed: the queries and the sums are
// unmixed instead.

fn write_quad(start: u32, quad: u32, values: vec4<f32>) {
    for (var i = 0u; i < 4u; i++) {
        if 4u * quad + i < DIM {
            output[start + 4u * quad + i] = values[i];
        }
    }
}

fn write_attended(row: u32, head: u32, quad: u32, values: vec4<f32>) {
    write_quad((row * HEADS + head) * DIM, quad, values * output_gates(row, head, quad));
}
