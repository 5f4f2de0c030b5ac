"""Every set of kernels that this processor runs, and their NumPy twins, against plain float64 algebra."""

import filesets
import numpy as np
import pytest
from matrices import assign
from scipy import sparse

from mpipca import fit_pca
from mpipca.arrays import DOUBLE, SINGLE
from mpipca.errors import InputError
from mpipca.kernels import compiled, products
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.blocks.dense import DenseBlock
from mpipca.kernels.blocks.factory import folded_block, make_block, transposed
from mpipca.kernels.bounds import Bounds
from mpipca.kernels.centering import Centering
from mpipca.kernels.nearest import Nearest
from mpipca.kernels.scratch import Scratch
from mpipca.kernels.values.coded import Coded, Coding
from mpipca.kernels.values.genotypes import Genotypes

SIZES = [1, 2, 3, 7, 8, 15, 16, 17, 31, 33, 48, 63, 64, 65, 100, 129, 257]
FORMS = [
    "plain",
    "shifted",
    "scaled",
    "strided",
    "by columns",
    "bytes",
    "halves",
    "swapped",
    "coded",
    "shorts",
    "turned",
    "sparse",
]


@pytest.fixture(autouse=True, params=compiled.available())
def kernels(request, monkeypatch):
    monkeypatch.setenv("MPIPCA_KERNELS", request.param)
    monkeypatch.setattr("mpipca.kernels.nearest._LEAST_SCREENED", 0)
    with np.errstate(all="ignore"):
        yield request.param


@pytest.fixture(params=range(4))
def random(request):
    return np.random.default_rng([request.param, len(request.node.name)])


def coded(random, shape):
    kind, scale, offset = random.choice(["i2", "u2"]), random.normal() / 2**14, random.normal()
    table = np.arange(2**16, dtype=np.uint16).view(kind) * scale + offset
    return Coded(random.integers(2**16, size=shape, dtype=np.uint16).view(kind), Coding(table, scale, offset))


def drawn_block(random, form, dtype):
    """A block of an awkward size; its centred rows in float64; and their weights."""
    n, d = random.choice(SIZES), random.choice([*SIZES, 1100, 2100])
    values = (3 + random.standard_t(3, (n, d))).astype(dtype)
    shift = np.zeros(d) if form in ("plain", "by columns", "turned") else values[0].astype(DOUBLE)
    factor = random.uniform(0, 2, d) if form == "scaled" or random.random() < 0.3 * shift.any() else None
    if form == "sparse":
        values, shift = values * (random.random((n, d)) < random.choice([0.02, 0.5])), shift * (shift > 4.5)
    stored = {
        "strided": lambda: np.repeat(np.repeat(values, 2, 0), 3, 1)[::-2, :: random.choice([1, 3])][:, :d],
        "by columns": lambda: np.asfortranarray(values),
        "bytes": lambda: random.integers(256, size=(n, d), dtype=np.uint8),
        "halves": lambda: values.astype(np.float16),
        "swapped": lambda: values.astype(values.dtype.newbyteorder()),
        "coded": lambda: coded(random, (n, d)),
        "shorts": lambda: random.integers(2**16, size=(n, d), dtype=np.uint16).view(
            random.choice(["i2", "u2"])
        ),
        "turned": lambda: transposed(
            values.T.copy(), Centering(random.normal(size=n), dtype, random.random(n))
        ),
        "sparse": lambda: sparse.csr_array(values),
    }.get(form, lambda: values)()
    rows = (np.asarray(values if form == "sparse" else stored, DOUBLE) - shift) * (
        1 if factor is None else factor
    )
    weights = random.uniform(0, 3, n) if random.random() < 0.4 else None
    block = make_block(stored, range(n), Centering(shift, dtype, factor), None, weights)
    return block, rows, np.ones(n) if weights is None else weights


def assert_sum_of_products(found, left, right, dtype):
    bound = 40 * np.finfo(dtype).eps * (np.abs(left) @ np.abs(right))
    assert (np.abs(found - left @ right) <= bound).all()


