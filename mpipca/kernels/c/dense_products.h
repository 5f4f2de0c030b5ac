/* Products of dense rows and a thin matrix, in the type `real`.
 *
 * The rows are read where they lie. A box of them fits a core's second cache, and the next box is fetched
 * while this one is multiplied. Within it, one small tile at a time is centred into the first cache.
 * A product sums either along the stored rows or across them, so a transposed matrix costs the same.
 *
 * A thin matrix has rows of whole cache lines. What lies past its width is multiplied, and dropped.
 */

#ifndef DEPTH
#define DEPTH 128 /* terms of a sum in registers; over rows, float64 takes over after them */
#define SHORT_ROW_BYTES 4096 /* a box of them is then 512 KB at most */
#define BOX_COLUMNS 384 /* of long rows: whole tiles of either kind */
#define MOST_VECTORS (REGISTERS / 8)
#define SUMS_AT_ONCE(vectors) MIN(12, REGISTERS * 3 / 4 / (vectors)) /* a quarter holds the operands */
#define ALONG_ROWS 24 /* of a tile that is summed along its rows: a multiple of every SUMS_AT_ONCE */
#define FETCH_EVERY 16  /* terms */
#define FETCHED_LINES 4 /* for each look at where the box ends */
#define SHORT_SUM 16  /* terms of a column's moments, before float64 takes over */

typedef struct {
    const void *values;
    int64_t rows, columns, row_step;
} Matrix;

/* Where a product is added: to `own`, of the products' type, or if that is NULL to `total`. */
typedef struct {
    void *own;
    double *total;
    int64_t step;
    double *sums, *squares; /* if not NULL, they gain the moments of the values that each of its rows sums */
} Target;

/* The cache lines of a box that are yet to be fetched. */
typedef struct {
    uintptr_t row, at, row_bytes, stride;
    int64_t rows, burst;
} Ahead;

INLINE void fetch_some(Ahead *ahead) {
    for (int64_t turn = ahead->burst; turn > 0 && ahead->rows; turn--) {
        UNROLLED for (int line = 0; line < FETCHED_LINES; line++)
            __builtin_prefetch((const void *)(ahead->row + ahead->at + line * LINE_BYTES), 0, 1);
        ahead->at += FETCHED_LINES * LINE_BYTES;
        if (ahead->at < ahead->row_bytes) continue;
        ahead->row += ahead->stride;
        ahead->at = 0;
        ahead->rows--;
    }
}

/* Spreads the fetching of a box over so many terms. The box may lie past the rows: a fetch never faults. */
INLINE Ahead aimed_at(const Rows *rows, Box box, int64_t terms) {
    const int64_t size = rows->value_bytes, lines = box.height * (box.width * size / LINE_BYTES + 1);
    const uintptr_t corner = (uintptr_t)rows->values + (box.top * rows->row_step + box.left) * size;
    const uintptr_t skipped = corner % LINE_BYTES;
    const int64_t burst = 1 + lines * FETCH_EVERY / FETCHED_LINES / MAX(1, terms);
    return (Ahead){corner - skipped, 0, box.width * size + skipped, rows->row_step * size, box.height, burst};
}

INLINE Box as_stored(Box box, bool is_turned) { return is_turned ? (Box){box.left, box.width, box.top, box.height} : box; }
#endif

#define LANES ((int64_t)(VECTOR_BYTES / sizeof(real)))
#define ACROSS_COLUMNS ((int64_t)(3 * LINE_BYTES / sizeof(real))) /* of a tile that is summed across its rows */

INLINE void TYPED(add_terms)(reals sums[][4], const real *terms, int64_t sum_step, const real *line, const int vectors) {
    UNROLLED for (int i = 0; i < SUMS_AT_ONCE(vectors); i++)
        UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] += terms[i * sum_step] * ((const reals *)line)[v];
}

