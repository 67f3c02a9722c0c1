// Kernels are written once, in what OpenCL C and GLSL ES have in common plus each dialect's prelude.
// Names in capitals that no file defines are run-time arguments: see gpu/device.py.

// `size` is an element's bytes: 2 for F16 and 4 for F32.
#define LOAD(tensor, size, i) ((size) == 2 ? LOAD_HALF(tensor, i) : as_float(tensor[i]))
#define STORE(tensor, size, i, x) \
    if ((size) == 2) { STORE_HALF(tensor, i, x); } else { tensor[i] = as_uint(x); }

// Which item of the whole job this invocation does. A job may be split over several launches.
#define TAKE_ITEM(item) \
    if (INVOCATION >= ITEM_COUNT) return; \
    int item = FIRST_ITEM + INVOCATION

// Take the fastest axis off a flat index.
#define PEEL(index, flat_index, extent) int index = flat_index % (extent); flat_index /= (extent)

// (a b + 2^30) >> 31, without 64-bit integers.
int rounding_high_product(int a, int b) {
    uint low = as_uint(a) * as_uint(b);
    return as_int((as_uint(mul_hi(a, b)) << 1) + (((low >> 30) + 1u) >> 1));
}
