// dst = activation(alpha * sum(a * b) + beta * c), over a slice of the taps and channels.
// An invocation keeps TILE_ROWS rows of a strip of four columns in registers. It uses no local memory,
// which on Mali is ordinary memory. With INDIRECT, an indirection buffer locates each tap's rows of `a`.

#if INDIRECT
#define TABLE INPUT(4, Table, int, table)
#define IF_INSIDE(r, value, zero) (inside[r] ? (value) : (zero))
#else
#define TABLE
#define IF_INSIDE(r, value, zero) (value)
#endif

#define TAKE_PIXEL(row) int n = (row); PEEL(x, n, SHAPE(3)); PEEL(y, n, SHAPE(2))
#define PIXEL_START(STEP) (group * STEP(0) + n * STEP(1) + y * STEP(2) + x * STEP(3))
#define EACH_ROW(r) UNROLL for (int r = 0; r < TILE_ROWS; r++)

KERNEL(INPUT(0, Left, float, a) INPUT(1, Right, vec4, b) INPUT(2, Addend, uint, c)
       OUTPUT(3, Dst, uint, dst) TABLE) {
    TAKE_ITEM(group);
    int rows = SHAPE(1) * SHAPE(2) * SHAPE(3), strips = (SHAPE(4) + 3) / 4;
    PEEL(strip, group, strips);
    PEEL(tile, group, (rows + TILE_ROWS - 1) / TILE_ROWS);

    vec4 sums[TILE_ROWS];
    EACH_ROW(r) sums[r] = splat(0.0f);

    for (int tap = FIRST_TAP; tap < END_TAP; tap++) {
        int start[TILE_ROWS];
#if INDIRECT
        bool inside[TILE_ROWS];
        EACH_ROW(r) {
            int offset = table[TABLE_START + (tile * TAPS + tap) * TILE_ROWS + r];
            inside[r] = offset >= 0;
            start[r] = A_START + max(offset, 0);
        }
#else
        EACH_ROW(r) {  // rows beyond the last repeat it, and are not stored
            TAKE_PIXEL(min(tile * TILE_ROWS + r, rows - 1));
            start[r] = A_START + PIXEL_START(A_STEP);
        }
#endif
        int k = FIRST_CHANNEL;
        int weight = B_START / 4 + ((group * TAPS + tap) * CHANNELS + k) * strips + strip;
        for (; k + 4 <= END_CHANNEL; k += 4) {
            vec4 b0 = b[weight], b1 = b[weight + strips];
            vec4 b2 = b[weight + 2 * strips], b3 = b[weight + 3 * strips];
            EACH_ROW(r) {
                vec4 inputs = LOAD4(a, start[r] + k);
                inputs = IF_INSIDE(r, inputs, splat(0.0f));
                sums[r] += inputs.x * b0;
                sums[r] += inputs.y * b1;
                sums[r] += inputs.z * b2;
                sums[r] += inputs.w * b3;
            }
            weight += 4 * strips;
        }
        for (; k < END_CHANNEL; k++) {
            vec4 b0 = b[weight];
            EACH_ROW(r) sums[r] += IF_INSIDE(r, a[start[r] + k], 0.0f) * b0;
            weight += strips;
        }
    }

    // The loops below are not unrolled, or the activations would be compiled once for each element.
    float totals[4 * TILE_ROWS];
    EACH_ROW(r) {
        totals[4 * r] = sums[r].x;
        totals[4 * r + 1] = sums[r].y;
        totals[4 * r + 2] = sums[r].z;
        totals[4 * r + 3] = sums[r].w;
    }
    int end_row = min(rows, (tile + 1) * TILE_ROWS), end_column = min(SHAPE(4), 4 * strip + 4);
    for (int row = tile * TILE_ROWS; row < end_row; row++) {
        TAKE_PIXEL(row);
        for (int column = 4 * strip; column < end_column; column++) {
            float value = as_float(ALPHA) * totals[4 * (row - tile * TILE_ROWS) + column - 4 * strip];
            int addend = C_START + PIXEL_START(C_STEP) + column * C_STEP(4);
            if (HAS_C != 0) value += as_float(BETA) * LOAD(c, C_SIZE, addend);
            value = activate(value, ACTIVATION(0), as_float(ACTIVATION(1)), as_float(ACTIVATION(2)));
            STORE(dst, DST_SIZE, DST_START + PIXEL_START(DST_STEP) + column * DST_STEP(4), value);
        }
    }
}
