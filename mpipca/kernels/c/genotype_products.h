/* Genotypes times thin matrices of the type `real`. `values` has each variant's value for each code.
 *
 * A strip of a thin matrix is up to a cache line wide. So are a table's entries and the sums.
 */

#define LANES ((int64_t)(VECTOR_BYTES / sizeof(real)))
#define LINE ((int64_t)(LINE_BYTES / sizeof(real)))
#define EACH_VECTOR UNROLLED for (int vector = 0; vector < vectors; vector++)

/* The values as a matrix with these steps between people and between variants. */
void TYPED(decode_genotypes)(const Genotypes *genotypes, const real (*values)[CODES], real *restrict out,
                             int64_t person_step, int64_t variant_step) {
    const int64_t tile = person_step == 1 ? genotypes->people : LINE; /* people, whose rows stay in cache */
    for (int64_t first = 0; first < genotypes->people; first += tile) {
        const int64_t end = MIN(first + tile, genotypes->people);
        for (int64_t variant = 0; variant < genotypes->variants; variant++) {
            const uint8_t *codes = codes_of(genotypes, variant);
            real *column = out + variant * variant_step;
            int64_t person = first;
            for (; person + 4 <= end; person += 4) {
                const unsigned byte = codes[person / 4];
                UNROLLED for (int own = 0; own < 4; own++) column[(person + own) * person_step] = values[variant][byte >> 2 * own & 3];
            }
            for (; person < end; person++) column[person * person_step] = values[variant][codes[person / 4] >> person % 4 * 2 & 3];
        }
    }
}

/* Adds one entry of each table to a sum. The tables' keys are `key_step` bytes apart. */
INLINE void TYPED(add_entries)(reals *restrict sum, const uint8_t *keys, const int64_t key_step,
                               const reals *restrict tables, const int entries, const int vectors) {
    const reals *found[TABLES];
    UNROLLED for (int table = 0; table < TABLES; table++)
        found[table] = tables + (table * entries + (int64_t)keys[table * key_step]) * vectors;
    EACH_VECTOR {
        const reals first = (found[0][vector] + found[1][vector]) + (found[2][vector] + found[3][vector]);
        const reals second = (found[4][vector] + found[5][vector]) + (found[6][vector] + found[7][vector]);
        sum[vector] += first + second;
    }
}

/* Fills a table with every sum of one term from each of four lists. The first list's term changes fastest. */
INLINE void TYPED(fill_table)(reals *restrict table, reals terms[4][CODES][LINE_VECTORS], const int choices, const int vectors) {
    reals pairs[2][CODES * CODES][LINE_VECTORS];
    const int count = choices * choices;
    for (int half = 0; half < 2; half++)
        UNROLLED for (int pair = 0; pair < count; pair++)
            EACH_VECTOR pairs[half][pair][vector] = terms[2 * half][pair % choices][vector] + terms[2 * half + 1][pair / choices][vector];
    for (int high = 0; high < count; high++)
        UNROLLED for (int low = 0; low < count; low++)
            EACH_VECTOR table[(high * count + low) * vectors + vector] = pairs[0][low][vector] + pairs[1][high][vector];
}

/* Adds the gaps' terms: one gap of each listed word in each round, until none is left. */
INLINE void TYPED(add_gaps)(GenotypeWork *restrict work, int64_t listed, const real *strip, int64_t step, const int vectors) {
    while (listed) {
        int64_t left = 0;
        for (int64_t place = 0; place < listed; place++) {
            const uint64_t gaps = work->gaps[place], others = gaps & (gaps - 1);
            const int32_t variant = work->owners[place];
            const reals *row = (const reals *)(strip + __builtin_ctzll(gaps) / 2 * step);
            const real count = (real)work->gap_counts[variant];
            EACH_VECTOR((reals *)work->sums)[variant * vectors + vector] += count * row[vector];
            work->gaps[left] = others;
            work->owners[left] = variant;
            left += others != 0;
        }
        listed = left;
    }
}

/* Adds to the variants' sums their counts in one word times those people's rows of a strip. */
INLINE void TYPED(add_word)(GenotypeWork *work, uint64_t *words, int64_t variants, const real *strip, int64_t step,
                            int64_t people, const int vectors) {
    reals *tables = (reals *)work->tables, *sums = (reals *)work->sums, terms[4][CODES][LINE_VECTORS];
    const int64_t listed = count_keys(words, variants, work->flips, work->gaps, work->owners);
    for (int table = 0; table < TABLES; table++) {
        for (int own = 0; own < 4; own++) {
            const int64_t person = 4 * table + own;
            EACH_VECTOR {
                const reals once = person < people ? ((const reals *)(strip + person * step))[vector] : (reals){0};
                terms[own][0][vector] = (reals){0};
                terms[own][1][vector] = once;
                terms[own][2][vector] = once + once;
            }
        }
        TYPED(fill_table)(tables + table * COUNT_ENTRIES * vectors, terms, 3, vectors);
    }
    for (int64_t variant = 0; variant < variants; variant++)
        TYPED(add_entries)(sums + variant * vectors, (const uint8_t *)&words[variant], 1, tables, COUNT_ENTRIES, vectors);
    TYPED(add_gaps)(work, listed, strip, step, vectors);
}

