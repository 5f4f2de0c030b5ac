/* Rounding centres to the codes that nearest.h screens with. */

enum {
    LARGEST_CODE = 127,
    CENTRE_HALF_LENGTH = 216,
};
_Static_assert(!HALF_LANES || RUN / 2 <= 4 * HALF_ROUNDING * HALF_ROUNDING, "each of a half's codes rounds by up to 1/2");
_Static_assert((HALF_LENGTH + HALF_ROUNDING) * (CENTRE_HALF_LENGTH + HALF_ROUNDING) < 1 << 15, "a half's sum must fit");

typedef VECTOR(double, 32) four_doubles; /* a group of columns */
typedef VECTOR(int32_t, 16) four_ints;

/* In units. Also gives the centre's length. */
INLINE double step_of_centre(const Centres *centres, const double *centre, double *length) {
    double largest = DBL_MIN * LARGEST_CODE, longest = 0, square = 0;
    for (int64_t run = 0; run < centres->width; run += RUN) {
        four_doubles squares = {0};
        double most[4] = {0};
        for (int64_t j = run; j < MIN(run + RUN, centres->width); j += 4) {
            const four_doubles values = *(const four_doubles *)(centre + j) * centres->per_unit;
            squares += values * values;
            for (int lane = 0; lane < 4; lane++) most[lane] = MAX(most[lane], fabs(values[lane]));
        }
        for (int lane = 0; lane < 4; lane++) largest = MAX(largest, most[lane]);
        longest = MAX(longest, MAX(squares[0] + squares[1], squares[2] + squares[3]));
        square += (squares[0] + squares[1]) + (squares[2] + squares[3]);
    }
    *length = sqrt(square);
    return MAX(largest / LARGEST_CODE, HALF_LANES ? sqrt(longest) / CENTRE_HALF_LENGTH : 0);
}

/* What cancels the ROW_ZERO in a row's codes, from the sums of a run's codes by their place in a group. */
INLINE int32_t offset_of(four_ints sums) {
    const uint32_t low = -ROW_ZERO * (sums[0] + sums[1]), high = -ROW_ZERO * (sums[2] + sums[3]);
    return (int32_t)(HALF_LANES ? (low & 0xffff) | high << 16 : low + high);
}

/* Fills the centres' codes and offsets. Gives each one's length, step and distance from its rounded self. */
void round_centres(const Centres *given, double *lengths, double *steps, double *errors) {
    const Centres centres = *given;
    const double rounder = 0x1.8p52; /* adding this leaves no fraction */
    for (int64_t place = 0; place < centres.count; place++) {
        const double *centre = centres.exact + centres.labels[place] * centres.width;
        const double step = steps[place] = step_of_centre(&centres, centre, lengths + place), per_step = 1 / step;
        int8_t *codes = centres.codes + (place - place % FLOAT_LANES) * centres.width + 4 * (place % FLOAT_LANES);
        four_doubles squares = {0};
        for (int64_t run = 0; run < centres.width; run += RUN) {
            four_ints sums = {0};
            for (int64_t j = run; j < MIN(run + RUN, centres.width); j += 4) {
                const four_doubles scaled = *(const four_doubles *)(centre + j) * centres.per_unit * per_step;
                const four_doubles rounded = (scaled + rounder) - rounder;
                const four_ints four = CONVERTED(rounded, four_ints);
                squares += (scaled - rounded) * (scaled - rounded);
                sums += four;
                for (int lane = 0; lane < 4; lane++) codes[j * FLOAT_LANES + lane] = (int8_t)four[lane];
            }
            centres.offsets[run / RUN * rounded_up(centres.count, FLOAT_LANES) + place] = offset_of(sums);
        }
        errors[place] = step * sqrt((squares[0] + squares[1]) + (squares[2] + squares[3]));
    }
}
