/* Loops over sparse rows whose values have the type `real`. Each returns 1 if the rows are damaged. */

#define LANES ((int64_t)(VECTOR_BYTES / sizeof(real)))
#define LINE ((int64_t)(LINE_BYTES / sizeof(real))) /* a strip of a thin matrix is up to four lines wide */

/* Moves the values of some columns to dense rows, and keeps the others as compressed rows.
 * `slots` has each column's place in a dense row. The last place, `spare`, is for all the others.
 */
int64_t TYPED(split)(const SparseRows *restrict rows, const int32_t *slots, int64_t spare, real *restrict dense,
                     real *restrict values, uint32_t *restrict columns, int64_t *restrict pointers) {
    int64_t kept = pointers[0] = 0;
    for (int64_t row = 0; row < rows->count; row++, dense += spare + 1) {
        int64_t at = rows->pointers[row];
        memset(dense, 0, (spare + 1) * sizeof(real));
        FOR_VALUES_BEFORE(rows->width) {
            const uint32_t column = rows->columns[at], slot = slots[column];
            dense[slot] = values[kept] = ((const real *)rows->values)[at];
            columns[kept] = column;
            kept += slot == spare; /* a branch here could not be predicted */
        }
        rows->cursors[row] = at;
        pointers[row + 1] = kept;
    }
    return is_damaged(rows);
}

/* The rows in double precision, less the shifts of some rising columns, which each row then stores.
 * After the last of those columns comes the rows' width.
 */
int64_t TYPED(subtract)(const SparseRows *restrict rows, const int64_t *shifted, const double *shifts,
                        double *restrict values, uint32_t *restrict columns, int64_t *restrict pointers) {
    int64_t kept = pointers[0] = 0;
    for (int64_t row = 0; row < rows->count; row++) {
        int64_t at = rows->pointers[row];
        for (int64_t next = 0;; next++) {
            FOR_VALUES_BEFORE(shifted[next]) {
                values[kept] = ((const real *)rows->values)[at];
                columns[kept++] = rows->columns[at];
            }
            if (shifted[next] == rows->width) break;
            const int is_stored = at < rows->pointers[row + 1] && rows->columns[at] == shifted[next];
            values[kept] = (is_stored ? ((const real *)rows->values)[at++] : 0) - shifts[next];
            columns[kept++] = (uint32_t)shifted[next];
        }
        rows->cursors[row] = at;
        pointers[row + 1] = kept;
    }
    return is_damaged(rows);
}

/* Adds each column's weighted sum and sum of squares, which lie side by side. */
int64_t TYPED(add_sparse_moments)(const SparseRows *rows, double *restrict moments) {
    for (int64_t row = 0; row < rows->count; row++) {
        const double weight = weight_of(rows->weights, row);
        int64_t at = rows->pointers[row];
        FOR_VALUES_BEFORE(rows->width) {
            const double value = ((const real *)rows->values)[at];
            moments[2 * (int64_t)rows->columns[at]] += weight * value;
            moments[2 * (int64_t)rows->columns[at] + 1] += weight * value * value;
        }
        rows->cursors[row] = at;
    }
    return is_damaged(rows);
}

/* One panel and one strip of the thin matrix. */
INLINE void TYPED(gather)(SparseRows own, int64_t end, const real *thin, int64_t step, real *scores, const int lines) {
    const SparseRows *rows = &own;
    const int vectors = lines * LINE_VECTORS;
    for (int64_t row = 0; row < rows->count; row++) {
        reals sums[4 * LINE_VECTORS] = {0};
        int64_t at = rows->cursors[row];
        fetch_ahead(rows, row, sizeof(real));
        FOR_VALUES_BEFORE(end) {
            const reals *line = (const reals *)(thin + rows->columns[at] * step);
            UNROLLED for (int v = 0; v < vectors; v++) sums[v] += ((const real *)rows->values)[at] * line[v];
        }
        UNROLLED for (int v = 0; v < vectors; v++) ((reals *)(scores + row * step))[v] += sums[v];
        rows->cursors[row] = at;
    }
}

