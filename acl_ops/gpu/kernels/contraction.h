// Sums a * b over a slice of the taps and channels, and runs a formula on each `total`.
// An invocation keeps TILE_ROWS rows of a strip of four columns in registers. It uses no local memory,
// which on Mali is ordinary memory. With INDIRECT, an indirection buffer locates each tap's rows of `a`.

#if INDIRECT
#define TABLE INPUT(2, Table, int, table)
#else
#define TABLE
#endif

#define TAKE_PIXEL(row) int n = (row); PEEL(x, n, SHAPE(3)); PEEL(y, n, SHAPE(2))
#define EACH_ROW(r) UNROLL for (int r = 0; r < TILE_ROWS; r++)
#define ZERO AS_NUMBER(0)

KERNEL(INPUT(0, Left, NUMBER, a) INPUT(1, Right, NUMBER4, b) TABLE ARRAYS) {
    TAKE_ITEM(group);
    int rows = SHAPE(1) * SHAPE(2) * SHAPE(3), strips = (SHAPE(4) + 3) / 4;
    PEEL(strip, group, strips);
    PEEL(tile, group, (rows + TILE_ROWS - 1) / TILE_ROWS);

    NUMBER4 sums[TILE_ROWS];
    EACH_ROW(r) sums[r] = SPLAT(ZERO);
#if !INDIRECT
    int origin[TILE_ROWS], top[TILE_ROWS], left[TILE_ROWS];
    EACH_ROW(r) {  // rows beyond the last repeat it, and are not stored
        TAKE_PIXEL(min(tile * TILE_ROWS + r, rows - 1));
        origin[r] = group * A_STEP(0) + n * A_STEP(1);
        top[r] = y * STRIDE_Y - TOP;
        left[r] = x * STRIDE_X - LEFT;
    }
#endif

    for (int tap = FIRST_TAP; tap < END_TAP; tap++) {
        int start[TILE_ROWS];
        bool inside[TILE_ROWS];
        EACH_ROW(r) {
#if INDIRECT
            int offset = table[TABLE_START + (tile * TAPS + tap) * TILE_ROWS + r];
            inside[r] = offset >= 0;
#else
            int y = top[r] + tap / WIDTH * DILATION_Y, x = left[r] + tap % WIDTH * DILATION_X;
            inside[r] = y >= 0 && y < IMAGE_HEIGHT && x >= 0 && x < IMAGE_WIDTH;
            int offset = origin[r] + y * A_STEP(2) + x * A_STEP(3);
#endif
            start[r] = A_START + (inside[r] ? offset : 0);
        }
        int k = FIRST_CHANNEL;
        int weight = B_START / 4 + ((group * TAPS + tap) * CHANNELS + k) * strips + strip;
        for (; k + 4 <= END_CHANNEL; k += 4) {
            NUMBER4 b0 = b[weight], b1 = b[weight + strips];
            NUMBER4 b2 = b[weight + 2 * strips], b3 = b[weight + 3 * strips];
            EACH_ROW(r) {
                NUMBER4 inputs = LOAD4(a, start[r] + k);
                inputs = inside[r] ? inputs : SPLAT(ZERO);
                sums[r] += inputs.x * b0;
                sums[r] += inputs.y * b1;
                sums[r] += inputs.z * b2;
                sums[r] += inputs.w * b3;
            }
            weight += 4 * strips;
        }
        for (; k < END_CHANNEL; k++) {
            NUMBER4 b0 = b[weight];
            EACH_ROW(r) sums[r] += (inside[r] ? a[start[r] + k] : ZERO) * b0;
            weight += strips;
        }
    }

    // The loops below are not unrolled, or the formula would be compiled once for each element.
    TOTAL totals[4 * TILE_ROWS];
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
            TOTAL total = totals[4 * (row - tile * TILE_ROWS) + column - 4 * strip];
            FORMULA;
        }
    }
}
