// Label maps and depth maps, from a model's grid to the pixels of the source.

// These mirror models/heads/maps.py and results/maps.py.
enum MapCoding { LOGITS, PROBABILITIES, LABELS };
constexpr int MOST_IN_8_BITS = 255;
constexpr unsigned short UNLABELLED = 0xFFFF;  // and 0xFF, as a byte

// Mirrors `nearest` in results/sampling.py.
__device__ int nearest(int pixel, int count, int length) {
    // Neither side is over 2^15, unless a long strip is cropped, so this nearly always fits.
    if (length < 1 << 15) return (2u * pixel + 1) * length / (2u * count);
    return (2LL * pixel + 1) * length / (2LL * count);
}

// The input's row or column under one of the source. It may lie outside a cropped input.
__device__ int input_row(const Frame& frame, int row) {
    return frame.top + nearest(row, frame.source_height, frame.height);
}

__device__ int input_column(const Frame& frame, int column) {
    return frame.left + nearest(min(column, frame.source_width - 1), frame.source_width, frame.width);
}

__device__ bool is_seen(const Grid& grid, int row, int column) {
    return row >= 0 && row < grid.input_height && column >= 0 && column < grid.input_width;
}

__device__ float interpolate(const Tensor& planes, int channel, Between y, Between x) {
    const auto in_row = [&](int row) {
        const float before = planes.load(blockIdx.z, channel, row, x.before);
        if (x.share == 0.f) return before;
        return blend(before, planes.load(blockIdx.z, channel, row, x.after), x.share);
    };
    return y.share == 0.f ? in_row(y.before) : blend(in_row(y.before), in_row(y.after), y.share);
}

// The class at a position, or -1 where the best is not over the threshold.
__device__ int best_class(const Tensor& planes, int count, int coding, float threshold, Between y,
                          Between x, int& faults) {
    float best = interpolate(planes, 0, y, x), poison = best * 0.f;
    int label = 0;
#pragma unroll 4
    for (int c = 1; c < count; ++c) {
        const float value = interpolate(planes, c, y, x);
        poison += value * 0.f;
        if (value > best) best = value, label = c;
    }
    if (isnan(poison)) faults |= FAULT_NOT_A_NUMBER;
    if (count == 1) {
        if (coding == PROBABILITIES && best > HIGHEST_SCORE) faults |= FAULT_IMPOSSIBLE;
        return (coding == LOGITS ? sigmoid(best) : best) > threshold;
    }
    if (threshold <= 0.f) return label;
    if (coding == LOGITS) {
        float sum = 0.f;
        for (int c = 0; c < count; ++c) sum += expf(interpolate(planes, c, y, x) - best);
        best = 1.f / sum;
    }
    return best > threshold ? label : -1;
}

// The class of each pixel of the input: a thread for each.
extern "C" __global__ void choose_labels(Target* targets, const Rules* rules,
                                         const float* thresholds, unsigned short* labels,
                                         Tensor planes, Grid grid, int coding, int classes) {
    const int column = blockIdx.x * blockDim.x + threadIdx.x, f = blockIdx.z;
    const int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (!is_seen(grid, row, column)) return;
    int label, faults = 0;
    if (coding == LABELS) {
        const float value = planes.load(f, 0, nearest(row, grid.input_height, grid.down.cells),
                                        nearest(column, grid.input_width, grid.across.cells));
        if (!isfinite(value)) faults |= FAULT_NOT_A_NUMBER;
        label = fminf(fmaxf(rintf(value), -1.f), 1e9f);
        if (label >= classes && label != MOST_IN_8_BITS) faults |= FAULT_UNKNOWN_CLASS;
    } else {
        label = best_class(planes, grid.channels, coding, rules->score_threshold, grid.down.at(row),
                           grid.across.at(column), faults);
    }
    if (faults) atomicOr(&targets[f].faults, faults);
    const bool is_shown = label >= 0 && label < classes && isfinite(thresholds[label]);
    labels[(f * grid.input_height + row) * grid.input_width + column] = is_shown ? label : UNLABELLED;
}

template <typename Pixel>
__device__ void write_labels(const Target& target, const Frame& frame, const unsigned short* labels,
                             const Grid& grid) {
    const int width = frame.source_width, height = frame.source_height;
    write_runs<Pixel>(target, width, height, [&](Pixel* run, int row, int first) {
        const int y = input_row(frame, row);
#pragma unroll
        for (int n = 0; n < Run<Pixel>::LENGTH; ++n) {
            const int x = input_column(frame, first + n);
            run[n] = is_seen(grid, y, x) ? labels[y * grid.input_width + x] : UNLABELLED;
        }
    });
}

extern "C" __global__ void resize_labels(const Frame* frames, const Target* targets,
                                         const unsigned short* labels, Grid grid, int classes) {
    const int f = blockIdx.z;
    labels += f * grid.input_height * grid.input_width;
    if (classes <= MOST_IN_8_BITS) write_labels<unsigned char>(targets[f], frames[f], labels, grid);
    else write_labels<unsigned short>(targets[f], frames[f], labels, grid);
}

extern "C" __global__ void resize_depth(const Frame* frames, Target* targets, Tensor plane,
                                        Grid grid) {
    const Frame& frame = frames[blockIdx.z];
    Target& target = targets[blockIdx.z];
    const Axis down = grid.rows_of(frame), across = grid.columns_of(frame);
    const int width = frame.source_width, height = frame.source_height;
    write_runs<float>(target, width, height, [&](float* run, int row, int first) {
#pragma unroll
        for (int n = 0; n < Run<float>::LENGTH; ++n) {
            const float value = interpolate(plane, 0, down.at(row), across.at(first + n));
            if (!isfinite(value)) atomicOr(&target.faults, FAULT_NOT_A_NUMBER);
            const bool seen = is_seen(grid, input_row(frame, row), input_column(frame, first + n));
            run[n] = seen ? value : __uint_as_float(0x7FC00000);  // NaN
        }
    });
}
