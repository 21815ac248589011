"""Writing a first read's batches while the next ones are fetched and parsed."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import Queue

Step = Callable[[], object]
Run = Callable[[Step], object]

_MOST_WAITING = 12  # a page's batches, so that the writer has work while the next page is fetched


@contextmanager
def in_background() -> Iterator[Run]:
    """Yield a function that queues a step, and wait for all steps at the end. One that fails cancels the later ones.

    The steps run in order in a daemon thread. An executor's thread would delay an exit, and refuse work during one.
    """
    waiting = Queue[Step | None](_MOST_WAITING)
    errors: list[Exception] = []

    def work() -> None:
        for step in iter(waiting.get, None):
            try:
                if not errors:
                    step()
            except Exception as error:
                errors.append(error)

    def run(step: Step) -> None:
        if errors:
            raise errors[0]
        waiting.put(step)

    thread = threading.Thread(target=work, name="source", daemon=True)
    thread.start()
    try:
        yield run
    finally:
        waiting.put(None)
        thread.join()
    if errors:
        raise errors[0]
