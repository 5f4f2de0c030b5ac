/* Sparse rows, and what their loops share.
 *
 * The pointers are checked by the caller. Columns are unsigned and are compared with the width before
 * any use, so a damaged one is never followed. Products take a panel of columns at a time, whose part
 * of the thin matrix stays in the cache; each row's cursor marks how far it has got.
 */

typedef struct {
    const void *values;
    const uint32_t *columns; /* rising within a row */
    const int64_t *pointers;
    int64_t count, width;
    const double *weights; /* of the rows, or NULL */
    int64_t *cursors;
} SparseRows;

typedef struct {
    void *values;
    int64_t is_real; /* of the rows' own type, or else double */
} Total;

enum { ROWS_AHEAD = 4 }; /* whose next values are fetched, since a panel jumps from row to row */

INLINE void rewind_cursors(const SparseRows *rows) { memcpy(rows->cursors, rows->pointers, rows->count * sizeof(int64_t)); }

INLINE void fetch_ahead(const SparseRows *rows, int64_t row, int64_t value_bytes) {
    const uintptr_t next = rows->cursors[MIN(row + ROWS_AHEAD, rows->count - 1)];
    UNROLLED for (uintptr_t line = 0; line < 3 * LINE_BYTES; line += LINE_BYTES) {
        __builtin_prefetch((const void *)((uintptr_t)rows->columns + next * sizeof(uint32_t) + line));
        __builtin_prefetch((const void *)((uintptr_t)rows->values + next * value_bytes + line));
    }
}

/* Whether a column past the width has held up a cursor. */
INLINE int64_t is_damaged(const SparseRows *rows) {
    return memcmp(rows->cursors, rows->pointers + 1, rows->count * sizeof(int64_t)) != 0;
}

#define FOR_VALUES_BEFORE(end) \
    for (const int64_t last = rows->pointers[row + 1], limit = (end); at < last && rows->columns[at] < limit; at++)

/* The loops below take float64 values. They return 1 if the rows are damaged. */

/* Adds each weighted row to the row of `sums` that its label names. */
int64_t add_sparse_by_label(const SparseRows *rows, const int64_t *labels, double *restrict sums) {
    const double *values = rows->values;
    for (int64_t row = 0; row < rows->count; row++) {
        double *own = sums + labels[row] * rows->width;
        const double weight = weight_of(rows->weights, row);
        int64_t at = rows->pointers[row];
        FOR_VALUES_BEFORE(rows->width) own[rows->columns[at]] += weight * values[at];
        rows->cursors[row] = at;
    }
    return is_damaged(rows);
}

/* |x|^2 - 2 x.c for each row x and its centre c. */
int64_t sparse_scores_at(const SparseRows *rows, const int64_t *labels, const double *centres, double *restrict scores) {
    const double *values = rows->values;
    for (int64_t row = 0; row < rows->count; row++) {
        const double *centre = centres + labels[row] * rows->width;
        double score = 0;
        int64_t at = rows->pointers[row];
        FOR_VALUES_BEFORE(rows->width) score += values[at] * (values[at] - 2 * centre[rows->columns[at]]);
        scores[row] = score;
        rows->cursors[row] = at;
    }
    return is_damaged(rows);
}

/* Adds each value, with its column's sign, to its column's place in a narrower row. A bit marks each place
 * that is used, which gives them in rising order. `sums` and `marks` hold zeros before and after.
 */
int64_t fold(const SparseRows *rows, const uint32_t *places, const double *signs, double *restrict sums,
             uint64_t *restrict marks, int64_t words, double *restrict values, uint32_t *restrict columns, int64_t *pointers) {
    int64_t kept = pointers[0] = 0;
    for (int64_t row = 0; row < rows->count; row++) {
        int64_t at = rows->pointers[row];
        FOR_VALUES_BEFORE(rows->width) {
            const uint32_t column = rows->columns[at], place = places[column];
            sums[place] += signs[column] * ((const double *)rows->values)[at];
            marks[place / 64] |= UINT64_C(1) << place % 64;
        }
        for (int64_t word = 0; word < words; word++)
            for (; marks[word]; marks[word] &= marks[word] - 1, kept++) {
                columns[kept] = (uint32_t)(64 * word + __builtin_ctzll(marks[word]));
                values[kept] = sums[columns[kept]];
                sums[columns[kept]] = 0;
            }
        rows->cursors[row] = at;
        pointers[row + 1] = kept;
    }
    return is_damaged(rows);
}
