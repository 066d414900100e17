// Reads every byte of a buffer once, to time mapped memory. The sum keeps the reads from being
// optimised away.

extern "C" __global__ void read_all(const uint4* data, long long count, unsigned* sum) {
    const long long stride = (long long)gridDim.x * blockDim.x;
    unsigned mine = 0;
    for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {
        const uint4 words = data[i];
        mine += words.x + words.y + words.z + words.w;
    }
    for (int lanes = 16; lanes; lanes /= 2) mine += __shfl_xor_sync(~0u, mine, lanes);
    if (threadIdx.x % 32 == 0) atomicAdd(sum, mine);
}
