// Finds each item's best class, and lists the items that pass the rules: a thread for each item.

// These mirror models/heads/base.py.
enum ScoreCoding { PROBABILITY, SIGMOID, SOFTMAX_WITH_BACKGROUND, OBJECTNESS, SCORE_THEN_CLASS };
enum BoxCoding {
    CENTRE_PIXELS, CENTRE_FRACTIONS, SIDE_DISTRIBUTIONS, CORNER_PIXELS, CELL_OFFSETS,
    SIDE_DISTANCES, MAP_OFFSETS
};
constexpr int BINS = 16, FINEST_STRIDE = 8, COARSEST_STRIDE = 64;

// These mirror models/tasks/base.py and models/tasks/candidates.py.
constexpr float HIGHEST_SCORE = 1.05f, FURTHEST_EDGE = 100.f, LARGEST_FRACTION = 2.f;

// One grid of items, among the `all_items` that the model has for a frame.
struct Level {
    int rows, columns, first_item, all_items;
    int classes, score_coding, box_coding;
    int input_width, input_height;
    int in_fractions;  // the boxes are fractions of the input, whatever their coding
    int scale_unknown;  // only those within LARGEST_FRACTION are
    int oriented;  // each item has an angle
};

// One item's channels.
struct Item {
    const Tensor& tensor;
    int frame, row, column;

    __device__ float operator[](int channel) const {
        return tensor.load(frame, channel, row, column);
    }
};

// The score is NaN if any channel is not finite: a broken model must not look like an empty scene.
__device__ float best_score(Item scores, const Level& level, int& class_id) {
    if (level.score_coding == SCORE_THEN_CLASS) {
        class_id = fminf(fmaxf(rintf(scores[1]), -1.f), level.classes);
        return scores[0] + scores[0] * 0.f + scores[1] * 0.f;
    }
    const int first = level.score_coding == OBJECTNESS;
    float best = scores[first], poison = scores[0] * 0.f;
    class_id = 0;
#pragma unroll 8
    for (int c = 0; c < level.classes; ++c) {
        const float value = scores[first + c];
        poison += value * 0.f;
        if (value > best) best = value, class_id = c;
    }
    best += poison;
    if (level.score_coding == PROBABILITY) return best;
    if (level.score_coding == OBJECTNESS) return scores[0] * best;
    if (level.score_coding == SIGMOID) return sigmoid(best);
    float sum = 0.f;
    for (int c = 0; c <= level.classes; ++c) sum += expf(scores[c] - best);
    return 1.f / sum;
}

// Whether the level is one of Ultralytics' maps, whose boxes are distances from a cell's centre.
__device__ bool has_sides(const Level& level) {
    return level.box_coding == SIDE_DISTRIBUTIONS || level.box_coding == SIDE_DISTANCES;
}

// In cells: as it is given, or the mean of the softmax over the side's bins.
__device__ float side_distance(Item box, int side, const Level& level) {
    if (level.box_coding == SIDE_DISTANCES) return box[side];
    float largest = box[side * BINS], sum = 0.f, moment = 0.f;
    for (int bin = 1; bin < BINS; ++bin) largest = fmaxf(largest, box[side * BINS + bin]);
    for (int bin = 0; bin < BINS; ++bin) {
        const float weight = expf(box[side * BINS + bin] - largest);
        sum += weight;
        moment += weight * bin;
    }
    return moment / sum;
}

__device__ Candidate around(float x, float y, float width, float height) {
    return {x - width / 2, y - height / 2, x + width / 2, y + height / 2};
}

// The items are the cells of one grid after another, each with twice the stride of the last.
__device__ Candidate from_cell(Item box, const Level& level) {
    int cell = box.column, stride = FINEST_STRIDE;
    for (; stride < COARSEST_STRIDE; stride *= 2) {
        const int cells = (level.input_width / stride) * (level.input_height / stride);
        if (cell < cells) break;
        cell -= cells;
    }
    const int columns = max(level.input_width / stride, 1);
    return around((box[0] + cell % columns) * stride, (box[1] + cell / columns) * stride,
                  expf(box[2]) * stride, expf(box[3]) * stride);
}

