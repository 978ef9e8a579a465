"""The hosts have only an S3 server in common."""

import fsspec
import pytest

import dmvf
from tests.hosts import jobs


def fill_bucket(method, bucket):
    """Returns the inputs' URLs, and their size."""
    store = fsspec.filesystem("s3")
    store.mkdir(bucket)
    return jobs.write_inputs(method, bucket), store.du(bucket)


@pytest.mark.parametrize("method", jobs.METHODS)
def test_workers_use_the_bucket_directly_and_read_it_once(method, network, driver, cluster, expected):
    bucket, config = f"s3://{method}", cluster.config
    inputs, input_bytes = driver.call(fill_bucket, method, bucket)

    def fit_and_apply():
        with jobs.connected(config):
            model = jobs.fit(method, inputs, work_dir=f"{bucket}/work", checkpoint=f"{bucket}/checkpoint")
            model.save(f"{bucket}/model")
            loaded = dmvf.load(f"{bucket}/model").set_params(work_dir=f"{bucket}/work")
            return jobs.fitted(loaded) | jobs.applied(loaded, inputs)

    moments = {}
    found = driver.call(fit_and_apply, on_progress=lambda line: moments.update({line: network.traffic()}))
    jobs.assert_close(found, expected[method])
    assert not [line for line in moments if "the driver" in line]

    def traffic(since, until):
        """Return the server's and the driver's, between two lines of progress."""
        first, last = (moments[next(line for line in moments if words in line)] for words in (since, until))
        return [last[host] - first[host] for host in ("storage", "driver")]

    first, last = "iteration 1/", f"iteration {jobs.N_ITERATIONS}/"
    server, on_driver = traffic("checking", first)
    assert server.sent - on_driver.received > input_bytes
    # Idle connections may be closed meanwhile. The smallest block of an input is many times as large.
    assert traffic(first, last)[0].sent < 2000
    server, on_driver = traffic(last, "wrote the checkpoint")
    assert server.received > 2 * on_driver.sent
