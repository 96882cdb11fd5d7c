"""Keeps a fork from copying a lock that another thread holds, on which the child would hang.

Each import holds such a lock. So what a worker may call imports all that it needs at the top.
"""

# Its own fork hook takes a lock that imports need. Hooks run in reverse, so ours must come later.
import logging  # noqa: F401
import os
import sys
import threading

# A fork waits while another thread holds this.
held_off = threading.RLock()
if sys.platform != "win32":  # There the package has to load far enough to say that it needs WSL.
    os.register_at_fork(
        before=held_off.acquire, after_in_parent=held_off.release, after_in_child=held_off.release
    )
