/* Loops over sparse rows whose values have the type `real`. Each returns 1 if the rows are damaged. */

#define LANES ((int64_t)(VECTOR_BYTES / sizeof(real)))
#define FOR_VALUES_BEFORE(end) \
    for (; at < rows->pointers[row + 1] && rows->columns[at] < (end); at++)

/* Moves the values of some columns to dense rows, and keeps the others as compressed rows.
 * `slots` has each column's place in a dense row. The last place, `spare`, is for all the others.
 */
int64_t TYPED(split)(const SparseRows *rows, const int32_t *slots, int64_t spare, real *restrict dense,
                     real *restrict values, uint32_t *restrict columns, int64_t *restrict pointers) {
    int64_t kept = pointers[0] = 0;
    for (int64_t row = 0; row < rows->count; row++, dense += spare + 1) {
        int64_t at = rows->pointers[row];
        memset(dense, 0, (spare + 1) * sizeof(real));
        FOR_VALUES_BEFORE(rows->width) {
            const uint32_t column = columns[kept] = rows->columns[at];
            dense[slots[column]] = values[kept] = ((const real *)rows->values)[at];
            kept += slots[column] == spare; /* a branch here could not be predicted */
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

INLINE int64_t TYPED(gather)(const SparseRows *rows, int64_t row, int64_t end, const real *thin, int64_t step,
                             reals *scores, const int vectors) {
    reals sums[4] = {0};
    int64_t at = rows->cursors[row];
    FOR_VALUES_BEFORE(end) {
        const reals *line = (const reals *)(thin + rows->columns[at] * step);
        UNROLLED for (int v = 0; v < vectors; v++) sums[v] += ((const real *)rows->values)[at] * line[v];
    }
    UNROLLED for (int v = 0; v < vectors; v++) scores[v] += sums[v];
    return at;
}

/* scores += X thin. They are laid out as `thin` is. */
int64_t TYPED(add_sparse_times)(const SparseRows *given, int64_t panel, const Matrix *thin, real *scores) {
    const SparseRows copy = *given, *rows = &copy; /* which no store can change, so it stays in registers */
    rewind_cursors(rows);
    for (int64_t first = 0; first < rows->width; first += panel)
        for (int64_t row = 0; row < rows->count; row++) {
            const int64_t end = MIN(first + panel, rows->width), step = thin->row_step;
            int64_t at = 0;
            fetch_ahead(rows, row, sizeof(real));
            for (int64_t j = 0; j < thin->columns; j += 4 * LANES)
                at = WITH_CONSTANT((thin->columns - j + LANES - 1) / LANES, TYPED(gather), rows, row, end,
                                   (const real *)thin->values + j, step, (reals *)(scores + row * step + j));
            rows->cursors[row] = at;
        }
    return is_damaged(rows);
}

INLINE int64_t TYPED(scatter)(const SparseRows *rows, int64_t row, int64_t end, const double *scores,
                              double *total, int64_t step, const int vectors) {
    doubles own[4];
    int64_t at = rows->cursors[row];
    UNROLLED for (int v = 0; v < vectors; v++) own[v] = ((const doubles *)scores)[v];
    FOR_VALUES_BEFORE(end) {
        const double value = ((const real *)rows->values)[at];
        doubles *line = (doubles *)(total + rows->columns[at] * step);
        UNROLLED for (int v = 0; v < vectors; v++) line[v] += value * own[v];
    }
    return at;
}

/* total += X' scores, in float64: these sums are too long for float32. */
int64_t TYPED(add_sparse_transposed)(const SparseRows *given, int64_t panel, const double *scores, int64_t width,
                                     double *total) {
    const SparseRows copy = *given, *rows = &copy;
    const int64_t whole = width - width % DOUBLE_LANES;
    rewind_cursors(rows);
    for (int64_t first = 0; first < rows->width; first += panel)
        for (int64_t row = 0; row < rows->count; row++) {
            const int64_t end = MIN(first + panel, rows->width);
            const double *own = scores + row * width;
            int64_t at = rows->cursors[row], reached = at;
            fetch_ahead(rows, row, sizeof(real));
            for (int64_t j = 0; j < whole; j += 4 * DOUBLE_LANES)
                reached = WITH_CONSTANT((whole - j) / DOUBLE_LANES, TYPED(scatter), rows, row, end, own + j, total + j, width);
            if (whole < width)
                FOR_VALUES_BEFORE(end)
                    for (int64_t j = whole; j < width; j++)
                        total[rows->columns[at] * width + j] += ((const real *)rows->values)[at] * own[j];
            rows->cursors[row] = whole ? reached : at;
        }
    return is_damaged(rows);
}

/* Adds X' W X to the upper triangle of `total`. */
int64_t TYPED(add_sparse_gram)(const SparseRows *rows, int64_t panel, double *restrict total) {
    const real *values = rows->values;
    rewind_cursors(rows);
    for (int64_t first = 0; first < rows->width; first += panel)
        for (int64_t row = 0; row < rows->count; row++) {
            const int64_t end = MIN(first + panel, rows->width), last = rows->pointers[row + 1];
            int64_t at = rows->cursors[row];
            FOR_VALUES_BEFORE(end) {
                const double value = weight_of(rows->weights, row) * values[at];
                double *line = total + rows->columns[at] * rows->width;
                for (int64_t other = at; other < last && rows->columns[other] < rows->width; other++)
                    line[rows->columns[other]] += value * values[other];
            }
            rows->cursors[row] = at;
        }
    return is_damaged(rows);
}

#undef FOR_VALUES_BEFORE
#undef LANES
