/* Rounding centres to the codes that nearest.h screens with. */

enum {
    LARGEST_CODE = 127,
    CENTRE_HALF_LENGTH = 216,
};
_Static_assert(!HALF_LANES || RUN / 2 <= 4 * HALF_ROUNDING * HALF_ROUNDING, "each of a half's codes rounds by up to 1/2");
_Static_assert((HALF_LENGTH + HALF_ROUNDING) * (CENTRE_HALF_LENGTH + HALF_ROUNDING) < 1 << 15, "a half's sum must fit");

/* What cancels the ROW_ZERO in a row's codes, for a vector of centres and some groups of their columns. */
INLINE ints offsets_of(const ints *codes, int64_t groups) {
    typedef VECTOR(uint16_t, VECTOR_BYTES) halves;
    ints sums = {0};
    for (int64_t group = 0; group < groups; group++) sums = add_dots(sums, (int32_t)(ROW_ZERO * 0x01010101u), codes[group]);
    return HALF_LANES ? (ints)(-(halves)sums) : -sums;
}

/* Fills the centres' codes and offsets. Gives each one's step, and its distance from its rounded self.
 * `in_units` and `bytes` have room for one centre.
 */
void round_centres(const Centres *given, float *in_units, uint8_t *bytes, float *steps, float *errors) {
    const Centres centres = *given;
    const int64_t width = centres.width, padded_count = rounded_up(centres.count, FLOAT_LANES);
    for (int64_t first = 0; first < centres.count; first += FLOAT_LANES) {
        int8_t *codes = centres.codes + first * width;
        for (int64_t place = first; place < MIN(first + FLOAT_LANES, centres.count); place++) {
            const double *centre = centres.exact + centres.labels[place] * width;
            float square;
            steps[place] = scale(&centres, centre, in_units, &square, LARGEST_CODE, CENTRE_HALF_LENGTH);
            errors[place] = encode(&centres, in_units, steps[place], bytes, 0);
            for (int64_t j = 0; j < width; j += 4) memcpy(codes + j * FLOAT_LANES + 4 * (place - first), bytes + j, 4);
        }
        for (int64_t run = 0; run < width; run += RUN)
            *(ints *)(centres.offsets + run / RUN * padded_count + first) =
                offsets_of((const ints *)codes + run / 4, MIN(RUN, width - run) / 4);
    }
}
