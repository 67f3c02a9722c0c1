// What the two contractions share. Each sums a * b over one share of the terms, which run over the taps
// and then the channels, and runs a formula on each `total`. The formula's `group` counts the shares too.

#define ROWS (SHAPE(1) * SHAPE(2) * SHAPE(3))
#define COLUMNS SHAPE(4)
#define PACKED_WIDTH ((COLUMNS + 3) / 4 * 4)
#define ZERO AS_NUMBER(0)
#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)
#define TAKE_PIXEL(row) int n = (row); PEEL(x, n, SHAPE(3)); PEEL(y, n, SHAPE(2))
#define TAKE_TERMS(first, end) \
    int first = group / GROUPS * SHARE; \
    int end = min(TAPS * CHANNELS, first + SHARE)

// Where the window of each row starts. Rows beyond the last repeat it, and are not stored.
#define LOCATE_ROWS(first_row) \
    int origin[TILE_ROWS], top[TILE_ROWS], left[TILE_ROWS]; \
    EACH(r, TILE_ROWS) { \
        TAKE_PIXEL(min((first_row) + r, ROWS - 1)); \
        top[r] = y * STRIDE_Y - TOP; \
        left[r] = x * STRIDE_X - LEFT; \
        origin[r] = offset_of(group % GROUPS * A_STEP(0) + n * A_STEP(1), top[r], A_STEP(2), left[r], A_STEP(3)); \
    }
#define IS_INSIDE(r, dy, dx) \
    (as_uint(top[r] + dy) < as_uint(IMAGE_HEIGHT) && as_uint(left[r] + dx) < as_uint(IMAGE_WIDTH))

// Far out in the padding it may wrap around, and wraps back for the taps that are inside.
int offset_of(int start, int y, int y_step, int x, int x_step) {
    return as_int(as_uint(start) + as_uint(y) * as_uint(y_step) + as_uint(x) * as_uint(x_step));
}
