/* The nearest centre of each row: a screen in 8 bits, then float64 differences for what it lets through.
 *
 * Rounding a row x and a centre c to bytes moves x.c by at most |x - x^||c| + |x^||c - c^|. That gives
 * a floor under each score |c|^2 - 2 x.c, and only a centre whose floor is below the best score so far
 * is measured. kernels/screen.py prepares the centres.
 */

typedef struct {
    int64_t count, width;   /* the width is padded with zeros to a multiple of 16 */
    const double *exact;
    const int8_t *codes;    /* by vector of centres, group of four columns, centre and column */
    const int32_t *offsets; /* cancel the ROW_ZERO in a row's codes */
    const float *squares, *steps, *sizes; /* in units; a size is at least |c| and |c - c^| / roughness */
    double per_unit, roughness;
} Centres;

typedef struct {
    double square, best, second; /* squared length and distances */
    float step, slack;           /* a floor is squares - step * steps * dot - slack * sizes */
    int64_t label;
} Search;

enum {
    MOST_SEARCHES = 48, /* rows that meet each group of centres while it is in the first cache */
    CHUNK = 1024,       /* centres that are screened together; a floor's last bits hold its place there */
    FLOOR_STEP = CHUNK + 16, /* rows a power of two apart would evict each other from the cache */
    SCREEN_ROWS = REGISTERS == 32 ? 6 : 4,
    SCREEN_VECTORS = REGISTERS / 8,
};
#define PLACE_ERROR 0x1p-12  /* covers those last bits, and float32's rounding */
#define LARGEST_SQUARE 1e30  /* in units: beyond it, float32 might overflow */
#define UNDERFLOW_ERROR 1e-20
#define NEAR_TIE 1e-10       /* the order of a sum could decide between distances this close */

int64_t search_rows(void) { return MOST_SEARCHES; }
int64_t floor_step(void) { return FLOOR_STEP; }

INLINE Search encode(const Centres *centres, const double *row, uint8_t *codes) {
    const double rounder = 0x1.8p52; /* adding this leaves no bits for a fraction */
    doubles squares = {0}, errors = {0}, sizes = (doubles){0} + 1e-150;
    for (int64_t j = 0; j < centres->width; j += DOUBLE_LANES) {
        const doubles values = *(const doubles *)(row + j);
        squares += values * values;
        sizes = greater(sizes, (doubles)((longs)values & INT64_MAX));
    }
    Search search = {sum_of_lanes(squares), INFINITY, INFINITY, 0, 0, -1};
    const double largest = greatest_lane(sizes), square = search.square * centres->per_unit * centres->per_unit;
    if (!(square < LARGEST_SQUARE)) {
        memset(codes, ROW_ZERO, centres->width);
        search.square = NAN; /* so that no floor is low enough */
        return search;
    }
    const double per_step = (ROW_ZERO - 1) / largest;
    for (int64_t j = 0; j < centres->width; j += DOUBLE_LANES) {
        const doubles scaled = *(const doubles *)(row + j) * per_step, whole = (scaled + rounder) - rounder;
        const ints_of_doubles shifted = __builtin_convertvector(whole, ints_of_doubles) + ROW_ZERO;
        *(bytes_of_doubles *)(codes + j) = __builtin_convertvector(shifted, bytes_of_doubles);
        errors += (scaled - whole) * (scaled - whole);
    }
    const double step = largest * centres->per_unit * (1.0 / (ROW_ZERO - 1));
    const double length = sqrt(square), error = step * sqrtf((float)sum_of_lanes(errors));
    const double reach = error + centres->roughness * (length + error);
    search.step = (float)(2 * step);
    search.slack = (float)(2 * (reach + PLACE_ERROR * (length + 3 * reach)));
    return search;
}

/* The floors of SCREEN_ROWS rows for some vectors of centres, from centre `first` on. */
INLINE void screen(const Centres *centres, int64_t first, const uint8_t *codes, const Search *searches,
                   float *floors, floats *lowest, const int vectors) {
    const int64_t width = centres->width;
    const ints *theirs = (const ints *)(centres->codes + first * width);
    ints dots[SCREEN_ROWS][4], lanes;
    UNROLLED for (int i = 0; i < SCREEN_ROWS; i++)
        UNROLLED for (int v = 0; v < vectors; v++) dots[i][v] = ((const ints *)(centres->offsets + first))[v];
    for (int64_t group = 0; group < width / 4; group++)
        UNROLLED for (int i = 0; i < SCREEN_ROWS; i++) {
            int32_t four;
            memcpy(&four, codes + i * width + 4 * group, sizeof four);
            UNROLLED for (int v = 0; v < vectors; v++) dots[i][v] = add_dots(dots[i][v], four, theirs[v * (width / 4) + group]);
        }
    UNROLLED for (int lane = 0; lane < FLOAT_LANES; lane++) lanes[lane] = lane;
    UNROLLED for (int i = 0; i < SCREEN_ROWS; i++) {
        const float step = searches[i].step, slack = searches[i].slack;
        floats least = lowest[i];
        UNROLLED for (int v = 0; v < vectors; v++) {
            const int64_t at = first + v * FLOAT_LANES;
            const int32_t place = at & (CHUNK - 1);
            floats floor = *(const floats *)(centres->squares + at) - slack * *(const floats *)(centres->sizes + at);
            floor -= step * (*(const floats *)(centres->steps + at) * __builtin_convertvector(dots[i][v], floats));
            *(floats *)(floors + i * FLOOR_STEP + place) = floor;
            least = lesser(least, (floats)(((ints)floor & -CHUNK) | (lanes + place)));
        }
        lowest[i] = least;
    }
}

