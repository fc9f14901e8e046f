"""What blocks and streams share: each is an attempt that no function stands around."""

from anyretry._admission.guard import cannot_honour
from anyretry._admission.tickets import Tickets
from anyretry._retry.run import Run
from anyretry._retry.settings import Settings


def check_fits(policy: Settings, form: str) -> None:
    if policy.retry_on_result is not None:
        raise cannot_honour("retry_on_result", form)
    for guard in policy.guards:
        if guard._owns_the_call:
            raise cannot_honour(type(guard).__name__, form)


def prepare(run: Run, tickets: Tickets | None = None) -> None:
    """Begin an attempt: sleep, repair and take tickets, again and again if those fail."""
    while True:
        if run.delay is not None:
            run.sleep()
        run.begin()
        try:
            run.repair()
            if tickets is not None:
                tickets.begin()
            return
        except Exception as error:
            if not run.failed(error):
                raise


async def aprepare(run: Run, tickets: Tickets | None = None) -> None:
    while True:
        if run.delay is not None:
            await run.sleep()
        run.begin()
        try:
            await run.arepair()
            if tickets is not None:
                await tickets.abegin()
            return
        except Exception as error:
            if not run.failed(error):
                raise
