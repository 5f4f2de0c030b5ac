/* The nearest centre of each row: a screen in 8 bits, then float64 differences for what it lets through.
 *
 * Rounding a row x and a centre c to bytes moves x.c by at most |x - x^||c| + |x^||c - c^|. That gives
 * a floor under each score |c|^2 - 2 x.c, and only a centre whose floor is below the best score so far
 * is measured. centres.h and kernels/screen.py prepare the centres.
 *
 * With HALF_LANES, a sum takes half of a run of columns. Steps are coarse enough that over any such
 * half, the lengths of a row's and a centre's codes multiply to less than 2^15. So the sum is right.
 *
 * A row may come with its last label and its clearance, which kernels/bounds.py explains. Its search then
 * ends as soon as no centre that is left can have moved close enough.
 */

typedef struct {
    int64_t count, width;   /* the width is padded with zeros to a multiple of 16 */
    const double *exact;    /* by label */
    const int64_t *labels;  /* of the centres in the order of the other arrays */
    int8_t *codes;          /* by vector of centres, group of four columns, centre and column */
    int32_t *offsets;       /* by run and centre; they cancel the ROW_ZERO in a row's codes */
    const float *squares, *steps, *sizes; /* in units; a size is at least |c| and |c - c^| / roughness */
    double per_unit, roughness;
    int64_t movers;             /* the first centres, in whole vectors, which have moved farthest */
    double longest_move, drift; /* of any centre, and of any but the movers */
} Centres;

typedef struct {
    const double *row;
    int64_t number;      /* of the row in its block */
    int64_t last_label, label;
    double best, second; /* squared distances */
    float square, step, slack; /* of the row, in units; a floor is squares - 2 (step * steps * dot + slack * sizes) */
    float least, least_ever;   /* of the floors of unmeasured centres: in the chunk at hand, and in all so far */
} Search;

/* By row. The labels and the clearances are read too, unless the clearances are NULL. */
typedef struct {
    int64_t *labels;
    double *distances, *clearances;
    double *sums; /* of the weighted rows by their labels, or NULL */
} Found;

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
#define AMPLE_MOVES 4        /* a row that is this many moves clear of all rivals can spare one, and skips the movers */

int64_t search_rows(void) { return MOST_SEARCHES; }
int64_t run_columns(void) { return RUN; }
int64_t floor_step(void) { return FLOOR_STEP; }

/* Gives a row or a centre in units, and its squared length. Returns the step of its codes. */
INLINE float scale(const Centres *centres, const double *point, float *restrict in_units, float *square,
                   const int largest_code, const int half_length) {
    floats squares = {0}, lowest = (floats){0} - 1e-30f, lowest_half = {0};
    for (int64_t run = 0; run < centres->width; run += RUN) {
        floats half = {0};
        for (int64_t j = run; j < MIN(run + RUN, centres->width); j += FLOAT_LANES) {
            const floats values = narrowed(*(const doubles *)(point + j) * centres->per_unit,
                                           *(const doubles *)(point + j + DOUBLE_LANES) * centres->per_unit);
            *(floats *)(in_units + j) = values;
            half += values * values;
            lowest = lesser(lowest, (floats)((ints)values | INT32_MIN));
        }
        squares += half;
        UNROLLED for (int distance = 4; distance < FLOAT_LANES; distance *= 2) half = plus_partners(half, distance);
        lowest_half = lesser(lowest_half, -plus_partners(half, 1));
    }
    *square = sum_of_floats(squares);
    const float by_value = least_lane(lowest) * (-1.0f / largest_code);
    const float by_length = HALF_LANES ? sqrtf(-least_lane(lowest_half)) * (1.0f / half_length) : 0;
    return MAX(by_length, by_value);
}

/* Rounds a point to bytes, of which `zero` stands for 0. Returns how far that moves it. */
INLINE float encode(const Centres *centres, const float *in_units, float step, uint8_t *restrict codes, const int zero) {
    const float rounder = 0x1.8p23f + zero; /* adding this leaves no fraction, and the code in the last byte */
    const float per_step = 1 / step;
    floats errors = {0};
    for (int64_t j = 0; j < centres->width; j += FLOAT_LANES) {
        const floats scaled = *(const floats *)(in_units + j) * per_step, rounded = scaled + rounder;
        *(bytes_of_floats *)(codes + j) = last_bytes((ints)rounded);
        errors += (scaled - (rounded - rounder)) * (scaled - (rounded - rounder));
    }
    return step * sqrtf(sum_of_floats(errors));
}

/* The steps for a row are separate loops over all rows, so that the processor overlaps their long chains. */

INLINE void scale_row(const Centres *centres, float *restrict in_units, Search *search) {
    float square;
    search->step = scale(centres, search->row, in_units, &square, ROW_ZERO - 1, HALF_LENGTH);
    search->square = square < LARGEST_SQUARE ? square : NAN; /* with NaN, no floor is low enough */
}

