// After a ReLU, a channel is often zero in all pixels of a tile. A 1x1 layer of floats lists each
// tile's other channels once, and every panel then multiplies only those.

// A list has its length, the channels, and room to spare.
INLINE int64_t list_pitch(const struct step *s) { return s->channels + LIST_SPARE; }

// A bit for each lane that has any.
INLINE unsigned nonzero_lanes(ints x) {
#if LANES == 16
  return _mm512_test_epi32_mask((native)x, (native)x);
#elif LANES == 8
  return _mm256_movemask_ps((floats)(x == 0)) ^ 255;
#else
  const ints bits = (x != 0) & (ints){1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
#endif
}

INLINE void list_channels(const char *const *pixels, int rows, int channels, uint16_t *list) {
  // For each four bits, the places of those that are set, in 16 bits each, and their number.
  static const uint64_t places[] = {
      0, 0,       1,       0x10000,     2,       0x20000,     0x20001,     0x200010000,
      3, 0x30000, 0x30001, 0x300010000, 0x30002, 0x300020000, 0x300020001, 0x3000200010000};
  static const uint8_t counts[] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};
  const char *own[TILE_ROWS];
  uint16_t *next = list + 1;
  uint64_t bases = 0;
  UNROLLED (int row = 0; row < TILE_ROWS; row++) own[row] = pixels[row < rows ? row : 0];
  for (int64_t at = 0; at < channels; at += LANES) {
    ints all = {0};
    UNROLLED (int row = 0; row < TILE_ROWS; row++) all |= *(const ints *)(own[row] + 4 * at);
    unsigned bits = nonzero_lanes(all);
    UNROLLED (int four = 0; four < LANES / 4; four++, bits >>= 4, bases += 0x4000400040004) {
      const uint64_t found = bases + places[bits & 15];
      memcpy(next, &found, sizeof found);
      next += counts[bits & 15];
    }
  }
  while (next > list + 1 && next[-1] >= channels) next--;
  *list = next - list - 1;
}

// Lists the channels of tiles of `rows` pixels, and then of `short_tiles` with one less. Returns
// whether they are worth using, and gives up early if the first two tiles say no.
OUT_OF_LINE int find_zeros(const struct step *s, const char *const *pixels, int tiles, int rows,
                           int short_tiles, uint16_t *lists) {
  const int channels = s->channels;
  int64_t listed = 0;
  for (int tile = 0; tile < tiles; tile++, lists += list_pitch(s)) {
    const int own = rows - (tile >= tiles - short_tiles);
    list_channels(pixels, own, channels, lists);
    pixels += own, listed += *lists;
    if (tile == 1 && listed > 2 * channels - channels / 8) return 0;
  }
  return listed < (int64_t)tiles * (channels - channels / 16);
}
