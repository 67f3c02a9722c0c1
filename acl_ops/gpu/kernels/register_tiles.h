// An invocation keeps TILE_ROWS rows of a strip of four columns in registers. It uses no local memory,
// which on Mali is ordinary memory. With INDIRECT, an indirection buffer locates each tap's rows of `a`.

#if INDIRECT
#define TABLE INPUT(2, Table, int, table)
#else
#define TABLE
#endif

KERNEL(INPUT(0, Left, NUMBER, a) INPUT(1, Right, NUMBER4, b) TABLE ARRAYS) {
    TAKE_ITEM(group);
    int strips = PACKED_WIDTH / 4;
    PEEL(strip, group, strips);
    PEEL(tile, group, (ROWS + TILE_ROWS - 1) / TILE_ROWS);
    TAKE_TERMS(first_term, end_term);
#if !INDIRECT
    LOCATE_ROWS(tile * TILE_ROWS)
#endif
    NUMBER4 sums[TILE_ROWS];
    EACH(r, TILE_ROWS) sums[r] = SPLAT(ZERO);

    for (int tap = first_term / CHANNELS; tap * CHANNELS < end_term; tap++) {
        int start[TILE_ROWS];
        bool inside[TILE_ROWS];
        int dy = tap / WIDTH * DILATION_Y, dx = tap % WIDTH * DILATION_X;
        EACH(r, TILE_ROWS) {
#if INDIRECT
            int offset = table[TABLE_START + (tile * TAPS + tap) * TILE_ROWS + r];
            inside[r] = offset >= 0;
#else
            int offset = offset_of(origin[r], dy, A_STEP(2), dx, A_STEP(3));
            inside[r] = IS_INSIDE(r, dy, dx);
#endif
            start[r] = A_START + (inside[r] ? offset : 0);
        }
        int k = max(0, first_term - tap * CHANNELS), end = min(CHANNELS, end_term - tap * CHANNELS);
        int weight = B_START / 4 + ((group % GROUPS * TAPS + tap) * CHANNELS + k) * strips + strip;
        for (; k + 4 <= end; k += 4) {
            NUMBER4 b0 = b[weight], b1 = b[weight + strips];
            NUMBER4 b2 = b[weight + 2 * strips], b3 = b[weight + 3 * strips];
            EACH(r, TILE_ROWS) {
                NUMBER4 inputs = LOAD4(a, start[r] + k);
                inputs = inside[r] ? inputs : SPLAT(ZERO);
                sums[r] += inputs.x * b0;
                sums[r] += inputs.y * b1;
                sums[r] += inputs.z * b2;
                sums[r] += inputs.w * b3;
            }
            weight += 4 * strips;
        }
        for (; k < end; k++) {
            NUMBER4 b0 = b[weight];
            EACH(r, TILE_ROWS) sums[r] += (inside[r] ? a[start[r] + k] : ZERO) * b0;
            weight += strips;
        }
    }

    // The loops below are not unrolled, or the formula would be compiled once for each element.
    TOTAL totals[4 * TILE_ROWS];
    EACH(r, TILE_ROWS) {
        totals[4 * r] = sums[r].x;
        totals[4 * r + 1] = sums[r].y;
        totals[4 * r + 2] = sums[r].z;
        totals[4 * r + 3] = sums[r].w;
    }
    int end_row = min(ROWS, (tile + 1) * TILE_ROWS), end_column = min(COLUMNS, 4 * strip + 4);
    for (int row = tile * TILE_ROWS; row < end_row; row++) {
        TAKE_PIXEL(row);
        for (int column = 4 * strip; column < end_column; column++) {
            TOTAL total = totals[4 * (row - tile * TILE_ROWS) + column - 4 * strip];
            FORMULA;
        }
    }
}
