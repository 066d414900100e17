// Compares each patch with each prompt: a thread for each pair. Mirrors models/heads/owlvit.py.

constexpr int EMBEDDING = 512;
constexpr int MOST_PROMPTS = 128;
constexpr float NO_PROMPT = -1e4f;  // the logit of a place that is not in use

// Mirrors PromptDecoder. Neighbouring threads read neighbouring prompts.
struct Prompts {
    float vectors[EMBEDDING][MOST_PROMPTS];
    int count;
};

extern "C" __global__ void match_prompts(const Prompts* prompts, Tensor features, Tensor logits,
                                         int patches) {
    const int prompt = blockIdx.x * blockDim.x + threadIdx.x;
    const int patch = blockIdx.y * blockDim.y + threadIdx.y;
    const int frame = blockIdx.z;
    if (prompt >= MOST_PROMPTS || patch >= patches) return;
    if (prompt >= prompts->count) {
        logits.store(frame, prompt, 0, patch, NO_PROMPT);
        return;
    }

    float product = 0.f;
    float squares = 0.f;
#pragma unroll 8
    for (int channel = 0; channel < EMBEDDING; ++channel) {
        const float value = features.load(frame, channel, 0, patch);
        product += value * prompts->vectors[channel][prompt];
        squares += value * value;
    }
    const float cosine = product / (sqrtf(squares) + 1e-6f);
    const float shift = features.load(frame, EMBEDDING, 0, patch);
    const float scale = features.load(frame, EMBEDDING + 1, 0, patch);
    const float positive_scale = scale > 0.f ? scale + 1.f : expf(scale);
    const float poison = scale * 0.f;  // minus infinity must not pass for a scale of zero
    logits.store(frame, prompt, 0, patch, (cosine + shift) * positive_scale + poison);
}
