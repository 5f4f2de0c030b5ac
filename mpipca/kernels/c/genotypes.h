/* Genotypes as PLINK packs them: a run of bytes for each variant, with four people in a byte.
 *
 * The two bits of a person are 00 for two copies of the allele, 01 for a gap, 10 for one and 11 for none.
 */

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The first person of a word must be in its lowest bits."
#endif

typedef struct {
    const uint8_t *packed;
    const int64_t *starts; /* of each variant's bytes */
    int64_t variants, people;
} Genotypes;

enum { TWO_COPIES, GAP, ONE_COPY, NO_COPY, CODES };
enum { WORD_PEOPLE = 32, WORD_BYTES = 8 };

#define EACH_BYTE(bits) (0x0101010101010101ull * (bits))
#define LOW_BITS EACH_BYTE(0x55) /* of each person */

INLINE int64_t words_for(int64_t people) { return (people + WORD_PEOPLE - 1) / WORD_PEOPLE; }
INLINE const uint8_t *codes_of(const Genotypes *genotypes, int64_t variant) {
    return genotypes->packed + genotypes->starts[variant];
}

INLINE uint64_t whole_word(const uint8_t *codes, int64_t word) {
    uint64_t bits;
    memcpy(&bits, codes + WORD_BYTES * word, WORD_BYTES);
    return bits;
}

/* The word that the people do not fill, if there is one. Those past the end have no copy. */
INLINE uint64_t last_word(const uint8_t *codes, int64_t people) {
    const int64_t left = people % WORD_PEOPLE;
    uint64_t bits = ~0ull << 2 * left;
    codes += people / WORD_PEOPLE * WORD_BYTES;
    for (int64_t byte = 0; 4 * byte < left; byte++) bits |= (uint64_t)codes[byte] << 8 * byte;
    return bits;
}

/* How many people have each code, for each variant. */
void count_genotypes(const Genotypes *genotypes, int64_t (*counts)[CODES]) {
    const int64_t people = genotypes->people, whole = people / WORD_PEOPLE;
    for (int64_t variant = 0; variant < genotypes->variants; variant++) {
        const uint8_t *codes = codes_of(genotypes, variant);
        int64_t set = 0, low = 0, both = 0;
        for (int64_t word = 0; word <= whole; word++) {
            const uint64_t bits = word < whole ? whole_word(codes, word) : last_word(codes, people);
            set += __builtin_popcountll(bits);
            low += __builtin_popcountll(bits & LOW_BITS);
            both += __builtin_popcountll(bits & bits >> 1 & LOW_BITS);
        }
        const int64_t padding = (whole + 1) * WORD_PEOPLE - people;
        counts[variant][GAP] = low - both;
        counts[variant][ONE_COPY] = set - low - both;
        counts[variant][NO_COPY] = both - padding;
        counts[variant][TWO_COPIES] = people + padding - (set - both);
    }
}

/* A chosen person moves down within a word by 1, 2, 4, 8 and 16 places in turn, or stays.
 * For each word, `plan` has the bits that move at each of those stages, and then these entries.
 */
enum { STAGES = 5, CHOSEN_BITS = STAGES, BIT_COUNT, AT_HAND, PLAN_ROWS };

int64_t picking_words(int64_t people) { return PLAN_ROWS * (people / WORD_PEOPLE + 1); }

static void plan_picking(const int64_t *chosen, int64_t count, int64_t words, uint64_t (*plan)[words]) {
    memset(plan, 0, PLAN_ROWS * sizeof *plan);
    for (int64_t number = 0; number < count; number++) {
        const int64_t word = chosen[number] / WORD_PEOPLE;
        int64_t bit = 2 * (chosen[number] % WORD_PEOPLE);
        const int64_t distance = bit - (int64_t)plan[BIT_COUNT][word];
        plan[CHOSEN_BITS][word] |= 3ull << bit;
        plan[BIT_COUNT][word] += 2;
        for (int stage = 0; stage < STAGES; stage++) {
            if (distance & 2 << stage) plan[stage][word] |= 3ull << bit;
            bit -= distance & 2 << stage;
        }
    }
}

