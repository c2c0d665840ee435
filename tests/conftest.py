import os
import signal

os.environ.setdefault("MPLBACKEND", "agg")

from hypothesis import settings  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# A shell starts background jobs with SIGINT ignored, and several tests send that signal.
signal.signal(signal.SIGINT, signal.default_int_handler)