INLINE void measure(const Centres *centres, int64_t label, const double *row, Search *search) {
    const doubles *mine = (const doubles *)row, *theirs = (const doubles *)(centres->exact + label * centres->width);
    doubles even = {0}, odd = {0};
    for (int64_t v = 0; v < centres->width / DOUBLE_LANES; v += 2) {
        even += (mine[v] - theirs[v]) * (mine[v] - theirs[v]);
        odd += (mine[v + 1] - theirs[v + 1]) * (mine[v + 1] - theirs[v + 1]);
    }
    const double distance = sum_of_lanes(even + odd), beaten = distance < search->best ? search->best : distance;
    search->label = distance < search->best ? label : search->label;
    search->best = MIN(distance, search->best);
    search->second = MIN(beaten, search->second);
}

/* A centre whose floor is higher than this can neither win nor nearly tie. */
INLINE float threshold(const Centres *centres, const Search *search) {
    const double score = search->best * (1 + 4 * NEAR_TIE) - search->square * (1 - 4 * NEAR_TIE);
    return (float)(score * centres->per_unit * centres->per_unit + UNDERFLOW_ERROR);
}

INLINE void recheck(const Centres *centres, int64_t first, const double *row, float *floors, floats lowest, Search *search) {
    const int64_t count = MIN(CHUNK, centres->count - first);
    const float least = least_lane(lowest);
    if (!(least <= threshold(centres, search))) return;
    int32_t likeliest;
    memcpy(&likeliest, &least, sizeof least);
    likeliest &= CHUNK - 1;
    floors[likeliest] = INFINITY;
    measure(centres, first + likeliest, row, search);
    const float limit = threshold(centres, search);
    for (int64_t start = 0; start < count; start += 64) {
        uint64_t passed = 0;
        UNROLLED for (int lane = 0; lane < 64; lane += FLOAT_LANES)
            passed |= lanes_at_most(*(const floats *)(floors + start + lane), limit) << lane;
        if (count - start < 64) passed &= (UINT64_C(1) << (count - start)) - 1;
        for (; passed; passed &= passed - 1) {
            const int64_t place = start + __builtin_ctzll(passed);
            if (floors[place] <= threshold(centres, search)) measure(centres, first + place, row, search);
        }
    }
}

/* A label is -1 for a near tie, and for a row that is too long or not finite.
 * `placed` and `codes` have room for `height` padded rows, and `floors` for as many chunks.
 * The height is a multiple of 12, up to MOST_SEARCHES.
 */
void nearest(const Rows *rows, const Centres *given, int64_t height, double *placed, uint8_t *codes, float *floors,
             int64_t *labels, double *distances) {
    const Centres copy = *given, *centres = &copy; /* which no store can change, so it stays in registers */
    const int64_t width = centres->width;
    Search searches[MOST_SEARCHES] = {0};
    floats lowest[MOST_SEARCHES];
    memset(placed, 0, height * width * sizeof(double));
    memset(codes, ROW_ZERO, height * width);
    for (int64_t top = 0; top < rows->count; top += height) {
        const int64_t count = MIN(height, rows->count - top);
        for (int64_t i = 0; i < count; i++) place_float64(rows, top + i, 0, rows->width, placed + i * width);
        for (int64_t i = 0; i < count; i++) searches[i] = encode(centres, placed + i * width, codes + i * width);
        for (int64_t first = 0; first < centres->count; first += CHUNK) {
            const int64_t end = rounded_up(MIN(first + CHUNK, centres->count), FLOAT_LANES);
            for (int64_t i = 0; i < height; i++) lowest[i] = (floats){0} + FLT_MAX;
            for (int64_t at = first; at < end; at += SCREEN_VECTORS * FLOAT_LANES)
                for (int64_t i = 0; i < count; i += SCREEN_ROWS)
                    WITH_CONSTANT(MIN(SCREEN_VECTORS, (end - at) / FLOAT_LANES), screen, centres, at, codes + i * width,
                                  searches + i, floors + i * FLOOR_STEP, lowest + i);
            for (int64_t i = 0; i < count; i++)
                recheck(centres, first, placed + i * width, floors + i * FLOOR_STEP, lowest[i], searches + i);
        }
        for (int64_t i = 0; i < count; i++) {
            const bool is_clear = searches[i].second > searches[i].best * (1 + NEAR_TIE);
            labels[top + i] = is_clear ? searches[i].label : -1;
            distances[top + i] = searches[i].best;
        }
    }
}
