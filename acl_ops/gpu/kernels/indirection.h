// table[tile, tap, row] = the offset of the pixel that the tap reads, or -1 outside the image.

KERNEL(OUTPUT(0, Table, int, table)) {
    TAKE_ITEM(item);
    int entry = TABLE_START + item;
    PEEL(row, item, TILE_ROWS);
    PEEL(kx, item, WIDTH);
    PEEL(ky, item, HEIGHT);
    int n = item * TILE_ROWS + row;
    PEEL(x, n, OUTPUT_SHAPE(2));
    PEEL(y, n, OUTPUT_SHAPE(1));
    y = y * STRIDE_Y - TOP + ky * DILATION_Y;
    x = x * STRIDE_X - LEFT + kx * DILATION_X;
    bool inside = n < IMAGE_SHAPE(0) && y >= 0 && y < IMAGE_SHAPE(1) && x >= 0 && x < IMAGE_SHAPE(2);
    table[entry] = inside ? n * IMAGE_STEP(0) + y * IMAGE_STEP(1) + x * IMAGE_STEP(2) : -1;
}
