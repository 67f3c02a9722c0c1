// The OpenCL C dialect of the kernels in gpu/kernels. Storing F16 needs no extension.

#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif

typedef struct { int words[ARGUMENT_COUNT]; } Arguments;
#define ARGUMENT(i) arguments.words[i]

#define INPUT(binding, Block, type, name) __global const type* name,
#define OUTPUT(binding, Block, type, name) __global type* name,
#define KERNEL(buffers) __kernel void run(buffers const Arguments arguments)
#define INVOCATION ((int)get_global_id(0))
#define WORK_GROUP ((int)get_group_id(0))
#define LOCAL_INVOCATION ((int)get_local_id(0))
#define LOCAL __local
#define OUTSIDE_KERNEL(declarations)
#define INSIDE_KERNEL(declarations) declarations
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define UNROLL _Pragma("unroll")

#define vec4 float4
#define ivec4 int4
#define AS_NUMBER(x) ((NUMBER)(x))
#define SPLAT(x) ((NUMBER4)(x))
#define LOAD4_PRIVATE(array, i) ((NUMBER4)(array[i], array[(i) + 1], array[(i) + 2], array[(i) + 3]))
#define LOAD4(tensor, i) vload4(0, tensor + (i))

#define LOAD_HALF(tensor, i) vload_half(i, (__global const half*)tensor)
#define STORE_HALF(tensor, i, x) vstore_half_rte(x, i, (__global half*)tensor)

#define LOAD_BITS(tensor, size, i) \
    ((size) == 4 ? tensor[i] : \
     (size) == 2 ? ((__global const ushort*)tensor)[i] : ((__global const uchar*)tensor)[i])
#define STORE_BITS(tensor, size, i, bits) \
    if ((size) == 4) tensor[i] = bits; \
    else if ((size) == 2) ((__global ushort*)tensor)[i] = (ushort)(bits); \
    else ((__global uchar*)tensor)[i] = (uchar)(bits)
