/* Dense rows as they are stored, their centring, and the sums that need no product. */

enum { FLOAT32, FLOAT64, FLOAT16, UINT8, UINT16, INT16, CODED };

typedef struct {
    const void *values;
    int64_t type, value_bytes, count, width;
    int64_t row_step;             /* in values */
    const double *table;          /* the value of each 16-bit code */
    const double *shift, *factor; /* a row is shown as (row - shift) * factor; the factor may be NULL */
    /* The same for float32 arithmetic, if the values are exact in it: (row - high - low) * scale.
     * The last two are NULL where `high` is all. */
    const float *high, *low, *scale;
    const double *weights; /* of the rows, or NULL */
} Rows;

/* A range of rows and columns. */
typedef struct {
    int64_t top, height, left, width;
} Box;

INLINE double weight_of(const double *weights, int64_t row) { return weights ? weights[row] : 1; }

/* Without branches or subnormal operands, so that it runs in vectors on any processor. */
INLINE float from_half(uint16_t half) {
    const int32_t size = half & 0x7fff, is_subnormal = -(size < 0x400), is_not_finite = -(size >= 0x7c00);
    /* The exponent's bias grows by 112. A subnormal half is given a leading 1, which is then subtracted. */
    union { int32_t bits; float value; } wide = {(size << 13) + (112 << 23)}, least = {is_subnormal & (113 << 23)};
    wide.bits += (is_not_finite & (112 << 23)) + (is_subnormal & (1 << 23));
    wide.value -= least.value;
    wide.bits |= (int32_t)((uint32_t)(half & 0x8000) << 16);
    return wide.value;
}

/* Runs `statement` for each `value` of a box, with `j` its column there and `out` at its row. */
#define EACH_OF(type, decoded, statement)                                                                  \
    for (int64_t i = 0; i < box.height; i++, out += step) {                                                \
        const type *restrict stored = (const type *)rows->values + (box.top + i) * rows->row_step + box.left; \
        for (int64_t j = 0; j < box.width; j++) {                                                          \
            const __typeof__(decoded) value = decoded;                                                     \
            statement;                                                                                     \
        }                                                                                                  \
    }
#define EACH_SINGLE(statement)                                                                \
    if (rows->type == FLOAT32) EACH_OF(float, stored[j], statement)                           \
    else if (rows->type == FLOAT16) EACH_OF(uint16_t, from_half(stored[j]), statement)        \
    else if (rows->type == UINT8) EACH_OF(uint8_t, (int32_t)stored[j], statement)             \
    else if (rows->type == UINT16) EACH_OF(uint16_t, (int32_t)stored[j], statement)           \
    else EACH_OF(int16_t, (int32_t)stored[j], statement)
#define EACH(statement)                                                                       \
    if (rows->type == FLOAT64) EACH_OF(double, stored[j], statement)                          \
    else if (rows->type == CODED) EACH_OF(uint16_t, rows->table[stored[j]], statement)        \
    else EACH_SINGLE(statement)

/* Defines a function that stores a box's centred values, computed in float64, in rows that are `step` apart. */
#define DEFINE_PLACE(name, out_type, store, row_weight)                                       \
    INLINE void name(const Rows *rows, Box box, out_type *restrict out, int64_t step) {       \
        const double *restrict shift = rows->shift + box.left, weight = row_weight;           \
        if (rows->factor) {                                                                   \
            const double *restrict factor = rows->factor + box.left;                          \
            EACH(out[j] store weight * ((value - shift[j]) * factor[j]))                      \
        } else                                                                                \
            EACH(out[j] store weight * (value - shift[j]))                                    \
    }

DEFINE_PLACE(place_inline_float64, double, =, 1)
DEFINE_PLACE(place_rounded, float, =, 1)
DEFINE_PLACE(add_weighted, double, +=, weight_of(rows->weights, box.top)) /* of one row */

OUTLINE void place_slowly(const Rows *rows, const Box *box, float *out, int64_t step) { place_rounded(rows, *box, out, step); }

