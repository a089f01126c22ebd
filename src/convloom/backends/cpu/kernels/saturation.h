// Exact sums from x86's byte product, for processors without VNNI.
//
// vpmaddubsw takes a quarter fewer instructions than products of words, but the sum of each two
// products saturates at 16 bits. That needs two large inputs side by side, which is rare. So a task
// lists the words that have such a pair, and adds to their sums what the saturation took.

// A word of one pixel's window, and the row of weights that it meets.
struct outlier {
  int32_t pixel, row, word;
};

// A task's outliers in the order of their pixels, and what each pixel's sums start from.
struct outliers {
  const struct outlier *first, *end;
  int32_t starts[MOST_BLOCK + TILE_ROWS];
};

#if HAS_BYTE_FORMS
// `pairs` are one span's: for each 32 bytes, a 1 for each that belongs to it, and then the most
// that each two may add up to.
INLINE void find_outliers_of(const struct step *s, const char *const *pixels, int count,
                             struct outlier *list, struct outliers *found, const int form,
                             const int span_count) {
  const int64_t span_bytes = 4 * (int64_t)s->span_words;
  const struct span *const spans = s->spans, *const last = spans + span_count;
  found->first = list;
  for (int pixel = 0; pixel < count; pixel++) {
    const __m256i *pairs = s->pairs;
    __m256i total = {0};
    for (const struct span *span = spans; span < last; span++) {
      const char *const input = pixels[pixel] + span->offset_bytes;
      for (int64_t at = 0; at < span_bytes; at += 32, pairs += 2) {
        const __m256i x = _mm256_loadu_si256((const void *)(input + at));
        __m256i sums = form == UNSIGNED_BYTES ? _mm256_maddubs_epi16(x, pairs[0])
                                              : _mm256_maddubs_epi16(pairs[0], x);
        if (form == SIGNED_BYTES) {
          total = _mm256_add_epi32(total, _mm256_madd_epi16(sums, _mm256_set1_epi16(-128)));
          sums = _mm256_abs_epi16(sums);
        }
        uint32_t over = _mm256_movemask_epi8(_mm256_cmpgt_epi16(sums, pairs[1]));
        if (__builtin_expect(!over, 1)) continue;
        for (over = (over | over >> 2) & 0x11111111; over; over &= over - 1, list++) {
          const int byte = at + __builtin_ctz(over);
          list->pixel = pixel, list->row = 1 + (span - spans) * s->span_words + byte / 4;
          memcpy(&list->word, input + byte, 4);
        }
      }
    }
    if (form == UNSIGNED_BYTES) continue;
    // Here the weights are made unsigned, and this takes their offset out again.
    __m128i half = _mm_add_epi32(_mm256_castsi256_si128(total), _mm256_extracti128_si256(total, 1));
    half = _mm_add_epi32(half, _mm_shuffle_epi32(half, 0x4e));
    found->starts[pixel] = _mm_cvtsi128_si32(_mm_add_epi32(half, _mm_shuffle_epi32(half, 0xb1)));
  }
  found->end = list;
}

OUT_OF_LINE void find_outliers(const struct step *s, const char *const *pixels, int count,
                               char *scratch, struct outliers *found) {
  struct outlier *const list = (void *)(scratch + (int64_t)s->kernel_rows * s->pitch_bytes);
  const int spans = s->span_count;
  if (s->form == SIGNED_BYTES) find_outliers_of(s, pixels, count, list, found, SIGNED_BYTES, spans);
  else if (spans > 1) find_outliers_of(s, pixels, count, list, found, UNSIGNED_BYTES, spans);
  else find_outliers_of(s, pixels, count, list, found, UNSIGNED_BYTES, 1);
}

INLINE native byte_pairs(int form, int32_t word, native weights) {
  const native x = (native)splat_int(word);
  return form == UNSIGNED_BYTES ? X86(maddubs_epi16)(x, weights) : X86(maddubs_epi16)(weights, x);
}

// Mends the sums of the pixels from `first` up to `end`, and returns the next outlier.
INLINE const struct outlier *mend(const struct step *s, const struct outlier *each,
                                  const struct outlier *last, const floats *weights, int vectors,
                                  int first, int end, floats (*sums)[TILE_VECTORS]) {
  for (; each < last && each->pixel < end; each++)
    for (int v = 0; v < vectors; v++) {
      const native w = (native)weights[(int64_t)each->row * vectors + v];
      const native exact = X86(add_epi16)(byte_pairs(s->form, each->word & 0x00ff00ff, w),
                                          byte_pairs(s->form, each->word & ~0x00ff00ff, w));
      const native lost = X86(sub_epi16)(exact, byte_pairs(s->form, each->word, w));
      ((ints *)sums[each->pixel - first])[v] += (ints)X86(madd_epi16)(lost, X86(set1_epi16)(1));
    }
  return each;
}
#endif
