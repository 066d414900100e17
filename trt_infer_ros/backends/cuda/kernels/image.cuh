// Writing a result of the frame's own size, whatever that is, from inside a captured graph.
//
// The threads of a fixed grid share the image's runs of pixels. They write straight into the host's
// pinned memory, 16 bytes at a time, so there is no download whose size the graph would freeze.

// Where one frame's image goes. Mirrors TARGET in targets.py.
struct Target {
    void* pixels;  // null if nobody wants the image
    int faults, unused;
};

// Sixteen bytes of a row. Each row is padded to a whole number of them.
template <typename Pixel>
struct alignas(16) Run {
    static constexpr int LENGTH = 16 / sizeof(Pixel);
    Pixel pixels[LENGTH];
};

// Calls `fill(pixels, row, first column)` for each of this thread's runs.
template <typename Pixel, typename Fill>
__device__ void write_runs(const Target& target, int width, int height, Fill fill) {
    if (!target.pixels) return;
    const int per_row = (width + Run<Pixel>::LENGTH - 1) / Run<Pixel>::LENGTH;
    const int threads = gridDim.x * blockDim.x;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < per_row * height; i += threads) {
        Run<Pixel> run;
        fill(run.pixels, i / per_row, i % per_row * Run<Pixel>::LENGTH);
        ((Run<Pixel>*)target.pixels)[i] = run;
    }
}

// A position between two cells.
struct Between {
    int before, after;
    float share;  // of the cell after
};

__device__ float blend(float before, float after, float share) {
    return before + (after - before) * share;
}

// Where pixels lie among a grid's cells, across or down. Mirrors Axis in results/sampling.py.
struct Axis {
    float scale, shift;
    int cells;

    __device__ Axis of_source(int source, int length, int start) const {
        return {scale * length / source, shift + scale * start, cells};
    }

    __device__ Between at(int pixel) const {
        const float position = fminf(fmaxf((pixel + 0.5f) * scale + shift, 0.f), cells - 1.f);
        const int before = position;
        return {before, min(before + 1, cells - 1), position - before};
    }
};

// A grid that spans the network's input. Mirrors pack_grid in targets.py.
struct Grid {
    Axis down, across;
    int channels, input_width, input_height;

    __device__ Axis rows_of(const Frame& frame) const {
        return down.of_source(frame.source_height, frame.height, frame.top);
    }

    __device__ Axis columns_of(const Frame& frame) const {
        return across.of_source(frame.source_width, frame.width, frame.left);
    }
};
