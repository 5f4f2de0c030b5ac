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
