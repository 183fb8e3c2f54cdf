"""A private Ollama on loopback, with one model imported from a folder of safetensors."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx

CHATML = '''
TEMPLATE """{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
PARAMETER num_thread 1
'''


@contextmanager
def ollama(name, weights, folder):
    """Yields the server's URL."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{probe.getsockname()[1]}"
    env = os.environ | {
        "HOME": str(folder),
        "OLLAMA_HOST": host,
        "OLLAMA_MODELS": str(folder / "models"),
        "OLLAMA_NO_CLOUD": "1",
    }
    recipe, log = folder / "Modelfile", folder / "ollama.log"
    recipe.write_text(f'FROM "{weights}"\n{CHATML}')
    with (
        log.open("w") as output,
        subprocess.Popen(["ollama", "serve"], env=env, stdout=output, stderr=output) as server,
    ):
        try:
            while not _answers(host):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            create = ["ollama", "create", name, "--file", recipe]
            subprocess.run(create, env=env, check=True, stdout=output, stderr=output)
            yield f"http://{host}"
        finally:
            server.terminate()


def _answers(host):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://{host}", trust_env=False).is_success
    return False
