// Built twice, with a NAME and a frame of SIZE bytes, to the same code at the same offsets.
void NAME(void (*wait)(void)) {
    volatile char frame[SIZE];
    frame[0] = 0;
    wait();
    frame[1] = frame[0];
}
