/* Dense rows as they are stored, their centring, and the sums that need no product. */

enum { FLOAT32, FLOAT64, UINT8, CODED };

typedef struct {
    const void *values;
    int64_t type, count, width;
    int64_t row_step, column_step; /* in values; only rows that need no placing may have a column step */
    const double *table;           /* the value of each 16-bit code */
    const double *shift, *factor;  /* a row is shown as (row - shift) * factor; the factor may be NULL */
    const float *single_shift;     /* if float32 arithmetic gives the same */
    const double *weights;         /* of the rows, or NULL */
    int64_t is_placed;             /* the values are in the products' type, and need no shift */
} Rows;

INLINE double weight_of(const double *weights, int64_t row) { return weights ? weights[row] : 1; }

#define PLACE_FROM(type, value, store)                                                \
    do {                                                                              \
        const type *restrict stored = (const type *)rows->values + start;             \
        if (factor)                                                                   \
            for (int64_t j = 0; j < count; j++) store(((value) - shift[j]) * factor[j]); \
        else                                                                          \
            for (int64_t j = 0; j < count; j++) store((value) - shift[j]);            \
    } while (0)

/* Defines a function that stores `count` centred values of a row, from column `first` on. */
#define DEFINE_PLACE(name, out_type, store)                                                                 \
    INLINE void name(const Rows *rows, int64_t row, int64_t first, int64_t count, out_type *restrict out) { \
        const int64_t start = row * rows->row_step + first;                                                 \
        const double *restrict table = rows->table, *restrict shift = rows->shift + first;                  \
        const double *restrict factor = rows->factor ? rows->factor + first : NULL;                         \
        __attribute__((unused)) const double weight = weight_of(rows->weights, row);                        \
        if (rows->type == FLOAT32) PLACE_FROM(float, stored[j], store);                                     \
        else if (rows->type == FLOAT64) PLACE_FROM(double, stored[j], store);                               \
        else if (rows->type == UINT8) PLACE_FROM(uint8_t, (int32_t)stored[j], store);                       \
        else PLACE_FROM(uint16_t, table[stored[j]], store);                                                 \
    }
#define WRITE(value) out[j] = (value)
#define ADD_WEIGHTED(value) out[j] += weight * (value)

DEFINE_PLACE(place_float64, double, WRITE)
DEFINE_PLACE(place_rounded, float, WRITE)
DEFINE_PLACE(add_weighted, double, ADD_WEIGHTED)

INLINE void place_float32(const Rows *rows, int64_t row, int64_t first, int64_t count, float *restrict out) {
    if (!rows->single_shift) {
        place_rounded(rows, row, first, count, out);
        return;
    }
    const float *restrict stored = (const float *)rows->values + row * rows->row_step + first;
    const float *restrict shift = rows->single_shift + first;
    for (int64_t j = 0; j < count; j++) out[j] = stored[j] - shift[j];
}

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
            for (int64_t i = 0; i < height; i++) place_float64(rows, top + i, first, count, piece[i]);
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
    for (int64_t row = 0; row < rows.count; row++) add_weighted(&rows, row, 0, rows.width, sums + labels[row] * rows.width);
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
