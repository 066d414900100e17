// What the kernels share. No CUDA header is included, because a robot may not have them.

// What Y, U and V add to each colour, with 20 bits after the point. Mirrors images/coding.py.
struct YuvFactors {
    int black, luma, red_v, green_u, green_v, blue_u;
};

// One frame of the batch. Mirrors FRAME in parameters.py.
struct Frame {
    const unsigned char* pixels;
    long long step;  // bytes from one row to the next
    int columns, rows;  // of the staged pixels, which may be only the rows that the resize reads
    int packing, offsets[3], pixel_bytes, sample_bytes, big_endian;
    float to_8_bits;
    YuvFactors yuv;
    int source_width, source_height;
    int width, height, left, top;  // where the picture lies in the network's input
    // The region of the staged pixels that is the picture, and its clockwise turn in degrees.
    int first_column, first_row, region_columns, region_rows, turn;
    int unused, items, pairs, candidates, faults;  // uploaded as zero; decoding fills them in
};

// Mirrors RULES in parameters.py.
struct Rules {
    float score_threshold, iou_threshold;  // the first is the lowest of any class
    int max_detections, unused;
};

struct Candidate {
    float left, top, right, bottom, score;
    int class_id;
    int anchor;  // its place among the model's items, by which its other columns are found
    float angle;  // of an oriented box, which the four edges give before it is turned
};

// Leads each frame's results, and is as large as one of them.
struct Summary {
    int count, truncated, faults, unused[5];
};

// The bits of a frame's `faults`. These mirror faults.py.
enum Fault { FAULT_NOT_A_NUMBER = 1, FAULT_UNKNOWN_CLASS = 2, FAULT_IMPOSSIBLE = 4 };

// A candidate's score above its inverted index: the larger rank wins, and ties go to the first.
typedef unsigned long long Rank;

__device__ Rank rank_of(float score, int item) {
    return (Rank)__float_as_uint(score) << 32 | ~(unsigned)item;
}

__device__ int item_of(Rank rank) { return ~(unsigned)rank; }

__device__ float score_of(Rank rank) { return __uint_as_float(rank >> 32); }

__device__ float from_half(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ unsigned short to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

__device__ float sigmoid(float logit) { return 1.f / (1.f + expf(-logit)); }

enum ScalarType { FLOAT32, FLOAT16, INT8, UINT8, INT32, INT64 };

// A tensor in any of TensorRT's layouts. Mirrors TensorView.argument in tensor.py.
struct Tensor {
    void* data;
    long long frame_step, block_step, row_step, column_step;
    int type, block_shift, first_channel;
    float scale;

    __device__ long long index(int frame, int channel, int row, int column) const {
        channel += first_channel;
        return frame * frame_step + (channel >> block_shift) * block_step + row * row_step +
               column * column_step + (channel & ((1 << block_shift) - 1));
    }

    __device__ float load(int frame, int channel, int row, int column) const {
        const long long i = index(frame, channel, row, column);
        if (type == FLOAT32) return ((const float*)data)[i];
        if (type == FLOAT16) return from_half(((const unsigned short*)data)[i]);
        if (type == UINT8) return ((const unsigned char*)data)[i];
        if (type == INT32) return ((const int*)data)[i];
        if (type == INT64) return ((const long long*)data)[i];
        return ((const signed char*)data)[i] * scale;
    }

    __device__ void store(int frame, int channel, int row, int column, float value) const {
        const long long i = index(frame, channel, row, column);
        if (type == FLOAT32) ((float*)data)[i] = value;
        else if (type == FLOAT16) ((unsigned short*)data)[i] = to_half(value);
        else if (type == UINT8) ((unsigned char*)data)[i] = rintf(value);
        else ((signed char*)data)[i] = fminf(fmaxf(rintf(value / scale), -128.f), 127.f);
    }
};

// A box in input pixels, moved into source pixels and clipped to the picture.
__device__ Candidate to_source(Candidate box, const Frame& frame) {
    const float width = frame.source_width, height = frame.source_height;
    const float x_scale = width / frame.width, y_scale = height / frame.height;
    box.left = fminf(fmaxf((box.left - frame.left) * x_scale, 0.f), width);
    box.right = fminf(fmaxf((box.right - frame.left) * x_scale, 0.f), width);
    box.top = fminf(fmaxf((box.top - frame.top) * y_scale, 0.f), height);
    box.bottom = fminf(fmaxf((box.bottom - frame.top) * y_scale, 0.f), height);
    return box;
}
