"""Running one task for each scene, on whatever Dask scheduler is active."""

import collections
import contextlib
import functools
import logging
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from .threads import single_threaded, thread_count

Work = Callable[[Any, Any], Any]
Receiver = Callable[[int, Any], None]

_TASKS_FOR_EACH_THREAD = 4
_MOST_WRITING_THREADS = 6
# Dask has glibc hand every freed array back to the system, whose clearing of pages then takes half a worker's time.
_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": 1 << 28, "MALLOC_MMAP_THRESHOLD_": 1 << 25}
_HERE = ContextVar("here", default=False)


class WorkersKilledError(RuntimeError):
    """The result of a task that took its worker down each time that it was tried."""


@contextlib.contextmanager
def run_locally() -> Iterator[None]:
    """Make `run_tasks` keep to this thread: the work is a task already, or has state that must not travel."""
    token = _HERE.set(True)
    try:
        yield
    finally:
        _HERE.reset(token)


def _alone(work: Work, shared: Any, item: Any) -> Any:
    with single_threaded(), run_locally():
        return work(shared, item)


def _boxed(work: Work, shared: Any, item: Any) -> list[Any]:
    return [_alone(work, shared, item)]


class _Opaque:
    """Keeps Dask from searching an argument for tasks, keys and collections."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def __call__(self, *arguments: Any) -> Any:
        return self.content(*arguments)


def _on_local_scheduler(get: Any, work: Work, shared: Any, items: Sequence[Any], receive: Receiver) -> None:
    from dask.callbacks import Callback

    name = f"scene-{uuid.uuid4().hex}"
    graph = {
        (name, index): (_Opaque(functools.partial(_boxed, work, shared, item)),) for index, item in enumerate(items)
    }

    def finished(key: Any, box: list[Any], *_: Any) -> None:
        if key in graph and box:  # emptied, or the scheduler would keep every result to the end
            receive(key[1], box.pop())

    with Callback(posttask=finished):
        boxes = get(graph, list(graph))
    for key, box in zip(graph, boxes, strict=True):  # for schedulers that have no callbacks
        finished(key, box)


def _unpickled(content: bytes) -> Any:
    import cloudpickle

    return cloudpickle.loads(content)


def _on_worker(job: tuple[Work, Any], item: _Opaque) -> Any:
    return _alone(*job, item.content)


def _on_cluster(client: Any, work: Work, shared: Any, items: Sequence[Any], receive: Receiver) -> None:
    import cloudpickle
    import distributed

    # The result of a task: a worker fetches it once, and the scheduler can make it again if workers die.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # it is sent once
        job = client.submit(_unpickled, cloudpickle.dumps((work, shared)), pure=False)
    name, waiting, running = f"scene-{uuid.uuid4().hex}", collections.deque(enumerate(items)), dict[Any, int]()
    completed = distributed.as_completed(loop=client.loop)

    def top_up() -> None:
        wanted = _TASKS_FOR_EACH_THREAD * max(sum(client.nthreads().values()), 4)
        while waiting and len(running) < wanted:
            index, item = waiting.popleft()
            future = client.submit(_on_worker, job, _Opaque(item), key=(name, index), priority=-index)
            running[future] = index
            completed.add(future)

    try:
        top_up()
        for future in completed:
            try:
                result = future.result()
            except distributed.KilledWorker:
                result = WorkersKilledError("every worker that took it died, perhaps because it ran out of memory")
            receive(running.pop(future), result)
            future.release()
            top_up()
    finally:
        client.cancel([job, *running])


def may_choose_threads() -> bool:
    """Tell whether the user has left it to us where tasks run."""
    import dask.base

    return not _HERE.get() and dask.base.get_scheduler() is None


def run_tasks(work: Work, shared: Any, items: Sequence[Any], receive: Receiver) -> None:
    """Call ``receive(index, work(shared, item))`` in this thread for each item, in the order that they finish.

    Unless a scheduler has been chosen, they run here, one after another, with the cores shared inside each.
    """
    import dask.base
    import dask.local

    get = None if _HERE.get() else dask.base.get_scheduler()
    if get in (None, dask.local.get_sync) or not items:
        for index, item in enumerate(items):
            receive(index, work(shared, item))
    elif hasattr(client := getattr(get, "__self__", None), "scheduler_info"):
        _on_cluster(client, work, shared, items, receive)
    else:
        _on_local_scheduler(get, work, shared, items, receive)


def sharing_one_file() -> contextlib.AbstractContextManager[Any]:
    """Use threads in place of Dask's plain processes, which cannot share the lock of a file that they all write."""
    import dask.base
    import dask.multiprocessing

    in_processes = dask.base.get_scheduler() is dask.multiprocessing.get
    return dask.config.set(scheduler="threads") if in_processes else contextlib.nullcontext()


def store_together(sources: Sequence[Any], targets: Sequence[Any]) -> None:
    """Write Dask arrays into parts of one file, computing once what they share."""
    import dask.array as da

    with sharing_one_file():
        da.store(list(sources), list(targets), lock=True)


@contextlib.contextmanager
def followed(advance: Callable[[], None], steps: int) -> Iterator[None]:
    """Call `advance` so many times in the course of a local computation that writes to a file.

    Its threads are few unless the user has said otherwise, since more would only hold chunks that wait for the disk.
    """
    import dask
    from dask.callbacks import Callback

    taken = 0

    def finished(_key: Any, _result: Any, _graph: Any, state: dict[str, Any], _worker: Any) -> None:
        nonlocal taken
        done, left = len(state["finished"]), sum(len(state[part]) for part in ("ready", "waiting", "running"))
        while taken < steps * done // (done + left):
            taken += 1
            advance()

    workers = dask.config.get("num_workers", None) or min(thread_count(), _MOST_WRITING_THREADS)
    with dask.config.set(num_workers=workers), Callback(posttask=finished):
        yield


def without_cluster() -> contextlib.AbstractContextManager[Any]:
    """Hide any cluster from xarray, which would ask it for a lock on a file in memory, and may then lose that lock."""
    import dask

    return dask.config.set(scheduler="synchronous")


def local_cluster(workers: int, **options: Any) -> Any:
    """Start single-threaded worker processes that can be reached from this machine only."""
    import dask
    import distributed

    with dask.config.set({f"distributed.nanny.pre-spawn-environ.{name}": size for name, size in _ALLOCATOR.items()}):
        return distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            **options,
        )


@contextlib.contextmanager
def cluster(address: str | None, workers: int | None) -> Iterator[None]:
    """Make a cluster the active scheduler: the one at `address`, once it has `workers`, or else new processes."""
    if address is None and workers is None:
        yield
        return
    import distributed

    with contextlib.ExitStack() as stack:
        if address is None:
            address = stack.enter_context(local_cluster(workers or 1))
        try:
            client = stack.enter_context(distributed.Client(address))
        except (OSError, ValueError) as error:
            raise OSError(
                f"no Dask scheduler answers at {address} ({error}); check that it runs, and its address"
            ) from None
        if workers:
            client.wait_for_workers(workers)
        yield
