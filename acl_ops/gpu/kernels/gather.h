// The index map: copies bits, or converts between F16 and F32, and gives 0 where a bound fails.

KERNEL(INPUT(0, Src, uint, src) OUTPUT(1, Dst, uint, dst)) {
    TAKE_SEGMENT(count);
    int from = SRC_START + SEGMENT_START(SRC_STEP), to = DST_START + SEGMENT_START(DST_STEP);
    int y = Y_START + SEGMENT_START(Y_STEP), x = X_START + SEGMENT_START(X_STEP);
    for (int i = 0; i < count; i++) {
        bool inside = y >= 0 && y < Y_LIMIT && x >= 0 && x < X_LIMIT;
        if (SRC_SIZE == DST_SIZE) {
            uint bits = 0u;
            if (inside) bits = LOAD_BITS(src, SRC_SIZE, from);
            STORE_BITS(dst, DST_SIZE, to, bits);
        } else {
            float value = 0.0f;
            if (inside) value = LOAD(src, SRC_SIZE, from);
            STORE(dst, DST_SIZE, to, value);
        }
        from += SRC_STEP(5);
        to += DST_STEP(5);
        y += Y_STEP(5);
        x += X_STEP(5);
    }
}
