"""A Celery worker that rides out a blip in place, and hands a longer outage back to the queue."""

from celery import Celery
from celery.contrib.testing.worker import start_worker

from anyretry import Policy, attempt_number, is_transient, retrying
from anyretry.testing import inject

app = Celery(broker="memory://", backend="cache+memory://")
app.conf.broker_transport_options = {"polling_interval": 0.01}
LATER = 0  # Seconds. In production, minutes.


def send(invoice):
    return f"sent {invoice} at attempt {attempt_number()}"


# -- recipe
QUICK = Policy(attempts=3, base_delay=0.01)


@app.task(bind=True, max_retries=5)
def send_invoice(task, invoice):
    try:
        return QUICK.call(send, invoice)
    except Exception as error:
        if is_transient(error):  # Still down, so free the worker and come back later.
            raise task.retry(exc=error, countdown=LATER) from error
        raise


@app.task
@retrying(QUICK)  # Under @app.task, where the worker calls it.
def send_reminder(invoice):
    return send(invoice)


# -- end


@retrying(QUICK)
@app.task
def wrong_way_round():
    if attempt_number() == 1:
        raise ConnectionError


def outcome(task, *args):
    return task.delay(*args).get(timeout=60, interval=0.01, propagate=False)


def main():
    with start_worker(app, perform_ping_check=False, loglevel="critical", shutdown_timeout=60):
        with inject("send_reminder", error=ConnectionError, times=2):
            assert outcome(send_reminder, 7) == "sent 7 at attempt 3"
        print("A blip was retried inside the task")

        with inject("send", error=ConnectionError, times=4):
            assert outcome(send_invoice, 7) == "sent 7 at attempt 2"
        print("After three failures the task went back to the queue, and then succeeded")

        with inject("send", error=KeyError) as faults:
            assert (type(outcome(send_invoice, 7)), faults.count) == (KeyError, 1)
        print("A permanent error was retried by neither")

        assert type(outcome(wrong_way_round)) is ConnectionError
        print("With @retrying above @app.task, the worker retried nothing")


if __name__ == "__main__":
    main()
