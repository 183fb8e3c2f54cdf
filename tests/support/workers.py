"""Real `backtrail worker` processes, for tests and benchmarks."""

import os
import signal
import subprocess
import sysconfig
from pathlib import Path

COMMAND = Path(sysconfig.get_path("scripts")) / "backtrail"


class WorkerProcess:
    def __init__(self, app, log, env, *options):
        self._command = [COMMAND, "worker", app, *map(str, options)]
        self._log, self._env = Path(log), os.environ | env
        self._log.touch()
        self.start()

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        """Since the last start."""
        return self._log.read_bytes()[self._logged_before :].decode()

    @property
    def is_serving(self):
        return "Serving" in self.log

    @property
    def is_dead(self):
        return self.process.poll() is not None

    def start(self):
        self._logged_before = self._log.stat().st_size
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(self._command, env=self._env, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)
