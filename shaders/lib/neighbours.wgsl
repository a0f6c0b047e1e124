// Sums and maxima over neighbouring threads of a subgroup. neighbours_none.wgsl stands in where there are no subgroups.
//
// Constants: NEIGHBOURS, the smallest subgroup that the driver may choose.

// Of every `stride`-th thread in an aligned run of `count`, at most NEIGHBOURS unless that is one thread.
fn neighbours_sum(own: f32, stride: u32, count: u32) -> f32 {
    var sum = own;
    for (var distance = stride; distance < count; distance *= 2u) {
        sum += subgroupShuffleXor(sum, distance);
    }
    return sum;
}

fn neighbours_max(own: u32, count: u32) -> u32 {
    var peak = own;
    for (var distance = 1u; distance < count; distance *= 2u) {
        peak = max(peak, subgroupShuffleXor(peak, distance));
    }
    return peak;
}
