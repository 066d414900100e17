// Greedy non-maximum suppression of the sorted candidates: a block for each frame.
//
// It takes them a group at a time, with a warp for each member. No candidate is cut off
// beforehand, so the result is that of the NumPy reference however crowded the scene is.

constexpr int WARP = 32, GROUP = WARP;

// What covers one member of a group.
struct Cover {
    unsigned members;  // a bit for each better one, which counts only if that one is kept
    bool kept_box;     // of an earlier group
};

__device__ float overlap(const Candidate& a, const Candidate& b) {
    const float width = fmaxf(fminf(a.right, b.right) - fmaxf(a.left, b.left), 0.f);
    const float height = fmaxf(fminf(a.bottom, b.bottom) - fmaxf(a.top, b.top), 0.f);
    const float areas =
        (a.right - a.left) * (a.bottom - a.top) + (b.right - b.left) * (b.bottom - b.top);
    return width * height / fmaxf(areas - width * height, 1e-9f);
}

// The variances of a turned box across and down, and its covariance.
struct Spread {
    float xx, yy, xy;

    __device__ float determinant() const { return fmaxf(xx * yy - xy * xy, 1e-7f); }
};

__device__ Spread spread_of(const Candidate& box) {
    const float width = box.right - box.left, height = box.bottom - box.top;
    const float along = width * width / 12, beside = height * height / 12;
    const float c = cosf(box.angle), s = sinf(box.angle);
    return {along * c * c + beside * s * s, along * s * s + beside * c * c, (along - beside) * c * s};
}

// ProbIoU, as in results/oriented.py.
__device__ float gaussian_overlap(const Candidate& a, const Candidate& b) {
    const Spread one = spread_of(a), other = spread_of(b);
    const Spread mean = {(one.xx + other.xx) / 2, (one.yy + other.yy) / 2, (one.xy + other.xy) / 2};
    const float x = (a.left + a.right - b.left - b.right) / 2;
    const float y = (a.top + a.bottom - b.top - b.bottom) / 2;
    const float apart = (mean.yy * x * x - 2 * mean.xy * x * y + mean.xx * y * y) / 8;
    const float areas = sqrtf(one.determinant()) * sqrtf(other.determinant());
    const float distance = apart / mean.determinant() + logf(mean.determinant() / areas) / 2;
    return 1.f - sqrtf(1.f - expf(-fmaxf(distance, 0.f)));
}

// An oriented box in source pixels, unclipped. Mirrors to_source in results/oriented.py.
__device__ Candidate turned_to_source(Candidate box, const Frame& frame) {
    const float x_scale = (float)frame.source_width / frame.width;
    const float y_scale = (float)frame.source_height / frame.height;
    const float x = ((box.left + box.right) / 2 - frame.left) * x_scale;
    const float y = ((box.top + box.bottom) / 2 - frame.top) * y_scale;
    const float across = cosf(box.angle) * x_scale, down = sinf(box.angle) * y_scale;
    const float longer = sqrtf(across * across + down * down);
    const float width = (box.right - box.left) * longer;
    const float height = (box.bottom - box.top) * x_scale * y_scale / longer;
    box.left = x - width / 2, box.right = x + width / 2;
    box.top = y - height / 2, box.bottom = y + height / 2;
    box.angle = atan2f(down, across);
    return box;
}

// A bit for each member that is kept.
__device__ unsigned survivors_of(const Cover* group, int size) {
    unsigned survivors = 0;
    for (int member = 0; member < size; ++member) {
        const Cover cover = group[member];
        if (!cover.kept_box && !(cover.members & survivors)) survivors |= 1u << member;
    }
    return survivors;
}

extern "C" __global__ void __launch_bounds__(WARP * GROUP)
    suppress(const Frame* frames, const Rules* rules, const Candidate* sorted, Candidate* results,
             int all_items, int capacity, int oriented) {
    const Frame& frame = frames[blockIdx.z];
    const float threshold = rules->iou_threshold;
    const int candidates = frame.candidates, limit = min(rules->max_detections, capacity);
    const int lane = threadIdx.x, member = threadIdx.y;
    results += blockIdx.z * (1 + capacity);
    Candidate* kept = results + 1;
    const auto covers = [=](const Candidate& better, const Candidate& box) {
        if (threshold >= 1.f || better.class_id != box.class_id) return false;
        return (oriented ? gaussian_overlap(better, box) : overlap(better, box)) > threshold;
    };

    __shared__ Cover cover_of[GROUP];
    __shared__ int newly_kept;
    int count = 0;
    for (int first = 0; first < candidates && count <= limit; first += GROUP) {
        const Candidate* group = sorted + blockIdx.z * all_items + first;
        const int size = min(GROUP, candidates - first);
        if (member < size) {
            const Candidate box = group[member];
            const bool by_member = lane < member && covers(group[lane], box);
            bool by_kept = false;
            for (int i = lane; i < count; i += WARP) by_kept |= covers(kept[i], box);
            const Cover cover = {__ballot_sync(~0u, by_member), __any_sync(~0u, by_kept) != 0};
            if (lane == 0) cover_of[member] = cover;
        }
        __syncthreads();
        if (member == 0) {
            const unsigned survivors = survivors_of(cover_of, size);
            const int place = count + __popc(survivors & ((1u << lane) - 1));
            if ((survivors >> lane & 1) && place < limit) kept[place] = group[lane];
            if (lane == 0) newly_kept = __popc(survivors);
        }
        __syncthreads();
        count += newly_kept;
    }
    for (int i = member * WARP + lane; i < min(count, limit); i += WARP * GROUP)
        kept[i] = oriented ? turned_to_source(kept[i], frame) : to_source(kept[i], frame);
    if (member + lane == 0) *(Summary*)results = {min(count, limit), count > limit, frame.faults};
}
