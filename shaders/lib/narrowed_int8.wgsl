// A product's input as int8. A row has three chunks for each block: first all the quants, and then each block's scale,
// the sum of its inputs, and the sums of their halves.
//
// Constants: COLS.

const VALUE_CHUNKS = (COLS + 31u) / 32u * 2u;
const ROW_CHUNKS = VALUE_CHUNKS / 2u * 3u;
