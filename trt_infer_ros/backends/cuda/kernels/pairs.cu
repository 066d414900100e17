// An end-to-end model's choice: its best `limit` pairs of an item and a class, over all levels.
// Each kernel runs for every level before the next one starts. Mirrors models/heads/best_pairs.py.

// How many of `ranks` are over `mine`. It stops counting at about `limit`.
__device__ int place_among(const Rank* ranks, int count, Rank mine, int limit) {
    constexpr int RUN = 16;  // of loads that need not wait for each other
    int place = 0;
    for (int first = 0; first < count && place < limit; first += RUN) {
#pragma unroll
        for (int n = first; n < first + RUN; ++n) place += n < count && ranks[n] > mine;
    }
    return place;
}

__device__ bool is_in_level(int item, const Level& level) {
    return item >= level.first_item && item < level.first_item + level.rows * level.columns;
}

__device__ Item item_at(const Tensor& tensor, int item, const Level& level) {
    const int cell = item - level.first_item;
    return {tensor, (int)blockIdx.z, cell / level.columns, cell % level.columns};
}

// Lists the items whose best class passes the lowest threshold: a thread for each item.
extern "C" __global__ void list_items(Frame* frames, const Rules* rules, Rank* items, Tensor scores,
                                      Level level) {
    const int item = level.first_item + blockIdx.x * blockDim.x + threadIdx.x;
    if (!is_in_level(item, level)) return;
    Frame& frame = frames[blockIdx.z];
    int class_id;
    const float score = best_score(item_at(scores, item, level), level, class_id);
    if (isnan(score)) atomicOr(&frame.faults, FAULT_NOT_A_NUMBER);
    if (!(score > rules->score_threshold)) return;
    items[blockIdx.z * level.all_items + atomicAdd(&frame.items, 1)] = rank_of(score, item);
}

// Lists the classes of the best items, as no other can hold a best pair: a thread for each listed.
extern "C" __global__ void list_pairs(Frame* frames, const Rules* rules, const Rank* items,
                                      Rank* pairs, Tensor scores, Level level, int limit,
                                      int every_class) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    Frame& frame = frames[blockIdx.z];
    if (index >= frame.items) return;
    items += blockIdx.z * level.all_items;
    pairs += blockIdx.z * limit * level.classes;
    const int item = item_of(items[index]);
    if (!is_in_level(item, level)) return;
    if (place_among(items, frame.items, items[index], limit) >= limit) return;

    const Item logits = item_at(scores, item, level);
    int best_class = 0;
    if (!every_class) best_score(logits, level, best_class);
    const int end = every_class ? level.classes : best_class + 1;
    for (int class_id = best_class; class_id < end; ++class_id) {
        const float score = sigmoid(logits[class_id]);
        if (score > rules->score_threshold)
            pairs[atomicAdd(&frame.pairs, 1)] = rank_of(score, item * level.classes + class_id);
    }
}

// Makes candidates of the best pairs that pass the rules: a thread for each listed pair.
extern "C" __global__ void decode_pairs(Frame* frames, const float* thresholds, const Rank* pairs,
                                        Candidate* candidates, Rank* ranks, Tensor boxes,
                                        Tensor angles, Level level, int limit) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    Frame& frame = frames[blockIdx.z];
    if (index >= frame.pairs) return;
    pairs += blockIdx.z * limit * level.classes;
    const int item = item_of(pairs[index]) / level.classes;
    const int class_id = item_of(pairs[index]) % level.classes;
    const float score = score_of(pairs[index]);
    if (!is_in_level(item, level) || !(score > thresholds[class_id])) return;
    const int place = place_among(pairs, frame.pairs, pairs[index], limit);
    if (place >= limit) return;

    Candidate found;
    if (!read_box(item_at(boxes, item, level), item_at(angles, item, level), level, frame, found))
        return;
    found.score = score;
    found.class_id = class_id;
    found.anchor = item;
    candidates[blockIdx.z * limit + place] = found;
    ranks[blockIdx.z * limit + atomicAdd(&frame.candidates, 1)] = rank_of(score, place);
}
