// The GLSL ES dialect of the kernels in gpu/kernels. Buffers hold 32-bit words and nothing narrower.

precision highp float;
precision highp int;
layout(local_size_x = GROUP_SIZE) in;

layout(location = 0) uniform ivec4 arguments[ARGUMENT_COUNT / 4];
#define ARGUMENT(i) arguments[(i) / 4][(i) % 4]

#define INPUT(slot, Block, type, name) layout(std430, binding = slot) readonly buffer Block { type name[]; };
#define OUTPUT(slot, Block, type, name) layout(std430, binding = slot) buffer Block { type name[]; };
#define KERNEL(buffers) buffers void main()
#define INVOCATION int(gl_GlobalInvocationID.x)
#define WORK_GROUP int(gl_WorkGroupID.x)
#define LOCAL_INVOCATION int(gl_LocalInvocationID.x)
#define LOCAL shared
#define OUTSIDE_KERNEL(declarations) declarations
#define INSIDE_KERNEL(declarations)
#define BARRIER memoryBarrierShared(); barrier()
#define UNROLL

#define fabs abs
#define rint roundEven
#define rsqrt inversesqrt
#define convert_int int
#define convert_float float
#define AS_NUMBER NUMBER
#define SPLAT NUMBER4
#define LOAD4_PRIVATE LOAD4
#define LOAD4(tensor, i) NUMBER4(tensor[i], tensor[(i) + 1], tensor[(i) + 2], tensor[(i) + 3])

float as_float(uint bits) { return uintBitsToFloat(bits); }
float as_float(int bits) { return intBitsToFloat(bits); }
uint as_uint(float x) { return floatBitsToUint(x); }
uint as_uint(int x) { return uint(x); }
int as_int(float x) { return floatBitsToInt(x); }
int as_int(uint x) { return int(x); }

int mul_hi(int a, int b) {
    int high, low;
    imulExtended(a, b, high, low);
    return high;
}

int word_of(int size, int i) { return i >> (2 - size / 2); }
int shift_of(int size, int i) { return 8 * (((i & 3) * size) & 3); }
uint low_bytes(uint word, int size) { return word & (0xFFFFFFFFu >> (32 - 8 * size)); }
uint field(uint word, int size, int i) { return low_bytes(word >> shift_of(size, i), size); }

// The rest of a word may be another invocation's, or not the tensor's at all, so only our bits are flipped.
#define LOAD_BITS(tensor, size, i) field(tensor[word_of(size, i)], size, i)
#define STORE_BITS(tensor, size, i, bits) \
    if ((size) == 4) tensor[i] = bits; \
    else atomicXor(tensor[word_of(size, i)], low_bytes(LOAD_BITS(tensor, size, i) ^ (bits), size) << shift_of(size, i))

// Rounds to nearest, ties to even, which packHalf2x16 need not.
uint half_bits(float x) {
    uint magnitude = as_uint(x) & 0x7FFFFFFFu;
    uint normal = (magnitude - 0x38000000u + 0xFFFu + ((magnitude >> 13) & 1u)) >> 13;
    uint subnormal = uint(roundEven(min(abs(x), 1.0) * 16777216.0));
    uint bits = magnitude < 0x38800000u ? subnormal : min(normal, 0x7C00u);
    return (magnitude > 0x7F800000u ? 0x7E00u : bits) | ((as_uint(x) >> 16) & 0x8000u);
}

#define LOAD_HALF(tensor, i) unpackHalf2x16(LOAD_BITS(tensor, 2, i)).x
#define STORE_HALF(tensor, i, x) uint rounded = half_bits(x); STORE_BITS(tensor, 2, i, rounded)

// The built-in may take a difference of exponentials, which loses the digits of a small result.
float accurate_tanh(float x) {
    float s = x * x;
    return abs(x) < 0.0625 ? x + x * (s * (s * (2.0 / 15.0) - 1.0 / 3.0)) : tanh(x);
}
#define tanh accurate_tanh

// GLSL has none. Near 0 the Maclaurin series; elsewhere Abramowitz and Stegun's 7.1.26, good to 1.5e-7.
float erf(float x) {
    float s = x * x, t = 1.0 / (1.0 + 0.3275911 * abs(x));
    float series = 1.0 - s * (1.0 / 3.0 - s * (0.1 - s * (1.0 / 42.0 - s * (1.0 / 216.0 - s / 1320.0))));
    float tail = 1.421413741 - t * (1.453152027 - t * 1.061405429);
    tail = t * (0.254829592 - t * (0.284496736 - t * tail));
    return s < 0.25 ? 1.1283791671 * x * series : sign(x) * (1.0 - tail * exp(-s));
}