/* Packs the people with these rising numbers. Each row of `out` has a word more than they fill. */
void pick_people(const Genotypes *genotypes, const int64_t *chosen, int64_t count, uint64_t *restrict work,
                 uint64_t *restrict out) {
    const int64_t whole = genotypes->people / WORD_PEOPLE, words = whole + 1;
    uint64_t(*plan)[words] = (void *)work, *at_hand = plan[AT_HAND];
    plan_picking(chosen, count, words, plan);
    for (int64_t variant = 0; variant < genotypes->variants; variant++) {
        memcpy(at_hand, codes_of(genotypes, variant), whole * WORD_BYTES);
        at_hand[whole] = last_word(codes_of(genotypes, variant), genotypes->people);
        for (int64_t word = 0; word < words; word++) {
            uint64_t bits = at_hand[word] & plan[CHOSEN_BITS][word];
            UNROLLED for (int stage = 0; stage < STAGES; stage++) {
                const uint64_t moving = bits & plan[stage][word];
                bits = (bits ^ moving) | moving >> (2 << stage);
            }
            at_hand[word] = bits;
        }
        uint64_t open = 0, filled = 0;
        for (int64_t word = 0; word < words; word++) {
            const uint64_t overflow = at_hand[word] >> 1 >> (63 - filled);
            *out = open |= at_hand[word] << filled;
            filled += plan[BIT_COUNT][word];
            const uint64_t is_full = filled / 64; /* a branch here could not be predicted */
            open = overflow | (open & (is_full - 1));
            out += is_full;
            filled %= 64;
        }
        *out++ = open;
    }
}

/* The products never expand a genotype. A byte of four of them is the key to a table that holds
 * their sum of products, for a cache line of a thin matrix's columns. Eight tables are used at once.
 */
enum {
    TABLES = 8,
    COUNT_ENTRIES = 81,       /* of four people with 0, 1 or 2 copies */
    CODE_ENTRIES = 256 + 9,   /* of four codes. The surplus spreads the tables' common entries over the cache */
    PANEL_VARIANTS = 1024,    /* and so many people: the longest sum in a product's own type */
    PANEL_WORDS = 32,
    PANEL_STEP = PANEL_VARIANTS + LINE_BYTES / WORD_BYTES, /* at a power of two, rows would evict each other */
    TALL_WORDS = 160,         /* people who share the tables of some variants, and whose sums stay in cache */
};

typedef struct {
    uint8_t tables[TABLES * CODE_ENTRIES * LINE_BYTES], sums[TALL_WORDS * WORD_PEOPLE * LINE_BYTES];
    uint64_t keys[TABLES][4][TALL_WORDS + 1];
    uint64_t words[PANEL_WORDS][PANEL_STEP], flips[PANEL_STEP], gaps[PANEL_STEP];
    double bases[PANEL_STEP], slopes[PANEL_STEP], gap_counts[PANEL_STEP];
    int32_t owners[PANEL_STEP]; /* of the gaps */
} GenotypeWork;

int64_t genotype_work_bytes(void) { return sizeof(GenotypeWork); }

/* Writes each variant's values as base + slope · count. It counts the allele that leaves less to cancel. */
static void as_counts(const double (*values)[CODES], int64_t variants, GenotypeWork *work) {
    for (int64_t variant = 0; variant < variants; variant++) {
        const double *own = values[variant];
        const bool counts_other = fabs(own[TWO_COPIES]) < fabs(own[NO_COPY]);
        const double base = own[counts_other ? TWO_COPIES : NO_COPY], slope = own[ONE_COPY] - base;
        work->flips[variant] = counts_other ? 0 : LOW_BITS;
        work->bases[variant] = base;
        work->slopes[variant] = slope;
        work->gap_counts[variant] = (own[GAP] - base) / (slope ? slope : 1);
    }
}

