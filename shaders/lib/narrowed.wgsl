// A product's input as f16, in chunks of eight. Each row is padded to whole blocks, and then has a cache line that
// starts with the factor for its products.
//
// Constants: COLS.

const VALUE_CHUNKS = (COLS + 31u) / 32u * 4u;
const ROW_CHUNKS = VALUE_CHUNKS + 8u;
