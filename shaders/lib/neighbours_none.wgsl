// neighbours.wgsl without subgroups: a thread is its own only neighbour.

const NEIGHBOURS = 1u;

fn neighbours_sum(own: f32, stride: u32, count: u32) -> f32 {
    return own;
}

fn neighbours_max(own: u32, count: u32) -> u32 {
    return own;
}