/* Copies some words of some variants, so that the same people of all those variants lie together. */
static void turn_words(const Genotypes *genotypes, int64_t first_variant, int64_t variants, int64_t first_word,
                       int64_t words, GenotypeWork *restrict work) {
    enum { AHEAD = 8 }; /* variants. Their runs are too short for the processor to fetch ahead by itself */
    const int64_t whole = MIN(words, genotypes->people / WORD_PEOPLE - first_word);
    for (int64_t variant = 0; variant < variants; variant++) {
        const uint8_t *codes = codes_of(genotypes, first_variant + variant);
        const uint8_t *later = codes_of(genotypes, first_variant + MIN(variant + AHEAD, variants - 1));
        for (int64_t word = 0; word <= whole; word += LINE_BYTES / WORD_BYTES)
            __builtin_prefetch(later + WORD_BYTES * (first_word + word));
        for (int64_t word = 0; word < whole; word++) work->words[word][variant] = whole_word(codes, first_word + word);
        if (whole < words) work->words[whole][variant] = last_word(codes, genotypes->people);
    }
}

/* Turns each byte into its four counts in base 3, with 0 for a gap. Lists the words with gaps, and gives their number. */
static int64_t count_keys(uint64_t *restrict words, int64_t variants, const uint64_t *restrict flips,
                          uint64_t *restrict gaps, int32_t *restrict owners) {
    for (int64_t variant = 0; variant < variants; variant++) {
        const uint64_t low = words[variant] & LOW_BITS, high = words[variant] >> 1 & LOW_BITS;
        const uint64_t twice = (low ^ flips[variant]) & (high ^ flips[variant]);
        const uint64_t counts = (high & ~low) | twice << 1;
        const uint64_t pairs = counts - (counts >> 2 & EACH_BYTE(0x33));
        words[variant] = pairs - 7 * (pairs >> 4 & EACH_BYTE(0x0f));
        gaps[variant] = low & ~high;
    }
    int64_t listed = 0;
    for (int64_t variant = 0; variant < variants; variant++) {
        const uint64_t own = gaps[variant];
        gaps[listed] = own;
        owners[listed] = (int32_t)variant;
        listed += own != 0; /* a branch here could not be predicted */
    }
    return listed;
}

INLINE void join_codes(const uint64_t of_variant[4], uint64_t (*restrict keys)[TALL_WORDS + 1], int64_t word) {
    UNROLLED for (int half = 0; half < 2; half++) {
        uint64_t nibbles[4];
        UNROLLED for (int variant = 0; variant < 4; variant++) nibbles[variant] = of_variant[variant] >> 4 * half & EACH_BYTE(0x0f);
        const uint64_t even = nibbles[0] | nibbles[2] << 4, odd = nibbles[1] | nibbles[3] << 4;
        keys[2 * half][word] = (even & EACH_BYTE(0x33)) | (odd & EACH_BYTE(0x33)) << 2;
        keys[2 * half + 1][word] = (even >> 2 & EACH_BYTE(0x33)) | (odd & EACH_BYTE(0xcc));
    }
}

/* Gives each person one byte with the codes of four variants. Row p of `keys` has the people p, p + 4, and so on. */
static void code_keys(const Genotypes *genotypes, int64_t first_variant, int64_t first_word, int64_t words,
                      uint64_t (*restrict keys)[TALL_WORDS + 1]) {
    const int64_t whole = MIN(words, genotypes->people / WORD_PEOPLE - first_word);
    const uint8_t *codes[4];
    uint64_t bits[4];
    for (int own = 0; own < 4; own++) codes[own] = codes_of(genotypes, MIN(first_variant + own, genotypes->variants - 1));
    for (int64_t word = 0; word < whole; word++) {
        UNROLLED for (int own = 0; own < 4; own++) bits[own] = whole_word(codes[own], first_word + word);
        join_codes(bits, keys, word);
    }
    if (whole == words) return;
    for (int own = 0; own < 4; own++) bits[own] = last_word(codes[own], genotypes->people);
    join_codes(bits, keys, whole);
}
