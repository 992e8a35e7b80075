import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unsup_jax as uj


@pytest.fixture(scope="module")
def column(tmp_path_factory):
    """The numbers of `cells`, in a file whose other column holds `beside`."""

    def read(cells, separator, beside="7", **options):
        path = tmp_path_factory.mktemp("numbers") / "t.csv"
        pl.DataFrame({"x": cells}).with_columns(y=pl.lit(beside)).write_csv(
            path, separator=separator
        )
        table = uj.io.read_table(path, **options)
        return uj.io.prepare(table, exclude=["y"])[1].ravel().tolist()

    return read


@pytest.mark.parametrize(
    ("cells", "separator", "beside", "expected"),
    [
        (["900", "1.070", "1.240"], ";", "7", [900, 1070, 1240]),
        (["1.071", "1.245"], ";", "2,5", [1071, 1245]),
        (["1.071", "1.245"], ";", "2.5", [1.071, 1.245]),
        (["1.071", "1.245"], ",", "7", [1.071, 1.245]),
        (["1,071", "1,245"], ";", "7", [1.071, 1.245]),
        (["1,071", "1,245"], ",", "2.5", [1071, 1245]),
        (["900", "1,070"], ",", "7", [900, 1070]),
        (["1,070", "1,200,000"], ",", "1,2", [1070, 1_200_000]),
        (["1.070", "2,5"], ",", "2.5", [1070, 2.5]),
        (["1.070"] * 500 + ["1.200.000"], "\t", "2.5", [1070] * 500 + [1_200_000]),
        (["$1,200.50", "-$3", "($4.25)", "$ 1,070"], ",", "7", [1200.5, -3, -4.25, 1070]),
        (["12 €", "1.200,50 €", "-3,5\u00a0€"], ";", "7", [12, 1200.5, -3.5]),
        (["7.5%", "-12 %", "100%"], ",", "7", [7.5, -12, 100]),
        (["CHF 1'200.50", "CHF 3"], ";", "7", [1200.5, 3]),
        (["1,23,456", "１２"], ",", "7", [123456, 12]),
    ],
)
def test_each_column_shows_its_own_marks(column, cells, separator, beside, expected):
    assert column(cells, separator, beside) == expected


@pytest.mark.parametrize(
    ("cells", "separator", "beside"),
    [
        (["900", "1,070"], ",", "1,2"),
        (["1,070", "2,500"], "\t", "1,2"),
        (["1.070", "1.240"], ";", "7"),
        (["900", "1.070"], "\t", "7"),
        (["900", "1.070"], ";", "1.10"),
    ],
)
def test_signs_that_disagree_or_are_too_few_are_an_error(column, cells, separator, beside):
    with pytest.raises(ValueError, match=r"column 'x' holds '1.070'.*--decimal.*ambiguous"):
        column(cells, separator, beside)
    other = ".,"[any("." in cell for cell in cells)]
    assert 1070 in column(cells, separator, beside, decimal=other)


def test_two_currencies_are_not_one_quantity():
    with pytest.raises(ValueError, match="row 2, column 'price' holds '€7'"):
        uj.io.prepare({"price": ["$5", "€7", "$9"]})


def test_a_column_that_shows_both_marks_does_not_settle_the_likes_of_1070(column):
    with pytest.raises(ValueError, match=r"holds '1,070'.*ambiguous"):
        column(["12,5", "1,070", "1,200,000"], ";")


@given(
    st.lists(st.integers(-2_000_000, 2_000_000), min_size=2, max_size=6),
    st.sampled_from([0, 1, 2]),
    st.sampled_from([(",", ",."), ("\t", ",."), (";", ".,"), (";", " ,"), (",", "'.")]),
    st.sampled_from(["7", "1,2", "1.10", "word"]),
)
def test_grouped_numbers_are_read_rightly_or_refused(column, units, places, dialect, beside):
    separator, marks = dialect
    values = np.array([*units, 900 * 10**places]) / 10**places
    cells = [f"{value:,.{places}f}".translate(str.maketrans(",.", marks)) for value in values]
    try:
        assert column(cells, separator, beside) == values.tolist()
    except ValueError as error:
        assert "ambiguous" in str(error)
