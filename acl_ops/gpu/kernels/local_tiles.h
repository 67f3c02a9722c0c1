// For a GPU with local memory of its own. A work-group is 16 invocations across and 8 down, and stages 16
// terms at a time there while it fetches the next 16. An invocation sums TILE_ROWS rows of 4 * STRIPS
// columns. Those lie 16 apart, so that neighbours read and write adjacent memory.

#define ROW_QUADS (TILE_ROWS / 4)
#define A_PITCH (8 * ROW_QUADS + 1)  // odd, so that the 16 terms lie in different banks
#define STAGING LOCAL NUMBER4 staged_a[16 * A_PITCH]; LOCAL NUMBER4 staged_b[16 * 16 * STRIPS];

// Term `term + across` of this invocation's rows, and terms `term + down` and 8 later of its columns.
#define FETCH(term) { \
    int k = (term) + across, tap = k / CHANNELS, ky = tap / WIDTH; \
    int dy = ky * DILATION_Y, dx = (tap - ky * WIDTH) * DILATION_X; \
    int shift = offset_of(A_START + k - tap * CHANNELS, dy, A_STEP(2), dx, A_STEP(3)); \
    EACH(r, TILE_ROWS) { \
        next_a[r] = ZERO; \
        if (k < end_term && IS_INSIDE(r, dy, dx)) next_a[r] = a[as_int(as_uint(origin[r]) + as_uint(shift))]; \
    } \
    EACH(h, 2) EACH(j, 4 * STRIPS) { \
        int own = (term) + down + 8 * h; \
        next_b[4 * STRIPS * h + j] = ZERO; \
        if (own < end_term && first_column + 16 * j < COLUMNS) \
            next_b[4 * STRIPS * h + j] = b[weights + own * PACKED_WIDTH + 16 * j]; \
    } \
}

OUTSIDE_KERNEL(STAGING)
KERNEL(INPUT(0, Left, NUMBER, a) INPUT(1, Right, NUMBER, b) ARRAYS) {
    INSIDE_KERNEL(STAGING)
    int group = FIRST_ITEM / 128 + WORK_GROUP, across = LOCAL_INVOCATION % 16, down = LOCAL_INVOCATION / 16;
    PEEL(panel, group, (COLUMNS + 64 * STRIPS - 1) / (64 * STRIPS));
    PEEL(block, group, (ROWS + 8 * TILE_ROWS - 1) / (8 * TILE_ROWS));
    int first_row = (8 * block + down) * TILE_ROWS, first_column = 64 * STRIPS * panel + across;
    int weights = B_START + group % GROUPS * TAPS * CHANNELS * PACKED_WIDTH + first_column;
    TAKE_TERMS(first_term, end_term);
    LOCATE_ROWS(first_row)

    NUMBER4 sums[TILE_ROWS * STRIPS];
    NUMBER next_a[TILE_ROWS], next_b[8 * STRIPS];
    EACH(i, TILE_ROWS * STRIPS) sums[i] = SPLAT(ZERO);
    FETCH(first_term)
    for (int term = first_term; term < end_term; term += 16) {
        EACH(q, ROW_QUADS) staged_a[across * A_PITCH + down * ROW_QUADS + q] = LOAD4_PRIVATE(next_a, 4 * q);
        EACH(h, 2) EACH(s, STRIPS)
            staged_b[((down + 8 * h) * STRIPS + s) * 16 + across] = LOAD4_PRIVATE(next_b, 4 * (STRIPS * h + s));
        BARRIER;
        FETCH(term + 16)
        EACH(k, 16) EACH(q, ROW_QUADS) {
            NUMBER4 inputs = staged_a[k * A_PITCH + down * ROW_QUADS + q];
            EACH(s, STRIPS) {
                NUMBER4 columns = staged_b[(k * STRIPS + s) * 16 + across];
                sums[4 * q * STRIPS + s] += inputs.x * columns;
                sums[(4 * q + 1) * STRIPS + s] += inputs.y * columns;
                sums[(4 * q + 2) * STRIPS + s] += inputs.z * columns;
                sums[(4 * q + 3) * STRIPS + s] += inputs.w * columns;
            }
        }
        BARRIER;
    }

    // Rows move up through the registers, which an index that varies would put into memory.
    TAKE_PIXEL(first_row);
    for (int row = first_row; row < min(ROWS, first_row + TILE_ROWS); row++) {
        TOTAL totals[4 * STRIPS];
        EACH(s, STRIPS) {
            totals[4 * s] = sums[s].x;
            totals[4 * s + 1] = sums[s].y;
            totals[4 * s + 2] = sums[s].z;
            totals[4 * s + 3] = sums[s].w;
        }
        EACH(i, (TILE_ROWS - 1) * STRIPS) sums[i] = sums[i + STRIPS];
        EACH(j, 4 * STRIPS) {
            int column = first_column + 16 * j;
            TOTAL total = totals[j];
            if (column < COLUMNS) {
                FORMULA;
            }
        }
        if (++x == SHAPE(3)) {
            x = 0;
            if (++y == SHAPE(2)) { y = 0; n++; }
        }
    }
}
