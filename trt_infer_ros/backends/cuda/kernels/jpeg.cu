// Counts the minimum coded units in a JPEG's scan, which is how lost data shows.
//
// A Huffman decoder usually synchronises itself wherever it starts. So each piece of the scan
// is read from several guessed places at once, and the reading is kept that begins where the piece
// before it ends. The count is exact: a piece that has no such reading is read again.

// These mirror jpeg_count.py.
constexpr int PIECE_BYTES = 128, GUESSES = 18, END_OF_BLOCK = 64;

struct JpegScan {
    int size, blocks;             // the bytes before the end marker, and the blocks of a unit
    unsigned char component[24];  // of each block
    unsigned char data[1];        // and all that follows
};

constexpr int RUN_UP_BYTES = 64, MOST_ROUNDS = 1024;
constexpr int READING_ROUNDS = 50;  // what a round of reading counts for
constexpr unsigned long long BAD_CODE = 1ULL << 32;  // counted above the units

// A byte of the scan, a bit of it, a block of the unit and a coefficient: 32, 8, 8 and 8 bits.
typedef unsigned long long Place;

struct Reading {
    Place entry, exit;
    unsigned long long units;
};

// In the data, 0xFF is followed by a zero that does not count.
__device__ bool is_marker(const unsigned char* bytes) { return bytes[0] == 0xFF && bytes[1]; }

// Reads up to the first code that starts at `end` or later. For each component's DC and AC table
// and each 16 bits, `codes` has the coefficients that they cover above the bits that they take.
__device__ Reading read_to(const JpegScan* scan, const unsigned short* codes, Place entry, int end) {
    const unsigned char* data = scan->data;
    int byte = entry >> 24, bit = entry >> 16 & 255, block = entry >> 8 & 255, index = entry & 255;
    unsigned long long units = 0;
    while (byte < min(end, scan->size)) {
        if (is_marker(data + byte)) {
            byte += data[byte + 1] == 0xFF ? 1 : 2;
            bit = block = index = 0;
            continue;
        }
        unsigned window = 0;
        for (int n = 0, at = byte; n < 3; ++n, at += 1 + (data[at] == 0xFF))
            window = window << 8 | data[at];
        const int table = 2 * scan->component[block] + (index > 0);
        const int code = codes[table << 16 | (window >> (8 - bit) & 0xFFFF)];
        for (bit += code & 255; bit >= 8 && !is_marker(data + byte); bit -= 8)
            byte += 1 + (data[byte] == 0xFF);
        if (bit && is_marker(data + byte)) continue;  // those bits only filled a byte
        if (code >> 8 > END_OF_BLOCK) units += BAD_CODE;
        if ((index += code >> 8) < END_OF_BLOCK) continue;
        index = 0;
        if (++block == scan->blocks) block = 0, ++units;
    }
    return {entry, (Place)byte << 24 | bit << 16 | block << 8 | index, units};
}

// A thread for each guess (x) at each piece (y). `readings` has GUESSES + 1 for each piece: the
// first is the one that is kept.
extern "C" __global__ void guess_units(const JpegScan* scan, const unsigned short* codes,
                                       Reading* readings) {
    const int guess = threadIdx.x, piece = blockIdx.y * blockDim.y + threadIdx.y;
    const int start = piece * PIECE_BYTES;
    if (start >= scan->size) return;
    // A run-up finds where codes start, but hardly which block they are of: each one is tried.
    const int attempt = guess / scan->blocks % 3, fork = start - attempt * RUN_UP_BYTES;
    Place entry = 0;
    if (fork > RUN_UP_BYTES) {
        entry = read_to(scan, codes, (Place)(fork - RUN_UP_BYTES + attempt) << 24, fork).exit;
        entry = (entry & ~0xFF00ULL) | guess % scan->blocks << 8;
    }
    entry = read_to(scan, codes, entry, start).exit;
    Reading* own = readings + piece * (GUESSES + 1);
    own[1 + guess] = read_to(scan, codes, entry, start + PIECE_BYTES);
    if (guess == 0) own[0] = own[1];
}

// One block of threads. `total` is 0 if the pieces do not synchronise soon enough.
extern "C" __global__ void count_units(const JpegScan* scan, const unsigned short* codes,
                                       Reading* readings, unsigned long long* total) {
    const int pieces = (scan->size + PIECE_BYTES - 1) / PIECE_BYTES;
    __shared__ unsigned long long units;
    if (threadIdx.x == 0) units = 0;
    // Reading is slow, so it waits for a round in which choosing has changed nothing.
    bool may_read = false, is_joined = false;
    for (int round = 0; !is_joined && round < MOST_ROUNDS; round += may_read ? READING_ROUNDS : 1) {
        bool changed = false, has_gap = false;
        for (int n = 1 + threadIdx.x; n < pieces; n += blockDim.x) {
            Reading* own = readings + n * (GUESSES + 1);
            const Place entry = ((volatile Reading*)own)[-GUESSES - 1].exit;
            if (entry == own->entry) continue;
            int guess = GUESSES;
            while (guess && own[guess].entry != entry) --guess;
            if (guess) *own = own[guess];
            else if (may_read) *own = read_to(scan, codes, entry, (n + 1) * PIECE_BYTES);
            changed |= guess || may_read, has_gap = true;
        }
        may_read = !__syncthreads_or(changed);
        is_joined = !__syncthreads_or(has_gap);
    }
    unsigned long long own = 0;
    for (int n = threadIdx.x; n < pieces; n += blockDim.x) own += readings[n * (GUESSES + 1)].units;
    atomicAdd(&units, own);
    __syncthreads();
    if (threadIdx.x == 0) *total = is_joined ? units : 0;
}
