// 3x3 and 5x5 depthwise convolutions of int8 on x86, two taps to a multiplication.
//
// A window slides along a row, and each step takes in `stride` new columns. A column's rows are
// paired with each other, and its last row with that of the column before. Each pair is multiplied
// at once for all the windows that cover it, whose sums wait in registers. plan_windows.h packs
// the weights in the order of their use.

// One of two vectors whose channels take turns every four, in the channels' own order.
INLINE ints in_order(const ints *x, const int which) {
#if LANES == 16
  const native order =
      _mm512_add_epi64(_mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11), _mm512_set1_epi64(4 * which));
  return (ints)_mm512_permutex2var_epi64((native)x[0], order, (native)x[1]);
#else
  return (ints)(which ? _mm256_permute2x128_si256((native)x[0], (native)x[1], 0x31)
                      : _mm256_permute2x128_si256((native)x[0], (native)x[1], 0x20));
#endif
}

// `sums[ahead]` belongs to the window that ends so many steps later.
struct sliding {
  ints sums[5][2], last_row;
  const char *rows[5], *pad_value;
  int64_t pixel_bytes, offset_bytes, width_bytes;
};

// Multiplies a pair for the windows from `nearest` on. To the first window, it is in `column`.
INLINE const ints *add_pair(struct sliding *w, ints a, ints b, const ints *weights, int *fresh,
                            const int column, const int nearest, const int side, const int stride,
                            const int every) {
  const ints pairs[] = {ON_INTS(unpacklo_epi16, a, b), ON_INTS(unpackhi_epi16, a, b)};
  UNROLLED (int ahead = 0; ahead * stride <= column; ahead += every, weights += 2) {
    if (ahead < nearest) continue;
    const int opens = *fresh && ahead == (side - 1) / stride;
    UNROLLED (int v = 0; v < 2; v++) {
      const ints products = ON_INTS(madd_epi16, pairs[v], weights[v]);
      if (opens) w->sums[ahead][v] = products;
      else w->sums[ahead][v] += products;
      PIN(w->sums[ahead][v]);
    }
    *fresh &= !opens;
  }
  return weights;
}

// One step. The windows before `nearest` lie left of the row's first, and are left out.
INLINE void slide(struct sliding *w, const ints *weights, const int nearest, const int side,
                  const int stride) {
  const int steps_ahead = (side - 1) / stride;
  int fresh = 1;
  OPAQUE(weights);
  UNROLLED (int ahead = 0; ahead < steps_ahead; ahead++)
    UNROLLED (int v = 0; v < 2; v++) w->sums[ahead][v] = w->sums[ahead + 1][v];
  UNROLLED (int column = side - stride; column < side;
            column++, w->offset_bytes += w->pixel_bytes) {
    ints x[5];
    if (__builtin_expect((uint64_t)w->offset_bytes < (uint64_t)w->width_bytes, 1)) {
      UNROLLED (int row = 0; row < side; row++) x[row] = load_words(w->rows[row] + w->offset_bytes);
    } else {
      UNROLLED (int row = 0; row < side; row++) x[row] = load_words(w->pad_value);
    }
    UNROLLED (int row = 0; row + 1 < side; row += 2)
      weights = add_pair(w, x[row], x[row + 1], weights, &fresh, column, nearest, side, stride, 1);
    if (column == side - 1)
      weights = add_pair(w, w->last_row, x[side - 1], weights, &fresh, column, nearest, side,
                         stride, 2 / stride);
    w->last_row = x[side - 1];
  }
}

INLINE void slide_rows(const struct step *s, int first, int last, const int side,
                       const int stride) {
  const int steps_ahead = (side - 1) / stride, width = s->output_width;
  const ints *weights = (const ints *)s->weights;
  floats results[MOST_TILE_ROWS][2] __attribute__((aligned(64)));
  const char *rows[MOST_TASK_ROWS * 2 + 5];
  const int64_t pixel_bytes = s->channels;
  const int longest_run = ceil_div(width, ceil_div(width, MOST_TILE_ROWS));
  for (int at = 0; at < (last - first - 1) * stride + side; at++) {
    const unsigned row = first * stride - s->top + at;
    rows[at] = row < (unsigned)s->height ? input_row(s, row, pixel_bytes) : s->pad_value;
  }
  for (int channel = 0; channel < s->channels; channel += 2 * LANES, weights += side * side + 1) {
    struct tile at = {(int64_t)first * width, 0, channel, min_int(2 * LANES, s->channels - channel),
                      2};
    for (int y = 0; y < last - first; y++)
      for (int x = 0, run; x < width; x += run) {
        run = min_int(width - x, longest_run);
        if (at.rows + run > MOST_TILE_ROWS)
          epilogue(s, results[0], at), at.pixel += at.rows, at.rows = 0;
        // Each run starts afresh, so that no sums have to outlast an epilogue.
        struct sliding w = {.pad_value = s->pad_value + channel, .pixel_bytes = pixel_bytes};
        UNROLLED (int row = 0; row < side; row++) w.rows[row] = rows[y * stride + row] + channel;
        w.offset_bytes = ((x - 1) * stride + 1 - s->left) * pixel_bytes;
        w.width_bytes = s->width * pixel_bytes;
        UNROLLED (int nearest = steps_ahead; nearest; nearest--)
          slide(&w, weights, nearest, side, stride);
        for (floats(*result)[2] = results + at.rows; result < results + at.rows + run; result++) {
          slide(&w, weights, 0, side, stride);
          UNROLLED (int v = 0; v < 2; v++) (*result)[v] = (floats)in_order(w.sums[0], v);
        }
        at.rows += run;
      }
    epilogue(s, results[0], at);
  }
}

OUT_OF_LINE void sliding(const struct step *s, int first, int last) {
  if (s->kernel_rows == 3 && s->stride_down == 1) slide_rows(s, first, last, 3, 1);
  else if (s->kernel_rows == 3) slide_rows(s, first, last, 3, 2);
  else if (s->stride_down == 1) slide_rows(s, first, last, 5, 1);
  else slide_rows(s, first, last, 5, 2);
}