/* out += Zᵀ·thin, which has a row for each variant. */
void TYPED(sum_over_people)(const Genotypes *genotypes, const double (*values)[CODES], const Matrix *thin,
                            GenotypeWork *work, double *restrict out, int64_t out_step) {
    const int64_t all_words = words_for(genotypes->people);
    for (int64_t first = 0; first < genotypes->variants; first += PANEL_VARIANTS) {
        const int64_t variants = MIN(PANEL_VARIANTS, genotypes->variants - first);
        as_counts(values + first, variants, work);
        for (int64_t first_word = 0; first_word < all_words; first_word += PANEL_WORDS) {
            const int64_t words = MIN(PANEL_WORDS, all_words - first_word);
            for (int64_t left = 0; left < thin->columns; left += LINE) {
                const int64_t width = MIN(LINE, thin->columns - left), vectors = (width + LANES - 1) / LANES;
                double totals[LINE_BYTES / sizeof(real)] = {0};
                turn_words(genotypes, first, variants, first_word, words, work);
                memset(work->sums, 0, variants * vectors * VECTOR_BYTES);
                for (int64_t word = 0; word < words; word++) {
                    const int64_t person = (first_word + word) * WORD_PEOPLE;
                    const int64_t people = MIN(WORD_PEOPLE, genotypes->people - person);
                    const real *strip = (const real *)thin->values + person * thin->row_step + left;
                    WITH_CONSTANT(MIN(vectors, LINE_VECTORS), TYPED(add_word), work, work->words[word], variants, strip, thin->row_step, people);
                    for (int64_t own = 0; own < people; own++)
                        for (int64_t column = 0; column < width; column++) totals[column] += strip[own * thin->row_step + column];
                }
                for (int64_t variant = 0; variant < variants; variant++) {
                    const real *sum = (const real *)((const reals *)work->sums + variant * vectors);
                    const double base = work->bases[variant], slope = work->slopes[variant];
                    double *row = out + (first + variant) * out_step + left;
                    for (int64_t column = 0; column < width; column++) row[column] += base * totals[column] + slope * sum[column];
                }
            }
        }
    }
}

/* Adds to some people's sums their values of 32 variants times those variants' rows of a strip.
 * Without a strip, the first two lanes gain the values and their squares.
 */
INLINE void TYPED(add_variants)(const Genotypes *genotypes, const double (*values)[CODES], const real *strip, int64_t step,
                                int64_t first, int64_t first_word, int64_t words, GenotypeWork *work, const int vectors) {
    reals *tables = (reals *)work->tables, *sums = (reals *)work->sums, terms[4][CODES][LINE_VECTORS];
    for (int table = 0; table < TABLES; table++) {
        for (int own = 0; own < 4; own++) {
            const int64_t variant = first + 4 * table + own;
            for (int code = 0; code < CODES; code++)
                EACH_VECTOR {
                    reals *term = &terms[own][code][vector];
                    if (variant >= genotypes->variants) *term = (reals){0};
                    else if (strip) *term = (real)values[variant][code] * ((const reals *)(strip + variant * step))[vector];
                    else *term = (reals){(real)values[variant][code], (real)(values[variant][code] * values[variant][code])};
                }
        }
        code_keys(genotypes, first + 4 * table, first_word, words, work->keys[table]);
        TYPED(fill_table)(tables + table * CODE_ENTRIES * vectors, terms, CODES, vectors);
    }
    for (int64_t byte = 0; byte < words * WORD_BYTES; byte++)
        for (int own = 0; own < 4; own++) {
            const uint8_t *keys = (const uint8_t *)work->keys + own * sizeof work->keys[0][0] + byte;
            TYPED(add_entries)(sums + (4 * byte + own) * vectors, keys, sizeof work->keys[0], tables, CODE_ENTRIES, vectors);
        }
}

/* out += Z·thin, which has a row for each person. Without `thin`, each person's sum and sum of squares. */
void TYPED(sum_over_variants)(const Genotypes *genotypes, const double (*values)[CODES], const Matrix *thin,
                              GenotypeWork *work, double *restrict out, int64_t out_step) {
    const int64_t all_words = words_for(genotypes->people), columns = thin ? thin->columns : 2;
    const int64_t panels = (all_words + TALL_WORDS - 1) / TALL_WORDS, step = thin ? thin->row_step : 0;
    for (int64_t panel = 0; panel < panels; panel++) {
        const int64_t first_word = all_words * panel / panels, words = all_words * (panel + 1) / panels - first_word;
        const int64_t people = MIN(words * WORD_PEOPLE, genotypes->people - first_word * WORD_PEOPLE);
        for (int64_t first = 0; first < genotypes->variants; first += PANEL_VARIANTS) {
            for (int64_t left = 0; left < columns; left += LINE) {
                const int64_t width = MIN(LINE, columns - left), vectors = (width + LANES - 1) / LANES;
                const real *strip = thin ? (const real *)thin->values + left : NULL;
                memset(work->sums, 0, words * WORD_PEOPLE * vectors * VECTOR_BYTES);
                for (int64_t variant = first; variant < MIN(first + PANEL_VARIANTS, genotypes->variants); variant += 4 * TABLES)
                    WITH_CONSTANT(MIN(vectors, LINE_VECTORS), TYPED(add_variants), genotypes, values, strip, step, variant, first_word, words, work);
                for (int64_t person = 0; person < people; person++) {
                    const real *sum = (const real *)((const reals *)work->sums + person * vectors);
                    double *row = out + (first_word * WORD_PEOPLE + person) * out_step + left;
                    for (int64_t column = 0; column < width; column++) row[column] += sum[column];
                }
            }
        }
    }
}

#undef LANES
#undef LINE
#undef EACH_VECTOR
