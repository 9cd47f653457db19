"""Scatters of narrow elements, large enough that the GPUs sort their rows or update whole words."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from support import assert_same


@pytest.mark.parametrize(
    ("dtype", "rows", "is_blank"),
    [(jnp.bfloat16, 300, True), (np.float16, 50, False)],
)
def test_rows_are_summed_with_one_rounding(dtype, rows, is_blank):
    random = np.random.default_rng(0)
    # A few rows get most of the terms, many get none, and some terms have no row.
    at = np.minimum(random.zipf(1.3, (3, 347)), rows + 1).astype(np.int32)
    terms = random.integers(-3, 9, (3, 347, 1016)).astype(dtype)
    table = (random.integers(-99, 99, (rows, 1016)) * (not is_blank)).astype(dtype)
    exact = np.concatenate([table, np.zeros((2, 1016))], dtype=np.float64)
    np.add.at(exact, at, terms.astype(np.float64))

    def add(table, at, terms):
        return (jnp.zeros_like(table) if is_blank else table).at[at].add(terms, mode="drop")

    assert_same(jax.jit(add)(table, at, terms), exact[:rows].astype(dtype))


@pytest.mark.parametrize(
    ("dtype", "name", "width"),
    [(np.int16, "add", 128), (np.uint8, "add", 128), (np.int8, "max", 130), (jnp.bfloat16, "min", 128)],
)
def test_neighbours_in_a_word(dtype, name, width):
    random = np.random.default_rng(1)
    at = random.integers(40, size=300, dtype=np.int32)
    table, terms = (random.integers(100, size=(rows, width)).astype(dtype) for rows in (40, 300))
    expected = table.copy()
    {"add": np.add, "max": np.maximum, "min": np.minimum}[name].at(expected, at, terms)
    assert_same(jax.jit(lambda x, at, terms: getattr(x.at[at], name)(terms))(table, at, terms), expected)


def test_each_table_of_a_batch_gets_its_own_rows():
    random = np.random.default_rng(2)
    at = random.integers(-60, 60, (3, 700), dtype=np.int32)
    terms = random.integers(-9, 9, (3, 700, 8, 64)).astype(jnp.bfloat16)
    exact = np.zeros((3, 60, 8, 64))
    np.add.at(exact, (np.arange(3)[:, None], at), terms.astype(np.float64))
    add = jax.vmap(lambda at, terms: jnp.zeros((60, 8, 64), terms.dtype).at[at].add(terms))
    assert_same(jax.jit(add)(at, terms), exact.astype(jnp.bfloat16))
