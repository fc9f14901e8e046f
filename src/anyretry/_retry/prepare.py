"""What blocks and streams share: each is an attempt that no function stands around."""

from anyretry._admission.guard import Form, cannot_honour, check_form
from anyretry._admission.passage import Passage
from anyretry._retry.run import Run
from anyretry._retry.settings import Settings


def check_fits(policy: Settings, form: Form) -> None:
    if policy.retry_on_result is not None:
        raise cannot_honour("retry_on_result", form)
    check_form(policy.guards, form)


def prepare(run: Run, passage: Passage | None = None) -> None:
    """Begin an attempt: sleep, repair and pass the gates, again and again if those fail."""
    while True:
        if run.delay is not None:
            run.sleep()
        run.begin()
        try:
            run.repair()
            if passage is not None:
                passage.begin()
            return
        except Exception as error:
            if not run.failed(error):
                raise


async def aprepare(run: Run, passage: Passage | None = None) -> None:
    while True:
        if run.delay is not None:
            await run.sleep()
        run.begin()
        try:
            await run.arepair()
            if passage is not None:
                await passage.abegin()
            return
        except Exception as error:
            if not run.failed(error):
                raise
