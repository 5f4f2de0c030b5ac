/* Products of dense rows and a thin matrix, in the type `real`. The rows are centred a tile at a time.
 *
 * A thin matrix has rows of whole cache lines. What lies past its width is multiplied, and dropped.
 */

#ifndef TILE_ROWS
#define TILE_ROWS 128      /* also the most terms of a float32 sum over rows; float64 takes over after it */
#define PANEL_DEPTH 1024   /* so many rows of a thin matrix stay in the second cache */
#define MOST_VECTORS (REGISTERS / 8)
#define ROWS_AT_ONCE(vectors) MIN(8, REGISTERS * 3 / 4 / (vectors)) /* a quarter holds the operands */

typedef struct {
    const void *values;
    int64_t rows, columns, row_step, column_step;
} Matrix;

INLINE Matrix transposed(Matrix a) { return (Matrix){a.values, a.columns, a.rows, a.column_step, a.row_step}; }

int64_t tile_rows(void) { return TILE_ROWS; }
#endif

#define LANES ((int64_t)(VECTOR_BYTES / sizeof(real)))

/* Adds a * b to `out` or, if that is NULL, to `total`. */
INLINE void TYPED(multiply_strip)(Matrix a, Matrix b, real *out, double *total, int64_t step, const int vectors) {
    const int height = ROWS_AT_ONCE(vectors);
    /* The processor does not foresee a walk down columns, so the next columns are fetched meanwhile. */
    const uintptr_t ahead = a.row_step == 1 ? 2 * LINE_BYTES : (uintptr_t)height * a.row_step * sizeof(real);
    for (int64_t top = 0; top < a.rows; top += height) {
        const real *rows[8];
        reals sums[8][4];
        UNROLLED for (int i = 0; i < height; i++) {
            rows[i] = (const real *)a.values + MIN(top + i, a.rows - 1) * a.row_step;
            UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = (reals){0};
        }
        for (int64_t k = 0; k < a.columns; k++) {
            const reals *line = (const reals *)((const real *)b.values + k * b.row_step);
            __builtin_prefetch((const void *)((uintptr_t)(rows[0] + k * a.column_step) + ahead), 0, 2);
            UNROLLED for (int i = 0; i < height; i++)
                UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] += rows[i][k * a.column_step] * line[v];
        }
        _Alignas(LINE_BYTES) real found[8][4 * LANES];
        UNROLLED for (int i = 0; i < height; i++)
            UNROLLED for (int v = 0; v < vectors; v++) ((reals *)found[i])[v] = sums[i][v];
        for (int64_t i = 0; i < MIN(height, a.rows - top); i++) {
            const int64_t start = (top + i) * step;
            if (out)
                for (int64_t j = 0; j < b.columns; j++) out[start + j] += found[i][j];
            else if (b.columns == vectors * LANES) /* the usual case, without a loop's overhead */
                for (int64_t j = 0; j < vectors * LANES; j++) total[start + j] += found[i][j];
            else
                for (int64_t j = 0; j < b.columns; j++) total[start + j] += found[i][j];
        }
    }
}

static void TYPED(multiply)(Matrix a, Matrix b, real *out, double *total, int64_t step) {
    for (int64_t k = 0; k < a.columns; k += PANEL_DEPTH) {
        Matrix panel = a, strip = b;
        panel.values = (const real *)a.values + k * a.column_step;
        panel.columns = MIN(PANEL_DEPTH, a.columns - k);
        for (int64_t j = 0; j < b.columns; j += MOST_VECTORS * LANES) {
            strip.values = (const real *)b.values + k * b.row_step + j;
            strip.columns = MIN(MOST_VECTORS * LANES, b.columns - j);
            const int64_t vectors = MIN(MOST_VECTORS, (strip.columns + LANES - 1) / LANES);
            WITH_CONSTANT(vectors, TYPED(multiply_strip), panel, strip, out ? out + j : NULL, out ? NULL : total + j, step);
        }
    }
}

/* Writes centred rows, `step` values apart. */
void TYPED(place_rows)(const Rows *rows, int64_t top, int64_t count, real *out, int64_t step) {
    for (int64_t i = 0; i < count; i++) TYPED(place)(rows, top + i, 0, rows->width, out + i * step);
}

static Matrix TYPED(tile_at)(const Rows *rows, int64_t top, real *buffer, int64_t step) {
    const int64_t count = MIN(TILE_ROWS, rows->count - top);
    if (rows->is_placed) {
        const real *values = (const real *)rows->values + top * rows->row_step;
        return (Matrix){values, count, rows->width, rows->row_step, rows->column_step};
    }
    TYPED(place_rows)(rows, top, count, buffer, step);
    return (Matrix){buffer, count, rows->width, step, 1};
}

/* scores = X thin. `buffer` has room for a tile whose rows are `step` apart. */
void TYPED(times)(const Rows *rows, const Matrix *thin, real *buffer, int64_t step, real *scores) {
    for (int64_t top = 0; top < rows->count; top += TILE_ROWS) {
        const Matrix tile = TYPED(tile_at)(rows, top, buffer, step);
        real *own = scores + top * thin->columns;
        memset(own, 0, tile.rows * thin->columns * sizeof(real));
        TYPED(multiply)(tile, *thin, own, NULL, thin->columns);
    }
}

/* total += X' W X thin. `scores` has room for a tile's, laid out as `thin` is. */
void TYPED(add_gram_times)(const Rows *rows, const Matrix *thin, real *buffer, int64_t step, real *scores, double *total) {
    for (int64_t top = 0; top < rows->count; top += TILE_ROWS) {
        const Matrix tile = TYPED(tile_at)(rows, top, buffer, step);
        const Matrix found = {scores, tile.rows, thin->columns, thin->row_step, 1};
        memset(scores, 0, found.rows * found.row_step * sizeof(real));
        TYPED(multiply)(tile, *thin, scores, NULL, found.row_step);
        for (int64_t i = 0; rows->weights && i < found.rows; i++)
            for (int64_t j = 0; j < found.columns; j++) scores[i * found.row_step + j] *= rows->weights[top + i];
        TYPED(multiply)(transposed(tile), found, NULL, total, thin->columns);
    }
}

/* total += X' X, for rows so short that BLAS would spend its time on packing them. */
void TYPED(add_gram)(const Rows *rows, real *buffer, int64_t step, double *total) {
    memset(buffer, 0, MIN(TILE_ROWS, rows->count) * step * sizeof(real));
    for (int64_t top = 0; top < rows->count; top += TILE_ROWS) {
        const Matrix tile = {buffer, MIN(TILE_ROWS, rows->count - top), rows->width, step, 1};
        TYPED(place_rows)(rows, top, tile.rows, buffer, step);
        TYPED(multiply)(transposed(tile), tile, NULL, total, rows->width);
    }
}

#undef LANES
