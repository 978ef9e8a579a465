"""A host's link goes down in the middle of a fit. Its processes live on, and their connections fall silent."""

import pytest
from numpy.testing import assert_equal

from dmvf.errors import ClusterError
from tests.hosts import jobs


def fit(config, method, checkpoint=None):
    """Returns the results, or the message of a ClusterError."""
    try:
        with jobs.connected(config, **{"dmvf.checkpoint-seconds": 0 if checkpoint else 3600}):
            return jobs.fitted(jobs.fit(method, jobs.make_inputs(method), checkpoint=checkpoint))
    except ClusterError as error:
        return str(error)


class Cut:
    """Unplugs a host at the first line of progress that has these words."""

    def __init__(self, host, words):
        self.host, self.words, self.lines_after = host, words, None

    def __call__(self, line):
        if self.lines_after is not None:
            self.lines_after.append(line)
        elif self.words in line:
            self.host.unplug()
            self.lines_after = []


@pytest.mark.parametrize(
    ("method", "words", "has_checkpoint"),
    [("lce", "iteration 3/", True), ("deepmvc", "iteration 3/", False), ("lce", "neighbour graph", False)],
)
def test_a_fit_outlasts_a_worker_and_gives_the_same_bits(
    method, words, has_checkpoint, network, driver, cluster, expected, folder
):
    undisturbed = driver.call(fit, cluster.config, method)
    jobs.assert_close(undisturbed, expected[method])

    cut, checkpoint = Cut(network.hosts["worker0"], words), folder / "checkpoint" if has_checkpoint else None
    try:
        found = driver.call(fit, cluster.config, method, checkpoint, on_progress=cut)
    finally:
        cut.host.plug_in()
        cluster.restart("worker0")

    assert_equal(found, undisturbed)
    assert not any("Traceback" in line for line in cut.lines_after)
    _, *later_losses = [line for line in cut.lines_after if "the others go on" in line]
    assert not any("cannot reach" in line for line in later_losses)  # Nobody waits for it a second time.
    assert any("resuming after iteration 2" in line for line in cut.lines_after) == has_checkpoint


def test_a_driver_that_is_cut_off_says_so_and_resumes_to_the_same_bits(network, driver, cluster, folder):
    undisturbed = driver.call(fit, cluster.config, "lce")

    cut = Cut(driver.host, "iteration 3/")
    try:
        # For so long, Dask's client tries to connect again.
        message = driver.call(fit, cluster.config | {"timeout": 3}, "lce", folder / "checkpoint", on_progress=cut)
    finally:
        cut.host.plug_in()
    assert "connection to the scheduler was lost" in message

    lines = []
    assert_equal(driver.call(fit, cluster.config, "lce", folder / "checkpoint", on_progress=lines.append), undisturbed)
    assert any("resuming after iteration 2" in line for line in lines)
