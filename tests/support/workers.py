"""Real `backtrail worker` processes, for tests and benchmarks."""

import os
import signal
import subprocess
import sysconfig
from pathlib import Path

import backtrail

COMMAND = Path(sysconfig.get_path("scripts")) / "backtrail"


def child_env(env):
    """Return an environment in which a child imports the same Backtrail as this process."""
    env = os.environ | env
    path = [str(Path(backtrail.__file__).parents[1]), env.get("PYTHONPATH")]
    return env | {"PYTHONPATH": os.pathsep.join(filter(None, path))}


class WorkerProcess:
    def __init__(self, app, log, env, *options):
        self._command = [COMMAND, "worker", app, *map(str, options)]
        self._log, self._env = Path(log), child_env(env)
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
        """Raises if the worker exited before it served, so that a wait shows the reason."""
        was_dead, log = self.is_dead, self.log
        if was_dead and "Serving" not in log:
            raise RuntimeError(f"The worker exited with {self.process.returncode}:\n{log}")
        return "Serving" in log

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
