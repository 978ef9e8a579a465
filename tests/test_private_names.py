"""The names that dmvf uses although their libraries do not promise them. `kernels/test_jit.py` has Numba's."""

from sklearn.preprocessing import StandardScaler
from sklearn.utils._set_output import _get_container_adapter

from dmvf.storage.remote import system_class


def test_scikit_learns_output_adapter():
    """For base/output.py."""
    assert _get_container_adapter("transform", StandardScaler()) is None
    adapter = _get_container_adapter("transform", StandardScaler().set_output(transform="pandas"))
    assert adapter.container_lib == "pandas"
    assert adapter.create_container([[1, 2]], None, ["a", "b"]).to_dict("list") == {"a": [1], "b": [2]}


def test_fsspecs_options_from_a_url():
    """For storage/remote.py."""
    url = "sftp://someone@127.0.0.1:2222/data"
    assert system_class(url)._get_kwargs_from_urls(url) == {"host": "127.0.0.1", "port": 2222, "username": "someone"}


def test_a_dask_workers_handlers_and_task_states(client):
    """For engine/on_worker.py."""

    def look():
        import asyncio

        from distributed import get_worker

        worker = get_worker()

        async def ask_itself():
            return await worker.rpc(worker.address).doubled(value=21)

        worker.handlers["doubled"] = lambda value: 2 * value
        answer = asyncio.run_coroutine_threadsafe(ask_itself(), worker.loop.asyncio_loop).result()
        del worker.handlers["doubled"]
        return answer, worker.state.tasks[worker.get_current_task()].state, worker.status.name

    assert client.submit(look).result() == (42, "executing", "running")
