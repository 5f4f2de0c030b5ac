/* The nearest centre of each row: a screen in 8 bits, then float64 differences for what it lets through.
 *
 * Rounding a row x and a centre c to bytes moves x.c by at most |x - x^||c| + |x^||c - c^|. That gives
 * a floor under each score |c|^2 - 2 x.c, and only a centre whose floor is below the best score so far
 * is measured. centres.h and kernels/screen.py prepare the centres.
 *
 * With HALF_LANES, a sum takes half of a run of columns. Steps are coarse enough that over any such
 * half, the lengths of a row's and a centre's codes multiply to less than 2^15. So the sum is right.
 */

typedef struct {
    int64_t count, width;   /* the width is padded with zeros to a multiple of 16 */
    const double *exact;
    int8_t *codes;          /* by vector of centres, group of four columns, centre and column */
    int32_t *offsets;       /* by run and centre; they cancel the ROW_ZERO in a row's codes */
    const float *squares, *steps, *sizes; /* in units; a size is at least |c| and |c - c^| / roughness */
    double per_unit, roughness;
} Centres;

typedef struct {
    double best, second; /* squared distances */
    int64_t label;
    float square, step, slack; /* of the row, in units; a floor is squares - 2 (step * steps * dot + slack * sizes) */
    float least;               /* of the floors in the chunk at hand */
} Search;

enum {
    MOST_SEARCHES = 48, /* rows that meet each group of centres while it is in the first cache */
    CHUNK = 1024,       /* centres that are screened together; a floor's last bits hold its place there */
    FLOOR_STEP = CHUNK + 16, /* rows a power of two apart would evict each other from the cache */
    RUN = HALF_LANES ? 64 : 1 << 15, /* columns */
    HALF_LENGTH = 146,               /* of a row's codes before rounding */
    HALF_ROUNDING = 3,               /* the most that rounding adds to such a length */
    SCREEN_ROWS = REGISTERS == 32 ? 6 : 4,
    SCREEN_VECTORS = REGISTERS / 8,
};
#define PLACE_ERROR 0x1p-12f /* covers those last bits, and float32's rounding */
#define LARGEST_SQUARE 1e30f /* in units: beyond it, float32 might overflow */
#define UNDERFLOW_ERROR 1e-12
#define NEAR_TIE 1e-10       /* the order of a sum could decide between distances this close */

int64_t search_rows(void) { return MOST_SEARCHES; }
int64_t run_columns(void) { return RUN; }
int64_t floor_step(void) { return FLOOR_STEP; }

/* The steps for a row are separate loops over all rows, so that the processor overlaps their long chains. */

INLINE Search begin_search(const Centres *centres, const double *row, float *restrict in_units) {
    floats squares = {0}, lowest = (floats){0} - 1e-30f, lowest_half = {0};
    for (int64_t run = 0; run < centres->width; run += RUN) {
        floats half = {0};
        for (int64_t j = run; j < MIN(run + RUN, centres->width); j += FLOAT_LANES) {
            const floats values = narrowed(*(const doubles *)(row + j) * centres->per_unit,
                                           *(const doubles *)(row + j + DOUBLE_LANES) * centres->per_unit);
            *(floats *)(in_units + j) = values;
            half += values * values;
            lowest = lesser(lowest, (floats)((ints)values | INT32_MIN));
        }
        squares += half;
        UNROLLED for (int distance = 4; distance < FLOAT_LANES; distance *= 2) half = plus_partners(half, distance);
        lowest_half = lesser(lowest_half, -plus_partners(half, 1));
    }
    const float square = sum_of_floats(squares), by_value = least_lane(lowest) * (-1.0f / (ROW_ZERO - 1));
    const float by_length = HALF_LANES ? sqrtf(-least_lane(lowest_half)) * (1.0f / HALF_LENGTH) : 0;
    const float step = MAX(by_length, by_value);
    /* With NaN for a square, no floor is low enough. */
    return (Search){INFINITY, INFINITY, -1, square < LARGEST_SQUARE ? square : NAN, step, 0, 0};
}

INLINE void encode(const Centres *centres, const float *in_units, uint8_t *restrict codes, Search *search) {
    const float rounder = 0x1.8p23f + ROW_ZERO; /* adding this leaves no fraction, and the code in the last byte */
    const float per_step = 1 / search->step;
    floats errors = {0};
    for (int64_t j = 0; j < centres->width; j += FLOAT_LANES) {
        const floats scaled = *(const floats *)(in_units + j) * per_step, rounded = scaled + rounder;
        *(bytes_of_floats *)(codes + j) = last_bytes((ints)rounded);
        errors += (scaled - (rounded - rounder)) * (scaled - (rounded - rounder));
    }
    const float length = sqrtf(search->square), error = search->step * sqrtf(sum_of_floats(errors));
    const float reach = error + (float)centres->roughness * (length + error);
    search->slack = reach + PLACE_ERROR * (length + 8 * reach);
}

#define FOR_ROWS_AND_VECTORS UNROLLED for (int i = 0; i < SCREEN_ROWS; i++) UNROLLED for (int v = 0; v < vectors; v++)