INLINE void place_inline_float32(const Rows *rows, Box box, float *restrict out, int64_t step) {
    if (!rows->high) {
        place_slowly(rows, &box, out, step);
        return;
    }
    const float *restrict high = rows->high + box.left;
    if (rows->low) {
        const float *restrict low = rows->low + box.left, *restrict scale = rows->scale + box.left;
        EACH_SINGLE(out[j] = (value - high[j] - low[j]) * scale[j])
    } else
        EACH_SINGLE(out[j] = value - high[j])
}

/* The same for a box whose width is no constant. One copy of their many loops keeps the build short. */
OUTLINE void place_float32(const Rows *rows, const Box *box, float *out, int64_t step) { place_inline_float32(rows, *box, out, step); }
OUTLINE void place_float64(const Rows *rows, const Box *box, double *out, int64_t step) { place_inline_float64(rows, *box, out, step); }

enum { PIECE_ROWS = 8, PIECE_COLUMNS = 256 }; /* of float64 values that stay in the first cache */

/* Adds each column's weighted sum and sum of squares. */
void add_moments(const Rows *rows, double *restrict sums, double *restrict squares) {
    _Alignas(LINE_BYTES) double piece[PIECE_ROWS][PIECE_COLUMNS];
    for (int64_t top = 0; top < rows->count; top += PIECE_ROWS) {
        const int64_t height = MIN(PIECE_ROWS, rows->count - top);
        double weights[PIECE_ROWS] = {0};
        for (int64_t i = 0; i < height; i++) weights[i] = weight_of(rows->weights, top + i);
        if (height < PIECE_ROWS) memset(piece, 0, sizeof piece);
        for (int64_t first = 0; first < rows->width; first += PIECE_COLUMNS) {
            const int64_t count = MIN(PIECE_COLUMNS, rows->width - first);
            place_float64(rows, &(Box){top, height, first, count}, piece[0], PIECE_COLUMNS);
            for (int64_t j = 0; j < count; j++) {
                double sum = 0, square = 0;
                UNROLLED for (int i = 0; i < PIECE_ROWS; i++) {
                    sum += weights[i] * piece[i][j];
                    square += weights[i] * piece[i][j] * piece[i][j];
                }
                sums[first + j] += sum;
                squares[first + j] += square;
            }
        }
    }
}

/* Adds each weighted row to the row of `sums` that its label names. */
void add_by_label(const Rows *given, const int64_t *labels, double *sums) {
    const Rows rows = *given; /* which no store can change, so it stays in registers */
    for (int64_t row = 0; row < rows.count; row++)
        add_weighted(&rows, (Box){row, 1, 0, rows.width}, sums + labels[row] * rows.width, 0);
}

/* Undoes HDF5's shuffle filter, which stores the first byte of every value, then the second, and so on. */
INLINE void interleave(const uint8_t *restrict planes, int64_t count, uint8_t *restrict out, const int size) {
    for (int64_t i = 0; i < count; i++)
        for (int byte = 0; byte < size; byte++) out[i * size + byte] = planes[byte * count + i];
}

void unshuffle(const uint8_t *planes, int64_t count, int64_t size, uint8_t *out) {
    if (size == 2) interleave(planes, count, out, 2);
    else if (size == 4) interleave(planes, count, out, 4);
    else interleave(planes, count, out, (int)size);
}

/* Reads runs of `size` bytes that lie scattered in a file; neighbours in one call. Returns how many came whole. */
int64_t read_runs(int64_t file, const int64_t *offsets, int64_t count, int64_t size, uint8_t *out) {
    int64_t run = 0;
    for (int64_t joined; run < count; run += joined) {
        for (joined = 1; run + joined < count && offsets[run + joined] == offsets[run] + joined * size;) joined++;
        if (pread((int)file, out + run * size, joined * size, offsets[run]) != joined * size) break;
    }
    return run;
}
