"""What the workers run in tests. It imports little, so that they start quickly."""

import os
import signal


def die_unless_in(process):
    if os.getpid() != process:
        os.kill(os.getpid(), signal.SIGKILL)
    return process