__device__ Candidate corners(Item box, const Level& level) {
    if (level.box_coding == CORNER_PIXELS) return {box[0], box[1], box[2], box[3]};
    if (level.box_coding == CELL_OFFSETS) return from_cell(box, level);
    const float width = level.input_width, height = level.input_height;
    const float x_step = width / level.columns;
    const float y_step = height / level.rows;
    if (level.box_coding == MAP_OFFSETS) {
        return around((box[0] + box.column) * x_step, (box[1] + box.row) * y_step,
                      expf(box[2]) * x_step, expf(box[3]) * y_step);
    }
    if (has_sides(level)) {
        const float x = box.column + 0.5f;
        const float y = box.row + 0.5f;
        return {(x - side_distance(box, 0, level)) * x_step,
                (y - side_distance(box, 1, level)) * y_step,
                (x + side_distance(box, 2, level)) * x_step,
                (y + side_distance(box, 3, level)) * y_step};
    }
    const bool fractions = level.box_coding == CENTRE_FRACTIONS;
    const float x_unit = fractions ? width : 1.f, y_unit = fractions ? height : 1.f;
    return around(box[0] * x_unit, box[1] * y_unit, box[2] * x_unit, box[3] * y_unit);
}

// In a map the sides are measured along the turned axes, and YOLOv8's angle is a logit.
__device__ Candidate turned(Candidate box, Item angle, const Level& level) {
    box.angle = angle[0];
    if (!has_sides(level)) return box;
    if (level.box_coding == SIDE_DISTRIBUTIONS) box.angle = (sigmoid(box.angle) - 0.25f) * 3.14159265f;
    const float x_step = (float)level.input_width / level.columns;
    const float y_step = (float)level.input_height / level.rows;
    const float x = (box.left + box.right) / 2 - (angle.column + 0.5f) * x_step;
    const float y = (box.top + box.bottom) / 2 - (angle.row + 0.5f) * y_step;
    const float cosine = cosf(box.angle), sine = sinf(box.angle);
    const float right = x * cosine - y * sine - x, down = x * sine + y * cosine - y;
    box.left += right, box.right += right, box.top += down, box.bottom += down;
    return box;
}

__device__ float reach(const Candidate& box) {
    return fmaxf(fmaxf(fabsf(box.left), fabsf(box.top)),
                 fmaxf(fabsf(box.right), fabsf(box.bottom)));
}

// Reads an item's box in input pixels, and notes its faults. False if none of it is in the picture.
__device__ bool read_box(Item box, Item angle, const Level& level, Frame& frame, Candidate& found) {
    found = corners(box, level);
    if (level.oriented) found = turned(found, angle, level);
    if (level.in_fractions || (level.scale_unknown && reach(found) <= LARGEST_FRACTION)) {
        found.left *= level.input_width, found.right *= level.input_width;
        found.top *= level.input_height, found.bottom *= level.input_height;
    }
    if (reach(found) > FURTHEST_EDGE * max(level.input_width, level.input_height))
        atomicOr(&frame.faults, FAULT_IMPOSSIBLE);
    if (!isfinite(found.left + found.top + found.right + found.bottom + found.angle))
        atomicOr(&frame.faults, FAULT_NOT_A_NUMBER);
    const Candidate placed = to_source(found, frame);
    return placed.right > placed.left && placed.bottom > placed.top;
}

extern "C" __global__ void decode(Frame* frames, const Rules* rules, const float* thresholds,
                                  Candidate* candidates, Rank* ranks, Tensor boxes, Tensor scores,
                                  Tensor angles, Level level) {
    const int cell = blockIdx.x * blockDim.x + threadIdx.x, f = blockIdx.z;
    if (cell >= level.rows * level.columns) return;
    const int row = cell / level.columns, column = cell % level.columns;
    Frame& frame = frames[f];

    int class_id;
    const float score = best_score({scores, f, row, column}, level, class_id);
    if (isnan(score)) atomicOr(&frame.faults, FAULT_NOT_A_NUMBER);
    if (!(score > rules->score_threshold)) return;
    if (score > HIGHEST_SCORE) atomicOr(&frame.faults, FAULT_IMPOSSIBLE);
    if (class_id < 0 || class_id >= level.classes) {
        atomicOr(&frame.faults, FAULT_UNKNOWN_CLASS);
        return;
    }
    if (!(score > thresholds[class_id])) return;

    Candidate found;
    if (!read_box({boxes, f, row, column}, {angles, f, row, column}, level, frame, found)) return;
    found.score = score;
    found.class_id = class_id;
    const int item = level.first_item + cell;
    found.anchor = item;
    candidates[f * level.all_items + item] = found;
    ranks[f * level.all_items + atomicAdd(&frame.candidates, 1)] = rank_of(score, item);
}
