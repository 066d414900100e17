// Sorts each frame's candidates, the best first. A thread for each counts those that rank higher.

constexpr int TILE = 256;  // the threads of a block

extern "C" __global__ void sort(const Frame* frames, const Candidate* candidates, const Rank* ranks,
                                Candidate* sorted, int all_items) {
    const int count = frames[blockIdx.z].candidates, start = blockIdx.z * all_items;
    if (blockIdx.x * TILE >= count) return;
    const int index = blockIdx.x * TILE + threadIdx.x;
    const Rank mine = index < count ? ranks[start + index] : 0;

    __shared__ Rank tile[TILE];
    int place = 0;
    for (int first = 0; first < count; first += TILE) {
        const int size = min(TILE, count - first);
        if (threadIdx.x < size) tile[threadIdx.x] = ranks[start + first + threadIdx.x];
        __syncthreads();
#pragma unroll 8
        for (int other = 0; other < size; ++other) place += tile[other] > mine;
        __syncthreads();
    }
    if (index < count) sorted[start + place] = candidates[start + item_of(mine)];
}