/* Adds tile * strip to the target, from its entry `first` on. The tile is read past `count`, to a whole group of sums. */
INLINE void TYPED(multiply_strip)(const real *tile, int64_t count, int64_t sum_step, int64_t term_step, Matrix strip,
                                  Target to, int64_t first, Ahead *given, const int vectors) {
    const int height = SUMS_AT_ONCE(vectors);
    Ahead ahead = *given;
    for (int64_t top = 0; top < count; top += height) {
        const real *terms = tile + top * sum_step, *line = strip.values;
        reals sums[12][4];
        UNROLLED for (int i = 0; i < height; i++)
            UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = (reals){0};
        for (int64_t turn = 0; turn < strip.rows / FETCH_EVERY; turn++) {
            fetch_some(&ahead);
            /* Unrolled, this loop makes GCC keep some sums in memory, which costs a quarter of its speed. */
            _Pragma("GCC unroll 1") for (int k = 0; k < FETCH_EVERY; k++, terms += term_step, line += strip.row_step)
                TYPED(add_terms)(sums, terms, sum_step, line, vectors);
        }
        _Pragma("GCC unroll 1") for (int64_t k = strip.rows % FETCH_EVERY; k > 0; k--, terms += term_step, line += strip.row_step)
            TYPED(add_terms)(sums, terms, sum_step, line, vectors);
        _Alignas(LINE_BYTES) reals found[12][4];
        UNROLLED for (int i = 0; i < height; i++)
            UNROLLED for (int v = 0; v < vectors; v++) found[i][v] = sums[i][v];
        _Pragma("GCC unroll 1") for (int64_t i = 0; i < MIN(height, count - top); i++) {
            const int64_t start = first + (top + i) * to.step;
            if (to.own) /* its rows are whole lines */
                UNROLLED for (int v = 0; v < vectors; v++) ((reals *)((real *)to.own + start))[v] += found[i][v];
            else if (strip.columns == vectors * LANES)
                UNROLLED for (int64_t j = 0; j < vectors * LANES; j += DOUBLE_LANES)
                    *(doubles *)(to.total + start + j) += TYPED(as_doubles)((const real *)found[i] + j);
            else
                for (int64_t j = 0; j < strip.columns; j++) to.total[start + j] += ((real *)found[i])[j];
        }
    }
    *given = ahead;
}

/* Adds `count` sums to the target's rows from `row` on. Each has `depth` terms: the thin rows from `term` on. */
INLINE void TYPED(multiply)(const real *tile, int64_t count, int64_t sum_step, int64_t term_step, Matrix thin,
                            int64_t term, int64_t depth, Target to, int64_t row, Ahead *ahead) {
    for (int64_t j = 0; j < thin.columns; j += MOST_VECTORS * LANES) {
        const int64_t columns = MIN(MOST_VECTORS * LANES, thin.columns - j);
        const Matrix strip = {(const real *)thin.values + term * thin.row_step + j, depth, columns, thin.row_step};
        WITH_CONSTANT(MIN(MOST_VECTORS, (columns + LANES - 1) / LANES), TYPED(multiply_strip), tile, count, sum_step,
                      term_step, strip, to, row * to.step + j, ahead);
    }
}

/* Fills a tile of this constant size with a box, and zeros. */
INLINE void TYPED(fill)(const Rows *rows, Box box, real *tile, const int64_t height, const int64_t width) {
    if (box.width < width || box.height < height) memset(tile, 0, height * width * sizeof(real));
    const bool is_usual = box.width == width && (sizeof(real) == sizeof(float) || rows->type == FLOAT64);
    if (is_usual) TYPED(place_inline)(rows, (Box){box.top, box.height, box.left, width}, tile, width);
    else TYPED(place)(rows, &box, tile, width);
}

/* The target's row i gains the sum over the box's columns j of X[i, j] thin[j]. */
static void TYPED(add_along)(const Rows *rows, Box box, Matrix thin, Target to, Ahead *ahead) {
    _Alignas(LINE_BYTES) real tile[ALONG_ROWS][DEPTH];
    for (int64_t left = box.left; left < box.left + box.width; left += DEPTH)
        for (int64_t top = box.top; top < box.top + box.height; top += ALONG_ROWS) {
            const Box part = {top, MIN(ALONG_ROWS, box.top + box.height - top), left, MIN(DEPTH, box.left + box.width - left)};
            TYPED(fill)(rows, part, (real *)tile, ALONG_ROWS, DEPTH);
            TYPED(multiply)((real *)tile, part.height, DEPTH, 1, thin, left, part.width, to, top, ahead);
            for (int64_t i = 0; to.sums && i < part.height; i++) {
                reals sums = {0}, squares = {0};
                for (int v = 0; v < DEPTH / LANES; v++) {
                    const reals values = ((const reals *)tile[i])[v];
                    sums += values;
                    squares += values * values;
                }
                to.sums[top + i] += SUM_OF(sums);
                to.squares[top + i] += SUM_OF(squares);
            }
        }
}

