"""Time, and the ways to wait for it in threads, on asyncio and on trio."""
