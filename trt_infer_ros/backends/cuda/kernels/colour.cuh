// One pixel of any encoding as 8-bit RGB, with the arithmetic of OpenCV's conversions.

// Mirrors images/encodings.py, which also says what the offsets mean for each.
enum Packing { INTERLEAVED, YUV422, YUV420_PLANES, YUV444_PLANES, BAYER };

struct Rgb {
    int level[3];
};

// A 16-bit sample is read as two bytes: it may have either order, and an odd address.
__device__ int sample(const Frame& frame, int row, int column, int channel = 0) {
    const unsigned char* bytes = frame.pixels + row * frame.step + column * frame.pixel_bytes +
                                 channel * frame.sample_bytes;
    if (frame.sample_bytes == 1) return bytes[0];
    const int value = bytes[!frame.big_endian] << 8 | bytes[frame.big_endian];
    return fminf(rintf(value * frame.to_8_bits), 255.f);
}

__device__ int saturated(int fixed_point) { return min(max(fixed_point >> 20, 0), 255); }

__device__ Rgb from_yuv(const YuvFactors& by, int y, int u, int v) {
    const int luma = max(y - by.black, 0) * by.luma + (1 << 19);
    u -= 128, v -= 128;
    return {saturated(luma + by.red_v * v), saturated(luma + by.green_u * u + by.green_v * v),
            saturated(luma + by.blue_u * u)};
}

__device__ Rgb from_yuv422(const Frame& frame, int row, int column) {
    const int* at = frame.offsets;
    const int pair = column & ~1;
    return from_yuv(frame.yuv, sample(frame, row, column, at[0]), sample(frame, row, pair, at[1]),
                    sample(frame, row, pair, at[2]));
}

__device__ Rgb from_planes(const Frame& frame, int row, int column, int shift) {
    const unsigned char* plane = frame.pixels + frame.rows * frame.step;
    const unsigned char* chroma =
        plane + (row >> shift) * (2 * frame.step >> shift) + 2 * (column >> shift);
    return from_yuv(frame.yuv, sample(frame, row, column), chroma[frame.offsets[1]],
                    chroma[frame.offsets[2]]);
}

// Bilinear. A pixel on the border repeats the one inside it.
__device__ Rgb from_bayer(const Frame& frame, int row, int column) {
    row = min(max(row, 1), frame.rows - 2);
    column = min(max(column, 1), frame.columns - 2);
    const bool red_row = (row & 1) == frame.offsets[0];
    const bool red_column = (column & 1) == frame.offsets[1];
    const int own = sample(frame, row, column);
    const int across = sample(frame, row, column - 1) + sample(frame, row, column + 1);
    const int down = sample(frame, row - 1, column) + sample(frame, row + 1, column);
    if (red_row != red_column) {
        const int beside = (across + 1) >> 1, above = (down + 1) >> 1;
        return red_row ? Rgb{beside, own, above} : Rgb{above, own, beside};
    }
    const int corners = sample(frame, row - 1, column - 1) + sample(frame, row - 1, column + 1) +
                        sample(frame, row + 1, column - 1) + sample(frame, row + 1, column + 1);
    const int green = (across + down + 2) >> 2, opposite = (corners + 2) >> 2;
    return red_row ? Rgb{own, green, opposite} : Rgb{opposite, green, own};
}

__device__ Rgb pixel(const Frame& frame, int row, int column) {
    if (frame.packing == YUV422) return from_yuv422(frame, row, column);
    if (frame.packing == YUV420_PLANES) return from_planes(frame, row, column, 1);
    if (frame.packing == YUV444_PLANES) return from_planes(frame, row, column, 0);
    if (frame.packing == BAYER) return from_bayer(frame, row, column);
    const int* at = frame.offsets;
    return {sample(frame, row, column, at[0]), sample(frame, row, column, at[1]),
            sample(frame, row, column, at[2])};
}
