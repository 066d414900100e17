// What the kept objects have besides their boxes: keypoints, or the coefficients of their masks.

// These mirror models/heads/base.py and results/masks.py.
enum ExtraKind { ANGLE = 1, POINTS, SCORED_POINTS, COEFFICIENTS };
constexpr int MOST_PAINTED = 255;

// Part 0, 1 or 2 of a keypoint: x or y in the source's pixels, or its score.
__device__ float keypoint(Item item, int point, int part, int kind, const Level& level,
                          const Frame& frame) {
    if (part >= kind) return 1.f;
    const bool is_logit = has_sides(level), is_x = part == 0;
    float value = item[point * kind + part];
    const float poison = value * 0.f;  // clipping would hide a NaN
    if (part == 2) return (is_logit ? sigmoid(value) : value) + poison;
    const float side = is_x ? level.input_width : level.input_height;
    const float cell = is_x ? item.column : item.row, cells = is_x ? level.columns : level.rows;
    const float offset = level.box_coding == SIDE_DISTANCES ? value + 0.5f : 2.f * value;
    if (is_logit) value = (offset + cell) * (side / cells);
    if (level.in_fractions) value *= side;
    const Candidate placed = to_source({value, value}, frame);
    return (is_x ? placed.left : placed.top) + poison;
}

// Copies `length` values for each kept object of this level: a thread for each value.
extern "C" __global__ void gather(const Frame* frames, const Candidate* results, float* gathered,
                                  Tensor extras, Level level, int kind, int length, int capacity) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x, f = blockIdx.z;
    const int object = i / length, place = i % length;
    results += f * (1 + capacity);
    if (object >= ((const Summary*)results)->count) return;
    const int cell = results[1 + object].anchor - level.first_item;
    if (cell < 0 || cell >= level.rows * level.columns) return;
    const Item item = {extras, f, cell / level.columns, cell % level.columns};
    gathered[f * capacity * length + i] =
        kind == COEFFICIENTS ? item[place]
                             : keypoint(item, place / 3, place % 3, kind, level, frames[f]);
}

// One object's mask logit, in one column of the prototypes and between two of their rows.
__device__ float mask_logit(const Tensor& prototypes, const float* weights, int count, Between y,
                            int column) {
    float above = 0.f, below = 0.f;
#pragma unroll 8
    for (int p = 0; p < count; ++p) {
        above += weights[p] * prototypes.load(blockIdx.z, p, y.before, column);
        below += weights[p] * prototypes.load(blockIdx.z, p, y.after, column);
    }
    return blend(above, below, y.share);
}

// Gives each pixel the number of the best object whose mask holds it. No mask is ever stored.
extern "C" __global__ void paint_masks(const Frame* frames, Target* targets,
                                       const Candidate* results, const float* gathered,
                                       Tensor prototypes, Grid grid, int capacity) {
    constexpr int LENGTH = Run<unsigned char>::LENGTH;
    const Frame& frame = frames[blockIdx.z];
    Target& target = targets[blockIdx.z];
    results += blockIdx.z * (1 + capacity);
    const int count = min(((const Summary*)results)->count, MOST_PAINTED);
    const Axis down = grid.rows_of(frame), across = grid.columns_of(frame);
    const int width = frame.source_width, height = frame.source_height;

    write_runs<unsigned char>(target, width, height, [&](unsigned char* run, int row, int first) {
        for (int n = 0; n < LENGTH; ++n) run[n] = 0;
        const Between y = down.at(row);
        for (int object = 0; object < count; ++object) {
            const Candidate& box = results[1 + object];
            if (row < box.top || row >= box.bottom) continue;
            if (first + LENGTH <= box.left || first >= box.right) continue;
            const float* weights = gathered + (blockIdx.z * capacity + object) * grid.channels;
            // Neighbouring pixels lie between the same columns, or share one.
            Between known = {-1, -1};
            float before = 0.f, after = 0.f;
            for (int n = 0; n < LENGTH; ++n) {
                if (run[n] || first + n < box.left || first + n >= box.right) continue;
                const Between x = across.at(first + n);
                if (x.before != known.before) {
                    if (x.before == known.after) before = after;
                    else before = mask_logit(prototypes, weights, grid.channels, y, x.before);
                    after = mask_logit(prototypes, weights, grid.channels, y, x.after);
                    known = x;
                    if (!isfinite(before + after)) atomicOr(&target.faults, FAULT_NOT_A_NUMBER);
                }
                if (blend(before, after, x.share) > 0.f) run[n] = 1 + object;
            }
        }
    });
}

// The prototypes as an image of floats, one plane below the other, for a caller who wants each mask.
extern "C" __global__ void copy_prototypes(const Target* targets, Tensor prototypes, Grid grid) {
    const int rows = grid.down.cells, columns = grid.across.cells, f = blockIdx.z;
    write_runs<float>(targets[f], columns, grid.channels * rows, [&](float* run, int row, int first) {
        for (int n = 0; n < Run<float>::LENGTH; ++n)
            run[n] = prototypes.load(f, row / rows, row % rows, min(first + n, columns - 1));
    });
}