@pytest.mark.parametrize("dtype", [SINGLE, DOUBLE], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_products_and_sums(random, form, dtype):
    block, rows, weights = drawn_block(random, form, dtype)
    d, weighted = rows.shape[1], rows.T * weights
    thin = random.normal(size=(d, random.choice(SIZES))).astype(dtype)
    assert_sum_of_products(block.times(thin), rows, thin, dtype)
    assert_sum_of_products(
        block.times(thin, slice(len(rows) // 2, None)), rows[len(rows) // 2 :], thin, dtype
    )
    np.testing.assert_allclose(block.dense(), rows, 4 * np.finfo(dtype).eps)
    assert_sum_of_products(block.column_sums, rows.T, weights, dtype)
    assert_sum_of_products(block.column_squares(), rows.T**2, weights, dtype)

    total = np.zeros(thin.shape)
    block.add_gram_times(thin, total)
    moments = block.add_gram_times_and_moments(thin, total)
    assert_sum_of_products(moments["sums"], rows.T, weights, dtype)
    assert_sum_of_products(moments["squares"], rows.T**2, weights, dtype)
    bound = 40 * np.finfo(dtype).eps * np.abs(weighted) @ (np.abs(rows) @ np.abs(thin))
    assert (np.abs(total / 2 - weighted @ (rows @ thin)) <= bound).all()

    gram = np.zeros((d, d))
    block.add_gram(gram)
    products.mirror(gram)
    assert_sum_of_products(gram, weighted, rows, dtype)

    labels, sums = random.integers(5, size=len(rows)), np.zeros((5, d))
    block.add_by_label(sums, labels)
    assert_sum_of_products(sums, (labels == np.arange(5)[:, None]) * weights, rows, DOUBLE)


@pytest.mark.parametrize("dtype", [SINGLE, DOUBLE], ids=str)
def test_every_float16_is_read_exactly(dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(256, 256)
    np.testing.assert_array_equal(make_block(halves, range(256), Centering.none(256, dtype)).dense(), halves)


@pytest.mark.parametrize("dtype", [SINGLE, DOUBLE], ids=str)
def test_sparse_products_over_many_panels(random, dtype):
    rows = sparse.random_array((50, 9000), density=0.05, format="csr", dtype=dtype, random_state=random)
    thin, total = random.normal(size=(9000, 50)).astype(dtype), np.zeros((9000, 50))
    make_block(rows, range(50), Centering(np.zeros(9000), dtype)).add_gram_times(thin, total)
    exact = rows.astype(DOUBLE)
    np.testing.assert_allclose(total, exact.T @ (exact @ thin), atol=2000 * np.finfo(dtype).eps)


def test_a_deferred_shift_errs_no_more_than_rounding_the_values_does(random):
    values = random.normal(size=(300, 40)) * (random.random((300, 40)) < np.linspace(0.05, 1.2, 40))
    values = np.where(values, values + 30, 0).astype(SINGLE)
    shift, weights = np.sort(values, axis=0)[150].astype(DOUBLE), random.uniform(0, 2, 300)
    centering = Centering(shift, SINGLE, may_defer=True)
    thin, total, rows = random.normal(size=(40, 7)).astype(SINGLE), np.zeros((40, 7)), values - shift
    make_block(sparse.csr_array(values), range(300), centering, None, weights).add_gram_times(thin, total)
    sizes, centred = np.abs(values) + shift, np.abs(rows)
    first_order = (sizes.T @ centred + centred.T @ sizes) @ np.abs(thin)
    assert (np.abs(total - rows.T * weights @ (rows @ thin)) <= 8 * np.finfo(SINGLE).eps * first_order).all()


def test_a_constant_column_of_codes_has_products_of_exactly_zero(random):
    values = coded(random, (200, 50))
    values.codes[...] = values.codes[0]
    block = make_block(values, range(200), Centering(np.asarray(values)[0], SINGLE))
    assert not block.times(np.ones((50, 3), SINGLE)).any()


def test_the_moments_of_a_product_show_a_coded_gap(random):
    values = coded(random, (200, 50))
    values.coding.table[values.codes[7, 9]] = np.nan
    block = make_block(values, range(200), Centering(np.ones(50), SINGLE))
    moments = block.add_gram_times_and_moments(np.ones((50, 3), SINGLE), np.zeros((50, 3)))
    assert np.isnan(moments["sums"][9]) and np.isnan(block.column_sums[9])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_spoils_only_its_own_row_and_column(random, form, bad):
    values = random.normal(size=(70, 21)).astype(SINGLE)
    row, column = random.integers(values.shape)
    values[row, column] = bad
    block = make_block(form(values), range(70), Centering(np.ones(21), SINGLE))
    assert np.flatnonzero(~np.isfinite(block.column_sums)).tolist() == [column]
    assert np.flatnonzero(~np.isfinite(block.times(np.ones((21, 3), SINGLE))[:, 0])).tolist() == [row]
    labels = Nearest(np.eye(21), SINGLE).labels(block)
    np.testing.assert_array_equal(np.delete(labels, row), np.delete(values, row, 0).argmax(axis=1))
    assert 0 <= labels[row] < 21


def assert_nearest(block, rows, centres):
    labels, squares = assign(rows, centres)
    nearest = Nearest(centres, block.centering.dtype)
    sums, expected = np.zeros((2, *centres.shape))
    measured, located = nearest.measure(block, sums), nearest.locate(block, True)
    for (found, distances), tolerance in (measured, 1e-11), (located, 0.01):
        np.testing.assert_array_equal(found, labels)
        np.testing.assert_allclose(distances, squares, tolerance)
    np.add.at(expected, labels, block.row_weights[:, None] * rows)
    np.testing.assert_allclose(sums, expected, atol=1e-12 * np.abs(expected).max())


@pytest.mark.parametrize(("k", "size"), [(1, 1), (5, 1e-60), (5, 1), (70, 1e60), (300, 1e-60), (1200, 1)])
@pytest.mark.quick_cases(30)
def test_bounds_change_no_label_however_the_centres_move(random, k, size):
    n, d = 300, random.choice([1, 3, 20, 70])
    rows = size * random.integers(-9, 9, (n, d)) * random.choice([1, 0.01, 1e17], (n, 1), p=[0.8, 0.19, 0.01])
    numbers, centres = np.sort(random.choice(n + 40, n, replace=False)), size * random.normal(0, 5, (k, d))
    bounds = Bounds((0, n + 40 - random.choice([0, 100])), centres)
    for _ in range(25):
        nearest, edge = Nearest(centres, DOUBLE, bounds), random.integers(1, n)
        labels, squares = assign(rows, centres)
        for part in slice(0, edge), slice(edge, n):
            kind = random.choice([make_block, DenseBlock], p=[0.9, 0.1])  # the second has no screen
            found = nearest.measure(kind(rows[part], numbers[part], Centering.none(d), Scratch()))
            np.testing.assert_array_equal(found[0], labels[part])
            np.testing.assert_allclose(found[1], squares[part], 1e-11)
        strides = size * random.choice([0, 1e-3, 0.03, 0.3]) * random.lognormal(0, 1, (k, 1))
        centres = centres + strides * random.normal(size=(k, d))
        if random.random() < 0.3:  # one jumps onto a row, or onto another centre
            centres[random.integers(k)] = random.choice(
                np.vstack([rows[:k], centres]).clip(-9 * size, 9 * size)
            )


def test_a_row_that_is_clear_of_all_moves_is_not_searched(kernels):
    rows, centres, numbers = np.zeros((40, 2)), np.array([[1.0, 0], [0, 2]]), np.arange(40)
    bounds, block = Bounds((0, 40), centres), make_block(rows, numbers, Centering.none(2))
    assert not Nearest(centres, DOUBLE, bounds).labels(block).any()
    if kernels != compiled.REFERENCE:  # which searches every row
        np.testing.assert_allclose(bounds.recall(numbers)[1], 2, rtol=0.05)
        bounds.keep(numbers, np.ones(40), np.full(40, 3))  # a false bound shows that it is trusted
        assert Nearest(centres, DOUBLE, bounds).labels(block).all()


@pytest.mark.parametrize("dtype", [SINGLE, DOUBLE], ids=str)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_several_nearest_centres_even_far_from_the_origin(random, form, dtype):
    rows = (random.normal(size=(300, 9)) + random.choice([0, 3000], (300, 1))).astype(dtype)
    centres = rows[:60] + random.normal(size=(60, 9))
    found = Nearest(centres, dtype).several(make_block(form(rows), range(300), Centering.none(9, dtype)), 4)
    expected = np.square(rows[:, None] - centres).sum(axis=2).argsort(axis=1)[:, :4]
    assert (np.sort(found) == np.sort(expected)).all(axis=1).mean() > 0.99


@pytest.mark.parametrize("dtype", [SINGLE, DOUBLE], ids=str)
@pytest.mark.parametrize("form", ["sparse", "scaled"])
def test_folding_is_the_product_with_its_matrix(random, form, dtype):
    (block, rows, _), width = drawn_block(random, form, dtype), random.choice(SIZES)
    d = rows.shape[1]
    cells = np.arange(d), random.integers(width, size=d)
    folding = sparse.csr_array((random.choice([-1.0, 1], d), cells), (d, width))
    folded, expected = folded_block(block, folding), rows @ folding.toarray()
    tolerance = 200 * np.finfo(dtype).eps * (1 + np.abs(rows).max())
    np.testing.assert_allclose(folded.times(np.eye(width, dtype=dtype)), expected, atol=tolerance)
    assert folded.weights is block.weights


@pytest.mark.parametrize("dtype", [SINGLE, DOUBLE], ids=str)
def test_wide_sparse_rows_in_doubt_are_not_made_dense(random, dtype, monkeypatch):
    rows = sparse.random_array((200, 3000), density=0.001, format="csr", dtype=dtype, rng=random)
    centres = np.zeros((30, 3000))
    centres[np.arange(30), random.choice(3000, 30, replace=False)] = 2  # so most rows tie with all
    monkeypatch.setattr(Block, "exact", None)
    block = make_block(rows, range(200), Centering.none(3000, dtype))
    labels, squares = Nearest(centres, dtype).measure(block)
    np.testing.assert_array_equal(labels, (rows @ centres.T).argmax(axis=1))
    np.testing.assert_allclose(squares, assign(rows.toarray(), centres)[1], 1e-12)


@pytest.mark.parametrize("dtype", [SINGLE, DOUBLE], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_the_nearest_centre_in_every_form(random, form, dtype):
    block, rows, _ = drawn_block(random, form, dtype)
    k = random.choice([*SIZES, 1030, 2100] if rows.size < 5000 else SIZES)
    centres = rows[random.integers(len(rows), size=k)] + random.normal(size=(k, rows.shape[1])) * 0.3
    assert_nearest(block, rows, centres)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", [SINGLE, DOUBLE], ids=str)
def test_ties_go_to_the_lowest_centre(random, dtype, form):
    d, k = int(random.integers(1, 20)), int(random.integers(1, 96))
    far = random.choice([0, 4096]) * random.integers(2, size=(700, 1))
    values = (random.integers(3, size=(700, d)) + far).astype(dtype)
    centres = values[random.integers(700, size=k)] + random.choice([0, 0.5, 1e-3, 1e-9], (k, 1))
    assert_nearest(make_block(form(values), range(700), Centering(np.zeros(d), dtype)), values, centres)


@pytest.mark.parametrize("size", [1e-140, 1e-42, 1e-22, 1, 1e22, 1e36, 1e140])
@pytest.mark.parametrize("spread", ["even", "heavy tails", "rows", "centres", "columns"])
def test_huge_tiny_and_uneven_values(random, size, spread):
    n, k, d = 200, random.choice([5, 40]), random.choice([2, 19, 70])
    rows, centres = (
        random.standard_t(0.8 if spread == "heavy tails" else 30, (count, d)) for count in (n, k)
    )
    if spread == "columns":
        scales = 10.0 ** random.uniform(-6, 0, d)
        rows, centres = rows * scales, centres * scales
    rows *= size * 10.0 ** random.uniform(-9, 9, (n, 1)) if spread == "rows" else size
    centres *= size * 10.0 ** random.uniform(-9, 9, (k, 1)) if spread == "centres" else size
    dtype = SINGLE if size > 1e-44 and np.abs(rows).max() < 1e38 else DOUBLE
    rows = rows.astype(dtype)
    assert_nearest(make_block(rows, range(n), Centering(np.zeros(d), dtype)), rows, centres)


def test_rounding_that_all_points_one_way(kernels):
    """Each column rounds towards the wrong centre, which takes the whole of the screen's slack."""
    d, largest = 64, 127 if kernels == "avx512vnni" else 63
    rows = np.full((50, d), 0.499) + np.linspace(-0.002, 0, 50)[:, None]
    rows[:, 0] = largest
    centres = np.zeros((2, d))
    centres[1, 1:] = 0.996
    assert 0 < assign(rows, centres)[0].mean() < 1
    assert_nearest(make_block(rows, range(50), Centering(np.zeros(d))), rows, centres)


@pytest.mark.parametrize("d", [16, 32, 45, 130])
def test_the_largest_dot_products_do_not_wrap_around(random, d):
    """Every column is as large as it can be, and a row has its centre's signs."""
    centres = random.choice([-1.0, 1.0], (40, d))
    centres[::2] *= np.arange(d) // 2 % 2 == random.integers(2, size=(20, 1))
    rows = np.tile(centres, (3, 1)) * random.uniform(0.98, 1, (120, d))
    assert_nearest(make_block(rows, range(120), Centering(np.zeros(d))), rows, centres)


def test_codes_that_all_round_up_do_not_wrap_around():
    """For each pair of lengths near the screen's limits, half of a run lies just above halves of a step."""

    def rounding_up(length):
        values, most = np.zeros(64), np.floor(length / np.sqrt(31) - 0.501) + 0.501
        values[np.arange(64) % 4 < 2] = [most] * 31 + [np.sqrt(length**2 - 31 * most**2)]
        return values / length

    rows = np.tile([rounding_up(length) for length in range(140, 156)], (5, 1))
    for length in range(208, 224):
        centres = np.array([rounding_up(length), np.zeros(64)])
        assert_nearest(make_block(rows, range(len(rows)), Centering(np.zeros(64))), rows, centres)


@pytest.mark.parametrize("damage", ["negative", "too large", "pointers"])
@pytest.mark.parametrize("shift", [0, 1])
def test_damaged_indices_are_refused_and_never_followed(random, kernels, damage, shift):
    rows = sparse.random_array((40, 300), density=0.05, format="csr", dtype=SINGLE, random_state=random)
    if damage == "pointers":
        rows.indptr[random.integers(1, 40)] = 2**30
    else:
        rows.indices[random.integers(rows.nnz)] = -(2**30) if damage == "negative" else 300
    centering, thin = Centering(np.eye(300)[7] * shift, SINGLE), np.ones((300, 20), SINGLE)
    block = make_block(rows, range(40), centering)
    uses = [
        lambda: block.times(thin),
        lambda: block.add_gram_times(thin, np.zeros((300, 20))),
        block.column_squares,
    ]
    for use in uses if kernels != compiled.REFERENCE else ():  # SciPy trusts what the sources have checked
        with pytest.raises(InputError, match="damaged"):
            use()
    with pytest.raises(InputError, match="damaged"):
        fit_pca(rows, 2)


@pytest.mark.parametrize("dtype", ["u1", "i2", ">f4", "f8"])
def test_unshuffling(random, dtype):
    values = random.integers(100, size=random.choice(SIZES) * 5).astype(dtype)
    found = np.empty_like(values)
    compiled.unshuffle(values.view(np.uint8).reshape(len(values), -1).T.copy(), found)
    np.testing.assert_array_equal(found, values)


def drawn_genotypes(random, n, d):
    """With stray bits past the last person, as a range of a file's people has."""
    values = random.choice([0, 1, 2, np.nan], (n + 3, d), p=random.dirichlet([2, 2, 2, 1]))
    return Genotypes(filesets.packed(values), n), values[:n]


@pytest.mark.parametrize("dtype", [SINGLE, DOUBLE])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_products_of_genotypes_work_on_their_codes(random, dtype, is_transposed):
    n, d = [(random.choice(SIZES), random.choice(SIZES)), (5203, 9), (37, 1031)][random.integers(3)]
    genotypes, values = drawn_genotypes(random, n, d)
    fills, factor = random.uniform(0, 2, d), random.uniform(0, 3, d) * (random.random(d) < 0.9)
    centering = Centering(random.uniform(0, 2, d), dtype, factor)
    rows = (np.where(np.isnan(values), fills, values) - centering.shift) * factor
    block = make_block(genotypes.filled(fills), range(n), centering)
    if is_transposed:
        block, rows = (
            make_block(transposed(block.values, centering), range(d), Centering.none(n, dtype)),
            rows.T,
        )
    thin = random.normal(size=(rows.shape[1], random.choice([1, 5, 16, 21]))).astype(dtype)
    total = np.zeros(thin.shape)
    moments = block.add_gram_times_and_moments(products.cache_aligned(thin, dtype), total)
    found = block.dense(), block.times(thin), total, moments["sums"], moments["squares"]
    wanted = rows, rows @ thin, rows.T @ (rows @ thin), rows.sum(axis=0), (rows**2).sum(axis=0)
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_allclose(one, other, atol=200 * np.finfo(dtype).eps * (1 + np.abs(other).max()))


def test_genotypes_are_picked_and_counted_like_an_array(random):
    n, d = random.choice(SIZES), random.choice(SIZES)
    genotypes, values = drawn_genotypes(random, n, d)
    some = np.union1d(np.flatnonzero(random.random(n) < random.random()), [n - 1])
    variants = random.integers(d, size=7)
    for people in (some, random.permutation(some), slice(n // 2, n), slice(None)):
        picked, wanted = genotypes[people, variants], values[people][:, variants]
        np.testing.assert_array_equal(np.asarray(picked), wanted)
        block = make_block(picked, range(len(wanted)), Centering.none(7))
        np.testing.assert_array_equal(block.gap_census()["sums"], np.nansum(wanted, axis=0))
        np.testing.assert_array_equal(block.gap_census()["gaps"], np.isnan(wanted).sum(axis=0))
        np.testing.assert_array_equal(block.gaps_by_row(), np.isnan(wanted).sum(axis=1))
    pieces = [genotypes[part] for part in np.split(np.arange(n), np.sort(random.integers(n, size=5)))]
    np.testing.assert_array_equal(np.asarray(genotypes.joined(pieces)), values)
