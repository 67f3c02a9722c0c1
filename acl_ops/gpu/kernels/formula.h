// The statements of a formula take the place of the last line.

KERNEL(ARRAYS) {
    TAKE_ITEM(item);
    FORMULA;
}