/* The target's row j gains the sum over the box's rows i of X[i, j] thin[i]. */
static void TYPED(add_across)(const Rows *rows, Box box, Matrix thin, Target to, Ahead *ahead) {
    _Alignas(LINE_BYTES) real tile[DEPTH][ACROSS_COLUMNS];
    for (int64_t top = box.top; top < box.top + box.height; top += DEPTH)
        for (int64_t left = box.left; left < box.left + box.width; left += ACROSS_COLUMNS) {
            const Box part = {top, MIN(DEPTH, box.top + box.height - top), left, MIN(ACROSS_COLUMNS, box.left + box.width - left)};
            TYPED(fill)(rows, part, (real *)tile, DEPTH, ACROSS_COLUMNS);
            TYPED(multiply)((real *)tile, part.width, 1, ACROSS_COLUMNS, thin, top, part.height, to, left, ahead);
            for (int64_t first = 0; to.sums && first < part.height; first += SHORT_SUM) {
                real sums[ACROSS_COLUMNS] = {0}, squares[ACROSS_COLUMNS] = {0};
                for (int64_t i = first; i < first + SHORT_SUM; i++)
                    for (int64_t j = 0; j < ACROSS_COLUMNS; j++) {
                        sums[j] += tile[i][j];
                        squares[j] += tile[i][j] * tile[i][j];
                    }
                for (int64_t j = 0; j < part.width; j++) to.sums[left + j] += sums[j];
                for (int64_t j = 0; j < part.width; j++) to.squares[left + j] += squares[j];
            }
        }
}

static void TYPED(weigh)(real *scores, Matrix layout, const double *weights, int64_t first, int64_t last) {
    for (int64_t i = first; i < last; i++)
        for (int64_t j = 0; j < layout.columns; j++) scores[i * layout.row_step + j] *= weights[i];
}

/* X is the stored rows or, if `is_turned`, their transpose. `scores` holds zeros, laid out as `thin` is.
 * It gains X thin. If there is a `total`, the scores are then weighted, and it gains X' scores.
 * If there are `moments` too, they gain the sums of X's columns, and after those the sums of their squares.
 */
void TYPED(multiply_rows)(const Rows *rows, int64_t is_turned, const Matrix *thin, real *scores, double *total, double *moments) {
    const int64_t count = is_turned ? rows->width : rows->count, width = thin->rows, products = total ? 2 : 1;
    const Matrix factors[] = {*thin, {scores, count, thin->columns, thin->row_step}};
    const Target targets[] = {{scores, NULL, thin->row_step, NULL, NULL},
                              {NULL, total, thin->columns, moments, moments ? moments + width : NULL}};
    /* A box of short rows has both products while it is in the cache. Long rows are fetched for each product.
     * All of them are then one band, so that `thin` and `total` pass through the cache just once. */
    const bool is_short = width * rows->value_bytes <= SHORT_ROW_BYTES;
    const int64_t band = is_short ? DEPTH : count, breadth = is_short ? width : BOX_COLUMNS;
    const int64_t vectors = (thin->columns + LANES - 1) / LANES;
    const int64_t terms = DEPTH * breadth / SUMS_AT_ONCE(MIN(vectors, MOST_VECTORS)) * MAX(1, vectors / MOST_VECTORS);
    Ahead ahead = {0};
    for (int64_t first = 0; first < count; first += band) {
        const int64_t last = MIN(first + band, count);
        for (int product = 0; product < products; product++) {
            if (product && rows->weights) TYPED(weigh)(scores, *thin, rows->weights, first, last);
            for (int64_t left = 0; left < width; left += breadth)
                for (int64_t top = first; top < last; top += DEPTH) {
                    const Box box = {top, MIN(DEPTH, last - top), left, MIN(breadth, width - left)};
                    const Box below = {top + DEPTH, DEPTH, left, box.width};
                    const Box beside = {first, DEPTH, left + breadth < width ? left + breadth : 0, breadth};
                    if (!is_short) ahead = aimed_at(rows, as_stored(top + DEPTH < last ? below : beside, is_turned), terms);
                    else if (!product) ahead = aimed_at(rows, as_stored(below, is_turned), products * terms);

                    if (product == is_turned) TYPED(add_along)(rows, as_stored(box, is_turned), factors[product], targets[product], &ahead);
                    else TYPED(add_across)(rows, as_stored(box, is_turned), factors[product], targets[product], &ahead);
                }
        }
    }
}

/* total += X' X, for rows so short that BLAS would spend its time on packing them. */
void TYPED(add_gram)(const Rows *rows, double *total) {
    enum { LONGEST = 64 }; /* as THIN_GRAM in products.py */
    _Alignas(LINE_BYTES) real tile[(DEPTH + 1) * LONGEST] = {0};
    const int64_t width = rows->width, step = rounded_up(width, LANES);
    for (int64_t top = 0; top < rows->count; top += DEPTH) {
        const Box box = {top, MIN(DEPTH, rows->count - top), 0, width};
        Ahead ahead = aimed_at(rows, (Box){top + DEPTH, DEPTH, 0, width}, DEPTH * (1 + width / 12));
        TYPED(place)(rows, &box, tile, step);
        const Matrix placed = {tile, box.height, width, step};
        TYPED(multiply)(tile, width, 1, step, placed, 0, box.height, (Target){NULL, total, width, NULL, NULL}, 0, &ahead);
    }
}

#undef ACROSS_COLUMNS
#undef LANES