/* The floors of SCREEN_ROWS rows for some vectors of centres, from centre `first` on. */
INLINE void screen(const Centres *centres, int64_t first, const uint8_t *codes, const Search *searches,
                   float *floors, floats *lowest, const int vectors) {
    const int64_t width = centres->width;
    const ints *theirs = (const ints *)(centres->codes + first * width);
    const int32_t *offsets = centres->offsets + first;
    ints dots[SCREEN_ROWS][4], sums[SCREEN_ROWS][4], lanes;
    FOR_ROWS_AND_VECTORS dots[i][v] = (ints){0};
    for (int64_t run = 0; run < width; run += RUN, offsets += rounded_up(centres->count, FLOAT_LANES)) {
        FOR_ROWS_AND_VECTORS sums[i][v] = ((const ints *)offsets)[v];
        for (int64_t group = run / 4; group < MIN(run + RUN, width) / 4; group++)
            FOR_ROWS_AND_VECTORS {
                int32_t four;
                memcpy(&four, codes + i * width + 4 * group, sizeof four);
                sums[i][v] = add_dots(sums[i][v], four, theirs[v * (width / 4) + group]);
            }
        FOR_ROWS_AND_VECTORS dots[i][v] += widened(sums[i][v]);
    }
    UNROLLED for (int lane = 0; lane < FLOAT_LANES; lane++) lanes[lane] = lane;
    UNROLLED for (int i = 0; i < SCREEN_ROWS; i++) {
        const float step = 2 * searches[i].step, slack = 2 * searches[i].slack;
        floats least = lowest[i];
        UNROLLED for (int v = 0; v < vectors; v++) {
            const int64_t at = first + v * FLOAT_LANES;
            const int32_t place = at & (CHUNK - 1);
            floats floor = *(const floats *)(centres->squares + at) - slack * *(const floats *)(centres->sizes + at);
            floor -= step * (*(const floats *)(centres->steps + at) * CONVERTED(dots[i][v], floats));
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
    const double distance = sum_of_doubles(even + odd), beaten = distance < search->best ? search->best : distance;
    search->label = distance < search->best ? label : search->label;
    search->best = MIN(distance, search->best);
    search->second = MIN(beaten, search->second);
}

/* A centre whose floor is higher than this can neither win nor nearly tie. */
INLINE float threshold(const Centres *centres, const Search *search) {
    const double best = search->best * (centres->per_unit * centres->per_unit * (1 + PLACE_ERROR));
    return (float)(best - search->square * (1 - 2 * PLACE_ERROR) + UNDERFLOW_ERROR);
}

INLINE void measure_likeliest(const Centres *centres, int64_t first, const double *row, float *floors, Search *search) {
    int32_t place;
    memcpy(&place, &search->least, sizeof place);
    floors[place & (CHUNK - 1)] = INFINITY;
    measure(centres, first + (place & (CHUNK - 1)), row, search);
}

INLINE void measure_rivals(const Centres *centres, int64_t first, const double *row, const float *floors, Search *search) {
    const int64_t count = MIN(CHUNK, centres->count - first);
    const float limit = threshold(centres, search);
    for (int64_t start = 0; start < count && search->least <= limit; start += 64) {
        uint64_t passed = 0;
        UNROLLED for (int lane = 0; lane < 64; lane += FLOAT_LANES)
            passed |= lanes_at_most(*(const floats *)(floors + start + lane), limit) << lane;
        if (count - start < 64) passed &= (UINT64_C(1) << (count - start)) - 1;
        for (; passed; passed &= passed - 1) measure(centres, first + start + __builtin_ctzll(passed), row, search);
    }
}

/* A label is -1 for a near tie, and for a row that is too long or not finite.
 * `placed`, `in_units` and `codes` have room for `height` padded rows, and `floors` for as many chunks.
 * The height is a multiple of 12, up to MOST_SEARCHES.
 */
void nearest(const Rows *given_rows, const Centres *given, int64_t height, double *placed, float *in_units, uint8_t *codes,
             float *floors, int64_t *labels, double *distances) {
    const Centres copy = *given, *centres = &copy; /* which no store can change, so it stays in registers */
    const Rows own = *given_rows, *rows = &own;
    const int64_t width = centres->width;
    Search searches[MOST_SEARCHES] = {0};
    floats lowest[MOST_SEARCHES];
    memset(placed, 0, height * width * sizeof(double));
    memset(codes, ROW_ZERO, height * width);
    for (int64_t top = 0; top < rows->count; top += height) {
        const int64_t count = MIN(height, rows->count - top);
        place_float64(rows, &(Box){top, count, 0, rows->width}, placed, width);
        for (int64_t i = 0; i < count; i++) searches[i] = begin_search(centres, placed + i * width, in_units + i * width);
        for (int64_t i = 0; i < count; i++) encode(centres, in_units + i * width, codes + i * width, searches + i);
        for (int64_t first = 0; first < centres->count; first += CHUNK) {
            const int64_t end = rounded_up(MIN(first + CHUNK, centres->count), FLOAT_LANES);
            for (int64_t i = 0; i < height; i++) lowest[i] = (floats){0} + FLT_MAX;
            for (int64_t at = first; at < end; at += SCREEN_VECTORS * FLOAT_LANES)
                for (int64_t i = 0; i < count; i += SCREEN_ROWS)
                    WITH_CONSTANT(MIN(SCREEN_VECTORS, (end - at) / FLOAT_LANES), screen, centres, at, codes + i * width,
                                  searches + i, floors + i * FLOOR_STEP, lowest + i);
            for (int64_t i = 0; i < count; i++) searches[i].least = least_lane(lowest[i]);
            for (int64_t i = 0; i < count; i++)
                if (searches[i].least <= threshold(centres, searches + i))
                    measure_likeliest(centres, first, placed + i * width, floors + i * FLOOR_STEP, searches + i);
            for (int64_t i = 0; i < count; i++)
                measure_rivals(centres, first, placed + i * width, floors + i * FLOOR_STEP, searches + i);
        }
        for (int64_t i = 0; i < count; i++) {
            const bool is_clear = searches[i].second > searches[i].best * (1 + NEAR_TIE);
            labels[top + i] = is_clear ? searches[i].label : -1;
            distances[top + i] = searches[i].best;
        }
    }
}