INLINE void encode_row(const Centres *centres, const float *in_units, uint8_t *restrict codes, Search *search) {
    const float length = sqrtf(search->square), error = encode(centres, in_units, search->step, codes, ROW_ZERO);
    const float reach = error + (float)centres->roughness * (length + error);
    search->slack = reach + PLACE_ERROR * (length + 8 * reach);
}

#define FOR_ROWS_AND_VECTORS UNROLLED for (int i = 0; i < SCREEN_ROWS; i++) UNROLLED for (int v = 0; v < vectors; v++)

/* The floors of SCREEN_ROWS rows for some vectors of centres, from centre `first` on. */
INLINE void screen(const Centres *centres, int64_t chunk, int64_t first, const uint8_t *codes, const Search *searches,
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
            const int32_t place = at - chunk;
            floats floor = *(const floats *)(centres->squares + at) - slack * *(const floats *)(centres->sizes + at);
            floor -= step * (*(const floats *)(centres->steps + at) * CONVERTED(dots[i][v], floats));
            *(floats *)(floors + i * FLOOR_STEP + place) = floor;
            least = lesser(least, (floats)(((ints)floor & -CHUNK) | (lanes + place)));
        }
        lowest[i] = least;
    }
}

INLINE void measure(const Centres *centres, int64_t label, Search *search) {
    const doubles *mine = (const doubles *)search->row, *theirs = (const doubles *)(centres->exact + label * centres->width);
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

INLINE void measure_at(const Centres *centres, int64_t place, Search *search) {
    if (centres->labels[place] != search->last_label) measure(centres, centres->labels[place], search);
}

INLINE void measure_likeliest(const Centres *centres, int64_t first, float *floors, Search *search) {
    int32_t place;
    memcpy(&place, &search->least, sizeof place);
    floors[place & (CHUNK - 1)] = INFINITY;
    measure_at(centres, first + (place & (CHUNK - 1)), search);
}

INLINE float least_floor(const float *floors, int64_t count) {
    floats even = *(const floats *)floors, odd = even;
    const int64_t last = rounded_up(count, FLOAT_LANES) - FLOAT_LANES;
    for (int64_t at = last; at > 0; at -= 2 * FLOAT_LANES) {
        even = lesser(even, *(const floats *)(floors + at));
        odd = lesser(odd, *(const floats *)(floors + at - FLOAT_LANES));
    }
    return least_lane(lesser(even, odd));
}

INLINE void measure_rivals(const Centres *centres, int64_t first, int64_t count, const float *floors, Search *search) {
    const float limit = threshold(centres, search);
    for (int64_t start = 0; start < count && search->least <= limit; start += 64) {
        uint64_t passed = 0;
        UNROLLED for (int lane = 0; lane < 64; lane += FLOAT_LANES)
            passed |= lanes_at_most(*(const floats *)(floors + start + lane), limit) << lane;
        if (count - start < 64) passed &= (UINT64_C(1) << (count - start)) - 1;
        for (; passed; passed &= passed - 1) measure_at(centres, first + start + __builtin_ctzll(passed), search);
    }
    search->least_ever = MIN(search->least_ever, search->least);
}

/* Takes some rows through a range of the centres. */
OUTLINE void search_range(const Centres *given, int64_t start, int64_t stop, const uint8_t *codes, float *floors,
                          Search *restrict searches, int64_t count) {
    const Centres copy = *given, *centres = &copy; /* which no store can change, so it stays in registers */
    floats lowest[MOST_SEARCHES];
    for (int64_t first = start; first < stop; first += CHUNK) {
        const int64_t size = MIN(CHUNK, stop - first), end = rounded_up(first + size, FLOAT_LANES);
        for (int64_t i = 0; i < rounded_up(count, SCREEN_ROWS); i++) lowest[i] = (floats){0} + FLT_MAX;
        for (int64_t at = first; at < end; at += SCREEN_VECTORS * FLOAT_LANES)
            for (int64_t i = 0; i < count; i += SCREEN_ROWS)
                WITH_CONSTANT(MIN(SCREEN_VECTORS, (end - at) / FLOAT_LANES), screen, centres, first, at,
                              codes + i * centres->width, searches + i, floors + i * FLOOR_STEP, lowest + i);
        int64_t hopeful[MOST_SEARCHES], hopes = 0;
        for (int64_t i = 0; i < count; i++) {
            searches[i].least = least_lane(lowest[i]);
            const bool has_hope = searches[i].least <= threshold(centres, searches + i);
            searches[i].least_ever = MIN(searches[i].least_ever, has_hope ? INFINITY : searches[i].least);
            hopeful[hopes] = i;
            hopes += has_hope; /* a branch here could not be predicted */
        }
        for (int64_t h = 0; h < hopes; h++)
            measure_likeliest(centres, first, floors + hopeful[h] * FLOOR_STEP, searches + hopeful[h]);
        for (int64_t h = 0; h < hopes; h++) searches[hopeful[h]].least = least_floor(floors + hopeful[h] * FLOOR_STEP, size);
        for (int64_t h = 0; h < hopes; h++)
            measure_rivals(centres, first, size, floors + hopeful[h] * FLOOR_STEP, searches + hopeful[h]);
    }
}

/* Gives a row its results. No centre that its search has left out is closer than `clearance`. */
INLINE void report(const Centres *centres, const Found *found, const Search *search, double clearance) {
    const bool is_clear = (search->second > search->best * (1 + NEAR_TIE)) & !isnan(search->square);
    found->labels[search->number] = is_clear ? search->label : -1;
    found->distances[search->number] = search->best;
    if (!found->clearances) return;
    const double in_units = search->least_ever + search->square * (1 - 2 * PLACE_ERROR) - UNDERFLOW_ERROR;
    const double screened = in_units * ((1 - PLACE_ERROR) / (centres->per_unit * centres->per_unit));
    const double closest = MIN(screened, search->second * (1 - NEAR_TIE));
    found->clearances[search->number] = MIN(clearance, sqrt(MAX(closest, 0)));
}

INLINE bool is_beyond(double distance, const Search *search) {
    return (distance > 0) & (distance * distance > search->best * (1 + NEAR_TIE));
}

/* Measures each row's last centre. Returns how many searches must go on. */
INLINE int64_t begin_searches(const Centres *centres, const Found *found, const double *placed, int64_t top,
                              int64_t count, Search *restrict searches) {
    int64_t going = 0;
    for (int64_t number = top; number < top + count; number++, placed += centres->width) {
        const int64_t last_label = found->clearances ? found->labels[number] : -1;
        Search search = {placed, number, last_label, -1, INFINITY, INFINITY, .least_ever = INFINITY};
        bool is_done = false;
        if (last_label >= 0) {
            measure(centres, last_label, &search);
            is_done = is_beyond(found->clearances[number] - AMPLE_MOVES * centres->longest_move, &search);
            found->distances[number] = search.best;
            found->clearances[number] -= is_done * centres->longest_move;
        }
        searches[going] = search;
        going += !is_done;
    }
    return going;
}

/* Ends the searches that only a mover could have changed, and closes the gaps. Returns how many are left. */
INLINE int64_t end_searches(const Centres *centres, const Found *found, uint8_t *codes, Search *searches, int64_t count) {
    int64_t going[MOST_SEARCHES], left = 0;
    for (int64_t i = 0; i < count; i++) {
        const double clearance = found->clearances[searches[i].number] - centres->drift;
        report(centres, found, searches + i, clearance);
        going[left] = i;
        left += (searches[i].last_label < 0) | !is_beyond(clearance, searches + i);
    }
    for (int64_t i = 0; i < left; i++) {
        if (going[i] == i) continue;
        searches[i] = searches[going[i]];
        memcpy(codes + i * centres->width, codes + going[i] * centres->width, centres->width);
    }
    return left;
}

INLINE void add_placed(const Centres *centres, const Rows *rows, const Found *found, const double *placed, Box box) {
    for (int64_t row = box.top; row < box.top + box.height; row++, placed += centres->width) {
        if (found->labels[row] < 0) continue;
        double *restrict sums = found->sums + found->labels[row] * rows->width;
        const double weight = weight_of(rows->weights, row);
        for (int64_t j = 0; j < rows->width; j++) sums[j] += weight * placed[j];
    }
}

/* A label is -1 for a near tie, and for a row that is too long or not finite. Such a row joins no sum.
 * `placed`, `in_units` and `codes` have room for `height` padded rows, and `floors` for as many chunks.
 * The height is a multiple of 12, up to MOST_SEARCHES.
 */
void nearest(const Rows *given_rows, const Centres *given, int64_t height, double *placed, float *in_units, uint8_t *codes,
             float *floors, const Found *wanted) {
    const Centres copy = *given, *centres = &copy; /* which no store can change, so it stays in registers */
    const Rows own = *given_rows, *rows = &own;
    const Found places = *wanted, *found = &places;
    const int64_t width = centres->width, movers = found->clearances ? centres->movers : 0;
    Search searches[MOST_SEARCHES] = {0};
    memset(placed, 0, height * width * sizeof(double));
    memset(codes, ROW_ZERO, height * width);
    for (int64_t top = 0; top < rows->count; top += height) {
        const Box box = {top, MIN(height, rows->count - top), 0, rows->width};
        place_float64(rows, &box, placed, width);
        int64_t count = begin_searches(centres, found, placed, top, box.height, searches);
        for (int64_t i = 0; i < count; i++) scale_row(centres, in_units + i * width, searches + i);
        for (int64_t i = 0; i < count; i++) encode_row(centres, in_units + i * width, codes + i * width, searches + i);
        search_range(given, 0, movers, codes, floors, searches, count);
        if (found->clearances) count = end_searches(centres, found, codes, searches, count);
        search_range(given, movers, centres->count, codes, floors, searches, count);
        for (int64_t i = 0; i < count; i++) report(centres, found, searches + i, INFINITY);
        if (found->sums) add_placed(centres, rows, found, placed, box);
    }
}
