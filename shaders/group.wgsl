// Sorts a step's choices by expert, and cuts each expert's into tiles, so that its weights serve many rows at once.
//
// Constants: those of lib/routes.wgsl; TILE_ROWS.
// Grid: one workgroup.

const THREADS = 256u;

@group(0) @binding(1) var<storage, read_write> plan: array<u32>;
@group(0) @binding(2) var<storage, read> routes: array<f32>;

// Each expert's count of choices, and later where its next choice goes.
var<workgroup> places: array<atomic<u32>, EXPERTS>;
var<workgroup> counts: array<u32, EXPERTS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    let choices = batch.token_rows * CHOICES;
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        atomicStore(&places[expert], 0u);
    }
    workgroupBarrier();
    for (var choice = thread; choice < choices; choice += THREADS) {
        atomicAdd(&places[u32(routes[choice_entry(choice)])], 1u);
    }
    workgroupBarrier();
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        counts[expert] = atomicLoad(&places[expert]);
    }
    workgroupBarrier();

    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        var start = 0u;
        var tile = 0u;
        for (var earlier = 0u; earlier < expert; earlier++) {
            start += counts[earlier];
            tile += (counts[earlier] + TILE_ROWS - 1u) / TILE_ROWS;
        }
        atomicStore(&places[expert], start);
        // The grid has room for the most tiles that there can be. The last expert gives the spare ones no rows.
        let own_end = tile + (counts[expert] + TILE_ROWS - 1u) / TILE_ROWS;
        let end = select(own_end, choices / TILE_ROWS + min(EXPERTS, choices), expert == EXPERTS - 1u);
        for (var done = 0u; tile < end; tile++) {
            let rows = min(TILE_ROWS, counts[expert] - done);
            plan[tile_entry(tile)] = expert;
            plan[tile_entry(tile) + 1u] = start + done;
            plan[tile_entry(tile) + 2u] = rows;
            done += rows;
        }
    }
    workgroupBarrier();

    for (var choice = thread; choice < choices; choice += THREADS) {
        plan[atomicAdd(&places[u32(routes[choice_entry(choice)])], 1u)] = choice;
    }
}
