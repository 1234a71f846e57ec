import threading

import pytest

from napari_hosvd.errors import InputError, TooLargeError
from napari_hosvd.model.jobs import JobQueue


def create_blocking_work(resume_event, value):
    def work(progress):
        resume_event.wait(10)
        progress(1, 2)
        return value

    return work


@pytest.mark.parametrize(("interrupt", "expected"), [(True, [3]), (False, [0, 3])])
def test_submit_replaces_pending_jobs(interrupt, expected):
    jobs, resume_event, delivered = JobQueue(), threading.Event(), []
    for value in range(4):
        jobs.submit(
            "", create_blocking_work(resume_event, value), delivered.append, interrupt=interrupt
        )
    resume_event.set()
    jobs.wait()
    assert delivered == expected


def test_enqueue_runs_jobs_in_order_in_workers():
    jobs, threads = JobQueue(), []
    for _ in range(2):
        jobs.enqueue("", lambda progress: threading.current_thread(), threads.append)
    jobs.call_after(lambda: threads.append(threading.current_thread()))
    jobs.wait()
    assert [thread is threading.main_thread() for thread in threads] == [False, False, True]
    assert not threads[0].is_alive()


def test_cancel_stops_job_at_next_progress_report():
    jobs, resume_event, steps = JobQueue(), threading.Event(), []

    def work(progress):
        for step in range(5):
            progress(step, 5)
            steps.append(step)
            resume_event.wait(10)

    jobs.submit("Working", work, steps.append)
    jobs.cancel()
    resume_event.set()
    jobs.wait()
    assert steps in ([], [0])
    assert (jobs.message, jobs.failed, jobs.busy) == ("Cancelled.", False, False)


@pytest.mark.parametrize(
    ("error", "expected_type", "message"),
    [
        (InputError("Too few axes."), InputError, "Too few axes."),
        (MemoryError(), TooLargeError, "There is not enough free memory for this step."),
        (RuntimeError("can't allocate memory"), TooLargeError, "There is not enough free memory"),
        (KeyError("k"), KeyError, "Unexpected KeyError"),
    ],
)
def test_wait_raises_job_error_once(error, expected_type, message):
    def work(progress):
        raise error

    jobs = JobQueue()
    jobs.submit("", work, print)
    with pytest.raises(expected_type):
        jobs.wait()
    jobs.wait()
    assert jobs.failed
    assert jobs.message.startswith(message)
