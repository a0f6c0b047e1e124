// A token's routes are its chosen experts, then their weights, then the shared expert's weight: all floats.
//
// Grouped, they are the step's choices in the order of their experts, and then tiles: an expert, and the first index
// and the length of a run of its choices.
//
// Constants: EXPERTS, CHOICES, HAS_SHARED.

const ROUTE_COLS = 2u * CHOICES + u32(HAS_SHARED);

// `choice` counts on through the tokens.
fn choice_entry(choice: u32) -> u32 {
    return choice / CHOICES * ROUTE_COLS + choice % CHOICES;
}

fn tile_entry(tile: u32) -> u32 {
    return batch.token_rows * CHOICES + 3u * tile;
}
