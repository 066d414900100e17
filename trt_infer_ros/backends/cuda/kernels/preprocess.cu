// Cutting, turning, colour, resize, padding, normalisation and layout in one pass.
// There is a thread for each input pixel.
//
// The resize repeats the fixed-point arithmetic of cv2.INTER_LINEAR. Models are validated on its
// 8-bit output, and without that rounding some of DETR's boxes move by 8 pixels.

enum ChannelOrder { RGB_PLANES, BGR_PLANES, GREY_PLANE };

struct Normalisation {
    int width, height, pad_level, order;
    float gain[3], bias[3];
};

constexpr int ONE = 2048;

// The two source positions that a target position lies between, and the second one's weight.
struct Taps {
    int first, second, weight;
};

__device__ Taps taps_for(int position, int target_size, int source_size) {
    const float centre = (position + 0.5) * source_size / target_size - 0.5;
    const int first = floorf(centre);
    const int weight = rintf((centre - first) * ONE);
    return {max(first, 0), min(first + 1, source_size - 1), weight};
}

// One pixel of the upright picture.
__device__ Rgb upright(const Frame& frame, int y, int x) {
    const int last_row = frame.region_rows - 1, last_column = frame.region_columns - 1;
    int row = y, column = x;
    if (frame.turn == 90) row = last_row - x, column = y;
    if (frame.turn == 180) row = last_row - y, column = last_column - x;
    if (frame.turn == 270) row = x, column = last_column - y;
    return pixel(frame, frame.first_row + row, frame.first_column + column);
}

// Mapped memory is uncached, so a pixel that has no weight is not fetched.
__device__ Rgb along_row(const Frame& frame, int row, Taps x) {
    Rgb sums = upright(frame, row, x.first);
    const Rgb next = x.weight ? upright(frame, row, x.second) : Rgb{};
    for (int c = 0; c < 3; ++c)
        sums.level[c] = (sums.level[c] * (ONE - x.weight) + next.level[c] * x.weight) >> 4;
    return sums;
}

__device__ Rgb resized(const Frame& frame, Taps x, Taps y) {
    Rgb sums = along_row(frame, y.first, x);
    const Rgb next = y.weight ? along_row(frame, y.second, x) : Rgb{};
    for (int c = 0; c < 3; ++c) {
        const int sum = (sums.level[c] * (ONE - y.weight) >> 16) + (next.level[c] * y.weight >> 16);
        sums.level[c] = (sum + 2) >> 2;
    }
    return sums;
}

extern "C" __global__ void preprocess(const Frame* frames, Tensor input, Normalisation n) {
    const int column = blockIdx.x * blockDim.x + threadIdx.x;
    const int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column >= n.width || row >= n.height) return;

    const Frame frame = frames[blockIdx.z];
    const int x = column - frame.left, y = row - frame.top;
    Rgb rgb = {n.pad_level, n.pad_level, n.pad_level};
    if (x >= 0 && x < frame.width && y >= 0 && y < frame.height) {
        const bool on_its_side = frame.turn % 180;
        const int columns = on_its_side ? frame.region_rows : frame.region_columns;
        const int rows = on_its_side ? frame.region_columns : frame.region_rows;
        rgb = resized(frame, taps_for(x, frame.width, columns), taps_for(y, frame.height, rows));
    }
    if (n.order == GREY_PLANE) {  // the fixed-point weights of cv2.COLOR_RGB2GRAY
        const int sum = rgb.level[0] * 9798 + rgb.level[1] * 19235 + rgb.level[2] * 3735;
        input.store(blockIdx.z, 0, row, column, ((sum + (1 << 14)) >> 15) * n.gain[0] + n.bias[0]);
        return;
    }
    for (int c = 0; c < 3; ++c) {
        const int level = n.order == BGR_PLANES ? rgb.level[2 - c] : rgb.level[c];
        input.store(blockIdx.z, c, row, column, level * n.gain[c] + n.bias[c]);
    }
}
