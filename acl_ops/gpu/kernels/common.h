// Kernels are written once, in what OpenCL C and GLSL ES have in common plus each dialect's prelude.
// Names in capitals that no file defines are run-time arguments: see gpu/device.py.
// SIZE is an element's bytes. In arithmetic, 2 is F16 and 4 is F32.

#define LOAD(tensor, size, i) ((size) == 2 ? LOAD_HALF(tensor, i) : as_float(tensor[i]))
#define STORE(tensor, size, i, x) \
    if ((size) == 2) { STORE_HALF(tensor, i, x); } else { tensor[i] = as_uint(x); }

// Which item of the whole job this invocation does. A job may be split over several launches.
#define TAKE_ITEM(item) \
    if (INVOCATION >= ITEM_COUNT) return; \
    int item = FIRST_ITEM + INVOCATION

// Take the fastest axis off a flat index.
#define PEEL(index, flat_index, extent) int index = flat_index % (extent); flat_index /= (extent)

// The index-map and element-wise kernels do SEGMENT elements of the last of six axes.
#define TAKE_SEGMENT(count) \
    TAKE_ITEM(item); \
    PEEL(segment, item, (SHAPE(5) + SEGMENT - 1) / SEGMENT); \
    PEEL(i4, item, SHAPE(4)); PEEL(i3, item, SHAPE(3)); PEEL(i2, item, SHAPE(2)); PEEL(i1, item, SHAPE(1)); \
    int i5 = segment * SEGMENT; \
    int count = min(SEGMENT, SHAPE(5) - i5)
#define SEGMENT_START(STEP) \
    (item * STEP(0) + i1 * STEP(1) + i2 * STEP(2) + i3 * STEP(3) + i4 * STEP(4) + i5 * STEP(5))

// NaN passes through, where the device lets it.
float limit(float x, float low, float high) {
    x = x <= low ? low : x;
    return x >= high ? high : x;
}

// factor / (1 + e^-x), with no overflow.
float times_logistic(float factor, float x) {
    float small = exp(-limit(fabs(x), 0.0f, 110.0f));
    return (x >= 0.0f ? factor : factor * small) / (1.0f + small);
}

// Arguments are limited to where the result still changes, since built-ins may give inf / inf beyond.
float activate(float x, int function, float a, float b) {
    if (function == IDENTITY) return x;
    if (function == RELU) return x <= 0.0f ? 0.0f : x;  // a negative denormal may compare equal to 0
    if (function == BOUNDED_RELU) return limit(x, 0.0f, a);
    if (function == LU_BOUNDED_RELU) return limit(x, b, a);
    if (function == LEAKY_RELU) return x > 0.0f ? x : a * x;
    if (function == ABS) return fabs(x);
    if (function == SQUARE) return x * x;
    if (function == SQRT) return sqrt(x);
    if (function == LINEAR) return a * x + b;
    if (function == HARD_SWISH) return x * limit(x + 3.0f, 0.0f, 6.0f) / 6.0f;
    if (function == LOGISTIC) return times_logistic(1.0f, x);
    if (function == SWISH) return times_logistic(x, a * x);
    if (function == TANH) return a * tanh(limit(b * x, -10.0f, 10.0f));
    if (function == GELU) return 0.5f * x * (1.0f + erf(limit(x * 0.70710678f, -10.0f, 10.0f)));
    float power = exp(limit(x, -110.0f, 20.0f));
    if (function == ELU) return x >= 0.0f ? x : a * (power - 1.0f);
    return x > 20.0f ? x : log(1.0f + power);  // SOFT_RELU
}