/* scores += X thin. They are laid out as `thin` is. */
int64_t TYPED(add_sparse_times)(const SparseRows *rows, int64_t panel, const Matrix *thin, real *scores) {
    for (int64_t j = 0; j < thin->columns; j += 4 * LINE) {
        rewind_cursors(rows);
        for (int64_t first = 0; first < rows->width; first += panel)
            WITH_CONSTANT((thin->columns - j + LINE - 1) / LINE, TYPED(gather), *rows, MIN(first + panel, rows->width),
                          (const real *)thin->values + j, thin->row_step, scores + j);
    }
    return is_damaged(rows);
}

/* Adds the sums to the total's entries from `at` on, and clears them. */
static void TYPED(flush)(real *restrict sums, int64_t lanes, Total total, int64_t at, int64_t width) {
    if (total.is_real)
        for (int64_t j = 0; j < width; j++) ((real *restrict)total.values)[at + j] += sums[j];
    else
        for (int64_t j = 0; j < width; j++) ((double *restrict)total.values)[at + j] += sums[j];
    memset(sums, 0, lanes * sizeof(real));
}

/* One panel and one strip. A column's sums move on to the total when its count of terms wraps around. */
INLINE void TYPED(scatter)(SparseRows own, uint32_t first, uint32_t count, Matrix scores, reals *sums, uint8_t *terms,
                           Total total, int64_t corner, int64_t step, const int lines) {
    const SparseRows *rows = &own;
    const int vectors = lines * LINE_VECTORS;
    for (int64_t row = 0; row < rows->count; row++) {
        const int64_t last = rows->pointers[row + 1];
        int64_t at = rows->cursors[row];
        reals mine[4 * LINE_VECTORS];
        fetch_ahead(rows, row, sizeof(real));
        UNROLLED for (int v = 0; v < vectors; v++) mine[v] = ((const reals *)((const real *)scores.values + row * scores.row_step))[v];
        for (int64_t place; at < last && (place = rows->columns[at] - first) < count; at++) {
            const real value = ((const real *)rows->values)[at];
            UNROLLED for (int v = 0; v < vectors; v++) sums[place * vectors + v] += value * mine[v];
            if (__builtin_expect(!++terms[place], 0))
                TYPED(flush)((real *)(sums + place * vectors), vectors * LANES, total, corner + place * step, scores.columns);
        }
        rows->cursors[row] = at;
    }
    for (int64_t place = 0; place < count; place++)
        if (terms[place]) TYPED(flush)((real *)(sums + place * vectors), vectors * LANES, total, corner + place * step, scores.columns);
    memset(terms, 0, count);
}

/* total += X' scores. `sums` and `terms` have room for a panel's, and hold zeros before and after. */
int64_t TYPED(add_sparse_transposed)(const SparseRows *rows, int64_t panel, const Matrix *scores, reals *sums,
                                     uint8_t *terms, void *values, int64_t is_real) {
    const Total total = {values, is_real};
    const int64_t width = scores->columns;
    for (int64_t j = 0; j < width; j += 4 * LINE) {
        const Matrix strip = {(const real *)scores->values + j, scores->rows, MIN(4 * LINE, width - j), scores->row_step};
        rewind_cursors(rows);
        for (int64_t first = 0; first < rows->width; first += panel)
            WITH_CONSTANT((strip.columns + LINE - 1) / LINE, TYPED(scatter), *rows, first, MIN(panel, rows->width - first),
                          strip, sums, terms, total, first * width + j, width);
    }
    return is_damaged(rows);
}

/* Adds X' W X to the upper triangle of `total`. */
int64_t TYPED(add_sparse_gram)(const SparseRows *rows, int64_t panel, double *restrict total) {
    const real *values = rows->values;
    rewind_cursors(rows);
    for (int64_t first = 0; first < rows->width; first += panel)
        for (int64_t row = 0; row < rows->count; row++) {
            const int64_t end = MIN(first + panel, rows->width);
            int64_t at = rows->cursors[row];
            FOR_VALUES_BEFORE(end) {
                const double value = weight_of(rows->weights, row) * values[at];
                double *line = total + rows->columns[at] * rows->width;
                if (at + 1 < last && rows->columns[at + 1] <= rows->columns[at]) return 1;
                for (int64_t other = at; other < last && rows->columns[other] < rows->width; other++)
                    line[rows->columns[other]] += value * values[other];
            }
            rows->cursors[row] = at;
        }
    return is_damaged(rows);
}

#undef LINE
#undef LANES
