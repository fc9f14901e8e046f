"""freezegun stops the clock but not the sleeps, so anyretry must keep to real time."""

import pytest

from tests.support.processes import ROOT, script


@pytest.mark.parametrize("imported", ["before", "while frozen"])
@pytest.mark.parametrize("tick", [False, True])
def test_every_wait_ends(tick, imported):
    source = f"""
        from freezegun import freeze_time
        if {imported == "before"}:
            import anyretry
        with freeze_time("2001-01-01", tick={tick}):
            from tests.surroundings.waits import try_all
            try_all()
        try_all()
    """
    assert script(source, cwd=ROOT).split() == ["done", "done"]


def test_jumps_move_no_deadline_and_no_timer():
    printed = script("""
        import asyncio, time
        from contextlib import ExitStack
        from freezegun import freeze_time
        from anyretry import CancelToken, scope, time_left

        def jump(**options):
            token = CancelToken()
            token.cancel_after(3600)
            with ExitStack() as stack:
                stack.enter_context(scope(max_time=3600))
                with freeze_time("2001-01-01", **options) as frozen:
                    stack.enter_context(scope(max_time=3600))
                    frozen.move_to("2101-01-01")
                    CancelToken().cancel_after(0.001)  # Makes the timers look at the time.
                    time.sleep(0.02)
                    assert 3000 < time_left() < 3600
                assert 3000 < time_left() < 3600
            print(token.cancelled)

        async def in_a_loop():
            jump()

        jump()
        jump(tick=True)
        asyncio.run(in_a_loop())
    """)
    assert printed.split() == ["False"] * 3
