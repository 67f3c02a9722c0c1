// dst = activation(operation(a, b))

KERNEL(INPUT(0, Left, uint, a) INPUT(1, Right, uint, b) OUTPUT(2, Dst, uint, dst)) {
    TAKE_SEGMENT(count);
    int left = A_START + SEGMENT_START(A_STEP), right = B_START + SEGMENT_START(B_STEP);
    int to = DST_START + SEGMENT_START(DST_STEP);
    for (int i = 0; i < count; i++) {
        float value = LOAD(a, A_SIZE, left + i * A_STEP(5));
        if (OPERATION == ADD) value += LOAD(b, B_SIZE, right + i * B_STEP(5));
        value = activate(value, ACTIVATION(0), as_float(ACTIVATION(1)), as_float(ACTIVATION(2)));
        STORE(dst, DST_SIZE, to + i * DST_STEP(5), value);
    }
}
