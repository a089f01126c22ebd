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

// For each byte, the places of the bits that are set, a byte each, and their number.
#define PLACE(bits, at) \
  ((uint64_t)((bits) >> at & 1) * at << 8 * __builtin_popcount((bits) & ((1 << at) - 1)))
#define PLACES(b) \
  PLACE(b, 1) | PLACE(b, 2) | PLACE(b, 3) | PLACE(b, 4) | PLACE(b, 5) | PLACE(b, 6) | PLACE(b, 7)
#define EACH_4(F, b) F(b), F(b + 1), F(b + 2), F(b + 3)
#define EACH_16(F, b) EACH_4(F, b), EACH_4(F, b + 4), EACH_4(F, b + 8), EACH_4(F, b + 12)
#define EACH_64(F, b) EACH_16(F, b), EACH_16(F, b + 16), EACH_16(F, b + 32), EACH_16(F, b + 48)
#define EACH_BYTE(F) EACH_64(F, 0), EACH_64(F, 64), EACH_64(F, 128), EACH_64(F, 192)
static const uint64_t bit_places[] = {EACH_BYTE(PLACES)};
static const uint8_t bit_counts[] = {EACH_BYTE(__builtin_popcount)};

INLINE void list_channels(const char *const *pixels, int rows, int channels, uint16_t *list) {
  typedef uint8_t bytes __attribute__((vector_size(8)));
  typedef uint16_t eight __attribute__((vector_size(16), aligned(2), may_alias));
  const char *own[TILE_ROWS];
  uint16_t *next = list + 1;
  eight bases = {0};
  UNROLLED (int row = 0; row < TILE_ROWS; row++) own[row] = pixels[row < rows ? row : 0];
  for (int64_t at = 0; at < channels; at += LANES) {
    ints all = {0};
    UNROLLED (int row = 0; row < TILE_ROWS; row++) all |= *(const ints *)(own[row] + 4 * at);
    unsigned bits = nonzero_lanes(all);
    UNROLLED (int lane = 0; lane < LANES; lane += 8, bits >>= 8, bases += LANES < 8 ? LANES : 8) {
      *(eight *)next = bases + __builtin_convertvector((bytes)bit_places[bits & 255], eight);
      next += bit_counts[bits & 255];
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
