"""Two real processes of two devices each, on loopback."""

import ipaddress
import json

import numpy as np
import pytest

from experiments.benchmarks import loopback
from tests.parallel import worker
from unsup_jax.parallel import Rows

pytestmark = [
    pytest.mark.skipif(not loopback.available(), reason="the host's name is not on loopback"),
    pytest.mark.xdist_group("processes"),
]
RNG = np.random.default_rng(0)
X = 1e9 + RNG.normal(size=(5001, 2)) + 15 * np.eye(3, 2)[RNG.integers(3, size=5001)]


def launch(task, folder):
    with loopback.processes(2, worker.__file__, task, folder) as processes:
        return [(process.communicate(timeout=240)[0], process.returncode) for process in processes]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    np.save(folder / "x.npy", X)
    return folder


@pytest.fixture(scope="module")
def killed(folder):
    """How the two ended, when one was killed in the middle of a sweep."""
    return launch("dying", folder)


@pytest.fixture(scope="module")
def results(folder, killed):
    for output, status in launch("everything", folder):
        assert status == 0, output
    return [json.loads((folder / f"{index}.json").read_text()) for index in range(2)]


def test_when_one_is_killed_the_other_ends_with_an_error_and_a_rerun_resumes(killed, results):
    assert killed[1][1] == -9 and killed[0][1] != 0
    assert results[0]["resumed"] > 0 and results[1]["resumed"] >= 4


def test_both_get_the_single_process_answers(results):
    for name, expected in worker.answers(Rows(X)).items():
        assert results[0][name] == results[1][name]
        np.testing.assert_allclose(results[0][name], expected, 1e-4, 1e-4, err_msg=name)


def test_each_holds_its_own_rows(results):
    assert [result["own"] for result in results] == [[0, 2500], [2500, 5001]]
    np.testing.assert_allclose(results[0]["sharded"], (X[:400] - 1e9).sum(0), 1e-5)


def test_parts_of_the_ratings_give_the_factorisation_of_all_and_nobody_holds_all(results):
    whole = worker.ratings()
    for name, expected in worker.factorisations(whole).items():
        assert results[0][name] == results[1][name]
        np.testing.assert_allclose(results[0][name], expected, 1e-3, 1e-3, err_msg=name)
    assert all(result["held"] < 0.9 * len(whole) for result in results)


def test_what_shared_ratings_cannot_do_is_refused_in_both(results):
    for result in results:
        assert "counts of 0 or more" in result["bad ratings"]
        assert "outside jit" in result["traced ratings"]
        assert "model.replace(seen=" in result["lists"]


def test_messages_of_any_length_arrive_in_float64(results):
    assert results[0]["gathered"] == np.full(3001, 0.1).sum()


def test_bad_rows_in_one_stop_both_with_the_cause(results):
    assert results[1]["refusal"] == "x holds NaN at row 5001, column 0"
    assert results[0]["refusal"] == f"process 1 failed with ValueError: {results[1]['refusal']}"


def test_every_socket_is_on_loopback(results):
    addresses = results[0]["addresses"] + results[1]["addresses"]
    assert addresses
    assert all(ipaddress.ip_address(each.removeprefix("::ffff:")).is_loopback for each in addresses)
